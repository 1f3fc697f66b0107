// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A context, which the file that made it shares with its epoch.

use crate::{abstractions::process::Process, epoch::Epoch, numbers::Number, resources::Resources};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// One program's use of a GPU. It is closed by its file's release or by its epoch's end, whichever
/// comes first.
#[pin_data]
pub(crate) struct Context {
    creator: Process,
    /// `None` once the context is closed. The resources are made, changed and dropped only under
    /// this lock, so closing waits for whatever another thread is doing with them.
    #[pin]
    resources: Mutex<Option<Resources>>,
}

impl Context {
    pub(crate) fn creator(&self) -> &Process {
        &self.creator
    }

    /// Calls `work` with the resources, or fails with `ENODEV` if the context is closed. `work`
    /// must not touch a program's memory, because `mmap()` calls this with `mmap_lock` held.
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut Resources) -> Result<R>) -> Result<R> {
        work(Option::as_mut(&mut self.resources.lock()).ok_or(ENODEV)?)
    }

    /// Destroys all of the context's objects, and unpins its memory.
    pub(crate) fn close(&self) {
        *self.resources.lock() = None;
    }
}

/// A file's context. Dropping it closes the context.
pub(crate) struct OwnedContext {
    context: Arc<Context>,
    number: Number<Arc<Context>>,
}

impl OwnedContext {
    /// Creates a context for the current process.
    pub(crate) fn new(epoch: &Arc<Epoch>) -> Result<Self> {
        let context = pin_init!(Context {
            creator: Process::current(),
            resources <- new_mutex!(None),
        });
        let context = Arc::pin_init(context, GFP_KERNEL_ACCOUNT)?;
        let number = epoch.contexts.allocate(context.clone())?;
        let owned = Self { context, number };
        // If the device creates the context, then the epoch's end has not looked for contexts yet.
        // It will find this one in the table, and wait for the lock.
        let mut resources = owned.context.resources.lock();
        *resources = Some(Resources::new(
            epoch,
            owned.number.get(),
            &owned.context.creator,
        )?);
        drop(resources);
        Ok(owned)
    }

    pub(crate) fn get(&self) -> Arc<Context> {
        self.context.clone()
    }
}

impl Drop for OwnedContext {
    fn drop(&mut self) {
        self.context.close();
    }
}
