// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transport between two simulated adapters, in virtual time.

#![cfg(test)]

mod harness;

mod addressing;
mod atomics;
mod congestion;
mod datagrams;
mod errors;
mod loss;
mod messages;
mod multicast;
mod paging;
mod payload;
mod placement;
mod properties;
mod reads;
mod regions;
mod reports;
mod rnr;
mod scheduling;
mod send_queue_states;
mod shared_queues;
mod unreliable;
mod verbs;
mod violations;
mod windows;
mod xrc;
