// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! libcnuaspeermem: registers GPU memory with an RDMA adapter.
