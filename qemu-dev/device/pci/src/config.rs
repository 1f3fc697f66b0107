// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The configuration space of a PCI Express endpoint with MSI-X and function-level reset.

/// The size of configuration space. The extended part, from byte 256 on, reads as zeroes.
pub const CONFIG_SIZE: usize = 4096;
/// The number of BAR registers. A 64-bit BAR takes two of them.
pub const BAR_SLOTS: usize = 6;

const COMMAND: usize = 0x04;
const MEMORY_SPACE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const INTX_DISABLE: u32 = 1 << 10;
const HAS_CAPABILITIES: u32 = 1 << 20;

const FIRST_BAR: usize = 0x10;
const BAR_64_BIT: u32 = 0b100;
const BAR_PREFETCHABLE: u32 = 0b1000;
/// The low bits of a BAR register, which hold flags and are not part of the address.
const BAR_FLAGS: u64 = 0xf;

/// Where the PCI Express capability starts.
const EXPRESS: u8 = 0x40;
const DEVICE_CONTROL: usize = EXPRESS as usize + 0x08;
const INITIATE_FLR: u32 = 1 << 15;

/// Where the MSI-X capability starts.
const MSIX: u8 = 0x80;

/// Everything in configuration space that differs between functions.
#[derive(Clone, Copy, Debug)]
pub struct FunctionDescription {
    /// The vendor ID, which is also the subsystem vendor ID.
    pub vendor: u16,
    /// The device ID, which is also the subsystem ID.
    pub device: u16,
    /// The 24-bit class code: class, subclass and programming interface.
    pub class: u32,
    /// The revision ID.
    pub revision: u8,
    /// BARs 0, 2 and 4. Each is 64 bits wide, and so also takes the following slot.
    pub bars: [Option<Bar>; BAR_SLOTS / 2],
    /// The MSI-X capability.
    pub msix: Msix,
    /// The PCI Express link that the function reports.
    pub link: ExpressLink,
}

/// A 64-bit memory BAR.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    /// The size in bytes. PCI sizes are powers of two from 16 up, so any other is rounded up.
    pub size: u64,
    /// Reads have no side effects. Firmware places only such BARs above 4 GiB behind a bridge.
    pub is_prefetchable: bool,
}

/// Where a function's MSI-X structures are. The machine emulates both, not the function.
#[derive(Clone, Copy, Debug)]
pub struct Msix {
    /// The number of vectors, from 1 to 32.
    pub vectors: u16,
    /// The BAR that holds the table and the pending bits.
    pub bar: u32,
    /// The table's offset in that BAR, a multiple of 8.
    pub table_offset: u32,
    /// The offset of the pending bits in that BAR, a multiple of 8.
    pub pending_offset: u32,
}

/// The speed and width of a PCI Express link. They are only reported, and limit nothing.
#[derive(Clone, Copy, Debug)]
pub struct ExpressLink {
    /// The generation, from 1 (2.5 GT/s) to 6 (64 GT/s).
    pub generation: u8,
    /// The number of lanes.
    pub lanes: u8,
}

impl FunctionDescription {
    /// The size of the BAR in `slot`, or 0 if that slot is empty or is the upper half of a BAR.
    pub fn bar_size(&self, slot: usize) -> u64 {
        let size = |bar: Bar| bar.size.max(BAR_FLAGS + 1).checked_next_power_of_two();
        self.bar(slot).and_then(size).unwrap_or(0)
    }

    fn bar(&self, slot: usize) -> Option<Bar> {
        let bar = self.bars.get(slot / 2).copied().flatten();
        bar.filter(|_| slot.is_multiple_of(2))
    }

    /// The registers other than BARs: each one's offset, reset value and writable bits.
    #[rustfmt::skip]
    fn registers(&self) -> [(u8, u32, u32); 16] {
        let (msix, generation) = (self.msix, u32::from(self.link.generation & 7));
        let ids = (u32::from(self.device) << 16) | u32::from(self.vendor);
        let link = generation | (u32::from(self.link.lanes) << 4);
        let last_vector = u32::from(msix.vectors.saturating_sub(1));
        [
            (0x00, ids, 0),
            (0x04, HAS_CAPABILITIES, MEMORY_SPACE | BUS_MASTER | INTX_DISABLE),
            (0x08, (self.class << 8) | u32::from(self.revision), 0),
            (0x0c, 0, 0xff),                                   // cache line size
            (0x2c, ids, 0),                                    // subsystem
            (0x34, EXPRESS.into(), 0),                         // the first capability
            (0x3c, 0, 0xff),                                   // interrupt line, and no pin
            (EXPRESS, (2 << 16) | (u32::from(MSIX) << 8) | 0x10, 0), // version 2, an endpoint
            (EXPRESS + 0x04, (1 << 28) | (1 << 15), 0),        // FLR, role-based error reporting
            (EXPRESS + 0x08, 0x2810, 0xffff),                  // device control
            (EXPRESS + 0x0c, link, 0),                         // link capabilities
            (EXPRESS + 0x10, link << 16, 0xc3),                // link status and control
            (EXPRESS + 0x2c, ((1 << generation) - 1) << 1, 0), // the supported speeds
            (MSIX, (last_vector << 16) | 0x11, 0b11 << 30),    // enable and function mask
            (MSIX + 0x04, msix.table_offset | msix.bar, 0),
            (MSIX + 0x08, msix.pending_offset | msix.bar, 0),
        ]
    }
}

/// One byte of configuration space, with a mask of the bits that software may change.
#[derive(Clone, Copy, Default)]
struct ConfigByte {
    value: u8,
    writable: u8,
}

/// The configuration space of one function.
pub struct ConfigSpace {
    bytes: [ConfigByte; 256],
    description: FunctionDescription,
}

impl ConfigSpace {
    /// Builds the configuration space as it is after power-on.
    pub fn new(description: FunctionDescription) -> Self {
        let bytes = [ConfigByte::default(); 256];
        let mut space = Self { bytes, description };
        for (offset, value, writable) in description.registers() {
            space.define(offset.into(), value.to_le_bytes(), writable.to_le_bytes());
        }
        for slot in 0..BAR_SLOTS {
            if let Some(bar) = description.bar(slot) {
                let flags = BAR_64_BIT | (u32::from(bar.is_prefetchable) * BAR_PREFETCHABLE);
                // Software learns the size by finding out which address bits it can set.
                let writable = description.bar_size(slot).wrapping_neg();
                let value = u64::from(flags).to_le_bytes();
                space.define(FIRST_BAR + 4 * slot, value, writable.to_le_bytes());
            }
        }
        space
    }

    fn define<const N: usize>(&mut self, offset: usize, value: [u8; N], writable: [u8; N]) {
        let register = self.bytes.iter_mut().skip(offset);
        for (byte, (value, writable)) in register.zip(value.into_iter().zip(writable)) {
            *byte = ConfigByte { value, writable };
        }
    }

    /// The description from which this space was built.
    pub fn description(&self) -> &FunctionDescription {
        &self.description
    }

    /// Returns every register to its power-on value.
    pub fn reset(&mut self) {
        *self = Self::new(self.description);
    }

    /// Fills `data` with the bytes from `offset` on.
    pub fn read(&self, offset: u64, data: &mut [u8]) {
        data.fill(0);
        for (out, byte) in data.iter_mut().zip(self.bytes.iter().skip(index(offset))) {
            *out = byte.value;
        }
    }

    /// Changes the writable bits from `offset` on. Check [`Self::wants_reset`] afterwards.
    pub fn write(&mut self, offset: u64, data: &[u8]) {
        for (byte, new) in self.bytes.iter_mut().skip(index(offset)).zip(data) {
            byte.value = (byte.value & !byte.writable) | (new & byte.writable);
        }
    }

    /// Whether software has allowed the function to access memory.
    #[inline]
    pub fn is_bus_master(&self) -> bool {
        u32::from(self.bytes[COMMAND].value) & BUS_MASTER != 0
    }

    /// Whether software has asked for a function-level reset.
    pub fn wants_reset(&self) -> bool {
        (u32::from(self.bytes[DEVICE_CONTROL + 1].value) << 8) & INITIATE_FLR != 0
    }

    /// The bus address at which the BAR in `slot` responds.
    ///
    /// Returns `None` if there is no such BAR, if software has turned memory decoding off, or if
    /// the address is 0, which means that software has not assigned one.
    pub fn bar_address(&self, slot: usize) -> Option<u64> {
        self.description.bar(slot)?;
        let mut register = [0; 8];
        self.read((FIRST_BAR + 4 * slot) as u64, &mut register);
        let address = u64::from_le_bytes(register) & !BAR_FLAGS;
        let is_decoding = u32::from(self.bytes[COMMAND].value) & MEMORY_SPACE != 0;
        (is_decoding && address != 0).then_some(address)
    }
}

fn index(offset: u64) -> usize {
    usize::try_from(offset).unwrap_or(usize::MAX)
}
