// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tells the process that made a queue from its forked children.
//!
//! The device uses the pages that were pinned in the creator, so a child cannot use an inherited
//! queue. It finds an inherited CQ empty, and its posts are refused.

use crate::errno::{Errno, Result};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many forks lie between this process and the one that loaded the provider.
static FORK_DEPTH: AtomicU32 = AtomicU32::new(0);

/// Makes each forked child increase [`FORK_DEPTH`]. Call this once, as the provider is loaded.
pub(super) fn count_forks() -> Result {
    extern "C" fn in_child() {
        FORK_DEPTH.fetch_add(1, Relaxed);
    }
    // SAFETY: The handler is async-signal-safe, and the C library forgets it if we are unloaded.
    Errno::check(unsafe { libc::pthread_atfork(None, None, Some(in_child)) })
}

/// The process that made an object. Unlike a process id, checking it needs no system call.
#[derive(Clone, Copy)]
pub struct CreatorProcess(u32);

impl CreatorProcess {
    /// The calling process.
    pub fn current() -> Self {
        Self(FORK_DEPTH.load(Relaxed))
    }

    /// Fails if the calling process has only inherited the object.
    #[inline(always)]
    pub fn check(self) -> Result {
        let is_current = self.0 == FORK_DEPTH.load(Relaxed);
        is_current.then_some(()).ok_or(Errno::INHERITED)
    }
}
