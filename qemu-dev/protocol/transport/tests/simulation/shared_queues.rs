// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs that take their receives from a shared queue.

use crate::datagrams;
use crate::harness::Status::*;
use crate::harness::*;

/// The protection domain of the shared queue. It differs from that of the queue pairs.
const SHARED_PD: Pd = Pd(8);
const UC_QP: Qpn = Qpn::new(6);
const UD_QP: Qpn = Qpn::new(7);

/// Two nodes in which [`QP`], [`UC_QP`] and [`UD_QP`] all use [`SRQ`].
fn sharing() -> Sim {
    let (mut sim, mut path) = (Sim::new(), Path::default());
    path.config.srq = Some(SRQ);
    sim.connect(QP, &path);
    path.use_uc();
    sim.connect(UC_QP, &path);
    for node in [&mut sim.a, &mut sim.b] {
        node.create_shared_queue(SRQ, SHARED_PD, None);
        datagrams::create_on(node, UD_QP, Some(SRQ));
    }
    sim
}

fn receive(sim: &mut Sim, pd: Pd) -> Sge {
    let to = sim.b.register(pd, Access::LOCAL_WRITE, 600, vec![0; 600]);
    sim.b.post_shared_receive(SRQ, &[to]);
    to
}

fn post(sim: &mut Sim, qpn: Qpn, length: u32) {
    let request = datagrams::datagram(sim, length, |to| to.qpn = qpn);
    sim.a.post_on(qpn, request);
    sim.run_for(10 * LATENCY);
}

fn ends(node: &mut Node) -> Vec<(Qpn, u32, Status)> {
    let end = |done: Completion| {
        assert_eq!(done.srq, Some(SRQ));
        (done.qpn, done.tag, done.status)
    };
    node.poll().into_iter().map(end).collect()
}

#[test]
fn every_service_takes_the_next_receive() {
    let mut sim = sharing();
    let buffers = [(); 3].map(|()| receive(&mut sim, SHARED_PD));
    for qpn in [UC_QP, QP, UD_QP] {
        post(&mut sim, qpn, 560);
    }
    assert_eq!(
        ends(&mut sim.b),
        [(UC_QP, 0, Success), (QP, 1, Success), (UD_QP, 2, Success)]
    );
    for (buffer, offset) in buffers.into_iter().zip([0, 0, 40]) {
        assert_eq!(sim.b.bytes(slice(buffer, offset, 560)), pattern(560));
    }
    assert!(sim.a.poll().iter().all(|done| done.srq.is_none()));
}

#[test]
fn a_later_message_can_complete_first() {
    let mut sim = sharing();
    sim.once(Operation::Send, 2, Fate::Drop);
    receive(&mut sim, SHARED_PD);
    receive(&mut sim, SHARED_PD);
    post(&mut sim, QP, 600);
    post(&mut sim, UC_QP, 8);
    sim.run();
    assert_eq!(ends(&mut sim.b), [(UC_QP, 1, Success), (QP, 0, Success)]);
}

#[test]
fn a_receive_needs_the_shared_queues_domain() {
    for qpn in [QP, UC_QP, UD_QP] {
        let mut sim = sharing();
        receive(&mut sim, PD);
        receive(&mut sim, SHARED_PD);
        post(&mut sim, qpn, 8);
        assert_eq!(ends(&mut sim.b), [(qpn, 0, LocalProtection)]);
        assert_eq!(sim.b.guest.events, [EventKind::LastWqeReached]);
    }
}

#[test]
fn a_write_needs_the_queue_pairs_domain_and_waits_for_a_receive() {
    let mut sim = sharing();
    let (from, to) = (sim.a.filled(8), sim.b.zeroed(8));
    sim.a.post(request(
        SendOpcode::Write(remote(to), Some([1; 4])),
        &[from],
    ));
    sim.run_for(10 * LATENCY);
    assert_eq!(sim.b.counters().rnr_naks_sent, 1);
    receive(&mut sim, SHARED_PD);
    sim.run();
    assert_eq!(
        (ends(&mut sim.b), sim.a.statuses()),
        (vec![(QP, 0, Success)], vec![Success])
    );

    let to = sim.b.register(SHARED_PD, ALL_RIGHTS, 8, vec![0; 8]);
    assert_eq!(sim.outcome(write(from, to)), RemoteAccess);
}

#[test]
fn a_failed_queue_pair_flushes_what_it_holds_and_says_so_once() {
    let mut sim = sharing();
    sim.once(Operation::Send, 2, Fate::Drop);
    receive(&mut sim, SHARED_PD);
    receive(&mut sim, SHARED_PD);
    post(&mut sim, QP, 600);
    for _ in 0..2 {
        sim.b.modify(QP, &to_state(QpState::Error)).unwrap();
        sim.b.transport.ring_receive(QP);
        sim.run();
    }
    assert_eq!(ends(&mut sim.b), [(QP, 0, Flushed)]);
    assert_eq!(sim.b.guest.events, [EventKind::LastWqeReached]);
    post(&mut sim, UC_QP, 8);
    assert_eq!(ends(&mut sim.b), [(UC_QP, 1, Success)]);
}

#[test]
fn a_failed_send_queue_is_not_the_last_of_a_queue_pairs_receives() {
    let mut sim = sharing();
    sim.b.post_on(UD_QP, send(&[]));
    sim.run();
    assert_eq!(
        (sim.b.statuses(), sim.b.guest.events.len()),
        (vec![LocalQpOperation], 0)
    );
    sim.b.modify(UD_QP, &to_state(QpState::Error)).unwrap();
    sim.run();
    assert_eq!(sim.b.guest.events, [EventKind::LastWqeReached]);
}
