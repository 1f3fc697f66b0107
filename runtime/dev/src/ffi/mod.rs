// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions of `cnuasdev.h`.
//!
//! # Safety
//!
//! A pointer to a result is null, which is refused, or can be written. All other duties are those
//! that the header states.

#![allow(
    missing_docs,
    clippy::missing_safety_doc,
    reason = "the header documents these functions"
)]

pub mod devices;
pub mod link;
pub mod memory;
pub mod modules;
pub mod streams;
pub mod work;

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::Arc;

use cnuasdev_sys::{cnuasdev_status_t, cnuasdev_t, CNUASDEV_SUCCESS};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::process::Process;

/// Null until the first call, and again in the child of a fork. What it points to is never freed.
static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// Runs in the child of a fork. The parent's state is left alone: its locks may be held by threads
/// that the child lacks, and dropping it would destroy the parent's objects in the GPU.
extern "C" fn start_afresh() {
    PROCESS.store(ptr::null_mut(), Ordering::Relaxed);
}

fn process() -> &'static Process {
    loop {
        // SAFETY: The pointer is null, or comes from the `Box::leak` below.
        if let Some(process) = unsafe { PROCESS.load(Ordering::Acquire).as_ref() } {
            return process;
        }
        // SAFETY: The handler only stores to an atomic, and the library is never unloaded. Threads
        // that race here register it twice, which does no harm.
        unsafe { libc::pthread_atfork(None, None, Some(start_afresh)) };
        let new = ptr::from_mut(Box::leak(Box::default()));
        let _ = PROCESS.compare_exchange(ptr::null_mut(), new, Ordering::AcqRel, Ordering::Acquire);
    }
}

/// Runs the body of a C function.
fn call(body: impl FnOnce(&Process) -> Result) -> cnuasdev_status_t {
    body(process()).map_or_else(Error::into_status, |()| CNUASDEV_SUCCESS)
}

/// Like [`call`], and stores the body's value in `result`. A null `result` is refused first.
///
/// # Safety
///
/// `result` is null, or can be written.
unsafe fn produce<T>(
    result: *mut T,
    body: impl FnOnce(&Process) -> Result<T>,
) -> cnuasdev_status_t {
    call(|process| {
        let result = NonNull::new(result).ok_or(Error::InvalidValue)?;
        let value = body(process)?;
        // SAFETY: The caller promises that.
        unsafe { result.write(value) };
        Ok(())
    })
}

fn context(process: &Process, device: cnuasdev_t) -> Result<Arc<Context>> {
    Ok(process.open_devices.get(device.addr())?.context)
}
