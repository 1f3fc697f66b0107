// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The wire formats of subnet administration: the MAD, and the records that have a layout of their
//! own. The other records wrap an SMP's attribute, and `records.rs` builds them.

use cnuas_ib_mad::{codes, layout, AttributeId, Class, Layout, Mad, Method, Status, MAD_LEN};
use cnuas_wire::infiniband::Sl;
use cnuas_wire::{Gid, Lid, Pkey, Qkey};

pub const CLASS_VERSION: u8 = 2;
/// How many bytes of records one datagram holds.
pub const DATA_LEN: usize = 200;

/// The status codes that are specific to subnet administration.
pub mod status {
    use cnuas_ib_mad::Status;

    pub const NO_RESOURCES: Status = Status(0x100);
    pub const REQUEST_INVALID: Status = Status(0x200);
    pub const NO_RECORDS: Status = Status(0x300);
    pub const TOO_MANY_RECORDS: Status = Status(0x400);
    pub const INVALID_GID: Status = Status(0x500);
    pub const INSUFFICIENT_COMPONENTS: Status = Status(0x600);
    pub const REQUEST_DENIED: Status = Status(0x700);
}

codes! {
    /// The type of a packet of the reliable multi-packet protocol (RMPP).
    pub struct RmppType(u8) {
        DATA = 1,
        ACK = 2,
        STOP = 3,
        ABORT = 4,
    }

    /// Why a transfer is aborted.
    pub struct RmppStatus(u8) {
        NORMAL = 0,
        BAD_TYPE = 121,
        WINDOW_TOO_SMALL = 122,
        SEGMENT_TOO_BIG = 123,
        ILLEGAL_STATUS = 124,
        UNSUPPORTED_VERSION = 125,
        TOO_MANY_RETRIES = 126,
        UNSPECIFIED = 127,
    }

    /// How a value in the answer must compare with the value in the request.
    pub struct Selector(u8) {
        GREATER = 0,
        LESS = 1,
        EXACTLY = 2,
    }

    /// A port's membership of a multicast group, with a bit for each kind. A full member sends and
    /// receives, and keeps the group alive. A "non-member" sends and receives too, but does not
    /// keep it alive. A send-only full member keeps it alive, but receives nothing.
    pub struct JoinState(u8) {
        FULL = 1,
        NON_MEMBER = 2,
        SEND_ONLY_FULL = 8,
    }
}

impl JoinState {
    /// Whether this membership can create a group, and keeps the group alive.
    pub fn is_full(self) -> bool {
        self.0 & (Self::FULL.0 | Self::SEND_ONLY_FULL.0) != 0
    }

    pub fn receives(self) -> bool {
        self.0 & (Self::FULL.0 | Self::NON_MEMBER.0) != 0
    }
}

layout! {
    /// A MAD of subnet administration: the common header, the RMPP header, the SA header, and the
    /// records.
    pub struct SaMad[MAD_LEN] {
        base_version: u8 = (0, 8),
        class: Class = (8, 8),
        class_version: u8 = (16, 8),
        method: Method = (24, 8),
        status: Status = (32, 16),
        transaction: u64 = (64, 64),
        attribute: AttributeId = (128, 16),
        modifier: u32 = (160, 32),
        rmpp_version: u8 = (192, 8),
        rmpp_type: RmppType = (200, 8),
        rmpp_response_time: u8 = (208, 5),
        is_last: bool = (213, 1),
        is_first: bool = (214, 1),
        is_rmpp_active: bool = (215, 1),
        rmpp_status: RmppStatus = (216, 8),
        /// The segment's number, counted from 1.
        segment: u32 = (224, 32),
        /// In a data segment, the payload's length. In an ACK, the last segment that the receiver
        /// has room for.
        length_or_window: u32 = (256, 32),
        sm_key: u64 = (288, 64),
        /// The distance from one record to the next, in 8-byte words.
        attribute_offset: u16 = (352, 16),
        /// The fields of the record that the request gives. Bit n stands for field n, and reserved
        /// fields count too.
        component_mask: u64 = (384, 64),
        data: [u8; 200] = (448, 1600),
    }

    /// The code of an MTU, a rate or a packet lifetime, with the selector that says how to compare
    /// it.
    pub struct SelectorAndValue[1] {
        selector: Selector = (0, 2),
        value: u8 = (2, 6),
    }

    /// A path: the addresses and parameters that one port needs in order to send to another.
    pub struct PathRecord[64] = 0x0035 {
        service_id: u64 = (0, 64),
        dgid: Gid = (64, 128),
        sgid: Gid = (192, 128),
        dlid: Lid = (320, 16),
        slid: Lid = (336, 16),
        is_raw: bool = (352, 1),
        flow_label: u32 = (356, 20),
        hop_limit: u8 = (376, 8),
        traffic_class: u8 = (384, 8),
        is_reversible: bool = (392, 1),
        pkey: Pkey = (400, 16),
        qos_class: u16 = (416, 12),
        sl: Sl = (428, 4),
        mtu: SelectorAndValue = (432, 8),
        rate: SelectorAndValue = (440, 8),
        packet_life: SelectorAndValue = (448, 8),
    }

    /// A multicast group's parameters, and one port's membership of it.
    pub struct McMemberRecord[52] = 0x0038 {
        mgid: Gid = (0, 128),
        port_gid: Gid = (128, 128),
        qkey: Qkey = (256, 32),
        mlid: Lid = (288, 16),
        mtu: SelectorAndValue = (304, 8),
        traffic_class: u8 = (312, 8),
        pkey: Pkey = (320, 16),
        rate: SelectorAndValue = (336, 8),
        packet_life: SelectorAndValue = (344, 8),
        sl: Sl = (352, 4),
        flow_label: u32 = (356, 20),
        hop_limit: u8 = (376, 8),
        scope: u8 = (384, 4),
        join_state: JoinState = (388, 4),
    }

    /// One direction of a link.
    pub struct LinkRecord[6] = 0x0020 {
        from_lid: Lid = (0, 16),
        from_port: u8 = (16, 8),
        to_port: u8 = (24, 8),
        to_lid: Lid = (32, 16),
    }
}

impl SaMad {
    /// Returns a response to this request, with a status of success and no records.
    pub fn response(&self) -> Self {
        Self {
            base_version: self.base_version,
            class: self.class,
            class_version: self.class_version,
            method: self.method.response(),
            transaction: self.transaction,
            attribute: self.attribute,
            modifier: self.modifier,
            component_mask: self.component_mask,
            ..Self::default()
        }
    }

    /// Copies as much of `bytes` as fits into the data field, and fills the rest with zeros.
    pub fn set_data(&mut self, bytes: &[u8]) {
        self.data = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    }
}

impl From<Mad> for SaMad {
    fn from(mad: Mad) -> Self {
        Self::read(&mad.to_bytes())
    }
}

impl From<SaMad> for Mad {
    fn from(mad: SaMad) -> Self {
        Self::read(&mad.padded::<MAD_LEN>())
    }
}
