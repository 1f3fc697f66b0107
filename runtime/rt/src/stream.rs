// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Streams.

use std::ffi::c_uint;

use cnuasdev_client::{fetch, required, store, sys, Event, Output, Stream};

use crate::device;
use crate::error::{recorded, Error, Result};

/// `cnuasStream_t`: a handle of libcnuasdev, or null for the current device's default stream.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StreamOrNull(Stream);

impl StreamOrNull {
    pub fn resolve(self) -> Result<Stream> {
        let Self(stream) = self;
        if stream.0.is_null() {
            return current_default();
        }
        Ok(stream)
    }
}

/// The default stream of the thread's current device.
pub fn current_default() -> Result<Stream> {
    let device = device::current()?;
    // SAFETY: libcnuasdev checks `device`, and `stream` has room for the result.
    let handle = fetch(|stream| unsafe { sys::cnuasdev_default_stream(device, stream) })?;
    Ok(Stream(handle))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasGetDefaultStream(output: Output<Stream>) -> Error {
    recorded(|| Ok(store(output, current_default()?)?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasStreamCreate(output: Output<Stream>) -> Error {
    cnuasStreamCreateWithFlags(output, 0)
}

/// `cnuasStreamNonBlocking` has the value of libcnuasdev's flag.
#[unsafe(no_mangle)]
extern "C" fn cnuasStreamCreateWithFlags(output: Output<Stream>, flags: c_uint) -> Error {
    recorded(|| {
        let (output, device) = (required(output)?, device::current()?);
        // SAFETY: libcnuasdev checks `device`, and `stream` has room for the result.
        let handle = fetch(|stream| unsafe { sys::cnuasdev_stream_create(device, flags, stream) })?;
        output.write(Stream(handle));
        Ok(())
    })
}

/// Null is refused, since a default stream cannot be destroyed.
#[unsafe(no_mangle)]
extern "C" fn cnuasStreamDestroy(stream: Stream) -> Error {
    recorded(|| Ok(stream.destroy()?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasStreamQuery(stream: StreamOrNull) -> Error {
    recorded(|| Ok(stream.resolve()?.query()?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasStreamSynchronize(stream: StreamOrNull) -> Error {
    recorded(|| Ok(stream.resolve()?.synchronize()?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasStreamWaitEvent(stream: StreamOrNull, event: Event, flags: c_uint) -> Error {
    recorded(|| {
        if flags != 0 {
            return Err(Error::INVALID_VALUE);
        }
        Ok(stream.resolve()?.wait_for(event)?)
    })
}
