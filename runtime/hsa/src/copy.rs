// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Copies and fills.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use cnuasdev_client::{Allocation, Gpu};

use crate::agent::{array, AgentHandle};
use crate::signal::{Signal, SignalHandle};
use crate::status::{check_argument, Result, Status};
use crate::system::started;

/// A copy that a program has asked for.
///
/// Invariant: a side that is in host memory has `size` bytes, until the copy is done.
struct Transfer {
    to: *mut c_void,
    from: *const c_void,
    size: usize,
}

// SAFETY: The invariant holds on any thread.
unsafe impl Send for Transfer {}

impl Transfer {
    /// # Safety
    ///
    /// The caller upholds the invariant.
    unsafe fn new(to: *mut c_void, from: *const c_void, size: usize) -> Result<Self> {
        check_argument(!to.is_null() && !from.is_null())?;
        Ok(Self { to, from, size })
    }

    fn run(self) -> Result {
        let owner = Allocation::owner_of(self.to).or_else(|| Allocation::owner_of(self.from));
        let gpu = owner.map_or_else(|| Gpu::new(0), Ok)?;
        // SAFETY: The invariant.
        Ok(unsafe { gpu.copy(self.to, self.from, self.size) }?)
    }

    /// Copies on a new thread once all of `dependencies` are 0. The calling thread cannot wait for
    /// them, because it may be the one that will set them.
    fn run_after(self, dependencies: Vec<Arc<Signal>>, completion: Arc<Signal>) -> Result {
        let work = move || {
            for dependency in dependencies {
                dependency.wait(Duration::MAX, |value| value == 0);
            }
            match self.run() {
                Ok(()) => completion.update(|value| value.wrapping_sub(1)),
                Err(_) => completion.update(|_| -1),
            };
        };
        let thread = std::thread::Builder::new().spawn(work);
        thread.map(drop).map_err(|_| Status::OUT_OF_RESOURCES)
    }
}

/// # Safety
///
/// A side that is in host memory has `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_memory_copy(to: *mut c_void, from: *const c_void, size: usize) -> Status {
    // SAFETY: The caller's promise.
    started(|| unsafe { Transfer::new(to, from, size) }?.run())
}

/// A copy that need not wait for a signal is done when the call returns. Its failure is then the
/// call's status, which UCX reports; UCX would wait for ever on a signal that shows failure.
///
/// # Safety
///
/// A side that is in host memory has `size` bytes, until the copy is done. `dependencies` points to
/// `count` handles.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_memory_async_copy(
    to: *mut c_void,
    to_agent: AgentHandle,
    from: *const c_void,
    from_agent: AgentHandle,
    size: usize,
    count: u32,
    dependencies: *const SignalHandle,
    completion: SignalHandle,
) -> Status {
    started(|| {
        // SAFETY: The caller's promise.
        let (transfer, dependencies) =
            unsafe { (Transfer::new(to, from, size)?, array(dependencies, count)?) };
        to_agent.agent().and(from_agent.agent())?;
        let completion = completion.signal()?;
        let dependencies = dependencies.iter().map(|handle| handle.signal());
        let mut pending = dependencies.collect::<Result<Vec<_>>>()?;
        pending.retain(|signal| signal.load() != 0);
        if !pending.is_empty() {
            return transfer.run_after(pending, completion);
        }
        transfer.run()?;
        completion.update(|value| value.wrapping_sub(1));
        Ok(())
    })
}

/// # Safety
///
/// If the memory is pinned host memory, nothing else uses it during the call.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_memory_fill(to: *mut c_void, value: u32, count: usize) -> Status {
    started(|| {
        check_argument(!to.is_null() && to.cast::<u32>().is_aligned())?;
        let allocation = Allocation::containing(to).ok_or(Status::INVALID_ALLOCATION)?;
        let size = count.checked_mul(size_of::<u32>());
        let stream = allocation.gpu.default_stream()?;
        // SAFETY: The caller's promise.
        unsafe { stream.fill(to, value, size.ok_or(Status::INVALID_ALLOCATION)?) }?;
        Ok(stream.synchronize()?)
    })
}
