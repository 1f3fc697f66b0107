// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Switches and hosts in virtual time.

#![cfg(test)]

mod bridging;
mod cable;
mod congestion;
mod faults;
mod frames;
mod host;
mod infiniband;
mod links;
mod loops;
mod net;
mod plain_bridge;
mod random;
mod vlans;
