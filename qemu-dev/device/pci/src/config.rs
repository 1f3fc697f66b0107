// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The PCI configuration space.

use crate::limits;
use cnuas_uapi::abi;

/// The size of the configuration space. Its extended part is empty.
pub const CONFIG_SIZE: usize = 4096;

/// The size of each BAR. Those in use are 64 bits wide and take two slots.
pub const BAR_SIZES: [u64; 6] = [REGISTERS_BAR, 0, DOORBELLS_BAR, 0, 0, 0];

/// How many MSI-X vectors there are.
pub const VECTORS: u16 = 8;

const _: () = assert!(VECTORS as u32 == abi::CNUAS_VECTORS);

const REGISTERS_BAR: u64 = 4 * abi::CNUAS_REGISTERS_SIZE as u64;
const DOORBELLS_BAR: u64 = limits::CONTEXTS as u64 * abi::CNUAS_PAGE_SIZE as u64;

const COMMAND: usize = 0x04;
const MEMORY_SPACE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const INTX_DISABLE: u32 = 1 << 10;
const HAS_CAPABILITIES: u32 = 1 << 20;
const ETHERNET_CLASS: u32 = 0x02_00_00;
const BAR_64_BIT: u32 = 0b100;

const EXPRESS: u32 = 0x40;
const DEVICE_CONTROL: usize = EXPRESS as usize + 0x08;
const INITIATE_FLR: u32 = 1 << 15;
/// 32 GT/s on 16 lanes, as the link capabilities and the link status both put it.
const GEN5_X16: u32 = 5 | (16 << 4);

const MSIX: u32 = 0x80;

/// Each register that is not zero: its offset, its value after a reset, and its writable bits.
#[rustfmt::skip]
#[allow(clippy::cast_possible_truncation, reason = "both BARs are far smaller than 4 GiB")]
const REGISTERS: [(u32, u32, u32); 20] = [
    (0x00, (abi::CNUAS_PCI_DEVICE << 16) | abi::CNUAS_PCI_VENDOR, 0),
    (0x04, HAS_CAPABILITIES, MEMORY_SPACE | BUS_MASTER | INTX_DISABLE),
    (0x08, (ETHERNET_CLASS << 8) | abi::CNUAS_HW_VERSION, 0),
    (0x0c, 0, 0xff),                                       // cache line size
    (0x10, BAR_64_BIT, !(REGISTERS_BAR as u32 - 1)),
    (0x14, 0, !0),
    (0x18, BAR_64_BIT, !(DOORBELLS_BAR as u32 - 1)),
    (0x1c, 0, !0),
    (0x2c, (abi::CNUAS_PCI_DEVICE << 16) | abi::CNUAS_PCI_VENDOR, 0), // subsystem
    (0x34, EXPRESS, 0),                                    // the first capability
    (0x3c, 0, 0xff),                                       // interrupt line, and no pin
    (EXPRESS, (2 << 16) | (MSIX << 8) | 0x10, 0),          // version 2, an endpoint
    (EXPRESS + 0x04, (1 << 28) | (1 << 15), 0),            // FLR, role-based error reporting
    (EXPRESS + 0x08, 0x2810, 0xffff),                      // device control
    (EXPRESS + 0x0c, GEN5_X16, 0),                         // link capabilities
    (EXPRESS + 0x10, GEN5_X16 << 16, 0xc3),                // link status and control
    (EXPRESS + 0x2c, 0b11111 << 1, 0),                     // all speeds up to 32 GT/s
    (MSIX, ((VECTORS as u32 - 1) << 16) | 0x11, 0b11 << 30), // enable and function mask
    (MSIX + 0x04, abi::CNUAS_REGISTERS_SIZE | abi::CNUAS_BAR_REGISTERS, 0), // table
    (MSIX + 0x08, (2 * abi::CNUAS_REGISTERS_SIZE) | abi::CNUAS_BAR_REGISTERS, 0), // pending bits
];

/// A byte of the space, and which of its bits software may change.
#[derive(Clone, Copy, Default)]
struct Byte {
    value: u8,
    writable: u8,
}

pub struct ConfigSpace([Byte; 256]);

impl ConfigSpace {
    pub fn new() -> Self {
        let mut space = [Byte::default(); 256];
        for (offset, value, writable) in REGISTERS {
            let bytes = value.to_le_bytes().into_iter().zip(writable.to_le_bytes());
            for (byte, (value, writable)) in space.iter_mut().skip(offset as usize).zip(bytes) {
                *byte = Byte { value, writable };
            }
        }
        Self(space)
    }

    pub fn read(&self, offset: u64, data: &mut [u8]) {
        data.fill(0);
        for (out, byte) in data.iter_mut().zip(self.0.iter().skip(start(offset))) {
            *out = byte.value;
        }
    }

    pub fn write(&mut self, offset: u64, data: &[u8]) {
        for (byte, new) in self.0.iter_mut().skip(start(offset)).zip(data) {
            byte.value = (byte.value & !byte.writable) | (new & byte.writable);
        }
    }

    /// Whether the function may reach memory.
    #[inline]
    pub fn is_bus_master(&self) -> bool {
        u32::from(self.0[COMMAND].value) & BUS_MASTER != 0
    }

    /// Whether software has asked for a function-level reset.
    pub fn wants_reset(&self) -> bool {
        (u32::from(self.0[DEVICE_CONTROL + 1].value) << 8) & INITIATE_FLR != 0
    }
}

fn start(offset: u64) -> usize {
    usize::try_from(offset).unwrap_or(usize::MAX)
}
