// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! libcnuasccl: collectives among GPUs. `cnuasccl.h` documents each function.
//!
//! To follow an all-reduce, read these in order:
//!
//! | Module | Does |
//! |---|---|
//! | `communicator` | Makes the program's stream wait, and hands the call to a thread, the proxy. |
//! | `schedule` | Cuts the call into steps: send a chunk, receive one, combine one. |
//! | `proxy` | Carries the steps out, on streams of its own. |
//! | `pipe` | Moves a chunk to another rank, through CnuasLink or by RDMA. |
//!
//! `bootstrap` and `setup` bring the ranks together, and `health` watches them from then on.

mod bootstrap;
mod call;
mod communicator;
mod error;
#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
mod gpu;
mod health;
mod layout;
mod pipe;
mod proxy;
mod schedule;
mod settings;
mod setup;
#[allow(unsafe_code)]
mod verbs;
mod wire;

#[allow(
    warnings,
    unsafe_code,
    clippy::all,
    clippy::pedantic,
    clippy::restriction
)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}

pub use bootstrap::UniqueId;
pub use call::{Call, Element, Operation, Reduction};
pub use communicator::Communicator;
pub use error::{Error, Result};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a lock. None is ever poisoned, since a panic cannot unwind out of a C function.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
