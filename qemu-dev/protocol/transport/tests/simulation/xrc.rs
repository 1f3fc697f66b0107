// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! XRC, from an initiator in `a` to a target in `b`.

use crate::harness::Status::*;
use crate::harness::*;

/// A second shared receive queue in the target's XRC domain, with its own protection domain.
const SECOND: Srqn = Srqn::new(2);
const SECOND_PD: Pd = Pd(8);

fn connected() -> Sim {
    let mut sim = Sim::with(Path::use_xrc);
    sim.b.create_shared_queue(SRQ, PD, Some(XRCD));
    sim.b.create_shared_queue(SECOND, SECOND_PD, Some(XRCD));
    sim
}

fn towards(remote_srq: Srqn, request: SendRequest) -> SendRequest {
    SendRequest {
        remote_srq,
        ..request
    }
}

fn xrc_packet(operation: Operation, position: Position, psn: u32, srq: Srqn) -> Headers {
    let mut headers = packet(operation, position, psn);
    headers.bth.opcode = Opcode::new(Service::Xrc, operation, position, Extra::None);
    Headers { srq, ..headers }
}

#[test]
fn each_send_goes_to_the_queue_that_it_names() {
    let mut sim = connected();
    let from = sim.a.filled(600);
    for (srqn, pd) in [(SECOND, SECOND_PD), (SRQ, PD)] {
        let to = sim.b.register(pd, Access::LOCAL_WRITE, 600, vec![0; 600]);
        let tag = sim.b.post_shared_receive(srqn, &[to]);
        assert_eq!(sim.outcome(towards(srqn, send(&[from]))), Success);
        let done = sim.b.poll_one();
        assert_eq!((done.qpn, done.srq, done.tag), (QP, Some(srqn), tag));
        assert_eq!(sim.b.bytes(to), pattern(600));
    }
    let opcodes = sim.log.iter().map(|seen| seen.headers.bth.opcode.0);
    assert_eq!(
        opcodes.collect::<Vec<_>>(),
        [0xa0, 0xa1, 0xa2, 0xb1].repeat(2)
    );
}

#[test]
fn remote_keys_count_in_the_named_queues_protection_domain() {
    let requests: [fn(Sge, Sge) -> SendRequest; 3] = [
        write,
        |own, word| read(word, own),
        |own, word| fetch_add(word, 1, own),
    ];
    for request in requests {
        let mut sim = connected();
        let mut is_first = true;
        sim.set_fate(
            move |seen| match !seen.is_from_a && std::mem::take(&mut is_first) {
                true => Fate::Drop,
                false => Fate::Deliver,
            },
        );
        let request = request(sim.a.zeroed(8), sim.b.word_with(SECOND_PD, ALL_RIGHTS, 1));
        assert_eq!(sim.outcome(towards(SECOND, request.clone())), Success);
        assert_eq!(sim.b.counters().duplicates, 1);
        assert_eq!(sim.outcome(towards(SRQ, request)), RemoteAccess);
    }
}

#[test]
fn a_queue_outside_the_domain_is_an_invalid_request() {
    for queue in [None, Some(None), Some(Some(Xrcd(7)))] {
        let (mut sim, srqn) = (connected(), Srqn::new(3));
        if let Some(xrcd) = queue {
            sim.b.create_shared_queue(srqn, PD, xrcd);
        }
        let (from, to) = (sim.a.filled(8), sim.b.zeroed(8));
        assert_eq!(
            sim.outcome(towards(srqn, write(from, to))),
            RemoteInvalidRequest
        );
        assert!(sim.b.is_untouched(to));
        assert_eq!(
            sim.b.guest.events,
            [EventKind::AccessViolation, EventKind::LastWqeReached]
        );
    }
}

#[test]
fn a_message_cannot_change_its_queue() {
    let mut sim = connected();
    let to = sim.b.zeroed(600);
    sim.b.post_shared_receive(SRQ, &[to]);
    sim.inject_to_b(&xrc_packet(Operation::Send, Position::First, 0, SRQ), 256);
    sim.inject_to_b(&xrc_packet(Operation::Send, Position::Last, 1, SECOND), 8);
    sim.run();
    let done = sim.b.poll_one();
    assert_eq!((done.status, done.srq), (RemoteInvalidRequest, Some(SRQ)));
}

#[test]
fn a_destroyed_queues_receive_is_neither_filled_nor_completed_for_its_successor() {
    let mut sim = connected();
    let to = sim.b.zeroed(600);
    sim.b.post_shared_receive(SRQ, &[to]);
    sim.inject_to_b(&xrc_packet(Operation::Send, Position::First, 0, SRQ), 256);
    sim.b.transport.forget_shared_queue(SRQ);
    sim.b.create_shared_queue(SRQ, PD, Some(XRCD));
    sim.inject_to_b(&xrc_packet(Operation::Send, Position::Last, 1, SRQ), 8);
    sim.run();
    assert_eq!(
        (sim.b.poll(), sim.answers()),
        (vec![], vec![(1, Syndrome::InvalidRequest)])
    );
    assert!(sim.b.is_untouched(slice(to, 256, 8)));
}

#[test]
fn a_target_never_honours_the_dma_key() {
    let mut sim = Sim::with(|path| {
        path.config.privileged = true;
        path.use_xrc();
    });
    sim.b.create_shared_queue(SRQ, PD, Some(XRCD));
    sim.b.guest.bus.replace(vec![0; 8]);
    sim.b.post_shared_receive(
        SRQ,
        &[Sge {
            address: 0,
            length: 8,
            key: DMA_KEY,
        }],
    );
    sim.send(8);
    sim.run();
    assert_eq!(sim.b.statuses(), [LocalProtection]);
}

#[test]
fn each_end_has_only_its_own_half() {
    let mut sim = connected();
    sim.inject_to_a(&xrc_packet(Operation::Send, Position::Only, 0, SRQ), 0);
    sim.inject_to_b(
        &xrc_packet(Operation::Acknowledge, Position::Only, 0, SRQ),
        0,
    );
    for node in [&mut sim.a, &mut sim.b] {
        assert_eq!(node.counters().drops.wrong_service, 1);
        node.modify(QP, &to_state(QpState::Error)).unwrap();
        node.transport.ring_send(QP);
        node.transport.ring_receive(QP);
    }
    sim.run();
    assert_eq!(sim.a.guest.events, []);
    assert_eq!(sim.b.guest.events, [EventKind::LastWqeReached]);
}

#[test]
fn only_a_target_has_a_domain_and_neither_end_a_shared_queue() {
    for (kind, srq, xrcd) in [
        (QpKind::XrcTarget, None, None),
        (QpKind::XrcTarget, Some(SRQ), Some(XRCD)),
        (QpKind::XrcInitiator, Some(SRQ), None),
        (QpKind::Rc, None, Some(XRCD)),
    ] {
        let config = QpConfig {
            kind,
            srq,
            xrcd,
            ..Path::default().config
        };
        let created = Node::new(1)
            .transport
            .create_qp(QP, config, Queues::default());
        assert_eq!(created, Err(Error::Invalid));
    }
}
