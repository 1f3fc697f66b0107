// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Measures the scaled DCQCN of live labs in an incast, and prints a Markdown table.

use std::time::Duration;

use cnuas_simulation::incast::{self, Remedy};

fn main() {
    println!("| Mbit/s | Senders | Stalls | Useful | Slowest ÷ fastest | Mean queue | Drops |");
    println!("|---|---|---|---|---|---|---|");
    for (megabits, senders, milliseconds, stall) in [
        (100, 3, 6000, 0),
        (100, 8, 6000, 0),
        (1000, 3, 1500, 0),
        (1000, 8, 1500, 0),
        (1000, 3, 1500, 4),
        (10_000, 3, 600, 0),
        (10_000, 8, 600, 0),
    ] {
        let mut streams = incast::start(senders, megabits * 1_000_000, Remedy::Ecn);
        let [duration, stall] = [milliseconds, stall].map(Duration::from_millis);
        streams.measure(duration / 3);
        let it = incast::measure(&mut streams, duration, stall);
        println!(
            "| {megabits} | {senders} | {} ms | {:.0}% | {:.2} | {} KiB | {} |",
            stall.as_millis(),
            100.0 * it.utilisation,
            it.fairness,
            it.queue_kib,
            it.drops,
        );
    }
}
