// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPU on the PCI bus: its configuration space and its registers.
//!
//! Registers are 32 bits wide. A read of another size or address gives zeroes, and such a write is
//! ignored.

use cnuas_pci::bus::Bus;
use cnuas_pci::config::{Bar, ConfigSpace, ExpressLink, FunctionDescription, Msix};
use cnuas_pci::Function;
use cnuas_uapi::abi as shared;
use cnuasgpu_uapi::abi;
use vm_memory::{VolatileMemory, VolatileSlice};

use crate::{Gpu, MEMORY_BAR};

const ACCELERATOR_CLASS: u32 = 0x12_00_00;

#[allow(
    clippy::cast_possible_truncation,
    reason = "the header's constants fit their registers"
)]
pub fn description(memory_bar: u64) -> FunctionDescription {
    // The registers, the MSI-X table and the pending bits take a page each, rounded up to four.
    let registers = Bar {
        size: 4 * u64::from(shared::CNUAS_REGISTERS_SIZE),
        is_prefetchable: false,
    };
    let memory = Bar {
        size: memory_bar,
        is_prefetchable: true,
    };
    FunctionDescription {
        vendor: abi::CNUASGPU_PCI_VENDOR as u16,
        device: abi::CNUASGPU_PCI_DEVICE as u16,
        class: ACCELERATOR_CLASS,
        revision: abi::CNUASGPU_HW_VERSION as u8,
        bars: [Some(registers), Some(memory), None],
        msix: Msix {
            vectors: abi::CNUASGPU_VECTORS as u16,
            bar: shared::CNUAS_BAR_REGISTERS,
            table_offset: shared::CNUAS_REGISTERS_SIZE,
            pending_offset: 2 * shared::CNUAS_REGISTERS_SIZE,
        },
        link: ExpressLink {
            generation: 5,
            lanes: 16,
        },
    }
}

/// The register that an access of `length` bytes is for.
fn register(bar: usize, offset: u64, length: usize) -> Option<u32> {
    let is_register = bar == shared::CNUAS_BAR_REGISTERS as usize && length == size_of::<u32>();
    u32::try_from(offset).ok().filter(|_| is_register)
}

impl<B: Bus> Gpu<B> {
    /// The memory that an access is for. QEMU sends such accesses only if it has not mapped the BAR.
    fn bar_memory(&self, bar: usize, offset: u64, length: usize) -> Option<VolatileSlice<'_>> {
        let region = (bar == MEMORY_BAR).then(|| self.memory().region())?;
        region.get_slice(offset.try_into().ok()?, length).ok()
    }

    fn read_register(&self, register: u32) -> u32 {
        match register {
            shared::CNUAS_REG_VERSION => abi::CNUASGPU_HW_VERSION,
            shared::CNUAS_REG_HEALTH => shared::CNUAS_HEALTHY,
            shared::CNUAS_REG_RESET => self.resets,
            _ => 0,
        }
    }

    fn write_register(&mut self, register: u32, value: u32) {
        match register {
            shared::CNUAS_REG_RESET => self.reset_function(),
            shared::CNUAS_REG_EMULATED => self.bus.expect_emulation(),
            shared::CNUAS_REG_COMMAND_LOW => self.commands.set_address_low(value),
            shared::CNUAS_REG_COMMAND_HIGH => self.commands.set_address_high(value),
            shared::CNUAS_REG_COMMAND_DOORBELL => self.commands.doorbell(),
            abi::CNUASGPU_REG_STREAM_DOORBELL => self.ring_stream(value),
            _ => {}
        }
    }
}

impl<B: Bus> Function for Gpu<B> {
    type Bus = B;

    fn bus_mut(&mut self) -> &mut B {
        &mut self.bus
    }

    fn config(&self) -> &ConfigSpace {
        &self.config
    }

    fn write_config(&mut self, offset: u64, data: &[u8]) {
        self.config.write(offset, data);
        if self.config.wants_reset() {
            self.reset();
        }
    }

    fn read_bar(&mut self, bar: usize, offset: u64, data: &mut [u8]) {
        data.fill(0);
        if let Some(register) = register(bar, offset, data.len()) {
            data.copy_from_slice(&self.read_register(register).to_le_bytes());
        } else if let Some(memory) = self.bar_memory(bar, offset, data.len()) {
            memory.copy_to(data);
        }
    }

    fn write_bar(&mut self, bar: usize, offset: u64, data: &[u8]) {
        if let (Some(register), Ok(word)) = (register(bar, offset, data.len()), data.try_into()) {
            self.write_register(register, u32::from_le_bytes(word));
        } else if let Some(memory) = self.bar_memory(bar, offset, data.len()) {
            memory.copy_from(data);
        }
    }

    fn reset(&mut self) {
        self.config.reset();
        self.reset_function();
    }
}
