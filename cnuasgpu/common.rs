// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The parts of `cnuas_common` and `uapi` that this module uses.
//!
//! Rust symbols cannot cross kernel modules, so each module compiles its own copy of these files.
//! Those that allow dead code have parts that only the adapter needs.

#[allow(unsafe_code)]
#[path = "../cnuas_common/bindings.rs"]
pub(crate) mod bindings;
#[allow(unsafe_code)]
#[path = "../cnuas_common/command.rs"]
pub(crate) mod command;
#[allow(unsafe_code)]
#[path = "../cnuas_common/command_queue.rs"]
pub(crate) mod command_queue;
#[allow(unsafe_code)]
#[path = "../cnuas_common/completion.rs"]
pub(crate) mod completion;
#[allow(unsafe_code)]
#[path = "../cnuas_common/device.rs"]
pub(crate) mod device;
#[allow(dead_code, unsafe_code)]
#[path = "../cnuas_common/dma.rs"]
pub(crate) mod dma;
#[allow(unsafe_code)]
#[path = "../cnuas_common/dma_resv.rs"]
pub(crate) mod dma_resv;
#[path = "../cnuas_common/error.rs"]
pub(crate) mod error;
#[allow(unsafe_code)]
#[path = "../cnuas_common/fault.rs"]
pub(crate) mod fault;
#[allow(unsafe_code)]
#[path = "../cnuas_common/hypervisor.rs"]
mod hypervisor;
#[path = "../cnuas_common/injection.rs"]
pub(crate) mod injection;
#[allow(unsafe_code)]
#[path = "../cnuas_common/instance.rs"]
pub(crate) mod instance;
#[allow(dead_code, unsafe_code)]
#[path = "../cnuas_common/irq.rs"]
pub(crate) mod irq;
#[allow(dead_code, unsafe_code)]
#[path = "../cnuas_common/loan.rs"]
pub(crate) mod loan;
#[allow(dead_code, unsafe_code)]
#[path = "../cnuas_common/page_list.rs"]
pub(crate) mod page_list;
#[allow(unsafe_code)]
#[path = "../cnuas_common/pci.rs"]
pub(crate) mod pci;
#[allow(unsafe_code)]
#[path = "../cnuas_common/plain.rs"]
mod plain;
#[path = "../cnuas_common/registers.rs"]
pub(crate) mod registers;
#[allow(dead_code)]
#[path = "../cnuas_common/reports.rs"]
pub(crate) mod reports;
#[allow(unsafe_code)]
#[path = "../cnuas_common/task.rs"]
pub(crate) mod task;
#[path = "../cnuas_common/unbind.rs"]
mod unbind;

#[path = "../uapi/record.rs"]
mod record;
// The ring code is the public interface of a library, of which each module needs only a part.
#[allow(dead_code, private_bounds, unreachable_pub, unused_imports)]
#[path = "../uapi/ring/mod.rs"]
pub(crate) mod ring;

pub(crate) use plain::{abi, Plain};
pub(crate) use unbind::on_unbind;
