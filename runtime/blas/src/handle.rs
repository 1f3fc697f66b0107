// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Handles, each of which holds a stream.

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use cnuasdev_client::sys::{cnuasdev_stream, cnuasdev_stream_t};
use cnuasdev_client::Output;

use crate::gpu::Stream;
use crate::status::{report, Error, Result, Status};

#[derive(Default)]
pub struct Context {
    stream: AtomicPtr<cnuasdev_stream>,
}

/// A `cnuasblasHandle_t`.
pub type Handle<'a> = Option<&'a Context>;

/// Runs the body of a routine, with the handle's stream.
pub fn run(handle: Handle, body: impl FnOnce(Stream) -> Result) -> Status {
    report(|| body(Stream::or_default(context(handle)?.stream.load(Relaxed))?))
}

fn context(handle: Handle<'_>) -> Result<&Context> {
    handle.ok_or(Error::NotInitialized)
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasCreate(handle: Output<Box<Context>>) -> Status {
    report(|| {
        let handle = handle.ok_or(Error::Refused(c"handle"))?;
        Stream::default_of_current_device()?;
        handle.write(Box::default());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasDestroy(handle: Option<Box<Context>>) -> Status {
    report(|| handle.map(drop).ok_or(Error::NotInitialized))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSetStream(handle: Handle, stream: cnuasdev_stream_t) -> Status {
    report(|| context(handle).map(|context| context.stream.store(stream, Relaxed)))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasGetStream(handle: Handle, stream: Output<cnuasdev_stream_t>) -> Status {
    report(|| {
        let current = context(handle)?.stream.load(Relaxed);
        stream.ok_or(Error::Refused(c"stream"))?.write(current);
        Ok(())
    })
}
