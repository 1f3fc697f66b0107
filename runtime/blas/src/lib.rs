// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! libcnuasblas: single-precision BLAS on the GPU. `cnuasblas.h` documents its functions.
//!
//! A routine of level 2 or 3 checks its arguments, describes each operand as a [`matrix::Matrix`],
//! and asks [`blocks`] for a product or a solution. Level 1 launches the vector kernels.

// The functions of the C interface have the arguments of BLAS.
#![allow(clippy::too_many_arguments)]

mod arguments;
mod blocks;
mod gpu;
mod matrix;
mod rotation;

// These export C functions, which the lint counts as unsafe code.
#[allow(unsafe_code)]
mod handle;
#[allow(unsafe_code)]
mod level1;
#[allow(unsafe_code)]
mod level2;
#[allow(unsafe_code)]
mod level3;
#[allow(unsafe_code)]
mod status;
#[allow(unsafe_code)]
mod transfer;
