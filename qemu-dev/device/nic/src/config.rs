// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How the adapter describes itself in PCI configuration space.

use crate::limits;
use cnuas_pci::config::{Bar, ExpressLink, FunctionDescription, Msix, BAR_SLOTS};
use cnuas_uapi::abi;

/// The size of each BAR. The two in use are 64 bits wide, and so take two slots each.
pub const BAR_SIZES: [u64; BAR_SLOTS] = [REGISTERS_BAR, 0, DOORBELLS_BAR, 0, 0, 0];

/// The registers, the MSI-X table and the pending bits take a page each, rounded up to four.
const REGISTERS_BAR: u64 = 4 * abi::CNUAS_REGISTERS_SIZE as u64;
const DOORBELLS_BAR: u64 = limits::CONTEXTS as u64 * abi::CNUAS_PAGE_SIZE as u64;

const ETHERNET_CLASS: u32 = 0x02_00_00;

#[allow(
    clippy::cast_possible_truncation,
    reason = "the header's constants fit their registers"
)]
pub const DESCRIPTION: FunctionDescription = FunctionDescription {
    vendor: abi::CNUAS_PCI_VENDOR as u16,
    device: abi::CNUAS_PCI_DEVICE as u16,
    class: ETHERNET_CLASS,
    revision: abi::CNUAS_HW_VERSION as u8,
    bars: [registers(REGISTERS_BAR), registers(DOORBELLS_BAR), None],
    msix: Msix {
        vectors: abi::CNUAS_VECTORS as u16,
        bar: abi::CNUAS_BAR_REGISTERS,
        table_offset: abi::CNUAS_REGISTERS_SIZE,
        pending_offset: 2 * abi::CNUAS_REGISTERS_SIZE,
    },
    link: ExpressLink {
        generation: 5,
        lanes: 16,
    },
};

const fn registers(size: u64) -> Option<Bar> {
    Some(Bar {
        size,
        is_prefetchable: false,
    })
}
