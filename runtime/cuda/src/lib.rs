// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory functions of CUDA's driver API, on a CnuasGPU.
