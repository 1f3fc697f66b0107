// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! libcnuasblas: single-precision BLAS on the GPU.
