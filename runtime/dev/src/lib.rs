// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! libcnuasdev: a process's GPUs, memory, streams and events. `cnuasdev.h` documents its functions.
//!
//! | Module | Holds |
//! |---|---|
//! | `ffi` | The C functions, which check pointers and look up handles. |
//! | `process` | All of the process's state: open GPUs, handles and allocations. |
//! | `context`, `rings`, `event` | An open GPU, and the work that is queued on it. |
//! | `memory`, `copy` | Allocations, and how a copy gets from any of them to any other. |
//! | `module`, `link` | Loadable kernels, and memory that is shared through CnuasLink. |
//! | `driver` | `/dev/cnuasgpuN` and the in-process GPU, behind one interface. |

mod context;
mod copy;
mod driver;
mod error;
mod event;
#[allow(unsafe_code)]
mod ffi;
mod link;
mod memory;
mod module;
#[allow(unsafe_code)]
mod pages;
mod process;
mod rings;

pub use ffi::{devices::*, link::*, memory::*, modules::*, streams::*, work::*};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a lock. None is ever poisoned, since a panic cannot unwind out of a C function.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
