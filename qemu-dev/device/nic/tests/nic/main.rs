// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter against a driver made of the real ring code, in memory and in virtual time.

#![allow(
    clippy::cast_possible_truncation,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod commands;
mod dcb;
mod debugger;
mod device_memory;
mod ethernet;
mod hostile;
mod infiniband;
mod keys;
mod management;
mod offloads;
mod paging;
mod pci;
mod peer_to_peer;
mod pending;
mod rdma;
mod shared;
mod steering;

use cnuas_simulation::{driver, machine, verbs};
