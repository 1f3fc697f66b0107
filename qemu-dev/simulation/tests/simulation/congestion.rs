// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Three senders into one slow port, with and without a remedy.

use std::time::Duration;

use cnuas_simulation::incast::{self, Remedy};
use cnuas_wire::Time;

use crate::{time_of, utilisation};

const GIGABIT: u64 = 1_000_000_000;

#[derive(Debug)]
struct Outcome {
    utilisation: f64,
    /// The slowest sender's rate, as a part of the fastest one's.
    fairness: f64,
    mean_queue_kib: u64,
    /// Since the start.
    pauses: u64,
    marks: u64,
    /// After the warm-up.
    drops: u64,
    retransmissions: u64,
}

/// Measures for as long as the link needs for `packets[1]`, after a warm-up of `packets[0]`.
/// The daemon loses `stall` out of every five times that.
fn measure(rate: u64, remedy: Remedy, packets: [u64; 2], stall: Duration) -> Outcome {
    let mut streams = incast::start(rate, remedy);
    if packets[0] > 0 {
        streams.measure(time_of(packets[0], rate));
    }
    let before = (streams.drops(), streams.retransmissions());
    let (start, mut next_stall) = (streams.fabric.now(), Time::ZERO);
    let (mut last, mut byte_nanos) = ((start, 0), 0);
    let rates = streams.watch(time_of(packets[1], rate), |fabric| {
        byte_nanos += (fabric.now() - last.0).as_nanos() as u64 * last.1;
        last = (fabric.now(), incast::queue(fabric).queue_bytes);
        if fabric.now() >= next_stall {
            next_stall = fabric.now() + 5 * stall;
            fabric.stall(stall);
        }
    });
    let (fabric, queue) = (&streams.fabric, incast::queue(&streams.fabric));
    let pauses = fabric
        .hosts
        .iter()
        .flat_map(|host| host.driver.nic.summary().pauses.0);
    let [least, most] =
        [f64::min, f64::max].map(|pick| rates.iter().copied().reduce(pick).unwrap());
    let outcome = Outcome {
        utilisation: utilisation(&rates, rate),
        fairness: least / most,
        mean_queue_kib: byte_nanos / (last.0 - start).as_nanos() as u64 / 1024,
        pauses: pauses.sum(),
        marks: queue.marks,
        drops: streams.drops() - before.0,
        retransmissions: streams.retransmissions() - before.1,
    };
    println!(
        "{remedy:?} at {} Mbit/s, stalls of {stall:?}: {outcome:.3?}",
        rate / 1_000_000
    );
    outcome
}

#[test]
fn without_pfc_there_are_drops_and_retransmissions() {
    let outcome = measure(GIGABIT, Remedy::None, [0, 3000], Duration::ZERO);
    assert!(outcome.drops > 0 && outcome.retransmissions > 0);
    assert_eq!((outcome.pauses, outcome.marks), (0, 0));
}

#[test]
fn with_pfc_there_are_none() {
    for stall in [0, 4].map(Duration::from_millis) {
        let outcome = measure(GIGABIT, Remedy::Pfc, [0, 3000], stall);
        assert_eq!((outcome.drops, outcome.retransmissions), (0, 0));
        assert!(outcome.pauses > 0 && outcome.fairness > 0.8);
        assert!(outcome.utilisation > if stall.is_zero() { 0.95 } else { 0.75 });
    }
}
