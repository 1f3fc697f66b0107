// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Undoing the steps of a probe.

use kernel::{
    device::{Bound, Device},
    devres,
    prelude::*,
    types::ScopeGuard,
};

/// Calls `undo` when `device` is unbound or its probe fails. If this function itself fails, it
/// calls `undo` before it returns.
///
/// The last `undo` to be registered runs first, so removal takes the steps of the probe backwards.
pub(crate) fn on_unbind(device: &Device<Bound>, undo: impl FnOnce() + Send + 'static) -> Result {
    devres::register(device, ScopeGuard::new(undo), GFP_KERNEL)
}
