// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `libamdhip64.so.5`: the memory functions of HIP, on a CnuasGPU.
//!
//! libcnuasdev holds the memory, streams and events. This library adds a current device and a last
//! error for each thread, and a record of what HIP has made. Its layouts and constants are those of
//! HIP 5.7's `hip_runtime_api.h`, which also documents the functions.

#![allow(unsafe_code, non_snake_case)]

mod copy;
mod device;
mod error;
mod event;
mod fill;
mod hsa;
mod memory;
mod pointer;
mod properties;
mod resources;
mod stream;
mod unsupported;
