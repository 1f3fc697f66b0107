// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! libcnuasrt: the GPU's runtime, in the manner of CUDA's. `cnuasrt.h` documents each function.
//!
//! The library is a thin layer over libcnuasdev, which holds the memory, streams and events. It
//! adds a current device and a last error for each thread, and opens GPUs when they are needed.

#![allow(unsafe_code, non_snake_case)]

mod copy;
mod device;
mod error;
mod event;
mod kernels;
mod memory;
mod module;
mod stream;
