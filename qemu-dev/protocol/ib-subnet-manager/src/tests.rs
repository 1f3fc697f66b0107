// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Managers among real agents, in virtual time.

mod bad_input;
mod client;
mod election;
mod multicast;
mod network;
mod queries;
mod sweeps;
mod transfers;
