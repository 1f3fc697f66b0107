// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A work queue whose jobs all end before the driver's device is unbound.
//!
//! C header: `include/linux/workqueue.h`

use super::bindings;
use crate::common::{
    on_unbind,
    spinlock::{new_irq_spinlock, IrqSpinLock},
};
use core::ptr::NonNull;
use kernel::{
    auxiliary,
    device::{Bound, Device},
    prelude::*,
    sync::{aref::ARef, Arc},
    workqueue::{impl_has_work, new_work, Queue, RawWorkItem, Work, WorkItem},
};

/// A work queue that exists until the pointer is dropped.
struct OwnedQueue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any thread may use a work queue, and destroy it.
unsafe impl Send for OwnedQueue {}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        // SAFETY: The queue is ours. The call waits for all its work.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// Runs jobs in parallel, so that one which sleeps for long holds up no other.
///
/// # Invariants
///
/// `parent` is bound for as long as the queue exists.
#[pin_data]
pub(crate) struct Workers {
    #[pin]
    queue: IrqSpinLock<Option<OwnedQueue>>,
    parent: ARef<Device>,
}

impl Workers {
    /// Takes jobs until `owner` is unbound.
    pub(crate) fn start(owner: &auxiliary::Device<Bound>, name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: The name is a string, which the call copies.
        let queue = unsafe { bindings::alloc_unbound_workqueue(name.as_char_ptr()) };
        let queue = OwnedQueue(NonNull::new(queue).ok_or(ENOMEM)?);
        let workers = pin_init!(Self {
            queue <- new_irq_spinlock!(Some(queue)),
            parent: owner.parent().into(),
        });
        let workers = Arc::pin_init(workers, GFP_KERNEL)?;
        let owned = workers.clone();
        // INVARIANT: The parent of an auxiliary device stays bound until that has been unbound.
        on_unbind(owner.as_ref(), move || drop(owned.queue.with(Option::take)))?;
        Ok(workers)
    }

    /// Queues `work`, from any context. Once the owner is being unbound, this only drops `work`.
    pub(crate) fn enqueue<W: RawWorkItem<0> + Send + 'static>(&self, work: W) {
        // What is not queued is returned, so that it is not dropped under the lock.
        let _unqueued = self.queue.with(|queue| match queue {
            // SAFETY: The lock keeps the queue.
            Some(queue) => Ok(unsafe { Queue::from_raw(queue.0.as_ptr().cast()) }.enqueue(work)),
            None => Err(work),
        });
    }

    /// Calls `job` soon, with the device for DMA. It may sleep.
    pub(crate) fn spawn<F>(&self, job: F) -> Result
    where
        F: FnOnce(&Device<Bound>) + Send + 'static,
    {
        let job = pin_init!(Job {
            work <- new_work!("rdma::workers::Job"),
            parent: self.parent.clone(),
            function: Some(job),
        });
        self.enqueue(KBox::pin_init(job, GFP_KERNEL)?);
        Ok(())
    }
}

/// Only [`Workers::spawn`] makes one, and puts it on its own queue.
#[pin_data]
struct Job<F> {
    #[pin]
    work: Work<Job<F>>,
    parent: ARef<Device>,
    function: Option<F>,
}

impl_has_work! {
    impl{F} HasWork<Self> for Job<F> { self.work }
}

impl<F: FnOnce(&Device<Bound>)> WorkItem for Job<F> {
    type Pointer = Pin<KBox<Self>>;

    fn run(mut this: Pin<KBox<Self>>) {
        if let Some(function) = this.as_mut().project().function.take() {
            // SAFETY: The job runs on the queue of a `Workers`, whose invariant keeps the parent
            // bound.
            function(unsafe { this.parent.as_bound() });
        }
    }
}
