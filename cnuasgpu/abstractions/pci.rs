// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A PCI function's address, and its memory BARs.
//!
//! C header: `include/linux/pci.h`

use crate::common::{bindings, pci::raw};
use kernel::{device::Bound, error::to_result, page::PAGE_SIZE, pci, prelude::*};

/// The number of the PCI domain that `function` is in.
pub(crate) fn domain(function: &pci::Device) -> u32 {
    // SAFETY: The function is valid, and keeps its bus.
    unsafe { bindings::pci_domain_nr((*raw(function)).bus) as u32 }
}

/// Writes the address of the 64-bit `bar` to the function again. No register may be in use, since
/// memory decoding is off meanwhile.
///
/// QEMU answers reads of a BAR from its own copy, which a function-level reset does not clear. Linux
/// then sees nothing to restore, and the function is left without the address at which its peers
/// reach it.
pub(crate) fn rewrite_bar(function: &pci::Device, bar: u32) {
    const COMMAND: c_int = bindings::PCI_COMMAND as c_int;
    const DECODING: u16 = bindings::PCI_COMMAND_MEMORY as u16;
    let function = raw(function);
    let mut command = 0;
    // SAFETY: The function is valid, and each register ends up with the value that it had.
    unsafe {
        bindings::pci_read_config_word(function, COMMAND, &mut command);
        bindings::pci_write_config_word(function, COMMAND, command & !DECODING);
        for half in [bar, bar + 1] {
            let (offset, mut value) = ((bindings::PCI_BASE_ADDRESS_0 + 4 * half) as c_int, 0);
            bindings::pci_read_config_dword(function, offset, &mut value);
            bindings::pci_write_config_dword(function, offset, value);
        }
        bindings::pci_write_config_word(function, COMMAND, command);
    }
}

/// Whole pages of the memory behind a BAR. They are not RAM, so they have no `struct page`.
///
/// # Invariants
///
/// The range is not empty, is page-aligned, and lies within a memory BAR.
#[derive(Clone, Copy)]
pub(crate) struct BarMemory {
    start: u64,
    length: u64,
}

impl BarMemory {
    /// Claims all of `bar` in the name of `driver`, until the function is unbound.
    pub(crate) fn claim(
        function: &pci::Device<Bound>,
        bar: u32,
        driver: &'static CStr,
    ) -> Result<Self> {
        let (start, length) = (function.resource_start(bar)?, function.resource_len(bar)?);
        // A BAR that got no address starts at zero. One of I/O ports is shorter than a page.
        if start == 0 || !are_whole_pages(start, length) {
            return Err(ENXIO);
        }
        let (bar, name) = (bar.try_into()?, driver.as_char_ptr());
        // SAFETY: The function is bound, and the name lasts for ever.
        to_result(unsafe { bindings::pcim_request_region(raw(function), bar, name) })?;
        Ok(Self { start, length })
    }

    /// The physical address of the first byte.
    pub(super) fn start(self) -> u64 {
        self.start
    }

    pub(crate) fn len(self) -> u64 {
        self.length
    }

    /// The `length` bytes at `offset`, if they are whole pages of this memory.
    pub(crate) fn slice(self, offset: u64, length: u64) -> Option<Self> {
        let fits = offset.checked_add(length)? <= self.length;
        (fits && are_whole_pages(offset, length)).then(|| Self {
            start: self.start + offset,
            length,
        })
    }
}

fn are_whole_pages(start: u64, length: u64) -> bool {
    length != 0 && (start | length) % PAGE_SIZE as u64 == 0
}
