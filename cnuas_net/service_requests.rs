// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Requests for work, from code that may not sleep to the [service](crate::service).

use crate::common::task::Task;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full},
};

/// Work for the service. Several requests of one kind lead to a single run of that work.
#[derive(Clone, Copy)]
pub(crate) enum ServiceRequest {
    /// Ask the device what has changed about the port.
    QueryPort,
    /// Tell the device which frames the stack wants.
    SetFilter,
    /// Stop the device, because it has left a fence unanswered.
    EndFence,
}

/// The pending requests, and the task in which the service runs. Requests that are made before the
/// service has started wait for it.
#[pin_data]
pub(crate) struct ServiceRequests {
    requested: [Atomic<u32>; 3],
    #[pin]
    pub(crate) task: Task,
}

impl ServiceRequests {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            requested: core::array::from_fn(|_| Atomic::new(0)),
            task <- Task::new(),
        })
    }

    /// Asks for `request`, from any context.
    pub(crate) fn request(&self, request: ServiceRequest) {
        self.note(request);
        self.run_soon();
    }

    /// Makes the service check the device soon. Any context may call this.
    pub(crate) fn run_soon(&self) {
        self.task.run_soon();
    }

    /// Stops the service, and waits for its current run to end.
    pub(crate) fn stop(&self) {
        self.task.set_job(None);
    }

    /// Records `request` for the service's next run, without bringing that run forward.
    pub(crate) fn note(&self, request: ServiceRequest) {
        self.requested[request as usize].xchg(1, Full);
    }

    pub(crate) fn take(&self, request: ServiceRequest) -> bool {
        self.requested[request as usize].xchg(0, Full) != 0
    }
}
