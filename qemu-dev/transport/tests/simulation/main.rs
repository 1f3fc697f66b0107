// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transport between two simulated adapters, in virtual time.

#![cfg(test)]

mod harness;

mod datagrams;
mod errors;
mod loss;
mod messages;
mod properties;
mod reads;
mod rnr;
mod scheduling;
mod verbs;
mod violations;
