// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Events.

use std::ffi::c_uint;

use crate::context;
use crate::error::{require, Error, Result};
use crate::handle::{Handle, Table};
use crate::stream::Stream;

const BLOCKING_SYNC: c_uint = 1;
const DISABLE_TIMING: c_uint = 2;
const INTERPROCESS: c_uint = 4;

#[derive(Clone, Copy)]
struct Event {
    context: Handle,
    marker: cnuasdev_client::Event,
    is_timed: bool,
}

static EVENTS: Table<Handle, Event> = Table::new();

fn get(handle: Handle) -> Result<Event> {
    EVENTS.get(handle).ok_or(Error::INVALID_HANDLE)
}

pub fn create(flags: c_uint) -> Result<Handle> {
    let all = BLOCKING_SYNC | DISABLE_TIMING | INTERPROCESS;
    require(flags & !all == 0, Error::INVALID_VALUE)?;
    require(flags & INTERPROCESS == 0, Error::NOT_SUPPORTED)?;
    let event = Event {
        context: context::current()?.handle,
        marker: cnuasdev_client::Event::create()?,
        is_timed: flags & DISABLE_TIMING == 0,
    };
    let handle = Handle::new();
    EVENTS.insert(handle, event);
    Ok(handle)
}

pub fn destroy(handle: Handle) -> Result {
    let event = EVENTS.remove(handle).ok_or(Error::INVALID_HANDLE)?;
    Ok(event.marker.destroy()?)
}

pub fn destroy_all(context: Handle) {
    for event in EVENTS.remove_where(|event| event.context == context) {
        let _ = event.marker.destroy();
    }
}

/// The only flag of recording or waiting is for a stream that is being captured into a graph.
fn check_flags(flags: c_uint) -> Result {
    const EXTERNAL: c_uint = 1;
    require(flags != EXTERNAL, Error::NOT_SUPPORTED)?;
    require(flags == 0, Error::INVALID_VALUE)
}

pub fn record(handle: Handle, stream: Stream, flags: c_uint) -> Result {
    check_flags(flags)?;
    let event = get(handle)?;
    let is_of_same_context = event.context == stream.context.handle;
    require(is_of_same_context, Error::INVALID_HANDLE)?;
    Ok(event.marker.record(stream.queue)?)
}

/// Holds back the stream's later work until the event is complete.
pub fn wait_on(stream: Stream, handle: Handle, flags: c_uint) -> Result {
    check_flags(flags)?;
    Ok(stream.queue.wait_for(get(handle)?.marker)?)
}

pub fn query(handle: Handle) -> Result {
    Ok(get(handle)?.marker.query()?)
}

pub fn synchronize(handle: Handle) -> Result {
    Ok(get(handle)?.marker.synchronize()?)
}

pub fn milliseconds_between(start: Handle, end: Handle) -> Result<f32> {
    let (start, end) = (get(start)?, get(end)?);
    require(start.is_timed && end.is_timed, Error::INVALID_HANDLE)?;
    Ok(start.marker.nanoseconds_until(end.marker)? as f32 / 1e6)
}
