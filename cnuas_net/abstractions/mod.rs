// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Safe interfaces to the parts of the kernel that the `kernel` crate does not cover.

pub(crate) mod auxiliary;
#[path = "../../cnuas_common/completion.rs"]
pub(crate) mod completion;
pub(crate) mod dcb;
pub(crate) mod ethtool;
#[path = "../../cnuas_common/fault.rs"]
pub(crate) mod fault;
pub(crate) mod hypervisor;
#[path = "../../cnuas_common/irq.rs"]
pub(crate) mod irq;
pub(crate) mod napi;
pub(crate) mod netdev;
pub(crate) mod operations;
pub(crate) mod outgoing;
#[path = "../../cnuas_common/pci.rs"]
pub(crate) mod pci;
pub(crate) mod skb;
#[path = "../../cnuas_common/task.rs"]
pub(crate) mod task;

use kernel::{
    device::{Bound, Device},
    devres,
    prelude::*,
    types::ScopeGuard,
};

/// Calls `undo` when `device` is unbound or its probe fails, or at once if this call fails.
///
/// What was asked for last is undone first, so probe also spells out the order of removal.
pub(crate) fn on_unbind(device: &Device<Bound>, undo: impl FnOnce() + Send + 'static) -> Result {
    devres::register(device, ScopeGuard::new(undo), GFP_KERNEL)
}
