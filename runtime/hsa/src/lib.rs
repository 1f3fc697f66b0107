// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The HSA functions that UCX uses, on a CnuasGPU.
