// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The real adapters, switches and engine in virtual time, under a driver made of the real ring
//! code.

// This is test code, and a panic is how it reports a fault of the product.
#![allow(
    clippy::cast_possible_truncation,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

pub mod addressing;
pub mod connection;
pub mod driver;
pub mod fabric;
pub mod host_node;
pub mod incast;
pub mod machine;
pub mod pager;
pub mod streams;
pub mod trial;
pub mod verbs;
