// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Notices, which describe events. An agent sends one to its subnet manager in a trap, without
//! being asked.

use cnuas_wire::infiniband::Sl;
use cnuas_wire::{Gid, Lid, Qpn};

use crate::{codes, layout, AttributeId, Capabilities, Layout, Method, NodeType};

codes! {
    /// A trap number: the event that a notice reports. These are the generic ones, which the
    /// specification defines for all vendors.
    pub struct Trap(u16) {
        /// One of a switch's links has gone up or down. The details are a [`StateChange`].
        LINK_STATE = 128,
        /// A node's capabilities or description have changed. The details are a
        /// [`CapabilityChange`].
        LOCAL_CHANGE = 144,
        /// An SMP had the wrong M_Key. The details are an [`MKeyViolation`].
        BAD_M_KEY = 256,
        /// A packet had the wrong P_Key. The details are a [`KeyViolation`].
        BAD_P_KEY = 257,
        /// A packet had the wrong Q_Key. The details are a [`KeyViolation`].
        BAD_Q_KEY = 258,
    }
}

layout! {
    /// The attribute that a Trap or a Report carries.
    pub struct Notice[80] = 0x0002 {
        is_generic: bool = (0, 1),
        severity: u8 = (1, 7),
        /// What sent the notice: a [`NodeType`], or 4 for a manager.
        producer: u32 = (8, 24),
        trap: Trap = (32, 16),
        issuer_lid: Lid = (48, 16),
        toggle: bool = (64, 1),
        count: u16 = (65, 15),
        details: [u8; 54] = (80, 432),
        /// Missing from an SMP, whose attribute has only 64 bytes.
        issuer_gid: Gid = (512, 128),
    }

    /// The details of [`Trap::LINK_STATE`].
    pub struct StateChange[2] {
        switch: Lid = (0, 16),
    }

    /// The details of [`Trap::LOCAL_CHANGE`].
    pub struct CapabilityChange[12] {
        lid: Lid = (16, 16),
        /// Set if one of the change flags is, such as `description_changed`.
        other_local_changes: bool = (47, 1),
        capabilities: Capabilities = (48, 32),
        description_changed: bool = (95, 1),
    }

    /// The details of [`Trap::BAD_M_KEY`]: the offending request.
    pub struct MKeyViolation[22] {
        source: Lid = (16, 16),
        method: Method = (48, 8),
        attribute: AttributeId = (64, 16),
        modifier: u32 = (80, 32),
        m_key: u64 = (112, 64),
    }

    /// The details of [`Trap::BAD_P_KEY`] and [`Trap::BAD_Q_KEY`]: the offending packet.
    pub struct KeyViolation[50] {
        source: Lid = (16, 16),
        destination: Lid = (32, 16),
        key: u32 = (48, 32),
        sl: Sl = (80, 4),
        source_qp: Qpn = (88, 24),
        destination_qp: Qpn = (120, 24),
        source_gid: Gid = (144, 128),
        destination_gid: Gid = (272, 128),
    }
}

impl Notice {
    /// Returns the generic notice `trap`, from a node of type `producer`.
    pub fn new(trap: Trap, producer: NodeType, issuer_lid: Lid, details: &impl Layout) -> Self {
        let (urgent, security, informational) = (1, 2, 4);
        Self {
            is_generic: true,
            severity: match trap.0 {
                128..=131 => urgent,
                256..=259 => security,
                _ => informational,
            },
            producer: producer.0.into(),
            trap,
            issuer_lid,
            details: details.padded(),
            ..Self::default()
        }
    }
}
