// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `libhsa-runtime64.so.1`: the memory functions of ROCm's HSA runtime, on a CnuasGPU.
//!
//! The agents are the CPU and the GPUs, and each has one memory pool. UCX finds GPU memory, copies it
//! and exports it through this library. Its layouts and constants are those of ROCm 6.1's `hsa.h` and
//! `hsa_ext_amd.h`, which also document the functions.

#![allow(unsafe_code)]

mod agent;
mod copy;
mod pointer;
mod pool;
mod signal;
mod status;
mod system;
mod ucx;
mod unsupported;
