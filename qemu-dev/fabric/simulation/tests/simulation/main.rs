// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whole fabrics in virtual time. With `--nocapture` the tests print what they measure.

#![allow(
    clippy::cast_possible_truncation,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod congestion;
mod crowds;
mod dissection;
mod faults;
mod greed;
mod infiniband;
mod secrecy;
mod sharing;
mod traffic;
mod trials;
#[cfg(feature = "slow")]
mod wake_ups;

use std::time::Duration;

use cnuas_wire::Layer;

const LAYERS: [Layer; 2] = [Layer::Ethernet, Layer::InfiniBand];

/// How long a link of `rate` bits per second takes for this many full packets.
fn time_of(packets: u64, rate: u64) -> Duration {
    Duration::from_nanos(packets * 4096 * 8 * 1_000_000_000 / rate)
}
