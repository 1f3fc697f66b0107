// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The module's one point of fault injection.
//!
//! C header: `include/linux/fault-inject.h`

use crate::common::bindings;
use kernel::prelude::*;

/// Whether the kernel has been asked to make the caller fail here.
pub(crate) fn should_fail() -> bool {
    // SAFETY: It may be called from any context.
    cfg!(CONFIG_FAULT_INJECTION) && unsafe { bindings::should_fail() }
}

/// The point's folder in debugfs, in a kernel that has such folders.
///
/// # Invariants
///
/// The pointer came from `fault_create_debugfs_attr`, and may be an error.
pub(crate) struct Controls(*mut bindings::dentry);

// SAFETY: Any thread may remove the folder.
unsafe impl Send for Controls {}
// SAFETY: A shared reference permits nothing.
unsafe impl Sync for Controls {}

impl Controls {
    pub(crate) fn new(name: &CStr) -> Self {
        // SAFETY: The name is copied.
        Self(unsafe { bindings::fault_create_debugfs_attr(name.as_char_ptr()) })
    }
}

impl Drop for Controls {
    fn drop(&mut self) {
        // SAFETY: By the invariant; it ignores an error.
        unsafe { bindings::debugfs_remove(self.0) }
    }
}
