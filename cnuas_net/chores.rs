// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How code that may not sleep asks the service for work.

use crate::abstractions::task::Task;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full},
};

/// Something for the service to do. Requests for the same one merge.
#[derive(Clone, Copy)]
pub(crate) enum Chore {
    /// Ask the device what has changed about the port.
    Port,
    /// Tell the device which frames the stack wants.
    Filter,
}

/// What the service has been asked for. Requests wait until it has started.
#[pin_data]
pub(crate) struct Chores {
    requested: [Atomic<u32>; 2],
    #[pin]
    pub(crate) task: Task,
}

impl Chores {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            requested: [Atomic::new(0), Atomic::new(0)],
            task <- Task::new(),
        })
    }

    /// Asks for `chore`, from any context.
    pub(crate) fn request(&self, chore: Chore) {
        self.note(chore);
        self.run_soon();
    }

    /// Makes the service look at the device, from any context.
    pub(crate) fn run_soon(&self) {
        self.task.run_soon();
    }

    /// Ends the service, and waits for it.
    pub(crate) fn stop(&self) {
        self.task.set_job(None);
    }

    /// Leaves `chore` for the service's next run.
    pub(crate) fn note(&self, chore: Chore) {
        self.requested[chore as usize].xchg(1, Full);
    }

    pub(crate) fn take(&self, chore: Chore) -> bool {
        self.requested[chore as usize].xchg(0, Full) != 0
    }
}
