// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of credits, pauses and arbitration, with both ends of a link in virtual time.

#![cfg(test)]

use std::collections::VecDeque;

use cnuas_flow_control::{Arbiter, Credits, Pauses, Shares, LANE_BUFFER, QUANTUM};
use cnuas_wire::dcb::Pause;
use cnuas_wire::infiniband::{FlowControl, MAX_PACKET};
use cnuas_wire::{PerPriority, Priorities, Priority, Time};

const LANE: Priority = Priority::new(3).unwrap();

fn next(from: &mut Credits) -> Option<FlowControl> {
    FlowControl::parse(&from.next_packet()?)
}

fn exchange(a: &mut Credits, b: &mut Credits) {
    while a.has_packet() || b.has_packet() {
        next(a).inspect(|packet| b.hear(packet));
        next(b).inspect(|packet| a.hear(packet));
    }
}

#[test]
fn a_sender_stops_when_the_receiver_is_full_and_goes_on_when_it_has_room() {
    let (mut a, mut b) = (Credits::default(), Credits::default());
    assert_eq!(a.open(), Priorities::NONE);
    exchange(&mut a, &mut b);
    let mut sent = 0;
    while a.open().contains(LANE) {
        a.sent(LANE, 4096);
        assert!(b.received(LANE, 4096));
        exchange(&mut a, &mut b);
        sent += 4096;
    }
    assert_eq!(
        (sent, a.open()),
        (LANE_BUFFER - 4096, !Priorities::from(LANE))
    );
    assert!(!b.received(LANE, MAX_PACKET));
    b.freed(LANE, 4096);
    exchange(&mut a, &mut b);
    assert_eq!(a.open(), Priorities::ALL);
}

#[test]
fn an_end_that_comes_up_late_or_again_gets_credit() {
    let (mut a, mut b) = (Credits::default(), Credits::default());
    while a.next_packet().is_some() {}
    for _ in 0..100 {
        exchange(&mut a, &mut b);
        assert_eq!((a.open(), b.open()), (Priorities::ALL, Priorities::ALL));
        a.sent(LANE, 4096);
        b.sent(LANE, 4096);
        b = Credits::default();
    }
}

#[test]
fn duplicated_packets_do_not_shut_a_lane() {
    let (mut a, mut b) = (Credits::default(), Credits::default());
    for _ in 0..200 {
        exchange(&mut a, &mut b);
        assert_eq!(a.open(), Priorities::ALL);
        a.sent(LANE, 4096);
        for _ in 0..2 {
            assert!(b.received(LANE, 4096));
            b.freed(LANE, 4096);
        }
    }
}

#[test]
fn lost_packets_neither_overrun_nor_starve_a_lane() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut a, mut b) = (Credits::default(), Credits::default());
        let mut forth: VecDeque<Result<usize, FlowControl>> = VecDeque::new();
        let (mut back, mut held) = (VecDeque::new(), Vec::new());
        let mut step = |action: u8, a: &mut Credits| match action {
            0 if a.has_packet() => forth.extend(next(a).map(Err)),
            0 if a.open().contains(LANE) => {
                let len = random.usize(26..=MAX_PACKET);
                a.sent(LANE, len);
                forth.extend((random.u64(0..50) >= seed).then_some(Ok(len)));
            }
            1 => match forth.pop_front() {
                Some(Ok(len)) => {
                    assert!(b.received(LANE, len), "seed {seed}");
                    held.push(len);
                }
                Some(Err(packet)) => b.hear(&packet),
                None => {}
            },
            2 => back.extend(next(&mut b)),
            3 => back.pop_front().iter().for_each(|packet| a.hear(packet)),
            4 => held.pop().into_iter().for_each(|len| b.freed(LANE, len)),
            _ => {}
        };
        let mut actions = fastrand::Rng::with_seed(!seed);
        for _ in 0..3000 {
            step(actions.u8(0..7).saturating_sub(2), &mut a);
        }
        for action in (0..5).cycle().take(5000) {
            if action != 0 || a.has_packet() {
                step(action, &mut a);
            }
        }
        assert!(a.open().contains(LANE), "seed {seed}");
    }
}

#[test]
fn a_pause_lasts_until_it_runs_out_or_is_ended() {
    let pause = |quanta| Pause {
        priorities: Priorities::ALL,
        quanta: PerPriority([quanta; 8]),
    };
    let (mut pauses, honoured) = (Pauses::default(), Priorities::from(LANE));
    pauses.hear(&pause(2), honoured, Time::ZERO);
    assert_eq!(pauses.deadline(), Some(Time::ZERO + 2 * QUANTUM));
    pauses.expire(Time::ZERO + QUANTUM);
    assert_eq!(pauses.open(), !honoured);
    pauses.expire(Time::ZERO + 2 * QUANTUM);
    assert_eq!((pauses.open(), pauses.deadline()), (Priorities::ALL, None));

    pauses.hear(&pause(9), honoured, Time::ZERO);
    pauses.hear(&pause(0), honoured, Time::ZERO);
    assert_eq!(pauses.open(), Priorities::ALL);
}

/// Returns the percentage of the bytes that each lane gets while the lanes in the bit mask `ready`
/// always have a frame. Lane n sends frames of 100 × (n + 1) bytes.
fn percentages(arbiter: &mut Arbiter, ready: u8) -> [usize; 8] {
    let mut bytes = PerPriority([0; 8]);
    for _ in 0..5000 {
        let lane = arbiter.choose(Priorities(ready)).unwrap();
        let len = 100 * usize::from(lane.get() + 1);
        arbiter.charge(lane, len);
        bytes[lane] += len;
    }
    let total: usize = bytes.0.iter().sum();
    bytes.0.map(|bytes| (100 * bytes + total / 2) / total)
}

#[test]
fn lanes_share_bytes_by_weight_after_the_strict_ones() {
    let mut arbiter = Arbiter::default();
    assert_eq!(percentages(&mut arbiter, 0x81), [50, 0, 0, 0, 0, 0, 0, 50]);
    arbiter.shares = Shares {
        strict: Priorities(0xc0),
        weights: PerPriority([70, 0, 0, 30, 0, 0, 0, 0]),
    };
    assert_eq!(percentages(&mut arbiter, 0x01), [100, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(percentages(&mut arbiter, 0x0b), [70, 0, 0, 30, 0, 0, 0, 0]);
    assert_eq!(percentages(&mut arbiter, 0x06), [0, 50, 50, 0, 0, 0, 0, 0]);
    assert_eq!(percentages(&mut arbiter, 0xc9), [0, 0, 0, 0, 0, 0, 0, 100]);
    assert_eq!(arbiter.choose(Priorities::NONE), None);
}
