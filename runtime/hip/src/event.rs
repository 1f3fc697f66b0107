// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Events. `hipEvent_t` is an event of libcnuasdev.

use std::ffi::c_uint;

use cnuasdev_client::{required, Event, Output};

use crate::device::current;
use crate::error::{api, check_value, query, Error};
use crate::resources::{self, Resource};
use crate::stream::StreamHandle;

const DISABLE_TIMING: c_uint = 0x2;
const INTERPROCESS: c_uint = 0x4;
/// `hipEventBlockingSync`, and the three flags that choose a fence. None has an effect.
const HINTS: c_uint = 0x1 | 0xe000_0000;

fn resource(event: Event) -> Resource {
    Resource::Event(event.0.addr())
}

#[unsafe(no_mangle)]
extern "C" fn hipEventCreateWithFlags(output: Output<Event>, flags: c_uint) -> Error {
    api(|| {
        let (output, gpu) = (required(output)?, current()?);
        check_value(flags & !(DISABLE_TIMING | INTERPROCESS | HINTS) == 0)?;
        if flags & INTERPROCESS != 0 {
            return Err(Error::NOT_SUPPORTED);
        }
        let event = *output.write(Event::create()?);
        resources::add(resource(event), gpu, flags);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventCreate(output: Output<Event>) -> Error {
    hipEventCreateWithFlags(output, 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipEventDestroy(event: Event) -> Error {
    resources::remove(resource(event));
    api(|| Ok(event.destroy()?))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventRecord(event: Event, stream: StreamHandle) -> Error {
    api(|| Ok(event.record(stream.stream()?)?))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventQuery(event: Event) -> Error {
    api(|| Ok(event.query()?))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventSynchronize(event: Event) -> Error {
    api(|| Ok(event.synchronize()?))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventElapsedTime(milliseconds: Output<f32>, start: Event, end: Event) -> Error {
    query(milliseconds, || {
        let mut records = [start, end].map(resource).into_iter().map(resources::find);
        if records.any(|record| record.is_some_and(|it| it.flags & DISABLE_TIMING != 0)) {
            return Err(Error::INVALID_HANDLE);
        }
        Ok(start.nanoseconds_until(end)? as f32 / 1e6)
    })
}
