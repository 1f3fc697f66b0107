// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The attributes of subnet management that are blocks of a table.

use cnuas_wire::infiniband::Vl;
use cnuas_wire::{Guid, Pkey};

use crate::layout;

layout! {
    /// An end port's GUIDs. The modifier is the block.
    pub struct GuidInfo[64] = 0x0014 {
        guids: [Guid; 8] = (0, 512),
    }

    /// A port's partitions. The modifier is the block, below a switch's port in the high 16 bits.
    pub struct PkeyTable[64] = 0x0016 {
        pkeys: [Pkey; 32] = (0, 512),
    }

    /// The lane for each service level; VL15 discards. A switch has a table for each pair of ports:
    /// the modifier's low byte is the output, and the next is the input.
    pub struct SlToVlTable[8] = 0x0017 {
        lanes: [Vl; 16] = (0, 64),
    }

    /// A turn of one lane.
    pub struct VlWeight[2] {
        vl: Vl = (4, 4),
        /// In units of 64 bytes.
        weight: u8 = (8, 8),
    }

    /// The turns that lanes take. The modifier is a switch's port, below the block in the high 16
    /// bits.
    pub struct VlArbitrationTable[64] = 0x0018 {
        entries: [VlWeight; 32] = (0, 512),
    }

    /// The port for each of 64 LIDs. The modifier is the block.
    pub struct LinearForwardingTable[64] = 0x0019 {
        ports: [u8; 64] = (0, 512),
    }

    /// Which of 16 ports get the packets of each of 32 multicast LIDs. The modifier's low 9 bits
    /// are the block, and its high 4 say which 16 ports.
    pub struct MulticastForwardingTable[64] = 0x001b {
        masks: [u16; 32] = (0, 512),
    }
}

impl VlArbitrationTable {
    /// The first block of the table of low priority.
    pub const LOW: u32 = 1;
    /// The first block of the table of high priority.
    pub const HIGH: u32 = 3;
}

impl LinearForwardingTable {
    /// The entry of a LID that has no route.
    pub const NO_PORT: u8 = 0xff;
}
