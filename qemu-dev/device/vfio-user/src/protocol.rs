// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The messages of vfio-user, which are in the host's byte order, and this server's limits.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most file descriptors in one message.
pub const MAX_FDS: usize = 16;
/// The longest region access: QEMU reads all of configuration space at once.
pub const MAX_TRANSFER: usize = 4096;
/// The longest message.
pub const MAX_MESSAGE: usize = size_of::<Header>() + size_of::<RegionAccess>() + MAX_TRANSFER;
/// The most DMA maps at once.
pub const MAX_MAPS: usize = 1024;

pub const VERSION: u16 = 1;
pub const DMA_MAP: u16 = 2;
pub const DMA_UNMAP: u16 = 3;
pub const DEVICE_GET_INFO: u16 = 4;
pub const DEVICE_GET_REGION_INFO: u16 = 5;
pub const DEVICE_GET_IRQ_INFO: u16 = 7;
pub const DEVICE_SET_IRQS: u16 = 8;
pub const REGION_READ: u16 = 9;
pub const REGION_WRITE: u16 = 10;
pub const DMA_WRITE: u16 = 12;
pub const DEVICE_RESET: u16 = 13;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub id: u16,
    pub command: u16,
    /// The size of the whole message, including this header.
    pub size: u32,
    pub flags: u32,
    pub errno: u32,
}

impl Header {
    pub const TYPE: u32 = 0xf;
    pub const TYPE_COMMAND: u32 = 0;
    pub const TYPE_REPLY: u32 = 1;
    pub const NO_REPLY: u32 = 1 << 4;
    pub const ERROR: u32 = 1 << 5;
}

/// A list of capabilities may follow this structure, as JSON with a final NUL.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Version {
    pub major: u16,
    pub minor: u16,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct DmaMap {
    pub argsz: u32,
    pub flags: u32,
    /// Where the map starts in the file that comes with the message.
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DmaUnmap {
    pub argsz: u32,
    pub flags: u32,
    pub address: u64,
    pub size: u64,
}

/// The only command that the server sends. The data follows.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DmaWrite {
    pub address: u64,
    pub count: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DeviceInfo {
    pub argsz: u32,
    pub flags: u32,
    pub regions: u32,
    pub irqs: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RegionInfo {
    pub argsz: u32,
    pub flags: u32,
    pub index: u32,
    pub cap_offset: u32,
    pub size: u64,
    pub offset: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IrqInfo {
    pub argsz: u32,
    pub flags: u32,
    pub index: u32,
    pub count: u32,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct SetIrqs {
    pub argsz: u32,
    pub flags: u32,
    pub index: u32,
    pub start: u32,
    pub count: u32,
}

/// The data follows, in a write and in the reply to a read.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RegionAccess {
    pub offset: u64,
    pub region: u32,
    pub count: u32,
}
