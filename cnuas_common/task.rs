// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Delayed work that can be brought forward and cancelled.
//!
//! C header: `include/linux/workqueue.h`

use crate::common::bindings;
use kernel::{
    container_of,
    prelude::*,
    sync::{new_mutex, Mutex},
    time::Jiffies,
    types::Opaque,
};

/// What a task does. It may sleep.
pub(crate) type Job = KBox<dyn FnMut() + Send>;

/// Runs a job in process context when asked to, from any context. Without a job it does nothing.
///
/// # Invariants
///
/// `work` is initialised, with [`Task::run`] as its function.
#[pin_data(PinnedDrop)]
pub(crate) struct Task {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    #[pin]
    job: Mutex<Option<Job>>,
}

// SAFETY: Work belongs to no thread, and the job is `Send`.
unsafe impl Send for Task {}
// SAFETY: The work queue locks `work`, and the mutex the job.
unsafe impl Sync for Task {}

impl Task {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            work <- Opaque::ffi_init(|slot| unsafe {
                bindings::INIT_DELAYED_WORK(slot, Some(Self::run))
            }),
            job <- new_mutex!(None),
        })
    }

    /// Replaces the job, once the old one is not running.
    pub(crate) fn set_job(&self, job: Option<Job>) {
        *self.job.lock() = job;
    }

    /// Runs the job as soon as possible, and again if it is running now.
    pub(crate) fn run_soon(&self) {
        // SAFETY: By the invariant; the work is cancelled before it is freed.
        unsafe { bindings::mod_delayed_work(bindings::system_long_wq, self.work.get(), 0) };
    }

    /// Runs the job after `delay`, unless a run is due already.
    pub(crate) fn run_after(&self, delay: Jiffies) {
        // SAFETY: By the invariant; the work is cancelled before it is freed.
        unsafe { bindings::queue_delayed_work(bindings::system_long_wq, self.work.get(), delay) };
    }

    /// Waits until a run that has been asked for has ended. The job itself may not call this.
    pub(crate) fn flush(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::flush_delayed_work(self.work.get()) };
    }

    /// # Safety
    ///
    /// `work` is that of a `Task`.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: The work is in a task, whose drop waits for this call.
        let task = unsafe {
            let work = container_of!(work, bindings::delayed_work, work);
            &*container_of!(Opaque::cast_from(work), Self, work)
        };
        if let Some(job) = &mut *task.job.lock() {
            job();
        }
    }
}

#[pinned_drop]
impl PinnedDrop for Task {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant.
        unsafe { bindings::cancel_delayed_work_sync(self.work.get()) };
    }
}
