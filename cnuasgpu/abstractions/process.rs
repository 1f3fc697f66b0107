// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The identity of a process, as other PID namespaces see it.
//!
//! C header: `include/linux/pid.h`

use crate::common::bindings;
use kernel::prelude::*;

/// A process's name, padded with zeroes.
pub(crate) type Name = [u8; bindings::TASK_COMM_LEN as usize];

/// A process, which may have ended.
///
/// # Invariants
///
/// `pid` is null, or owns a reference.
pub(crate) struct Process {
    pid: *mut bindings::pid,
    name: Name,
}

// SAFETY: Any thread may drop the reference.
unsafe impl Send for Process {}
// SAFETY: A shared reference only reads numbers that never change.
unsafe impl Sync for Process {}

impl Process {
    pub(crate) fn current() -> Self {
        let leader = current!().group_leader().as_ptr().cast();
        let mut name = Name::default();
        // SAFETY: The leader outlives the current thread, and `name` has the right size.
        let pid = unsafe {
            bindings::get_task_comm(&mut name, leader);
            bindings::get_task_pid(current!().as_ptr().cast(), bindings::pid_type_PIDTYPE_TGID)
        };
        Self { pid, name }
    }

    /// The name that the process had when this was made.
    pub(crate) fn name(&self) -> Name {
        self.name
    }

    /// The process's number in the initial PID namespace.
    pub(crate) fn global_pid(&self) -> u32 {
        // SAFETY: By the invariant. The function accepts null.
        unsafe { bindings::pid_nr(self.pid) as u32 }
    }

    /// The process's number in the current task's PID namespace, if it has one there.
    pub(crate) fn visible_pid(&self) -> Option<u32> {
        // SAFETY: By the invariant. The function accepts null.
        let pid = unsafe { bindings::pid_vnr(self.pid) };
        (pid != 0).then_some(pid as u32)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SAFETY: By the invariant. The function accepts null.
        unsafe { bindings::put_pid(self.pid) }
    }
}
