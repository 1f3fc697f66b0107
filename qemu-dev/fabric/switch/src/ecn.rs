// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Explicit congestion notification: which frames a queue marks.

use cnuas_switch_settings::{Chance, Ecn};
use fastrand::Rng;

/// Whether to mark a frame that leaves `depth` bytes behind it in its queue.
///
/// The decision is made as the frame leaves the queue. A mark made on entry would have to wait in
/// the congested queue, and the sender would hear of the congestion later.
pub fn should_mark(ecn: &Ecn, depth: usize, random: &mut Rng) -> bool {
    let (min, max) = (ecn.min.bytes(), ecn.max.bytes());
    if depth <= min || depth > max {
        return depth > max;
    }
    let chance = u64::from(ecn.probability.millionths()) * (depth - min) as u64;
    random.u64(..u64::from(Chance::CERTAIN)) < chance / (max - min) as u64
}
