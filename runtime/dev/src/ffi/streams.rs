// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Streams and events.

use std::ffi::c_uint;
use std::ptr::without_provenance_mut as handle;
use std::sync::Arc;

use cnuasdev_sys::{
    cnuasdev_event_t, cnuasdev_status_t, cnuasdev_stream_t, cnuasdev_t,
    CNUASDEV_STREAM_NON_BLOCKING, CNUASDEV_STREAM_STOP_AT_FAILURE,
};
use cnuasgpu_uapi::abi::{cnuasgpu_value, CNUASGPU_OP_WAIT_VALUE};

use super::{call, context, produce};
use crate::context::StreamKind;
use crate::error::Error;
use crate::process::Process;
use crate::rings;

const STOPPING: c_uint = CNUASDEV_STREAM_NON_BLOCKING | CNUASDEV_STREAM_STOP_AT_FAILURE;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_default_stream(
    device: cnuasdev_t,
    stream: *mut cnuasdev_stream_t,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        Ok(handle(
            process.open_devices.get(device.addr())?.default_stream,
        ))
    };
    // SAFETY: `stream` is a result.
    unsafe { produce(stream, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_stream_create(
    device: cnuasdev_t,
    flags: c_uint,
    stream: *mut cnuasdev_stream_t,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        let kind = match flags {
            0 => StreamKind::Blocking,
            CNUASDEV_STREAM_NON_BLOCKING => StreamKind::NonBlocking,
            STOPPING => StreamKind::Stopping,
            _ => return Err(Error::InvalidValue),
        };
        let stream = context(process, device)?.create_stream(kind)?;
        Ok(handle(process.streams.insert(stream)))
    };
    // SAFETY: `stream` is a result.
    unsafe { produce(stream, body) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_stream_destroy(stream: cnuasdev_stream_t) -> cnuasdev_status_t {
    call(|process| process.destroy_stream(stream.addr()))
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_stream_query(stream: cnuasdev_stream_t) -> cnuasdev_status_t {
    call(|process| process.streams.get(stream.addr())?.query())
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_stream_synchronize(stream: cnuasdev_stream_t) -> cnuasdev_status_t {
    call(|process| process.streams.get(stream.addr())?.synchronize())
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_stream_wait_event(
    stream: cnuasdev_stream_t,
    event: cnuasdev_event_t,
) -> cnuasdev_status_t {
    call(|process| {
        let stream = process.streams.get(stream.addr())?;
        process.events.get(event.addr())?.precede(&stream)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_stream_wait_value(
    stream: cnuasdev_stream_t,
    word: *const u32,
    value: u32,
) -> cnuasdev_status_t {
    call(|process| {
        let wanted = cnuasgpu_value {
            address: word.addr() as u64,
            value,
            reserved: 0,
        };
        let work = rings::work(CNUASGPU_OP_WAIT_VALUE, &wanted)?;
        (process.streams.get(stream.addr())?.submit(&work, None)).map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_event_create(event: *mut cnuasdev_event_t) -> cnuasdev_status_t {
    let body = |process: &Process| Ok(handle(process.events.insert(Arc::default())));
    // SAFETY: `event` is a result.
    unsafe { produce(event, body) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_event_destroy(event: cnuasdev_event_t) -> cnuasdev_status_t {
    call(|process| process.events.remove(event.addr()).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_event_record(
    event: cnuasdev_event_t,
    stream: cnuasdev_stream_t,
) -> cnuasdev_status_t {
    call(|process| {
        let stream = process.streams.get(stream.addr())?;
        process.events.get(event.addr())?.record(&stream)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_event_query(event: cnuasdev_event_t) -> cnuasdev_status_t {
    call(|process| process.events.get(event.addr())?.query())
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_event_synchronize(event: cnuasdev_event_t) -> cnuasdev_status_t {
    call(|process| process.events.get(event.addr())?.synchronize())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_event_elapsed(
    start: cnuasdev_event_t,
    end: cnuasdev_event_t,
    nanoseconds: *mut i64,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        let end = process.events.get(end.addr())?;
        process.events.get(start.addr())?.elapsed(&end)
    };
    // SAFETY: `nanoseconds` is a result.
    unsafe { produce(nanoseconds, body) }
}
