// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPU under a software driver, which runs its kernels' steps by hand.

#![cfg(test)]
#![allow(clippy::cast_possible_truncation)]

mod combine;
mod commands;
mod copies;
mod driver;
mod kernels;
mod link;
mod streams;
