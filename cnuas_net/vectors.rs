// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which MSI-X vector does what.

use crate::common::abi;
use kernel::{
    cpu,
    device::Bound,
    pci::{self, IrqType, IrqTypes},
    prelude::*,
};

pub(crate) const COMMAND: u32 = abi::CNUAS_VECTOR_COMMAND;
pub(crate) const ETHERNET: u32 = 1;
const FIRST_EVENT_QUEUE: u32 = 2;

/// The function's vectors, which it keeps until it is unbound.
pub(crate) struct Vectors {
    count: u32,
}

impl Vectors {
    /// Allocates the fixed vectors, and one for completions for each CPU as far as they go.
    pub(crate) fn allocate(function: &pci::Device<Bound>) -> Result<Self> {
        let count = (FIRST_EVENT_QUEUE + 1 + cpu::nr_cpu_ids()).min(abi::CNUAS_VECTORS);
        function.alloc_irq_vectors(count, count, IrqTypes::default().with(IrqType::MsiX))?;
        Ok(Self { count })
    }

    /// Those of the event queues, by number: the asynchronous one, and at least one more.
    pub(crate) fn of_event_queues(&self) -> impl Iterator<Item = u32> {
        FIRST_EVENT_QUEUE..self.count
    }
}
