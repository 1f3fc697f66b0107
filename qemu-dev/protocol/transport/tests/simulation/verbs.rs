// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The state machine and the tables.

use crate::harness::QpState::{Init, ReadyToReceive, ReadyToSend, Reset};
use crate::harness::*;

fn steps() -> [QpChanges; 3] {
    Path::default().steps(Node::new(2).address(0), QP)
}

/// A node whose [`QP`] has taken the first `count` steps towards ready-to-send.
fn node_after(count: usize) -> Node {
    let mut node = Node::new(1);
    node.create(QP, Path::default().config, &steps()[..count]);
    node
}

#[test]
fn only_the_specified_transitions_are_allowed() {
    let [init, ready_to_receive, ready_to_send] = steps();
    let targets = [
        to_state(Reset),
        init,
        ready_to_receive,
        ready_to_send,
        to_state(QpState::Error),
    ];
    let allowed = |from: &dyn Fn() -> Node| targets.map(|to| from().modify(QP, &to).is_ok());
    assert_eq!(
        allowed(&|| node_after(0)),
        [true, true, false, false, false]
    );
    assert_eq!(allowed(&|| node_after(1)), [true, true, true, false, true]);
    assert_eq!(allowed(&|| node_after(2)), [true, false, false, true, true]);
    assert_eq!(
        allowed(&|| node_after(3)),
        [true, false, false, false, true]
    );
    let failed = || {
        let mut node = node_after(1);
        node.modify(QP, &to_state(QpState::Error)).unwrap();
        node
    };
    assert_eq!(allowed(&failed), [true, false, false, false, true]);
}

#[test]
fn a_missing_needless_or_bad_attribute_changes_nothing() {
    type Case = (usize, fn(&mut QpChanges));
    let cases: [Case; 16] = [
        (0, |it| it.access = None),
        (0, |it| it.qkey = Some(Qkey(1))),
        (0, |it| it.port = Some(2)),
        (0, |it| it.pkey_index = Some(1)),
        (1, |it| it.rq_psn = None),
        (1, |it| it.path_mtu = Some(Mtu::B2048)),
        (1, |it| it.min_rnr_timer = Some(32)),
        (1, |it| it.max_dest_rd_atomic = Some(MAX_RD_ATOMIC + 1)),
        (1, |it| it.address.as_mut().unwrap().sgid_index = 1),
        (1, |it| it.address.as_mut().unwrap().sgid_index = 5),
        (1, |it| it.address.as_mut().unwrap().dgid.0[12] = 224),
        (2, |it| it.path_mtu = Some(Mtu::B512)),
        (2, |it| it.timeout = Some(32)),
        (2, |it| it.retry_count = Some(8)),
        (2, |it| it.rnr_retry = Some(8)),
        (2, |it| it.max_rd_atomic = Some(MAX_RD_ATOMIC + 1)),
    ];
    for (step, spoil) in cases {
        let (mut node, mut changes) = (node_after(step), steps()[step]);
        let before = node.transport.query_qp(QP);
        spoil(&mut changes);
        assert_eq!(
            node.modify(QP, &changes),
            Err(Error::Invalid),
            "{changes:?}"
        );
        assert_eq!(node.transport.query_qp(QP), before);
    }
}

#[test]
fn a_working_queue_pair_takes_new_options_and_goes_on() {
    let mut sim = Sim::connected();
    sim.write(600);
    sim.run_for(LATENCY);
    let changes = QpChanges {
        min_rnr_timer: Some(3),
        ..QpChanges::default()
    };
    sim.a.modify(QP, &changes).unwrap();
    sim.write(600);
    sim.run();
    let now = sim.a.transport.query_qp(QP).unwrap();
    assert_eq!(
        (now.state, now.min_rnr_timer, now.timeout),
        (ReadyToSend, 3, 10)
    );
    assert_eq!(sim.a.statuses(), [Status::Success; 2]);
}

#[test]
fn each_half_starts_to_work_in_its_own_state() {
    let (mut sim, path) = (Sim::new(), Path::default());
    let to_a = path.steps(sim.a.address(0), QP);
    sim.a = node_after(3);
    sim.b.create(QP, path.config, &to_a[..1]);
    sim.write(600);
    sim.b.post(write(Sge::default(), Sge::default()));
    sim.b.transport.ring_send(QP);
    sim.run_for(10 * LATENCY);
    assert_eq!(
        (sim.b.state(), sim.b.counters().drops.wrong_state),
        (Init, 3)
    );

    sim.b.modify(QP, &to_a[1]).unwrap();
    sim.run();
    assert_eq!(sim.a.statuses(), [Status::Success]);
    assert_eq!((sim.b.state(), sim.b.poll()), (ReadyToReceive, vec![]));
    assert_eq!(sim.b.guest.events, [EventKind::CommunicationEstablished]);

    sim.b.modify(QP, &to_a[2]).unwrap();
    sim.run();
    assert_eq!(sim.b.statuses(), [Status::Success]);
    assert_eq!(sim.a.guest.events, []);
}

#[test]
fn reset_forgets_all_work_and_allows_a_new_start() {
    let mut sim = Sim::connected();
    sim.set_fate(|_| Fate::Drop);
    for _ in 0..100 {
        sim.write(1);
    }
    sim.run_for(LATENCY);
    sim.a.modify(QP, &to_state(Reset)).unwrap();
    assert_eq!(sim.a.transport.query_qp(QP), Ok(QpAttributes::default()));
    sim.set_fate(|_| Fate::Deliver);
    for changes in steps() {
        sim.a.modify(QP, &changes).unwrap();
    }
    sim.write(1);
    sim.run();
    assert_eq!(sim.a.tags(), [100]);
}

#[test]
fn a_destroyed_queue_pair_leaves_no_work_and_no_timer() {
    let mut sim = Sim::connected();
    sim.rate = 1;
    for _ in 0..3 {
        sim.write(1);
    }
    sim.run_for(Duration::ZERO);
    assert_eq!(sim.a.transport.destroy_qp(QP).unwrap().sends.len(), 2);
    assert_eq!(sim.a.transport.deadline(), None);
    sim.run();
    assert_eq!((sim.sent_by_a(Seen::psn), sim.a.poll()), (vec![0], vec![]));
    assert_eq!(sim.a.transport.destroy_qp(QP).err(), Some(Error::NotFound));
    assert!(sim.a.transport.queues_mut(QP).is_none());
}

#[test]
fn queue_pair_numbers_are_checked() {
    let mut transport = node_after(0).transport;
    for (number, kind, outcome) in [
        (0, QpKind::Ud, Err(Error::Invalid)),
        (1, QpKind::Ud, Err(Error::Invalid)),
        (2, QpKind::Gsi, Err(Error::Invalid)),
        (QP.get(), QpKind::Rc, Err(Error::InUse)),
        (LIMITS.queue_pairs, QpKind::Rc, Err(Error::Invalid)),
        (LIMITS.queue_pairs - 1, QpKind::Rc, Ok(())),
    ] {
        let config = QpConfig {
            kind,
            ..Path::default().config
        };
        let created = transport.create_qp(Qpn::new(number), config, Queues::default());
        assert_eq!(created, outcome, "{number}");
    }
}

#[test]
fn regions_are_checked() {
    let mut transport = Node::new(1).transport;
    for (key, access, iova, outcome) in [
        (0x100, ALL_RIGHTS, 0, Ok(())),
        (0x101, ALL_RIGHTS, 0, Err(Error::InUse)),
        (LIMITS.regions << 8, ALL_RIGHTS, 0, Err(Error::Invalid)),
        (DMA_KEY.0, ALL_RIGHTS, 0, Err(Error::Invalid)),
        (0x200, Access::REMOTE_WRITE, 0, Err(Error::Invalid)),
        (0x200, Access::REMOTE_ATOMIC, 0, Err(Error::Invalid)),
        (0x200, ALL_RIGHTS, u64::MAX, Err(Error::Invalid)),
    ] {
        let (pd, length, pages) = (PD, 8, Pages::default());
        let region = Region {
            pd,
            access,
            iova,
            length,
            pages,
        };
        assert_eq!(transport.register(Key(key), region), outcome, "{key:#x}");
    }
    assert_eq!(transport.deregister(Key(0x101)), Ok(()));
    assert_eq!(transport.deregister(Key(0x100)), Err(Error::NotFound));
}

#[test]
fn gids_are_checked_and_can_be_replaced() {
    let mut sim = Sim::connected();
    let (transport, mut entry) = (&mut sim.a.transport, sim.a.gids[0]);
    assert_eq!(transport.set_gid(LIMITS.gids, entry), Err(Error::Invalid));
    assert_eq!(transport.clear_gid(5), Err(Error::NotFound));
    entry.mac.0[4] = 1;
    transport.set_gid(0, entry).unwrap();
    let unspecified = GidEntry {
        gid: Default::default(),
        ..entry
    };
    assert_eq!(transport.set_gid(0, unspecified), Err(Error::Invalid));
    sim.write(1);
    sim.run_for(Duration::ZERO);
    assert_eq!(sim.sent_by_a(|seen| seen.route.source_mac), [entry.mac]);
}
