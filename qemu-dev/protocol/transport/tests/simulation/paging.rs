// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory that is not present: who waits, who is told, and what happens when the pages arrive.

use crate::datagrams::{self, datagram};
use crate::harness::Status::*;
use crate::harness::Syndrome::RnrNak;
use crate::harness::*;
use crate::placement::atomic_write;

/// With this, any timeout or sign of loss fails the request.
fn without_retries() -> Sim {
    Sim::with(|path| path.retry_count = 0)
}

/// Waits for much longer than a timeout, and checks that nothing completes.
fn stall(sim: &mut Sim) {
    sim.run_for(5 * TIMEOUT);
    assert_eq!((sim.a.poll(), sim.b.poll()), (vec![], vec![]));
}

/// One byte of the third packet of `buffer`.
fn third_packet(buffer: Sge) -> Sge {
    slice(buffer, 600, 1)
}

#[test]
fn a_sender_stalls_at_the_absent_packet_and_goes_on_from_there() {
    for kind in [QpKind::Rc, QpKind::Uc] {
        for is_send in [false, true] {
            let mut sim = Sim::with(|path| (path.config.kind, path.retry_count) = (kind, 0));
            let (from, to) = (sim.a.filled(1000), sim.receive(1000));
            sim.a.page_out(third_packet(from));
            sim.a.post(if is_send {
                send(&[from])
            } else {
                write(from, to)
            });
            let behind = sim.write(1);
            stall(&mut sim);
            // A doorbell does not end the wait.
            sim.a.transport.ring_send(QP);
            sim.run();
            assert_eq!(sim.sent_by_a(Seen::psn), [0, 1]);
            assert_eq!(sim.a.guest.page_faults, 1);
            assert!(sim.b.is_untouched(behind));

            sim.a.page_in();
            sim.run();
            assert_eq!(sim.sent_by_a(Seen::psn), [0, 1, 2, 3, 4]);
            assert_eq!(sim.a.statuses(), [Success; 2]);
            assert_eq!(sim.b.bytes(to), pattern(1000));
        }
    }
}

#[test]
fn a_parked_requester_still_retries_and_completes_earlier_requests() {
    let mut sim = Sim::connected();
    sim.once(Operation::Write, 0, Fate::Drop);
    let (earlier, from) = (sim.write(1), sim.a.filled(1));
    sim.a.page_out(from);
    sim.a.post(send(&[from]));
    sim.run();
    assert_eq!((sim.a.tags(), sim.b.bytes(earlier)), (vec![0], pattern(1)));
}

#[test]
fn a_parked_queue_pair_holds_up_neither_another_nor_its_own_responder() {
    let (mut sim, other) = (without_retries(), Qpn::new(9));
    sim.connect(other, &Path::default());
    let (absent, present) = (sim.a.filled(8), sim.a.filled(8));
    let [first, second, third] = [(); 3].map(|()| sim.b.zeroed(8));
    sim.a.page_out(absent);
    sim.a.post(write(absent, first));
    let tag = sim.a.post_on(other, write(present, second));
    sim.b.post(read(present, third));
    sim.run();
    assert_eq!((sim.a.tags(), sim.b.statuses()), (vec![tag], vec![Success]));
    let arrived = [first, second, third].map(|to| sim.b.bytes(to) == pattern(8));
    assert_eq!(arrived, [false, true, true]);
}

#[test]
fn a_read_whose_data_cannot_be_placed_asks_for_the_rest_later() {
    let mut sim = without_retries();
    let (to, behind) = (sim.read(1000), sim.read(300));
    sim.a.page_out(third_packet(to));
    stall(&mut sim);
    assert!(sim.a.is_untouched(behind));
    sim.a.page_in();
    sim.run();
    assert_eq!(sim.sent_by_a(Seen::psn), [0, 4, 2, 4]);
    assert_eq!(sim.a.statuses(), [Success; 2]);
    assert_eq!(
        [to, behind].map(|to| sim.a.bytes(to)),
        [pattern(1000), pattern(300)]
    );
}

#[test]
fn an_atomic_whose_result_cannot_be_placed_is_executed_once() {
    let mut sim = without_retries();
    let word = sim.b.word(40);
    let results = [sim.add(word, 1), sim.add(word, 1)];
    sim.a.page_out(results[0]);
    for _ in 0..10 {
        stall(&mut sim);
        sim.a.transport.resume_parked();
    }
    sim.a.page_in();
    sim.run();
    assert_eq!(sim.a.statuses(), [Success; 2]);
    assert_eq!(results.map(|result| sim.a.value(result)), [40, 41]);
    assert_eq!(sim.b.value(word), 42);
}

#[test]
fn a_responder_answers_an_absent_page_with_rnr_naks_for_that_packet() {
    type Post = fn(Sge, Sge) -> SendRequest;
    let posts: [Post; 3] = [
        |from, _| send(&[from]),
        write,
        |from, to| request(SendOpcode::Write(remote(to), Some([1; 4])), &[from]),
    ];
    for (post, receives) in posts.into_iter().zip([1, 0, 1]) {
        for psn in 0..4 {
            let mut sim = without_retries();
            let (from, to) = (sim.a.filled(1000), sim.receive(1000));
            sim.receive(1000);
            sim.b.page_out(slice(to, 256 * psn + 100, 1));
            sim.a.post(post(from, to));
            stall(&mut sim);
            let answers = sim.answers();
            assert!(answers.len() > 8 && answers.iter().all(|&it| it == (psn, RnrNak(12))));

            sim.b.page_in();
            sim.run();
            assert_eq!(sim.a.statuses(), [Success]);
            assert_eq!(sim.b.bytes(to), pattern(1000));
            let received = sim.b.poll().into_iter().map(|done| (done.tag, done.length));
            assert_eq!(Vec::from_iter(received), vec![(0, 1000); receives]);
        }
    }
}

#[test]
fn a_responder_executes_an_atomic_only_once_its_word_can_be_written() {
    type Post = fn(Sge, Sge) -> SendRequest;
    let posts: [Post; 3] = [
        |word, result| fetch_add(word, 2, result),
        |word, result| {
            let (remote, compare, swap) = (remote(word), 40, 42);
            request(
                SendOpcode::CompareSwap {
                    remote,
                    compare,
                    swap,
                },
                &[result],
            )
        },
        |word, _| atomic_write(word, 42),
    ];
    for (post, fetched) in posts.into_iter().zip([40, 40, 0]) {
        let mut sim = without_retries();
        let (word, result) = (sim.b.word(40), sim.a.zeroed(8));
        sim.b.page_out(word);
        sim.a.post(post(word, result));
        stall(&mut sim);
        sim.b.guest.write_protected = std::mem::take(&mut sim.b.guest.absent);
        stall(&mut sim);
        assert_eq!(sim.b.value(word), 40);
        sim.b.page_in();
        sim.run();
        assert_eq!(sim.a.statuses(), [Success]);
        assert_eq!((sim.b.value(word), sim.a.value(result)), (42, fetched));
    }
}

#[test]
fn an_atomic_on_a_word_whose_second_half_cannot_be_written_changes_neither_half() {
    let mut sim = without_retries();
    let word = sim.b.word(40);
    sim.b.page_out(slice(word, 4, 4));
    sim.b.guest.write_protected = std::mem::take(&mut sim.b.guest.absent);
    sim.add(word, 2);
    stall(&mut sim);
    assert_eq!(sim.b.value(word), 40);
    sim.b.page_in();
    sim.run();
    assert_eq!((sim.a.statuses(), sim.b.value(word)), (vec![Success], 42));
}

#[test]
fn a_read_response_waits_for_its_page_and_later_answers_wait_behind_it() {
    let mut sim = without_retries();
    let (from, to, word) = (sim.b.filled(1000), sim.a.zeroed(1000), sim.b.word(0));
    sim.b.page_out(third_packet(from));
    sim.a.post(read(from, to));
    sim.add(word, 1);
    sim.write(1);
    stall(&mut sim);
    assert!(sim.answers()[2..].iter().all(|&it| it == (2, RnrNak(12))));
    sim.b.page_in();
    sim.run();
    assert_eq!(sim.a.statuses(), [Success; 3]);
    assert_eq!((sim.a.bytes(to), sim.b.value(word)), (pattern(1000), 1));
}

#[test]
fn a_read_response_goes_on_when_told_without_waiting_for_the_retry() {
    // Code 0 is the longest RNR wait: 655 ms.
    let mut sim = Sim::with(|path| path.rnr_timer = 0);
    let (from, to) = (sim.b.filled(8), sim.a.zeroed(8));
    sim.b.page_out(from);
    sim.a.post(read(from, to));
    stall(&mut sim);
    sim.b.page_in();
    sim.run_for(10 * LATENCY);
    assert_eq!(
        (sim.a.statuses(), sim.a.bytes(to)),
        (vec![Success], pattern(8))
    );
}

#[test]
fn a_stale_copy_of_a_read_does_not_park_the_responder() {
    let mut sim = without_retries();
    sim.once(Operation::Read, 0, Fate::Duplicate(100 * LATENCY));
    let (from, to) = (sim.b.filled(8), sim.a.zeroed(8));
    sim.a.post(read(from, to));
    sim.run_for(10 * LATENCY);
    sim.b.page_out(from);
    sim.run();
    sim.write(1);
    sim.run();
    assert_eq!(
        (sim.a.statuses(), sim.b.guest.page_faults),
        (vec![Success; 2], 1)
    );
}

#[test]
fn a_requester_with_limited_rnr_retries_gives_up_on_a_page_that_stays_absent() {
    let mut sim = Sim::with(|path| path.rnr_retry = 2);
    let to = sim.write(8);
    sim.b.page_out(to);
    sim.run();
    assert_eq!(sim.a.statuses(), [RnrRetryExceeded]);
    assert_eq!(sim.b.state(), QpState::ReadyToSend);
}

#[test]
fn uc_messages_wait_for_their_pages_in_order() {
    let mut sim = Sim::with(Path::use_uc);
    let (to, written) = (sim.receive(1000), sim.write(8));
    sim.b.page_out(third_packet(to));
    sim.b.page_out(written);
    sim.send(1000);
    sim.run();
    assert_eq!(sim.b.poll(), []);
    assert!(sim.b.is_untouched(to), "the send has overtaken the write");

    sim.b.page_in();
    sim.run();
    let done = sim.b.poll_one();
    assert_eq!((done.tag, done.status, done.length), (0, Success, 1000));
    assert_eq!(
        [written, to].map(|it| sim.b.bytes(it)),
        [8, 1000].map(pattern)
    );
}

#[test]
fn only_so_many_packets_wait_and_a_reset_discards_them() {
    const LENGTH: u32 = 8 << 20;
    let mut sim = Sim::with(Path::use_uc);
    let to = sim.write(LENGTH);
    sim.b.page_out(slice(to, 0, 1));
    sim.run();
    let dropped = sim.b.counters().drops.not_present;
    assert!((1..u64::from(LENGTH) / 256).contains(&dropped));

    sim.b.modify(QP, &to_state(QpState::Reset)).unwrap();
    sim.b.page_in();
    sim.run();
    assert!(sim.b.is_untouched(to));
    assert_eq!(sim.b.counters().drops.wrong_state, 0);
}

#[test]
fn a_datagram_waits_for_its_source_page() {
    let mut sim = datagrams::pair();
    let to = [sim.receive(100), sim.receive(100)];
    let [first, second] = [7, 9].map(|length| datagram(&mut sim, length, |_| {}));
    let SendData::Sges(sges) = &first.data else {
        panic!()
    };
    sim.a.page_out(sges[0]);
    sim.a.post(first);
    sim.a.post(second);
    stall(&mut sim);
    sim.a.page_in();
    sim.run();
    assert_eq!(
        sim.sent_by_a(|seen| (seen.psn(), seen.length)),
        [(0xff_ffff, 7), (0, 9)]
    );
    assert_eq!(sim.a.statuses(), [Success; 2]);
    assert_eq!(sim.b.bytes(slice(to[0], 40, 7)), pattern(7));
}

/// Sends a datagram to `b`'s receive buffer `to` while that is not present.
fn block_a_datagram(sim: &mut Sim, to: Sge) {
    sim.b.page_out(slice(to, 42, 1));
    let blocked = datagram(sim, 7, |_| {});
    sim.outcome(blocked);
    assert_eq!(sim.b.poll(), []);
}

#[test]
fn a_datagram_waits_for_its_buffer_and_so_does_the_next() {
    let mut sim = datagrams::pair();
    let to = [sim.receive(100), sim.receive(100)];
    block_a_datagram(&mut sim, to[0]);
    let next = datagram(&mut sim, 9, |_| {});
    sim.outcome(next);
    assert_eq!(sim.b.poll(), []);

    sim.b.page_in();
    sim.run();
    let done = Vec::from_iter(sim.b.poll().iter().map(|it| (it.tag, it.status, it.length)));
    assert_eq!(done, [(0, Success, 47), (1, Success, 49)]);
    assert_eq!(sim.b.bytes(slice(to[0], 40, 7)), pattern(7));
}

#[test]
fn the_receive_of_a_waiting_datagram_is_flushed_or_returned_to_its_shared_queue() {
    let mut sim = Sim::new();
    sim.b.create_shared_queue(SRQ, PD, None);
    datagrams::create(&mut sim.a, QP);
    datagrams::create_on(&mut sim.b, QP, Some(SRQ));
    let to = sim.b.zeroed(100);
    let tag = sim.b.post_shared_receive(SRQ, &[to]);
    block_a_datagram(&mut sim, to);
    let (srqn, held) = sim.b.transport.held_shared_receive(QP).unwrap();
    assert_eq!((srqn, held.tag), (SRQ, tag));
    sim.b.modify(QP, &to_state(QpState::Error)).unwrap();
    sim.run();
    assert_eq!(sim.b.statuses(), [Flushed]);
}

/// `a` has posted a write, and is parked on its source, which is returned.
fn parked(kind: QpKind) -> (Sim, Sge) {
    let mut sim = Sim::with(|path| path.config.kind = kind);
    let (from, to) = (sim.a.filled(8), sim.b.zeroed(8));
    sim.a.page_out(from);
    sim.a.post(write(from, to));
    stall(&mut sim);
    (sim, from)
}

#[test]
fn a_parked_request_fails_when_its_page_is_denied_or_its_region_is_destroyed() {
    for kind in [QpKind::Rc, QpKind::Uc] {
        let (mut sim, from) = parked(kind);
        sim.a.pages(from).borrow_mut().clear();
        sim.a.page_in();
        sim.run();
        assert_eq!(sim.a.statuses(), [LocalProtection]);

        let (mut sim, from) = parked(kind);
        sim.a.transport.deregister(from.key).unwrap();
        sim.run();
        assert_eq!(sim.a.statuses(), [LocalProtection]);
    }
}

#[test]
fn a_parked_request_is_flushed_and_a_drain_waits_for_it() {
    for kind in [QpKind::Rc, QpKind::Uc] {
        let (mut sim, _) = parked(kind);
        sim.a.modify(QP, &to_state(QpState::Error)).unwrap();
        sim.run();
        assert_eq!(sim.a.statuses(), [Flushed]);

        let (mut sim, _) = parked(kind);
        let drain = QpChanges {
            sqd_notify: Some(true),
            ..to_state(QpState::SendQueueDrain)
        };
        sim.a.modify(QP, &drain).unwrap();
        sim.run();
        assert_eq!(sim.a.guest.events, []);
        sim.a.page_in();
        sim.run();
        assert_eq!(sim.a.statuses(), [Success]);
        assert_eq!(sim.a.guest.events, [EventKind::SendQueueDrained]);
    }
}
