// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory windows. `b` owns the windows, and `a` writes through them.

use crate::harness::KeyKind::{Window1, Window2};
use crate::harness::Status::*;
use crate::harness::*;

/// The window's key as created, and once it is bound.
const FREE: Key = Key(0x9900);
const BOUND: Key = Key(0x9901);
const OTHER_QP: Qpn = Qpn::new(6);

struct Story {
    sim: Sim,
    /// The region, which peers can reach only through a window.
    region: Sge,
    /// The bind opens bytes 8 to 16 of the region for writing.
    bind: Bind,
}

impl Story {
    fn new(kind: KeyKind, adjust: impl FnOnce(&mut Path)) -> Self {
        let mut sim = Sim::with(adjust);
        sim.connect(OTHER_QP, &Path::default());
        sim.b.transport.create_key(FREE, PD, kind).unwrap();
        let region = sim
            .b
            .register(PD, Access::LOCAL_WRITE | Access::MW_BIND, 24, vec![0; 24]);
        let bind = Bind {
            window: FREE,
            new_key: BOUND,
            region: region.key,
            address: region.address + 8,
            length: 8,
            access: Access::REMOTE_WRITE,
        };
        Self { sim, region, bind }
    }

    fn bound(kind: KeyKind) -> Self {
        let mut story = Self::new(kind, |_| {});
        assert_eq!(story.bind(), Success);
        story
    }

    fn in_b(&mut self, qpn: Qpn, request: SendRequest) -> Status {
        self.sim.b.post_on(qpn, request);
        self.sim.run();
        self.sim.b.poll_one().status
    }

    fn bind(&mut self) -> Status {
        self.in_b(QP, local(KeyOperation::Bind(self.bind)))
    }

    fn view(&self) -> Sge {
        with_key(BOUND, slice(self.region, 8, 8))
    }

    fn in_a(&mut self, qpn: Qpn, request: SendRequest) -> Status {
        self.sim.a.post_on(qpn, request);
        self.sim.run();
        self.sim.a.poll_one().status
    }

    fn write(&mut self, qpn: Qpn, to: Sge) -> Status {
        let from = self.sim.a.filled(to.length);
        self.in_a(qpn, write(from, to))
    }

    fn invalidate_from_a(&mut self, qpn: Qpn) -> Status {
        self.sim.b.post_receive_on(qpn, &[]);
        self.in_a(qpn, request(SendOpcode::SendInvalidate(BOUND), &[]))
    }

    fn is_written(&self) -> bool {
        self.sim.b.bytes(self.region) == [vec![0; 8], pattern(8), vec![0; 8]].concat()
    }
}

#[test]
fn a_window_opens_part_of_a_region_on_rc_and_uc() {
    for (kind, service) in [Window1, Window2]
        .into_iter()
        .flat_map(|it| [(it, QpKind::Rc), (it, QpKind::Uc)])
    {
        let mut story = Story::new(kind, |path| path.config.kind = service);
        story.sim.b.post(local(KeyOperation::Bind(story.bind)));
        story.sim.run();
        assert_eq!(story.sim.b.opcodes(), [CompletionOpcode::Bind]);
        assert!(story.sim.log.is_empty());
        assert_eq!(story.write(QP, story.view()), Success);
        assert!(story.is_written());
    }
}

#[test]
fn a_window_opens_nothing_else() {
    let cases: [fn(Sge, Sge) -> SendRequest; 4] = [
        |own, view| write(own, slice(view, 1, 8)),
        |own, view| {
            write(
                own,
                Sge {
                    address: view.address - 1,
                    ..view
                },
            )
        },
        |own, view| write(own, with_key(FREE, view)),
        |own, view| read(view, own),
    ];
    for case in cases {
        let mut story = Story::bound(Window1);
        let request = case(story.sim.a.filled(8), story.view());
        assert_eq!(story.in_a(QP, request), RemoteAccess);
        assert!(story.sim.b.is_untouched(story.region));
    }
}

#[test]
fn a_window_is_no_local_key() {
    let mut story = Story::bound(Window1);
    assert_eq!(story.in_b(QP, send(&[story.view()])), LocalProtection);
}

#[test]
fn type_1_serves_its_domain_and_type_2_its_queue_pair_but_no_successor() {
    for (kind, status) in [(Window1, Success), (Window2, RemoteAccess)] {
        let mut story = Story::bound(kind);
        assert_eq!(story.write(OTHER_QP, story.view()), status);
        story.sim.a.transport.destroy_qp(QP).unwrap();
        story.sim.b.transport.destroy_qp(QP).unwrap();
        story.sim.connect(QP, &Path::default());
        assert_eq!(story.write(QP, story.view()), status);
    }
}

#[test]
fn type_2_can_be_zero_based() {
    let mut story = Story::new(Window2, |_| {});
    story.bind.access |= Access::ZERO_BASED;
    assert_eq!(story.bind(), Success);
    assert_eq!(
        story.write(
            QP,
            Sge {
                address: 0,
                ..story.view()
            }
        ),
        Success
    );
    assert!(story.is_written());
}

#[test]
fn type_1_moves_with_each_bind_and_closes_with_an_empty_one() {
    let mut story = Story::bound(Window1);
    let other = story.sim.b.zeroed(24);
    (story.bind.window, story.bind.region) = (BOUND, other.key);
    assert_eq!(story.bind(), Success);
    assert_eq!(story.sim.b.transport.deregister(story.region.key), Ok(()));
    assert_eq!(story.write(QP, story.view()), Success);
    assert_eq!(story.sim.b.bytes(slice(other, 8, 8)), pattern(8));

    (story.bind.region, story.bind.length) = (Key(0), 0);
    assert_eq!(story.bind(), Success);
    assert_eq!(story.write(QP, story.view()), RemoteAccess);
    assert_eq!(story.sim.b.transport.deregister(other.key), Ok(()));
}

#[test]
fn type_2_is_bound_again_only_after_an_invalidation_from_either_end() {
    let mut story = Story::bound(Window2);
    assert_eq!(
        story.in_b(OTHER_QP, local(KeyOperation::Invalidate(BOUND))),
        Success
    );
    assert_eq!(story.bind(), Success);
    assert_eq!(story.invalidate_from_a(QP), Success);
    assert_eq!(story.sim.b.poll_one().invalidated, Some(BOUND));
    assert_eq!(story.bind(), Success);
    assert_eq!(story.bind(), MemoryManagement);
}

#[test]
fn type_1_is_never_invalidated_and_type_2_not_by_a_stranger() {
    let request = local(KeyOperation::Invalidate(BOUND));
    assert_eq!(Story::bound(Window1).in_b(QP, request), MemoryManagement);
    assert_eq!(Story::bound(Window1).invalidate_from_a(QP), RemoteAccess);
    let mut story = Story::bound(Window2);
    assert_eq!(story.invalidate_from_a(OTHER_QP), RemoteAccess);
    assert_eq!(story.write(QP, story.view()), Success);
}

#[test]
fn a_bound_window_holds_its_region() {
    for kind in [Window1, Window2] {
        let mut story = Story::bound(kind);
        let (transport, key) = (&mut story.sim.b.transport, story.region.key);
        assert_eq!(transport.deregister(key), Err(Error::InUse));
        assert_eq!(
            transport.modify_region(key, PD, ALL_RIGHTS, None),
            Err(Error::InUse)
        );
        assert_eq!(transport.deregister(FREE), Ok(()));
        assert_eq!(transport.modify_region(key, PD, ALL_RIGHTS, None), Ok(()));
        assert_eq!(story.write(QP, story.view()), RemoteAccess);
    }
}

#[test]
fn a_bad_bind_fails_and_binds_nothing() {
    fn change_region(story: &mut Story, pd: Pd, access: Access) {
        story
            .sim
            .b
            .transport
            .modify_region(story.region.key, pd, access, None)
            .unwrap();
    }
    type Case = (KeyKind, fn(&mut Story));
    let cases: [Case; 12] = [
        (Window1, |it| it.bind.window = BOUND),
        (Window1, |it| it.bind.window = it.region.key),
        (Window1, |it| it.bind.region.0 += 1),
        (Window1, |it| it.bind.access |= Access::ZERO_BASED),
        (Window1, |it| it.bind.length = 17),
        (Window1, |it| it.bind.length = u64::MAX),
        (Window1, |it| it.bind.address -= 9),
        (Window2, |it| it.bind.length = 0),
        (Window2, |it| change_region(it, Pd(9), ALL_RIGHTS)),
        (Window2, |it| change_region(it, PD, Access::LOCAL_WRITE)),
        (Window2, |it| change_region(it, PD, Access::MW_BIND)),
        (KeyKind::FastRegion, |_| {}),
    ];
    for (kind, spoil) in cases {
        let mut story = Story::new(kind, |_| {});
        spoil(&mut story);
        assert_eq!(story.bind(), MemoryManagement, "{:?}", story.bind);
        assert_eq!(story.sim.b.state(), QpState::Error);
        assert_eq!(story.sim.b.transport.deregister(story.region.key), Ok(()));
    }
}

#[test]
fn a_window_is_no_region_to_bind_to() {
    let mut story = Story::new(Window1, |_| {});
    story.bind.access = ALL_RIGHTS;
    assert_eq!(story.bind(), Success);
    (story.bind.window, story.bind.region) = (BOUND, BOUND);
    assert_eq!(story.bind(), MemoryManagement);
}

#[test]
fn a_send_on_uc_invalidates_a_window() {
    for length in [0, 600] {
        let mut story = Story::new(Window2, Path::use_uc);
        assert_eq!(story.bind(), Success);
        let (from, to) = (story.sim.a.filled(length), story.sim.receive(length));
        let message = request(SendOpcode::SendInvalidate(BOUND), &[from]);
        assert_eq!(story.in_a(QP, message), Success);
        let done = story.sim.b.poll_one();
        assert_eq!((done.status, done.invalidated), (Success, Some(BOUND)));
        assert_eq!(story.sim.b.bytes(to), pattern(length));

        // UC reports nothing to the sender. But the receiver drops a write that is not allowed, and
        // a send that invalidates a wrong key.
        story.write(QP, story.view());
        story.sim.receive(0);
        story.in_a(QP, request(SendOpcode::SendInvalidate(FREE), &[]));
        assert!(story.sim.b.is_untouched(story.region) && story.sim.b.poll().is_empty());
        assert_eq!(story.sim.b.counters().drops.refused, 2);
    }
}
