// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of the shared ring code, in which the test plays the device.

#![cfg(test)]

mod consumer;
mod geometry;
mod memory;
mod queue_id;
mod shared_queue;
mod wake_ups;
mod work_queue;

use fastrand::Rng;

/// Runs a property under each of a fixed set of seeds, and names the one that fails.
fn for_each_seed(property: impl Fn(&mut Rng)) {
    for seed in 0..200 {
        println!("seed {seed}");
        property(&mut Rng::with_seed(seed));
    }
}
