// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Streams: those that the program creates, the legacy default one, and each thread's own.

use std::cell::RefCell;
use std::ffi::c_uint;

use crate::context::{self, Context};
use crate::driver;
use crate::error::{require, Error, Result};
use crate::handle::{Handle, Table};

/// `CU_STREAM_LEGACY`
pub const LEGACY: Handle = Handle(1);
/// `CU_STREAM_PER_THREAD`
pub const PER_THREAD: Handle = Handle(2);

/// `CU_STREAM_NON_BLOCKING`, which has the same value in libcnuasdev.
const NON_BLOCKING: c_uint = cnuasdev_client::sys::CNUASDEV_STREAM_NON_BLOCKING;

#[derive(Clone, Copy)]
pub struct Stream {
    pub context: Context,
    pub queue: cnuasdev_client::Stream,
    pub flags: c_uint,
}

static STREAMS: Table<Handle, Stream> = Table::new();

/// A thread's own default streams: one for each context in which it has used [`PER_THREAD`].
struct ThreadStreams(Vec<Handle>);

thread_local! {
    static THREAD_STREAMS: RefCell<ThreadStreams> =
        const { RefCell::new(ThreadStreams(Vec::new())) };
}

impl ThreadStreams {
    fn of_current_context(&mut self) -> Result<Stream> {
        let current = context::current()?.handle;
        self.0.retain(|&handle| get(handle).is_ok());
        let mut streams = self.0.iter().filter_map(|&handle| STREAMS.get(handle));
        if let Some(stream) = streams.find(|stream| stream.context.handle == current) {
            return Ok(stream);
        }
        let handle = create(0)?;
        self.0.push(handle);
        get(handle)
    }
}

impl Drop for ThreadStreams {
    fn drop(&mut self) {
        // The child of a fork must leave the table alone.
        if driver::devices().is_ok() {
            for &handle in &self.0 {
                let _ = destroy(handle);
            }
        }
    }
}

pub fn create(flags: c_uint) -> Result<Handle> {
    require(flags & !NON_BLOCKING == 0, Error::INVALID_VALUE)?;
    let context = context::current()?;
    let stream = Stream {
        context,
        queue: context.gpu.create_stream(flags)?,
        flags,
    };
    let handle = Handle::new();
    STREAMS.insert(handle, stream);
    Ok(handle)
}

/// The stream that `handle` names. The caller has replaced NULL by one of the default streams.
pub fn get(handle: Handle) -> Result<Stream> {
    match handle {
        LEGACY => {
            let context = context::current()?;
            Ok(Stream {
                context,
                queue: context.gpu.default_stream()?,
                flags: 0,
            })
        }
        PER_THREAD => THREAD_STREAMS
            .try_with(|streams| streams.borrow_mut().of_current_context())
            .map_err(|_| Error::DEINITIALIZED)?,
        _ => STREAMS.get(handle).ok_or(Error::INVALID_HANDLE),
    }
}

pub fn destroy(handle: Handle) -> Result {
    let stream = STREAMS.remove(handle).ok_or(Error::INVALID_HANDLE)?;
    Ok(stream.queue.destroy()?)
}

pub fn destroy_all(context: Handle) {
    for stream in STREAMS.remove_where(|stream| stream.context.handle == context) {
        let _ = stream.queue.destroy();
    }
}
