// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The SQD and SQE states.

use crate::datagrams;
use crate::harness::QpState::{ReadyToSend, SendQueueDrain, SendQueueError};
use crate::harness::Status::*;
use crate::harness::*;

fn drain(node: &mut Node, sqd_notify: Option<bool>) {
    let changes = QpChanges {
        sqd_notify,
        ..to_state(SendQueueDrain)
    };
    node.modify(QP, &changes).unwrap();
}

fn is_draining(node: &Node) -> bool {
    node.transport.query_qp(QP).unwrap().sq_draining
}

#[test]
fn a_drain_finishes_what_has_begun_and_holds_the_rest() {
    for kind in [QpKind::Rc, QpKind::Uc] {
        let mut sim = Sim::with(|path| path.config.kind = kind);
        sim.rate = 1;
        // RC must still run its timer.
        sim.once(Operation::Acknowledge, 2, Fate::Drop);
        let (first, second) = (sim.write(600), sim.write(600));
        sim.run_for(Duration::ZERO);
        drain(&mut sim.a, Some(true));
        assert!(is_draining(&sim.a) && sim.a.guest.events.is_empty());
        sim.run();
        assert_eq!((sim.a.tags(), sim.b.bytes(first)), (vec![0], pattern(600)));
        assert!(!is_draining(&sim.a) && sim.b.is_untouched(second));
        assert_eq!(sim.a.guest.events, [EventKind::SendQueueDrained]);

        sim.a.modify(QP, &to_state(ReadyToSend)).unwrap();
        sim.run();
        assert_eq!((sim.a.tags(), sim.b.bytes(second)), (vec![1], pattern(600)));
    }
}

#[test]
fn an_idle_queue_is_drained_at_once_and_tells_only_if_asked() {
    let mut node = datagrams::pair().a;
    for (notify, events) in [(Some(false), 0), (Some(true), 1), (None, 1)] {
        drain(&mut node, notify);
        drain(&mut node, None);
        assert_eq!(
            (is_draining(&node), node.guest.events.len()),
            (false, events)
        );
        node.modify(QP, &to_state(ReadyToSend)).unwrap();
    }
}

#[test]
fn a_drained_queue_pair_still_responds() {
    let mut sim = Sim::connected();
    drain(&mut sim.b, None);
    sim.write(600);
    sim.read(600);
    sim.run();
    assert_eq!(sim.a.statuses(), [Success; 2]);
}

#[test]
fn the_path_changes_only_once_the_queue_is_drained() {
    let mut sim = Sim::connected();
    sim.write(1);
    sim.run_for(Duration::ZERO);
    drain(&mut sim.a, None);
    let changes = QpChanges {
        address: Some(AddressVector {
            hop_limit: 3,
            ..sim.b.address(0)
        }),
        timeout: Some(14),
        ..QpChanges::default()
    };
    assert_eq!(sim.a.modify(QP, &changes), Err(Error::Invalid));
    sim.run();
    sim.a.modify(QP, &changes).unwrap();
    sim.a.modify(QP, &to_state(ReadyToSend)).unwrap();
    sim.write(1);
    sim.run();
    assert_eq!(
        sim.sent_by_a(|seen| (seen.psn(), seen.route.ip.hop_limit)),
        [(0, 64), (1, 3)]
    );
}

#[test]
fn each_kind_changes_its_own_attributes_while_drained() {
    let changes: [fn(&mut QpChanges); 6] = [
        |it| it.access = Some(Access::empty()),
        |it| it.port = Some(1),
        |it| it.timeout = Some(1),
        |it| it.max_rd_atomic = Some(1),
        |it| it.max_dest_rd_atomic = Some(1),
        |it| it.path_mtu = Some(Mtu::B512),
    ];
    let xrc = Sim::with(Path::use_xrc);
    for (mut node, allowed) in [
        (Sim::connected().a, [true, true, true, true, true, false]),
        (xrc.a, [true, true, true, true, false, false]),
        (xrc.b, [true, true, true, false, true, false]),
        (
            Sim::with(Path::use_uc).a,
            [true, false, false, false, false, false],
        ),
        (datagrams::pair().a, [false; 6]),
    ] {
        drain(&mut node, None);
        let outcomes = changes.map(|change| {
            let mut changes = QpChanges::default();
            change(&mut changes);
            node.modify(QP, &changes).is_ok()
        });
        assert_eq!(outcomes, allowed);
    }
}

#[test]
fn a_drain_that_fails_ends_without_its_event() {
    let mut sim = Sim::connected();
    sim.set_fate(|_| Fate::Drop);
    sim.write(1);
    sim.run_for(Duration::ZERO);
    drain(&mut sim.a, Some(true));
    sim.write(1);
    sim.run();
    assert_eq!(sim.a.statuses(), [RetryExceeded, Flushed]);
    assert!(!is_draining(&sim.a) && sim.a.guest.events.is_empty());
}

fn bad_send(sim: &mut Sim) {
    let mut request = datagrams::datagram(sim, 8, |_| {});
    request.data = send(&[with_key(Key(0), sim.a.filled(8))]).data;
    sim.a.post(request);
}

#[test]
fn a_send_error_on_ud_or_uc_stops_only_the_sending_until_a_verb_resumes_it() {
    for mut sim in [datagrams::pair(), Sim::with(Path::use_uc)] {
        let own = sim.a.zeroed(48);
        sim.a.post_receive(&[own]);
        bad_send(&mut sim);
        sim.run();
        datagrams::post(&mut sim, 8, |_| {});
        assert_eq!(
            (sim.a.state(), sim.a.statuses()),
            (SendQueueError, vec![LocalProtection, Flushed])
        );

        let mut request = datagrams::datagram(&mut sim, 0, |_| {});
        request.destination.as_mut().unwrap().address = sim.a.address(0);
        sim.b.post(with_flags(SendFlags::empty(), request));
        sim.run();
        assert_eq!(sim.a.opcodes(), [CompletionOpcode::Receive]);

        sim.a.modify(QP, &to_state(ReadyToSend)).unwrap();
        sim.receive(48);
        datagrams::post(&mut sim, 8, |_| {});
        assert_eq!(
            (sim.a.statuses(), sim.b.statuses()),
            (vec![Success], vec![Success])
        );
    }
}

#[test]
fn resuming_at_once_sends_nothing_that_was_behind_the_error() {
    let mut sim = Sim::with(Path::use_uc);
    bad_send(&mut sim);
    for _ in 0..200 {
        sim.write(1);
    }
    assert!(sim
        .a
        .transport
        .transmit(&mut sim.a.guest, Lane::Data(Default::default()), sim.now)
        .is_none());
    assert_eq!(sim.a.statuses(), [LocalProtection]);
    sim.a.modify(QP, &to_state(ReadyToSend)).unwrap();
    sim.run();
    assert_eq!((sim.a.statuses(), sim.log.len()), (vec![Flushed; 200], 0));
}

#[test]
fn an_overrun_while_flushing_the_send_queue_fails_the_rest() {
    let mut sim = Sim::with(Path::use_uc);
    bad_send(&mut sim);
    sim.run();
    sim.a.guest.is_cq_full = true;
    sim.write(1);
    sim.run();
    assert_eq!(
        (sim.a.state(), sim.a.guest.events),
        (QpState::Error, vec![EventKind::Fatal])
    );
}

#[test]
fn no_verb_leads_to_sqe() {
    let outcome = datagrams::pair().a.modify(QP, &to_state(SendQueueError));
    assert_eq!(outcome, Err(Error::Invalid));
}
