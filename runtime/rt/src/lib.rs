// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! libcnuasrt: the GPU's runtime, in the manner of CUDA's.
