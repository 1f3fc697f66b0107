// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `libcuda.so.1`: the memory functions of CUDA's driver API, on a CnuasGPU.
//!
//! [`api`] lists the functions that work, and [`unsupported`] all the others. libcnuasdev holds the
//! memory and does the work. This library adds what CUDA has on top of that: contexts, which own
//! memory, streams and events, and a default stream for each thread.

mod api;
mod arguments;
mod context;
mod device;
mod driver;
mod error;
mod event;
mod handle;
mod lookup;
mod memory;
mod pointer;
mod primary;
mod stream;
mod transfer;
mod unsupported;
