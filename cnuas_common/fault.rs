// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The module's fault injection point. Each module has one.
//!
//! C header: `include/linux/fault-inject.h`

use super::bindings;
use kernel::prelude::*;

/// Whether fault injection wants the caller to fail now.
pub(crate) fn should_fail() -> bool {
    // SAFETY: `should_fail` may be called from any context.
    cfg!(CONFIG_FAULT_INJECTION) && unsafe { bindings::should_fail() }
}

/// The folder in debugfs that controls the injection point, if the kernel has such folders.
///
/// # Invariants
///
/// The pointer came from `fault_create_debugfs_attr`, and may be an error.
pub(crate) struct FaultControls(*mut bindings::dentry);

// SAFETY: Any thread may remove the folder.
unsafe impl Send for FaultControls {}
// SAFETY: A shared reference permits nothing.
unsafe impl Sync for FaultControls {}

impl FaultControls {
    pub(crate) fn new(name: &CStr) -> Self {
        // SAFETY: The name is copied.
        Self(unsafe { bindings::fault_create_debugfs_attr(name.as_char_ptr()) })
    }
}

impl Drop for FaultControls {
    fn drop(&mut self) {
        // SAFETY: By the invariant. `debugfs_remove` ignores an error pointer.
        unsafe { bindings::debugfs_remove(self.0) }
    }
}
