// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Several senders into one slow port. The example `incast` measures other rates.

use std::time::Duration;

use cnuas_simulation::incast::{self, Remedy};

const RATE: u64 = 1_000_000_000;
const SHORT: Duration = Duration::from_millis(50);
const STALLS: [Duration; 2] = [Duration::ZERO, Duration::from_millis(4)];

#[test]
fn without_pfc_there_are_drops_and_retransmissions() {
    let outcome = incast::measure(
        &mut incast::start(3, RATE, Remedy::None),
        SHORT,
        Duration::ZERO,
    );
    assert!(
        outcome.drops > 0 && outcome.retransmissions > 0,
        "{outcome:?}"
    );
}

#[test]
fn with_pfc_there_are_none() {
    let mut streams = incast::start(3, RATE, Remedy::Pfc);
    for stall in STALLS {
        let outcome = incast::measure(&mut streams, SHORT, stall);
        assert_eq!((outcome.drops, outcome.retransmissions), (0, 0));
        assert!(outcome.utilisation > 0.85, "{outcome:?}");
    }
}

#[test]
fn with_ecn_the_queue_is_short_and_the_shares_are_even() {
    let mut streams = incast::start(3, RATE, Remedy::Ecn);
    // The senders start at full speed, and overflow the buffer before the first mark comes back.
    streams.measure(Duration::from_millis(300));
    let outcome = incast::measure(&mut streams, Duration::from_secs(1), Duration::ZERO);
    println!("{outcome:?}");
    assert_eq!((outcome.drops, outcome.retransmissions), (0, 0));
    assert!(outcome.queue_kib < 64 && outcome.fairness > 0.8 && outcome.utilisation > 0.85);
}

#[test]
fn with_ecn_eight_senders_lose_nothing_at_100_mbit() {
    let mut streams = incast::start(8, RATE / 10, Remedy::Ecn);
    streams.measure(Duration::from_secs(2));
    let outcome = incast::measure(&mut streams, Duration::from_secs(4), Duration::ZERO);
    println!("{outcome:?}");
    assert_eq!((outcome.drops, outcome.retransmissions), (0, 0));
    assert!(outcome.queue_kib < 80 && outcome.fairness > 0.8 && outcome.utilisation > 0.8);
}
