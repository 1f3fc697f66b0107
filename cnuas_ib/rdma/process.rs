// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The process on whose behalf a verb runs.
//!
//! C header: `include/linux/sched.h`

use super::bindings;
use kernel::prelude::*;

/// The calling process, with the IDs that it has in the initial namespaces.
pub(crate) struct CurrentProcess {
    pub(crate) pid: u32,
    pub(crate) uid: u32,
    /// The name of its main thread, padded with zeroes.
    pub(crate) name: [u8; 16],
}

static_assert!(kernel::bindings::TASK_COMM_LEN == 16);

impl CurrentProcess {
    pub(crate) fn get() -> Self {
        let thread = current!();
        let leader = thread.group_leader();
        let mut name = [0; 16];
        // SAFETY: `name` has `TASK_COMM_LEN` bytes, and the leader lives as long as its threads.
        unsafe { bindings::get_task_comm(name.as_mut_ptr().cast(), leader.as_ptr().cast()) };
        Self {
            pid: leader.pid().unsigned_abs(),
            uid: thread.uid().into_raw().val,
            name,
        }
    }

    /// Whether the calling thread has been killed, and should stop what it is doing.
    pub(crate) fn is_killed() -> bool {
        // SAFETY: The function only reads the current task.
        unsafe { bindings::current_has_fatal_signal() }
    }

    /// Whether the calling thread is exiting on a signal, or with a status other than 0.
    pub(crate) fn has_failed() -> bool {
        // SAFETY: The function only reads the current task.
        unsafe { bindings::current_exit_code() != 0 }
    }
}
