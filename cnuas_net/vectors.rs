// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which MSI-X vector does what.

use crate::common::abi;
use core::ops::Range;
use kernel::{
    device::Bound,
    pci::{self, IrqType, IrqTypes},
    prelude::*,
};

pub(crate) const COMMAND: u32 = abi::CNUAS_VECTOR_COMMAND;
pub(crate) const ETHERNET: u32 = 1;
/// By the queues' numbers: the asynchronous one, then those for completions.
pub(crate) const EVENT_QUEUES: Range<u32> = 2..abi::CNUAS_VECTORS;

/// Allocates all vectors, which the function keeps until it is unbound.
///
/// Programs choose completion vectors by number, so there are as many on one CPU as on several.
pub(crate) fn allocate(function: &pci::Device<Bound>) -> Result {
    let (count, types) = (abi::CNUAS_VECTORS, IrqTypes::default().with(IrqType::MsiX));
    function.alloc_irq_vectors(count, count, types).map(drop)
}
