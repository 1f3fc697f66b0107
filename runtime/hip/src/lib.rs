// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory functions of HIP, on a CnuasGPU.
