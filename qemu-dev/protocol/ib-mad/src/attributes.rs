// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The attributes of subnet management that describe a node, a switch and a manager.

use std::fmt;

use cnuas_wire::{Guid, Lid};

use crate::{codes, layout};

codes! {
    /// What a node is.
    pub struct NodeType(u8) {
        ADAPTER = 1,
        SWITCH = 2,
        ROUTER = 3,
    }

    /// The state of a subnet manager.
    pub struct SmState(u8) {
        NOT_ACTIVE = 0,
        DISCOVERING = 1,
        STANDBY = 2,
        MASTER = 3,
    }

    /// What one manager tells another by the modifier of a Set of [`SmInfo`].
    pub struct SmControl(u32) {
        HANDOVER = 1,
        ACKNOWLEDGE = 2,
        DISABLE = 3,
        STANDBY = 4,
        DISCOVER = 5,
    }
}

layout! {
    /// A node's name for people.
    pub struct NodeDescription[64] = 0x0010 {
        /// UTF-8, with zeros after it if there is room.
        text: [u8; 64] = (0, 512),
    }

    /// What a node is, and by which port it was reached.
    pub struct NodeInfo[40] = 0x0011 {
        base_version: u8 = (0, 8),
        class_version: u8 = (8, 8),
        node_type: NodeType = (16, 8),
        /// A switch's port 0 is not counted.
        ports: u8 = (24, 8),
        system_image_guid: Guid = (32, 64),
        node_guid: Guid = (96, 64),
        port_guid: Guid = (160, 64),
        /// The length of an end port's P_Key table.
        partition_cap: u16 = (224, 16),
        device_id: u16 = (240, 16),
        revision: u32 = (256, 32),
        /// The port by which the request came in.
        local_port: u8 = (288, 8),
        vendor_id: u32 = (296, 24),
    }

    /// The sizes of a switch's tables, and how much of them is in use.
    pub struct SwitchInfo[20] = 0x0012 {
        linear_fdb_cap: u16 = (0, 16),
        random_fdb_cap: u16 = (16, 16),
        multicast_fdb_cap: u16 = (32, 16),
        /// Packets for higher LIDs are discarded.
        linear_fdb_top: Lid = (48, 16),
        default_port: u8 = (64, 8),
        default_multicast_primary_port: u8 = (72, 8),
        default_multicast_not_primary_port: u8 = (80, 8),
        life_time: u8 = (88, 5),
        /// A link has come or gone. A Set with this bit clears it.
        port_state_change: bool = (93, 1),
        optimized_sl_to_vl: u8 = (94, 2),
        lids_per_port: u16 = (96, 16),
        /// The length of an external port's P_Key table.
        partition_enforcement_cap: u16 = (112, 16),
        inbound_enforcement_cap: bool = (128, 1),
        outbound_enforcement_cap: bool = (129, 1),
        filter_raw_inbound_cap: bool = (130, 1),
        filter_raw_outbound_cap: bool = (131, 1),
        enhanced_port0: bool = (132, 1),
        multicast_fdb_top: Lid = (144, 16),
    }

    /// How subnet managers know each other.
    pub struct SmInfo[21] = 0x0020 {
        guid: Guid = (0, 64),
        sm_key: u64 = (64, 64),
        /// It grows while the manager lives.
        activity: u32 = (128, 32),
        priority: u8 = (160, 4),
        state: SmState = (164, 4),
    }
}

impl NodeDescription {
    /// Takes the characters of `text` that fit.
    pub fn new(text: &str) -> Self {
        let mut description = Self::default();
        let mut fitting = (0..=description.text.len()).rev();
        let start = fitting.find_map(|len| text.get(..len));
        let bytes = start.unwrap_or_default().bytes();
        (description.text.iter_mut().zip(bytes)).for_each(|(to, from)| *to = from);
        description
    }
}

impl fmt::Display for NodeDescription {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.text.split(|&byte| byte == 0).next();
        out.pad(&String::from_utf8_lossy(text.unwrap_or_default()))
    }
}
