// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The counters of the data that was moved.

use crate::datagrams::{self, datagram};
use crate::harness::Operation::{Read, Write};
use crate::harness::*;

/// The bytes that `a` and `b` have received.
fn received(sim: &Sim) -> [u64; 2] {
    [&sim.a, &sim.b].map(|node| node.counters().payload.received)
}

#[test]
fn each_operation_counts_where_its_data_is_stored() {
    let mut sim = Sim::connected();
    sim.write(1000);
    sim.receive(500);
    sim.send(300);
    sim.read(777);
    let word = sim.b.word(1);
    sim.add(word, 1);
    sim.run();
    assert_eq!(sim.a.statuses(), [Status::Success; 4]);
    assert_eq!(received(&sim), [777, 1000 + 300 + 8]);
    assert_eq!(sim.a.counters().payload.sent, 1000 + 300);
    assert_eq!(sim.b.counters().payload.sent, 777);
}

#[test]
fn lost_and_doubled_packets_count_once() {
    for fate in [Fate::Drop, Fate::Duplicate(Duration::ZERO)] {
        let mut sim = Sim::connected();
        sim.once(Write, 1, fate);
        sim.write(1024);
        sim.run();
        sim.once(Read, 4, fate);
        sim.read(1024);
        sim.run();
        assert_eq!(received(&sim), [1024, 1024]);
    }
}

#[test]
fn a_send_that_finds_no_receive_moves_nothing() {
    let mut sim = Sim::with(|path| path.rnr_retry = 0);
    sim.send(100);
    sim.run();
    assert_eq!(sim.a.statuses(), [Status::RnrRetryExceeded]);
    assert_eq!(received(&sim), [0, 0]);
}

#[test]
fn datagrams_count_unless_they_are_for_management() {
    for (qpn, qkey, expected) in [(QP, datagrams::QKEY, 256), (Qpn::GSI, Qkey::GSI, 0)] {
        let mut sim = datagrams::pair();
        let buffer = sim.b.zeroed(1024);
        sim.b.post_receive_on(qpn, &[buffer]);
        let request = datagram(&mut sim, 256, |to| (to.qpn, to.qkey) = (qpn, qkey));
        sim.a.post_on(qpn, request);
        sim.run();
        assert_eq!(sim.b.statuses(), [Status::Success]);
        assert_eq!(received(&sim), [0, expected]);
    }
}
