// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The completion event for requests that are posted to a dead device.
//!
//! The kernel raises one event on each CQ when the device dies, and polling then flushes what is
//! outstanding. A request that is posted later is flushed by the next poll too, but no device tells
//! a sleeping program to poll. So the provider asks the kernel for that event.

use crate::ibverbs::KernelCq;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::OnceLock;

/// The state that a CQ shares with its work queues, so that they can raise the event.
#[derive(Default)]
pub struct FlushEvent {
    /// Whether the CQ has been armed since the last flush event. The device's own events do not
    /// clear this flag, so a program may get one event and find the CQ empty.
    armed: AtomicBool,
    /// Unset for a CQ without a completion channel.
    kernel: OnceLock<KernelCq>,
}

impl FlushEvent {
    /// Sets the kernel's CQ, which raises the event.
    pub fn connect(&self, kernel: KernelCq) {
        self.kernel.get_or_init(|| kernel);
    }

    /// Notes that the program has asked for an event.
    #[inline]
    pub fn arm(&self) {
        self.armed.store(true, Ordering::Release);
    }

    /// Raises the event, if the program has asked for one.
    #[cold]
    pub fn raise(&self) {
        if let (true, Some(kernel)) = (self.armed.swap(false, Ordering::AcqRel), self.kernel.get())
        {
            kernel.request_event();
        }
    }
}
