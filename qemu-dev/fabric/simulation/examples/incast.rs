// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Measures the incast at several rates, with each remedy, and prints a Markdown table.

use std::time::Duration;

use cnuas_simulation::incast::{self, Remedy};

const WARM_UP: Duration = Duration::from_millis(300);

fn main() {
    println!("| Remedy | Mbit/s | Stalls | Useful | Slowest ÷ fastest | Mean queue | Drops | Sent again |");
    println!("|---|---|---|---|---|---|---|---|");
    for remedy in [Remedy::Ecn, Remedy::Pfc, Remedy::None] {
        for (megabits, milliseconds, stall) in [
            (100, 3000, 0),
            (1000, 1000, 0),
            (1000, 1000, 4),
            (10_000, 500, 0),
        ] {
            let mut streams = incast::start(megabits * 1_000_000, remedy);
            streams.measure(WARM_UP);
            let [duration, stall] = [milliseconds, stall].map(Duration::from_millis);
            let it = incast::measure(&mut streams, duration, stall);
            println!(
                "| {remedy:?} | {megabits} | {} ms | {:.0}% | {:.2} | {} KiB | {} | {} |",
                stall.as_millis(),
                100.0 * it.utilisation,
                it.fairness,
                it.queue_kib,
                it.drops,
                it.retransmissions
            );
        }
    }
}
