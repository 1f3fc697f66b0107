// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Contexts, and each thread's stack of them.
//!
//! A context owns the memory, streams and events that are made while it is current. All contexts
//! on one GPU share the process's address space there, and one default stream.

use std::cell::RefCell;
use std::ffi::{c_int, c_uint, c_void};

use cnuasdev_client::Gpu;

use crate::error::{require, Error, Result};
use crate::handle::{Handle, Table};
use crate::{driver, event, memory, stream};

#[derive(Clone, Copy)]
pub struct Context {
    pub handle: Handle,
    pub gpu: Gpu,
    /// The flags are hints, and change nothing here.
    pub flags: c_uint,
}

/// `CUctxCreateParams`
#[repr(C)]
pub struct Parameters {
    affinities: *const c_void,
    affinity_count: c_int,
    graphics: *const c_void,
}

impl Parameters {
    pub fn asks_for_nothing(&self) -> bool {
        self.affinity_count == 0 && self.graphics.is_null()
    }
}

static CONTEXTS: Table<Handle, Context> = Table::new();

thread_local! {
    /// The last handle is the current context. Another thread may have destroyed any of them.
    static STACK: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

fn with_stack<T>(work: impl FnOnce(&mut Vec<Handle>) -> T) -> Result<T> {
    let result = STACK.try_with(|stack| work(&mut stack.borrow_mut()));
    result.map_err(|_| Error::DEINITIALIZED)
}

pub fn check_flags(flags: c_uint) -> Result {
    const ALL: c_uint = 0xff;
    const WAYS_TO_WAIT: c_uint = 0x07;
    let is_valid = flags & !ALL == 0 && (flags & WAYS_TO_WAIT).count_ones() <= 1;
    require(is_valid, Error::INVALID_VALUE)
}

/// Makes `handle` a context on `gpu`.
pub fn open(handle: Handle, gpu: Gpu, flags: c_uint) -> Result {
    gpu.open()?;
    CONTEXTS.insert(handle, Context { handle, gpu, flags });
    Ok(())
}

/// Ends the context `handle` if it exists, and frees all that it owns.
pub fn close(handle: Handle) {
    let Some(context) = CONTEXTS.remove(handle) else {
        return;
    };
    // Programs also destroy a context after its work has failed or its GPU has gone. Such a failure
    // must not stop the teardown.
    let _ = context.gpu.synchronize();
    event::destroy_all(handle);
    stream::destroy_all(handle);
    memory::free_all(handle);
}

/// Changes the flags of the context `handle`, if it exists.
pub fn set_flags(handle: Handle, flags: c_uint) {
    if let Some(context) = CONTEXTS.get(handle) {
        CONTEXTS.insert(handle, Context { flags, ..context });
    }
}

/// Creates a context, and makes it current.
pub fn create(flags: c_uint, gpu: Gpu) -> Result<Handle> {
    check_flags(flags)?;
    let handle = Handle::new();
    open(handle, gpu, flags)?;
    push(handle).inspect_err(|_| close(handle))?;
    Ok(handle)
}

pub fn destroy(handle: Handle) -> Result {
    require(!is_primary(handle)?, Error::INVALID_CONTEXT)?;
    close(get(handle)?.handle);
    // An exiting thread has no stack any more, and so has nothing to pop.
    let _ = with_stack(|stack| stack.pop_if(|top| *top == handle));
    Ok(())
}

pub fn get(handle: Handle) -> Result<Context> {
    CONTEXTS.get(handle).ok_or(Error::INVALID_CONTEXT)
}

/// The context `handle`, or the current one in place of NULL.
pub fn get_or_current(handle: Handle) -> Result<Context> {
    match handle {
        Handle::NULL => current(),
        _ => get(handle),
    }
}

/// The top of the thread's stack, or NULL.
pub fn current_handle() -> Result<Handle> {
    with_stack(|stack| stack.last().copied().unwrap_or(Handle::NULL))
}

pub fn current() -> Result<Context> {
    match current_handle()? {
        Handle::NULL => Err(Error::INVALID_CONTEXT),
        handle => CONTEXTS.get(handle).ok_or(Error::CONTEXT_IS_DESTROYED),
    }
}

pub fn push(handle: Handle) -> Result {
    check_may_be_current(handle)?;
    with_stack(|stack| stack.push(handle))
}

pub fn pop() -> Result<Handle> {
    with_stack(Vec::pop)?.ok_or(Error::INVALID_CONTEXT)
}

/// Replaces the top of the thread's stack. NULL only pops it.
pub fn set_current(handle: Handle) -> Result {
    let replacement = (handle != Handle::NULL).then_some(handle);
    replacement.map(check_may_be_current).transpose()?;
    with_stack(|stack| {
        stack.pop();
        stack.extend(replacement);
    })
}

/// A primary context keeps its handle while it is inactive, and may be made current meanwhile.
fn check_may_be_current(handle: Handle) -> Result {
    let is_known = is_primary(handle)? || get(handle).is_ok();
    require(is_known, Error::INVALID_CONTEXT)
}

fn is_primary(handle: Handle) -> Result<bool> {
    let mut devices = driver::devices()?.iter();
    Ok(devices.any(|device| device.primary.handle == handle))
}
