// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet management attributes that describe a node, a switch and a subnet manager.

use std::fmt;

use cnuas_wire::{Guid, Lid};

use crate::{codes, layout};

codes! {
    /// The type of a node.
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

    /// A command from one subnet manager to another. It travels as the modifier of a Set of
    /// [`SmInfo`].
    pub struct SmControl(u32) {
        HANDOVER = 1,
        ACKNOWLEDGE = 2,
        DISABLE = 3,
        STANDBY = 4,
        DISCOVER = 5,
    }
}

layout! {
    /// A node's human-readable name.
    pub struct NodeDescription[64] = 0x0010 {
        /// UTF-8 text, padded with zeros. A name of the full length has no terminating zero.
        text: [u8; 64] = (0, 512),
    }

    /// A node's type and identity, and the port through which the request reached it.
    pub struct NodeInfo[40] = 0x0011 {
        base_version: u8 = (0, 8),
        class_version: u8 = (8, 8),
        node_type: NodeType = (16, 8),
        /// The number of ports, not counting a switch's port 0.
        ports: u8 = (24, 8),
        system_image_guid: Guid = (32, 64),
        node_guid: Guid = (96, 64),
        port_guid: Guid = (160, 64),
        /// The number of entries in the P_Key table of an adapter's port, or of a switch's port 0.
        partition_cap: u16 = (224, 16),
        device_id: u16 = (240, 16),
        revision: u32 = (256, 32),
        /// The port by which the request came in.
        local_port: u8 = (288, 8),
        vendor_id: u32 = (296, 24),
    }

    /// The capacities of a switch's tables, and how much of them is in use.
    pub struct SwitchInfo[20] = 0x0012 {
        linear_fdb_cap: u16 = (0, 16),
        random_fdb_cap: u16 = (16, 16),
        multicast_fdb_cap: u16 = (32, 16),
        /// The highest LID that the linear forwarding table routes. The switch discards packets for
        /// higher LIDs.
        linear_fdb_top: Lid = (48, 16),
        default_port: u8 = (64, 8),
        default_multicast_primary_port: u8 = (72, 8),
        default_multicast_not_primary_port: u8 = (80, 8),
        life_time: u8 = (88, 5),
        /// Set when one of the switch's links goes up or down. Writing a 1 clears it.
        port_state_change: bool = (93, 1),
        optimized_sl_to_vl: u8 = (94, 2),
        lids_per_port: u16 = (96, 16),
        /// The number of entries in the P_Key table of each port but port 0.
        partition_enforcement_cap: u16 = (112, 16),
        inbound_enforcement_cap: bool = (128, 1),
        outbound_enforcement_cap: bool = (129, 1),
        filter_raw_inbound_cap: bool = (130, 1),
        filter_raw_outbound_cap: bool = (131, 1),
        enhanced_port0: bool = (132, 1),
        multicast_fdb_top: Lid = (144, 16),
    }

    /// A subnet manager's identity, priority and state. Managers read it from each other to elect a
    /// master.
    pub struct SmInfo[21] = 0x0020 {
        guid: Guid = (0, 64),
        sm_key: u64 = (64, 64),
        /// A counter that a working manager keeps raising, so that others can tell that it is
        /// alive.
        activity: u32 = (128, 32),
        priority: u8 = (160, 4),
        state: SmState = (164, 4),
    }
}

impl NodeDescription {
    /// Returns `text` as a description, cut at a character boundary if it is longer than 64 bytes.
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
