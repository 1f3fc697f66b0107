// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The unreliable connection service.

use crate::harness::Status::*;
use crate::harness::*;

fn connected() -> Sim {
    Sim::with(Path::use_uc)
}

#[test]
fn sends_and_writes_are_cut_into_packets_and_never_answered() {
    let mut sim = Sim::with(|path| {
        path.use_uc();
        path.psn = 0xff_fffe;
    });
    let (from, sent, written) = (sim.a.filled(600), sim.receive(600), sim.b.zeroed(600));
    sim.receive(0);
    sim.a.post(send(&[from]));
    sim.a.post(request(
        SendOpcode::Write(remote(written), Some(*b"abcd")),
        &[from],
    ));
    sim.run();
    assert_eq!(
        sim.a.opcodes(),
        [CompletionOpcode::Send, CompletionOpcode::Write]
    );
    let received: Vec<_> = sim
        .b
        .poll()
        .iter()
        .map(|it| (it.opcode, it.length, it.immediate))
        .collect();
    assert_eq!(
        received,
        [
            (CompletionOpcode::Receive, 600, None),
            (CompletionOpcode::ReceiveWrite, 600, Some(*b"abcd"))
        ]
    );
    assert_eq!(
        [sent, written].map(|to| sim.b.bytes(to)),
        [pattern(600), pattern(600)]
    );
    assert_eq!(
        sim.sent_by_a(|seen| seen.headers.bth.opcode.0),
        [0x20, 0x21, 0x22, 0x26, 0x27, 0x29]
    );
    assert_eq!(sim.sent_by_a(Seen::psn), [0xff_fffe, 0xff_ffff, 0, 1, 2, 3]);
    assert!(sim
        .log
        .iter()
        .all(|it| it.is_from_a && !it.headers.bth.ack_request));
}

#[test]
fn a_loss_costs_one_message_and_the_next_takes_its_receive() {
    for (lost, dropped) in [(0, 3), (1, 2), (3, 0)] {
        let mut sim = connected();
        sim.once(Operation::Send, lost, Fate::Drop);
        let (to, _) = (sim.receive(1000), sim.receive(1000));
        sim.send(1000);
        let from = sim.a.buffer(vec![7; 300]);
        sim.a.post(send(&[from]));
        sim.run();
        let done = sim.b.poll_one();
        assert_eq!((done.status, done.tag, done.length), (Success, 0, 300));
        assert_eq!(sim.b.bytes(slice(to, 0, 300)), [7; 300]);
        assert_eq!(sim.b.counters().drops.out_of_sequence, dropped);
        assert_eq!(sim.a.statuses(), [Success; 2]);
    }
}

#[test]
fn a_plain_write_leaves_a_held_receive_alone_and_a_failure_flushes_it() {
    let mut sim = connected();
    sim.once(Operation::Send, 1, Fate::Drop);
    sim.receive(300);
    sim.receive(300);
    sim.send(300);
    let to = sim.write(8);
    sim.run();
    assert_eq!((sim.b.poll(), sim.b.bytes(to)), (vec![], pattern(8)));
    sim.b.modify(QP, &to_state(QpState::Error)).unwrap();
    sim.run();
    assert_eq!(sim.b.tags(), [0, 1]);
}

#[test]
fn a_message_that_finds_no_receive_is_dropped_whole() {
    let mut sim = connected();
    sim.rate = 1;
    sim.send(600);
    sim.run_for(LATENCY);
    let to = sim.receive(600);
    sim.run();
    assert_eq!(
        (sim.b.poll(), sim.b.counters().drops.no_receive),
        (vec![], 1)
    );
    assert!(sim.b.is_untouched(to));
}

#[test]
fn what_would_fail_an_rc_responder_is_only_counted() {
    let cases: [fn(&mut Sim); 3] = [
        |sim| sim.send(300),
        |sim| {
            let (from, to) = (sim.a.filled(600), sim.b.zeroed(599));
            sim.a.post(write(from, to));
        },
        |sim| {
            let mut headers = packet(Operation::Read, Position::Only, 0);
            headers.bth.opcode.0 |= 0x20;
            sim.inject_to_b(&headers, 0);
        },
    ];
    for offend in cases {
        let mut sim = connected();
        sim.receive(8);
        offend(&mut sim);
        sim.send(8);
        sim.run();
        assert_eq!(
            (sim.b.statuses(), sim.b.counters().drops.refused),
            (vec![Success], 1)
        );
        assert_eq!((sim.b.guest.events.len(), sim.answers()), (0, vec![]));
    }
}

#[test]
fn a_bad_receive_buffer_fails_the_queue_pair() {
    let mut sim = connected();
    let read_only = sim.b.register(PD, Access::empty(), 8, vec![0; 8]);
    sim.b.post_receive(&[read_only]);
    sim.receive(8);
    sim.send(8);
    sim.run();
    assert_eq!(sim.b.statuses(), [LocalProtection, Flushed]);
}

#[test]
fn what_needs_an_answer_cannot_be_sent() {
    let requests: [fn(Sge) -> SendRequest; 2] =
        [|own| read(own, own), |own| fetch_add(own, 1, own)];
    for request in requests {
        let mut sim = connected();
        let request = request(sim.a.word(0));
        assert_eq!(sim.outcome(request), LocalQpOperation);
        assert!(sim.log.is_empty());
    }
}

#[test]
fn only_the_peer_is_heard_and_its_first_packet_is_an_event() {
    let (mut sim, mut path) = (Sim::new(), Path::default());
    path.use_uc();
    let steps = path
        .steps(sim.a.address(0), QP)
        .map(|step| trimmed(QpKind::Uc, step));
    sim.b.create(QP, path.config, &steps[..2]);
    let (mut route, mut headers) = (
        Sim::route(&sim.a, &sim.b),
        packet(Operation::Write, Position::Only, 9),
    );
    headers.bth.opcode.0 |= 0x20;
    route.ip.source.0[15] = 9;
    sim.inject(&route, &headers, 0);
    assert_eq!(
        (
            sim.b.counters().drops.wrong_address,
            sim.b.guest.events.len()
        ),
        (1, 0)
    );
    sim.inject_to_b(&headers, 0);
    assert_eq!(sim.b.guest.events, [EventKind::CommunicationEstablished]);
    assert_eq!(sim.b.transport.query_qp(QP).unwrap().rq_psn, Psn::new(10));
}
