// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management protocol of `cnuas-vswitchd`, and a blocking client for it.
//!
//! A client connects to [`RunDir::management_socket`] and writes a [`Request`] as one line of JSON.
//! The daemon answers each with a [`Reply`] on one line. `docs/switch.md` shows the spellings;
//! scripts depend on them, so answers only gain fields, and readers ignore those they do not know.

mod client;
mod protocol;
mod run_dir;

pub use client::{Client, Error};
pub use protocol::{
    Attached, Counters, FdbEntry, Holds, Link, Mode, Port, Problem, Reply, Request, Role, Status,
    MAX_CLIENTS, MAX_REQUEST_BYTES, STALL_TIMEOUT,
};
pub use run_dir::RunDir;
