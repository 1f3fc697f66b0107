// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The buffers that hold the requests which a requester has in flight.
//!
//! A copy of a request is large. If every queue pair had room for many, that would be most of the
//! memory that a guest can make us allocate. So the port has a limited pool of wide windows, and
//! lends them to busy queue pairs. A queue pair that finds none left uses a narrow window, and its
//! other requests wait in its ring.

use std::collections::VecDeque;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::request::ActiveRequest;

/// The number of requests in a wide window, unless the queue pair may have more reads in flight.
const WIDE: usize = 64;
/// The number of requests in a narrow window.
const NARROW: usize = 4;
/// The most wide windows that a port has.
const MAX_WIDE_WINDOWS: usize = 2048;

#[derive(Default)]
pub(crate) struct RequestWindow {
    requests: VecDeque<ActiveRequest>,
    /// Present in a wide window. The pool counts these tokens, so a window stops counting wherever
    /// it is dropped.
    token: Option<Arc<()>>,
}

impl RequestWindow {
    #[inline]
    pub fn has_room(&self, max_rd_atomic: u8) -> bool {
        let size = match self.is_wide() {
            true => WIDE.max(max_rd_atomic.into()),
            false => NARROW,
        };
        self.len() < size
    }

    #[inline]
    fn is_wide(&self) -> bool {
        self.token.is_some()
    }
}

impl Deref for RequestWindow {
    type Target = VecDeque<ActiveRequest>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.requests
    }
}

impl DerefMut for RequestWindow {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.requests
    }
}

/// A port's wide windows.
#[derive(Default)]
pub(crate) struct WindowPool {
    /// The windows that are not on loan. Reusing them keeps allocation out of the data path.
    spare: Vec<RequestWindow>,
    /// Each wide window holds a clone, so the reference count tells how many exist.
    token: Arc<()>,
}

impl WindowPool {
    /// Replaces `window` by a wide one with the same requests, if one is available.
    #[inline]
    pub fn widen(&mut self, window: &mut RequestWindow) {
        if window.is_wide() {
            return;
        }
        if let Some(mut wide) = self.spare.pop().or_else(|| self.make()) {
            wide.append(window);
            *window = wide;
        }
    }

    /// Takes `window` back, if it is wide and empty.
    #[inline]
    pub fn reclaim(&mut self, window: &mut RequestWindow) {
        if window.is_empty() && window.is_wide() {
            // Clearing moves the deque's head back to the start of its buffer, which is likely to
            // be in the cache.
            window.clear();
            self.spare.push(mem::take(window));
        }
    }

    /// Frees a spare window when a queue pair is destroyed, so that there are never more windows
    /// than queue pairs.
    pub fn shrink(&mut self) {
        self.spare.pop();
    }

    fn make(&self) -> Option<RequestWindow> {
        (Arc::strong_count(&self.token) <= MAX_WIDE_WINDOWS).then(|| RequestWindow {
            requests: VecDeque::with_capacity(WIDE),
            token: Some(self.token.clone()),
        })
    }
}
