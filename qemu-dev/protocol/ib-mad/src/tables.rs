// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet management attributes that hold tables. An SMP has room for only 64 bytes, so a long
//! table is read and written in blocks, and the attribute modifier selects the block.

use cnuas_wire::infiniband::Vl;
use cnuas_wire::{Guid, Pkey};

use crate::layout;

layout! {
    /// A block of an end port's GUIDs. The modifier is the block's number.
    pub struct GuidInfo[64] = 0x0014 {
        guids: [Guid; 8] = (0, 512),
    }

    /// A block of a port's P_Keys. The modifier's low 16 bits are the block's number. On a switch,
    /// its high 16 bits are the port.
    pub struct PkeyTable[64] = 0x0016 {
        pkeys: [Pkey; 32] = (0, 512),
    }

    /// The virtual lane for each service level. Mapping a level to VL15 discards its packets.
    ///
    /// A switch has a table for each pair of ports. Bits 0 to 7 of the modifier are the output
    /// port, and bits 8 to 15 the input port.
    pub struct SlToVlTable[8] = 0x0017 {
        lanes: [Vl; 16] = (0, 64),
    }

    /// An entry of a [`VlArbitrationTable`]: one lane's turn on the link.
    pub struct VlWeight[2] {
        vl: Vl = (4, 4),
        /// How much the lane may send in this turn, in units of 64 bytes.
        weight: u8 = (8, 8),
    }

    /// A block of a port's arbitration table, which lists the lanes' turns on the link. The
    /// modifier's high 16 bits are the block's number. On a switch, its low 16 bits are the port.
    pub struct VlArbitrationTable[64] = 0x0018 {
        entries: [VlWeight; 32] = (0, 512),
    }

    /// A block of a switch's unicast routes: the output port for each of 64 consecutive LIDs. The
    /// modifier is the block's number.
    pub struct LinearForwardingTable[64] = 0x0019 {
        ports: [u8; 64] = (0, 512),
    }

    /// A block of a switch's multicast routes: a mask of 16 output ports for each of 32 consecutive
    /// multicast LIDs.
    ///
    /// The modifier's low 9 bits are the block's number. Its high 4 bits are the *position*, which
    /// selects the 16 ports: 0 for ports 0 to 15, 1 for ports 16 to 31, and so on.
    pub struct MulticastForwardingTable[64] = 0x001b {
        masks: [u16; 32] = (0, 512),
    }
}

impl VlArbitrationTable {
    /// The number of the first block of the low-priority table.
    pub const LOW: u32 = 1;
    /// The number of the first block of the high-priority table.
    pub const HIGH: u32 = 3;
}

impl LinearForwardingTable {
    /// The entry of a LID that has no route.
    pub const NO_PORT: u8 = 0xff;
}
