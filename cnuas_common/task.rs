// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Delayed work that can be brought forward and cancelled.
//!
//! C header: `include/linux/workqueue.h`

use super::bindings;
use kernel::{
    container_of,
    prelude::*,
    sync::{new_mutex, Mutex},
    time::Jiffies,
    types::Opaque,
};

/// The work that a [`Task`] does. It may sleep.
pub(crate) type Job = KBox<dyn FnMut() + Send>;

/// Runs a job on a work queue. Any context may ask for a run. A task with no job does nothing.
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

    /// Replaces the job. If the old job is running, this waits for it to return.
    pub(crate) fn set_job(&self, job: Option<Job>) {
        // The old job is dropped outside the lock, since what it owns may take long to stop.
        let old = core::mem::replace(&mut *self.job.lock(), job);
        drop(old);
    }

    /// Runs the job as soon as possible. If the job is running now, it will run once more.
    pub(crate) fn run_soon(&self) {
        // SAFETY: By the invariant; the work is cancelled before it is freed.
        unsafe { bindings::mod_delayed_work(bindings::system_long_wq, self.work.get(), 0) };
    }

    /// Runs the job after `delay`, unless a run is due already.
    pub(crate) fn run_after(&self, delay: Jiffies) {
        // SAFETY: By the invariant; the work is cancelled before it is freed.
        unsafe { bindings::queue_delayed_work(bindings::system_long_wq, self.work.get(), delay) };
    }

    /// Waits until the last run that was asked for has ended. The job itself must not call this.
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
