// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a forked child can do with its parent's queues, and with queues of its own.

use super::{TestCq, TestQp, TestSrq};
use crate::errno::Errno;
use crate::ibverbs::sys;
use crate::qp::Attributes;
use crate::tests::{receive, TestDevice, QPN, SMALL};
use std::panic::{catch_unwind, AssertUnwindSafe};

/// Runs `test` in a forked child, which must live and pass.
fn in_child(test: impl FnOnce()) {
    let mut status = -1;
    // SAFETY: The child runs only `test`, whose locks no other thread takes, and then exits.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(catch_unwind(AssertUnwindSafe(test)).is_err().into()),
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    assert_eq!(status, 0, "the child's wait status");
}

#[test]
fn a_child_finds_an_inherited_cq_empty_and_takes_nothing_from_its_parent() {
    let fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    qp.send(7).unwrap();
    fixture.cq.push(qp.sent(0));
    in_child(|| {
        assert_eq!(fixture.cq.drain(), []);
        assert!(fixture.cq.state().poll_one().is_none());
    });
    assert_eq!(fixture.cq.drain(), [7]);
}

#[test]
fn a_child_is_refused_all_work_on_inherited_queues() {
    let fixture = TestDevice::new();
    let (context, inherited) = (&fixture.context, Errno::INHERITED);
    let qp = fixture.rc(QPN);
    let srq = TestSrq::new(context, 1, [4, 1], None).unwrap();
    in_child(|| {
        assert_eq!([qp.send(0), qp.receive(0)], [Err(inherited); 2]);
        assert_eq!(srq.post_receive(&mut [receive(0)]), Err((0, inherited)));
        assert_eq!(fixture.cq.notify(false), inherited.0);
        let resized = fixture.cq.state().resize(context, 64, |_| Ok(()));
        assert_eq!(resized, Err(inherited));
        let on_inherited_cq = fixture.create(8, sys::IBV_QPT_RC, SMALL);
        assert_eq!(on_inherited_cq.err(), Some(inherited));

        let cq = TestCq::new(context, 4).unwrap();
        let on_inherited_srq = Attributes {
            send_cq: Some(cq.state()),
            receive_cq: Some(cq.state()),
            srq: Some(srq.state()),
            ..fixture.attributes(sys::IBV_QPT_RC, SMALL)
        };
        let refusal = TestQp::new(context, 8, &on_inherited_srq).err();
        assert_eq!(refusal, Some(inherited));
    });
}

#[test]
fn a_child_can_free_inherited_queues_and_make_its_own() {
    let fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    in_child(|| {
        drop(qp);
        let own = TestDevice::new();
        let qp = own.rc(QPN);
        qp.send(7).unwrap();
        own.cq.push(qp.sent(0));
        assert_eq!(own.cq.drain(), [7]);
    });
}
