// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rdma-core provider of CnuasNIC.
//!
//! libibverbs loads this library and calls the functions in [`ibverbs`], which hold all the
//! `unsafe` code and hand safe types to the objects beside it. Objects are made and destroyed
//! through the kernel. Posting, polling and arming touch only shared memory and the doorbell.
//!
//! A guest emulates each instruction of those three, and pays most for returns and indirect calls.
//! So each is one function once inlined, which allocates nothing and as a rule calls nothing.

#![warn(clippy::arithmetic_side_effects)]

mod ah;
mod allocation;
mod batch;
mod completions;
mod context;
mod cq;
mod errno;
mod flush_event;
#[allow(unsafe_code)]
mod ibverbs;
mod lock;
mod qp;
mod queue;
mod release;
mod request;
mod service;
mod srq;
#[cfg(test)]
mod tests;
