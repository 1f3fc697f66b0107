// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The parts of `cnuas_common` and `uapi` that this module uses.
//!
//! Rust symbols cannot cross kernel modules, so each module compiles its own copy of these files.

#[allow(unsafe_code)]
#[path = "../cnuas_common/adapter_handle.rs"]
pub(crate) mod adapter_handle;
#[path = "../cnuas_common/adapter_table.rs"]
pub(crate) mod adapter_table;
#[allow(unsafe_code)]
#[path = "../cnuas_common/bindings.rs"]
pub(crate) mod bindings;
#[allow(unsafe_code)]
#[path = "../cnuas_common/command.rs"]
pub(crate) mod command;
#[allow(unsafe_code)]
#[path = "../cnuas_common/dma.rs"]
pub(crate) mod dma;
#[allow(unsafe_code)]
#[path = "../cnuas_common/dma_resv.rs"]
pub(crate) mod dma_resv;
#[path = "../cnuas_common/error.rs"]
pub(crate) mod error;
#[allow(unsafe_code)]
#[path = "../cnuas_common/loan.rs"]
pub(crate) mod loan;
#[allow(unsafe_code)]
#[path = "../cnuas_common/page_list.rs"]
pub(crate) mod page_list;
#[allow(unsafe_code)]
#[path = "../cnuas_common/plain.rs"]
mod plain;
#[path = "../cnuas_common/reports.rs"]
pub(crate) mod reports;
#[allow(unsafe_code)]
#[path = "../cnuas_common/spinlock.rs"]
pub(crate) mod spinlock;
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
