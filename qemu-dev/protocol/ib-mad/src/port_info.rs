// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PortInfo: the attribute through which a subnet manager gives a port its address and brings it
//! up.

use std::fmt;

use cnuas_wire::infiniband::Sl;
use cnuas_wire::Lid;

use crate::{codes, layout};

codes! {
    /// The state of a port's link layer.
    pub struct PortState(u8) {
        /// In a Set, leaves the state as it is.
        NO_CHANGE = 0,
        DOWN = 1,
        /// The link is up, and carries only subnet management packets.
        INIT = 2,
        /// The port also receives data packets.
        ARMED = 3,
        /// The port both receives and sends data packets.
        ACTIVE = 4,
    }

    /// The state of a port's physical layer.
    pub struct PhysicalState(u8) {
        /// In a Set, leaves the state as it is.
        NO_CHANGE = 0,
        SLEEP = 1,
        /// The port is looking for a peer at the other end of the cable.
        POLLING = 2,
        DISABLED = 3,
        LINK_UP = 5,
    }

    /// The bits of an end port's CapabilityMask, which lists the optional features that the port
    /// supports.
    pub struct Capabilities(u32) {
        IS_SM = 1 << 1,
        TRAP = 1 << 3,
        SL_MAPPING = 1 << 6,
        SM_DISABLED = 1 << 10,
        SYSTEM_IMAGE_GUID = 1 << 11,
        EXTENDED_SPEEDS = 1 << 14,
        COMMUNICATION_MANAGEMENT = 1 << 16,
        SNMP_TUNNELING = 1 << 17,
        DEVICE_MANAGEMENT = 1 << 19,
        VENDOR_CLASS = 1 << 20,
        CAPABILITY_MASK_NOTICE = 1 << 22,
        BOOT_MANAGEMENT = 1 << 23,
        CLIENT_REREGISTRATION = 1 << 25,
        OTHER_LOCAL_CHANGES_NOTICE = 1 << 26,
    }
}

impl Capabilities {
    /// Whether every bit of `other` is set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl fmt::Display for PortState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::DOWN => out.pad("Down"),
            Self::INIT => out.pad("Init"),
            Self::ARMED => out.pad("Armed"),
            Self::ACTIVE => out.pad("Active"),
            Self(other) => other.fmt(out),
        }
    }
}

layout! {
    /// A port's addresses, state and link settings.
    ///
    /// The modifier is the port's number. On an adapter, 0 means the port that received the
    /// request.
    ///
    /// Only *end ports* have addresses, keys and capabilities. An end port is one that can be a
    /// packet's destination: an adapter's port, or a switch's port 0.
    pub struct PortInfo[64] = 0x0015 {
        m_key: u64 = (0, 64),
        gid_prefix: u64 = (64, 64),
        lid: Lid = (128, 16),
        master_sm_lid: Lid = (144, 16),
        capabilities: Capabilities = (160, 32),
        diagnostic_code: u16 = (192, 16),
        /// How many seconds the M_Key's protection lasts after a violation, unless the key's holder
        /// sends an SMP. 0 means for ever.
        m_key_lease_period: u16 = (208, 16),
        /// The port by which the request came in.
        local_port: u8 = (224, 8),
        link_width_enabled: u8 = (232, 8),
        link_width_supported: u8 = (240, 8),
        link_width_active: u8 = (248, 8),
        link_speed_supported: u8 = (256, 4),
        state: PortState = (260, 4),
        physical_state: PhysicalState = (264, 4),
        link_down_default_state: PhysicalState = (268, 4),
        /// What a Get with the wrong M_Key receives. At 0: the answer, with the key. At 1: the
        /// answer, with zero in place of the key. At 2 and 3: no answer.
        m_key_protect: u8 = (272, 2),
        /// The LID mask control: the port has 2^`lmc` consecutive LIDs.
        lmc: u8 = (277, 3),
        link_speed_active: u8 = (280, 4),
        link_speed_enabled: u8 = (284, 4),
        /// The link's MTU, as [`Mtu::code`](cnuas_wire::Mtu::code).
        neighbor_mtu: u8 = (288, 4),
        master_sm_sl: Sl = (292, 4),
        /// How many data lanes the port supports. The codes 1 to 5 mean 1, 2, 4, 8 and 15 lanes.
        vl_cap: u8 = (296, 4),
        init_type: u8 = (300, 4),
        vl_high_limit: u8 = (304, 8),
        vl_arbitration_high_cap: u8 = (312, 8),
        vl_arbitration_low_cap: u8 = (320, 8),
        init_type_reply: u8 = (328, 4),
        mtu_cap: u8 = (332, 4),
        vl_stall_count: u8 = (336, 3),
        hoq_life: u8 = (339, 5),
        /// How many data lanes are in use, with the same codes as `vl_cap`.
        operational_vls: u8 = (344, 4),
        partition_enforcement_inbound: bool = (348, 1),
        partition_enforcement_outbound: bool = (349, 1),
        filter_raw_inbound: bool = (350, 1),
        filter_raw_outbound: bool = (351, 1),
        m_key_violations: u16 = (352, 16),
        p_key_violations: u16 = (368, 16),
        q_key_violations: u16 = (384, 16),
        guid_cap: u8 = (400, 8),
        /// In a Set, asks the port's software to join its multicast groups again.
        client_reregister: bool = (408, 1),
        /// A packet crosses the subnet within 4.096 µs × 2^`subnet_timeout`.
        subnet_timeout: u8 = (411, 5),
        /// The agent answers within 4.096 µs × 2^`response_time`.
        response_time: u8 = (419, 5),
        local_phy_errors: u8 = (424, 4),
        overrun_errors: u8 = (428, 4),
        max_credit_hint: u16 = (432, 16),
        link_round_trip_latency: u32 = (456, 24),
        capabilities2: u16 = (480, 16),
        link_speed_ext_active: u8 = (496, 4),
        link_speed_ext_supported: u8 = (500, 4),
        link_speed_ext_enabled: u8 = (507, 5),
    }
}

impl PortInfo {
    /// A bit of the modifier. It says that the manager knows about extended link speeds, and so
    /// lets a Set change them.
    pub const EXTENDED_SPEEDS: u32 = 1 << 31;
    /// The link width code for 4X: four physical lanes.
    pub const WIDTH_4X: u8 = 2;
    /// The link speed code for QDR: 10 Gbit/s on each physical lane.
    pub const SPEED_QDR: u8 = 4;
    /// The extended link speed code for EDR: 25 Gbit/s on each physical lane.
    pub const SPEED_EDR: u8 = 2;

    /// Returns a copy that is safe to write back with a Set: it changes neither the link state nor
    /// the physical state, and asks for no reregistration.
    pub fn unchanged(self) -> Self {
        Self {
            state: PortState::NO_CHANGE,
            physical_state: PhysicalState::NO_CHANGE,
            client_reregister: false,
            ..self
        }
    }
}
