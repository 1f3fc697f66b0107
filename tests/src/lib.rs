// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Drives the built `cnuas` command as a user would, for the guest tests and the benchmark.

pub mod checks;
pub mod debug_kernel;
pub mod fabrics;
pub mod gpu_verbs;
mod guest;
mod host;
mod journal;
pub mod kernel_log;
mod lab;
pub mod nvme;
pub mod perftest;
mod process;
pub mod rails;
pub mod suite;
pub mod traffic;

pub use guest::{Guest, Listens, Server};
pub use host::{built, checkout, Host};
pub use journal::Journal;
pub use lab::Lab;
pub use process::{wait_until, Output, Process};
