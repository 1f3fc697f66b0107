// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What each end says about an error.

use crate::datagrams;
use crate::harness::*;

fn reports(node: &Node) -> Vec<QpReport> {
    node.transport.queue_pairs(0).collect()
}

#[track_caller]
fn assert_says(node: &Node, words: &str) {
    let report = node.transport.queue_pairs(QP.get()).next().unwrap();
    let error = report.last_error.unwrap_or_default();
    assert!(error.contains(words), "{error:?} lacks {words:?}");
}

#[test]
fn both_ends_say_why_a_key_was_refused() {
    type Case = (fn(&mut Node) -> Sge, &'static str);
    let cases: [Case; 4] = [
        (
            |b| with_key(Key(0x15b), b.zeroed(8)),
            "the R_Key 0x15b names no region",
        ),
        (
            |b| b.register(Pd(9), ALL_RIGHTS, 8, vec![0; 8]),
            "is of another protection domain",
        ),
        (
            |b| b.register(PD, Access::REMOTE_READ, 8, vec![0; 8]),
            "the R_Key 0x15a does not allow remote writes",
        ),
        (
            |b| b.zeroed(7),
            "covers 7 bytes at 0x7f0000001003, not 8 at 0x7f0000001003",
        ),
    ];
    for (target, words) in cases {
        let mut sim = Sim::connected();
        let (from, to) = (sim.a.filled(8), target(&mut sim.b));
        assert_eq!(sim.outcome(write(from, to)), Status::RemoteAccess);
        assert_says(
            &sim.a,
            "remote access error: the peer refused PSN 0 (a write at 0x7f",
        );
        assert_says(&sim.b, words);
    }
}

#[test]
fn a_responder_names_the_setting_that_was_in_the_way() {
    type Case = (fn(&mut Path), fn(&mut Sim), &'static str);
    let cases: [Case; 3] = [
        (
            |path| path.access = Access::empty(),
            |sim| _ = sim.read(8),
            "the queue pair does not allow remote reads",
        ),
        (
            |path| path.dest_rd_atomic = 0,
            |sim| _ = sim.read(8),
            "max_dest_rd_atomic allows only 0",
        ),
        (
            |_| {},
            |sim| {
                sim.receive(4);
                sim.send(8);
            },
            "longer than the 4 bytes of its receive",
        ),
    ];
    for (adjust, story, words) in cases {
        let mut sim = Sim::with(adjust);
        story(&mut sim);
        sim.run();
        assert_says(&sim.a, "invalid request: the peer refused PSN 0");
        assert_says(&sim.b, words);
    }
}

#[test]
fn a_requester_says_what_went_unanswered_or_was_wrong_at_home() {
    let mut sim = Sim::with(|path| path.psn = 17);
    sim.set_fate(|_| Fate::Drop);
    sim.send(8);
    sim.run_for(TIMEOUT * 5 / 2);
    assert_eq!(reports(&sim.a)[0].retries_left, 5);
    sim.run();
    assert_says(
        &sim.a,
        "retry exceeded: no answer to PSN 17 (a send) after 7 retries",
    );

    let mut sim = Sim::with(|path| path.rnr_retry = 1);
    sim.send(8);
    sim.run();
    assert_says(&sim.a, "the peer had no receive posted for PSN 0");

    let mut sim = Sim::connected();
    let (from, to) = (
        sim.b.filled(8),
        sim.a.register(PD, Access::empty(), 8, vec![0; 8]),
    );
    sim.outcome(read(from, to));
    assert_says(&sim.a, "the L_Key 0x15a does not allow local writes");
}

#[test]
fn a_silent_drop_leaves_a_trace() {
    let mut sim = datagrams::pair();
    datagrams::post(&mut sim, 8, |to| to.qkey = Qkey(5));
    assert_says(&sim.b, "its Q_Key 0x5 is not 0x11111111");
    datagrams::post(&mut sim, 8, |_| {});
    assert_says(&sim.b, "no receive was posted");
    sim.b.transport.set_active_mtu(Mtu::B512);
    datagrams::post(&mut sim, 513, |_| {});
    assert_says(&sim.b, "its 513 bytes are more than 512");
}

#[test]
fn the_latest_failed_queue_pairs_outlive_their_destruction() {
    let mut sim = Sim::new();
    for qpn in (2..40).map(Qpn::new) {
        sim.connect(qpn, &Path::default());
        let bad = with_key(Key(7), sim.a.filled(8));
        sim.a.post_on(qpn, send(&[bad]));
        sim.run();
        sim.a.modify(qpn, &to_state(QpState::Reset)).unwrap();
        for node in [&mut sim.a, &mut sim.b] {
            node.transport.destroy_qp(qpn).unwrap();
        }
    }
    assert_eq!(reports(&sim.b), []);
    sim.connect(Qpn::new(30), &Path::default());
    let listed: Vec<_> = reports(&sim.a)
        .into_iter()
        .map(|it| (it.qpn.get(), it.destroyed, it.last_error.is_some()))
        .collect();
    assert_eq!(
        listed,
        Vec::from_iter((24..40).map(|n| (n, n != 30, n != 30)))
    );
}
