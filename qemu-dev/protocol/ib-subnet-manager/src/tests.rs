// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests that run subnet managers against the real agents, in virtual time. `network.rs` builds the
//! subnets, and `client.rs` plays an adapter's software.

mod bad_input;
mod client;
mod election;
mod multicast;
mod network;
mod node;
mod queries;
mod routes;
mod sweeps;
mod transfers;
