// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Streams. They all have one priority.

use std::ffi::{c_int, c_uint};

use cnuasdev_client::{required, sys, Event, Output, Stream};

use crate::device::current;
use crate::error::{api, check_value, query, Error, Result};
use crate::resources::{self, Record, Resource};

const PER_THREAD: usize = 2;
const NON_BLOCKING: c_uint = 1;
const CAPTURE_STATUS_NONE: c_uint = 0;

/// `hipStream_t`: a stream of libcnuasdev, or else NULL or `hipStreamPerThread`.
///
/// Both of those mean the default stream, which keeps all the order that a thread's own would.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StreamHandle(Stream);

impl StreamHandle {
    pub const DEFAULT: Self = Self(Stream(std::ptr::null_mut()));

    fn is_default(self) -> bool {
        matches!(self.0 .0.addr(), 0 | PER_THREAD)
    }

    pub fn stream(self) -> Result<Stream> {
        if self.is_default() {
            return Ok(current()?.default_stream()?);
        }
        Ok(self.0)
    }

    fn resource(self) -> Resource {
        Resource::Stream(self.0 .0.addr())
    }

    fn record(self) -> Result<Record> {
        if self.is_default() {
            return current().map(|gpu| Record { gpu, flags: 0 });
        }
        resources::find(self.resource()).ok_or(Error::INVALID_HANDLE)
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreateWithFlags(output: Output<StreamHandle>, flags: c_uint) -> Error {
    api(|| {
        let (output, gpu) = (required(output)?, current()?);
        let handle = StreamHandle(match flags {
            0 => gpu.create_stream(0)?,
            NON_BLOCKING => gpu.create_stream(sys::CNUASDEV_STREAM_NON_BLOCKING)?,
            _ => return Err(Error::INVALID_VALUE),
        });
        resources::add(handle.resource(), gpu, flags);
        output.write(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreate(output: Output<StreamHandle>) -> Error {
    hipStreamCreateWithFlags(output, 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreateWithPriority(
    output: Output<StreamHandle>,
    flags: c_uint,
    _priority: c_int,
) -> Error {
    hipStreamCreateWithFlags(output, flags)
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetStreamPriorityRange(
    least: Output<c_int>,
    greatest: Output<c_int>,
) -> Error {
    for output in [least, greatest].into_iter().flatten() {
        output.write(0);
    }
    Error::SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamDestroy(handle: StreamHandle) -> Error {
    resources::remove(handle.resource());
    api(|| Ok(handle.0.destroy()?))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamQuery(handle: StreamHandle) -> Error {
    api(|| Ok(handle.stream()?.query()?))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamSynchronize(handle: StreamHandle) -> Error {
    api(|| Ok(handle.stream()?.synchronize()?))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamWaitEvent(handle: StreamHandle, event: Event, flags: c_uint) -> Error {
    api(|| {
        check_value(flags == 0)?;
        Ok(handle.stream()?.wait_for(event)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamGetFlags(handle: StreamHandle, output: Output<c_uint>) -> Error {
    query(output, || Ok(handle.record()?.flags))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamGetPriority(handle: StreamHandle, output: Output<c_int>) -> Error {
    query(output, || handle.record().map(|_| 0))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamGetDevice(handle: StreamHandle, output: Output<c_int>) -> Error {
    query(output, || Ok(handle.record()?.gpu.index()))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetStreamDeviceId(handle: StreamHandle) -> c_int {
    handle.record().map_or(-1, |it| it.gpu.index())
}

/// Libraries ask this before they synchronize. No capture can begin.
#[unsafe(no_mangle)]
extern "C" fn hipStreamIsCapturing(handle: StreamHandle, output: Output<c_uint>) -> Error {
    query(output, || handle.record().map(|_| CAPTURE_STATUS_NONE))
}
