// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The interrupts that armed completion rings raise, and the programs that wait for them.

use crate::{
    abstractions::wait_queue::WaitQueue,
    common::{abi, irq::Vectors},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full},
        Arc,
    },
};

/// All streams of a GPU share one vector, so each interrupt wakes every waiter to look at its ring.
#[pin_data]
pub(crate) struct Interrupts {
    count: Atomic<u32>,
    #[pin]
    pub(crate) waiters: WaitQueue,
}

impl Interrupts {
    /// Counts the interrupts until the function is unbound.
    pub(crate) fn request(vectors: &Vectors<'_>) -> Result<Arc<Self>> {
        let interrupts = pin_init!(Self {
            count: Atomic::new(0),
            waiters <- WaitQueue::new(),
        });
        let interrupts = Arc::pin_init(interrupts, GFP_KERNEL)?;
        let owned = interrupts.clone();
        vectors.request(abi::CNUASGPU_VECTOR_STREAMS, c"streams", move || {
            owned.count.fetch_add(1, Full);
            owned.waiters.wake_all();
        })?;
        Ok(interrupts)
    }

    /// How many interrupts there have been, wrapping.
    pub(crate) fn count(&self) -> u32 {
        self.count.load(Acquire)
    }
}
