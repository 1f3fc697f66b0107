// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Streams and events.

use std::ffi::c_void;
use std::ptr::{from_mut, from_ref, null_mut, without_provenance};

use crate::{check, fetch, sys, Result};

/// A stream's handle, which need not be valid.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Stream(pub sys::cnuasdev_stream_t);

// SAFETY: Any thread may use any handle.
unsafe impl Send for Stream {}
// SAFETY: As above.
unsafe impl Sync for Stream {}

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

    /// Makes later work wait until a word of device memory has reached `value`.
    pub fn wait_for_value(self, word: usize, value: u32) -> Result {
        // SAFETY: libcnuasdev checks the handle, and only the GPU follows the pointer.
        check(unsafe { sys::cnuasdev_stream_wait_value(self.0, without_provenance(word), value) })
    }

    /// Queues a copy of device memory to `offset` in a peer's export.
    pub fn write_to_peer(
        self,
        (peer, offset): (&sys::cnuasdev_remote_t, u64),
        from: usize,
        size: usize,
    ) -> Result {
        let from = without_provenance(from);
        // SAFETY: libcnuasdev checks the handle, and only the GPU follows `from`.
        check(unsafe { sys::cnuasdev_link_write_async(self.0, peer, offset, from, size) })
    }

    /// Launches a fixed kernel with its structure of arguments. With a `result`, it also waits.
    pub fn launch<T>(self, kernel: u32, arguments: &T, result: Option<&mut u64>) -> Result {
        let (arguments, result) = (
            from_ref(arguments).cast(),
            result.map_or(null_mut(), from_mut),
        );
        // SAFETY: libcnuasdev checks the handle. `arguments` has that size, and `result` is null or
        // has room. A kernel reaches only device memory.
        check(unsafe { sys::cnuasdev_launch(self.0, kernel, arguments, size_of::<T>(), result) })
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
// SAFETY: As above.
unsafe impl Sync for Event {}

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
