// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Streams and events.

use std::ffi::c_void;

use crate::{check, fetch, sys, Result};

/// A stream's handle, which need not be valid.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Stream(pub sys::cnuasdev_stream_t);

// SAFETY: Any thread may use any handle.
unsafe impl Send for Stream {}

impl Stream {
    /// Waits for the stream's work, and destroys the stream.
    pub fn destroy(self) -> Result {
        // SAFETY: libcnuasdev checks the handle.
        check(unsafe { sys::cnuasdev_stream_destroy(self.0) })
    }

    /// Fails with `NOT_READY` while there is work.
    pub fn query(self) -> Result {
        // SAFETY: libcnuasdev checks the handle.
        check(unsafe { sys::cnuasdev_stream_query(self.0) })
    }

    /// Waits for the stream's work.
    pub fn synchronize(self) -> Result {
        // SAFETY: libcnuasdev checks the handle.
        check(unsafe { sys::cnuasdev_stream_synchronize(self.0) })
    }

    /// Makes later work wait for `event`.
    pub fn wait_for(self, event: Event) -> Result {
        // SAFETY: libcnuasdev checks both handles.
        check(unsafe { sys::cnuasdev_stream_wait_event(self.0, event.0) })
    }

    /// Queues a copy.
    ///
    /// # Safety
    ///
    /// A side that is in host memory has `size` bytes, until the copy is done.
    pub unsafe fn copy(self, to: *mut c_void, from: *const c_void, size: usize) -> Result {
        // SAFETY: The caller's promise.
        check(unsafe { sys::cnuasdev_memcpy_async(self.0, to, from, size) })
    }

    /// Queues a fill of `size` bytes.
    ///
    /// # Safety
    ///
    /// If the memory is pinned host memory, nothing else uses it until the fill is done.
    pub unsafe fn fill(self, to: *mut c_void, pattern: u32, size: usize) -> Result {
        // SAFETY: The caller's promise. libcnuasdev checks the handle and the range.
        check(unsafe { sys::cnuasdev_fill_async(self.0, to, pattern, size) })
    }
}

/// An event's handle, which need not be valid.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Event(pub sys::cnuasdev_event_t);

// SAFETY: Any thread may use any handle.
unsafe impl Send for Event {}

impl Event {
    /// Creates an event, which counts as complete.
    pub fn create() -> Result<Self> {
        // SAFETY: `event` has room for the result.
        fetch(|event| unsafe { sys::cnuasdev_event_create(event) }).map(Self)
    }

    /// Destroys the event.
    pub fn destroy(self) -> Result {
        // SAFETY: libcnuasdev checks the handle.
        check(unsafe { sys::cnuasdev_event_destroy(self.0) })
    }

    /// Makes the event stand for the work that `stream` has now.
    pub fn record(self, stream: Stream) -> Result {
        // SAFETY: libcnuasdev checks both handles.
        check(unsafe { sys::cnuasdev_event_record(self.0, stream.0) })
    }

    /// Fails with `NOT_READY` until the event is complete.
    pub fn query(self) -> Result {
        // SAFETY: libcnuasdev checks the handle.
        check(unsafe { sys::cnuasdev_event_query(self.0) })
    }

    /// Waits until the event is complete.
    pub fn synchronize(self) -> Result {
        // SAFETY: libcnuasdev checks the handle.
        check(unsafe { sys::cnuasdev_event_synchronize(self.0) })
    }

    /// The time from this event to `end`.
    pub fn nanoseconds_until(self, end: Self) -> Result<i64> {
        // SAFETY: libcnuasdev checks both handles, and `time` has room for the result.
        fetch(|time| unsafe { sys::cnuasdev_event_elapsed(self.0, end.0, time) })
    }
}
