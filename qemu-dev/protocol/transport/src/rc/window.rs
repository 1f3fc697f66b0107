// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The room for the requests that a requester has in flight.
//!
//! A request's copy is large, so a wide window for every queue pair would be most of what a guest
//! can make us allocate. The port has a limited number, and lends them to busy queue pairs. One
//! that finds none left works with a narrow window, and the rest of its requests wait in its ring.

use std::collections::VecDeque;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::request::ActiveRequest;

/// The requests in a wide window.
const WIDE: usize = 64;
/// The requests in a narrow one.
const NARROW: usize = 4;
/// The wide windows of a port.
const MAX_WIDE_WINDOWS: usize = 2048;

#[derive(Default)]
pub(crate) struct RequestWindow {
    requests: VecDeque<ActiveRequest>,
    /// A wide window has one, so that it stops counting wherever it is dropped.
    token: Option<Arc<()>>,
}

impl RequestWindow {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.len() < if self.is_wide() { WIDE } else { NARROW }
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
    /// Those that are not on loan. Lending them again keeps allocation out of the data path.
    spare: Vec<RequestWindow>,
    /// Each wide window holds a clone.
    token: Arc<()>,
}

impl WindowPool {
    /// Makes `window` a wide one, if one is to be had.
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
            // Its next user starts at the front again, which is in the cache.
            window.clear();
            self.spare.push(mem::take(window));
        }
    }

    /// Notes that a queue pair is gone, so that there are never more windows than queue pairs.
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
