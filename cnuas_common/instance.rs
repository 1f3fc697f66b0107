// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The numbers that tell a module's devices apart, like the 1 in `cnuas1`.
//!
//! C header: `include/linux/idr.h`

use super::bindings;
use kernel::prelude::*;

/// A number that no other device of this module has, until it is dropped.
///
/// # Invariants
///
/// The number came from `instance_alloc`, and has not been freed.
pub(crate) struct InstanceNumber(c_int);

impl InstanceNumber {
    /// Takes the lowest free number. Linux probes PCI functions in the order of their addresses, so
    /// the first function gets 0.
    pub(crate) fn allocate() -> Result<Self> {
        // SAFETY: The allocator has its own lock.
        let number = unsafe { bindings::instance_alloc() };
        kernel::error::to_result(number).map(|()| Self(number))
    }

    pub(crate) fn get(&self) -> c_int {
        self.0
    }
}

impl Drop for InstanceNumber {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the number is allocated.
        unsafe { bindings::instance_free(self.0) }
    }
}
