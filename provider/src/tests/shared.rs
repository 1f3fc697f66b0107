// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues and XRC.

use super::*;
use crate::ibverbs::testing::TestSrq;
use cnuas_uapi::abi::{cnuas_receive_wqe, cnuas_user_ring};

/// Numbers of different kinds of object may be equal.
const SRQN: u32 = QPN;

impl TestDevice {
    /// A queue that is full of the receives 0 to 3.
    fn full_srq(&self, xrc: bool) -> TestSrq {
        let cq = xrc.then(|| self.cq.state());
        let srq = TestSrq::new(&self.context, SRQN, [DEPTH, 1], cq).unwrap();
        assert_eq!(srq.fill(0), DEPTH as usize);
        srq
    }

    fn on_srq(&self, qpn: u32, srq: &TestSrq) -> TestQp {
        let ignored = sys::ibv_qp_cap {
            max_recv_wr: u32::MAX,
            ..SMALL
        };
        let attributes = Attributes {
            srq: Some(srq.state()),
            ..self.attributes(sys::IBV_QPT_RC, ignored)
        };
        let qp = TestQp::new(&self.context, qpn, &attributes).unwrap();
        qp.enter(sys::IBV_QPS_RTS);
        qp
    }
}

impl TestSrq {
    /// Posts receives from `first` on until the queue is full, and counts them.
    fn fill(&self, first: u64) -> usize {
        let mut list: Vec<_> = (first..).take(DEPTH as usize + 1).map(receive).collect();
        let (posted, errno) = self.post_receive(&mut list).unwrap_err();
        assert_eq!(errno, Errno::NO_ROOM);
        posted
    }

    /// The device's report that `qpn` has used the ring's entry `index`.
    fn received(&self, qpn: u32, index: u32) -> cnuas_cqe {
        cnuas_cqe {
            qpn,
            srqn: SRQN,
            tag: self.ring.entry::<cnuas_receive_wqe>(index, 0).tag,
            opcode: abi::CNUAS_WC_RECV,
            flags: abi::CNUAS_CQE_SRQ,
            ..Default::default()
        }
    }
}

#[test]
fn a_shared_queue_reaches_its_limits_and_reports_what_it_holds() {
    let fixture = TestDevice::new();
    let granted = |size| {
        let it = TestSrq::new(&fixture.context, SRQN, size, None)?
            .state()
            .size();
        Ok([it.max_wr, it.max_sge])
    };
    assert_eq!(granted([5, 0]), Ok([8, 0]));
    assert_eq!(granted([16_384, 16]), Ok([16_384, 16]));
    for size in [[0, 1], [16_385, 1], [1, 17], [u32::MAX; 2]] {
        assert_eq!(granted(size), Err(Errno::INVALID));
    }
}

#[test]
fn a_queue_pair_on_a_shared_queue_has_no_receive_queue() {
    let fixture = TestDevice::new();
    let srq = fixture.full_srq(false);
    let qp = fixture.on_srq(QPN, &srq);
    assert_eq!(qp.request.receive, cnuas_user_ring::default());
    assert_eq!(qp.state().capabilities().max_recv_wr, 0);
    assert_eq!((qp.send(0), qp.receive(0)), (Ok(()), Err(Errno::INVALID)));
    assert_eq!(srq.state().xrc_number(), None);
}

#[test]
fn shared_receives_complete_in_any_order_and_once() {
    let fixture = TestDevice::new();
    let srq = fixture.full_srq(false);
    let _pairs = [1, 2].map(|qpn| fixture.on_srq(qpn, &srq));
    for (qpn, index) in [(2, 1), (2, 1), (3, 2), (1, 0)] {
        fixture.cq.push(srq.received(qpn, index));
    }
    let done = fixture.cq.poll(4).unwrap();
    let done: Vec<_> = done.iter().map(|wc| (wc.qp_num, wc.wr_id)).collect();
    assert_eq!(done, [(2, 1), (1, 0)]);
    assert_eq!(srq.fill(4), 2);
    assert_eq!(srq.ring.driver_index(), DEPTH + 2);
}

#[test]
fn discarded_completions_give_their_tags_back() {
    for destroy in [false, true] {
        let fixture = TestDevice::new();
        let srq = fixture.full_srq(false);
        let [first, _second] = [1, 2].map(|qpn| fixture.on_srq(qpn, &srq));
        for (qpn, index) in [(1, 0), (2, 1), (1, 2)] {
            fixture.cq.push(srq.received(qpn, index));
        }
        if destroy {
            drop(first);
        } else {
            first.enter(sys::IBV_QPS_RESET);
        }
        assert_eq!(srq.fill(4), 2);
        assert_eq!(fixture.cq.drain(), [1]);
    }
}

#[test]
fn a_successor_on_the_same_shared_queue_keeps_its_completions() {
    let fixture = TestDevice::new();
    let srq = fixture.full_srq(false);
    let first = fixture.on_srq(QPN, &srq);
    let _successor = fixture.on_srq(QPN, &srq);
    fixture.cq.push(srq.received(QPN, 0));
    drop(first);
    assert_eq!(fixture.cq.drain(), [0]);
}

#[test]
fn a_dead_device_flushes_no_shared_receive() {
    let fixture = TestDevice::new();
    let srq = fixture.full_srq(false);
    let qp = fixture.on_srq(QPN, &srq);
    qp.send(9).unwrap();
    fixture.kill_device();
    assert_eq!(fixture.cq.drain(), [9]);
}

#[test]
fn an_xrc_queue_completes_for_any_target_until_it_is_destroyed() {
    let fixture = TestDevice::new();
    let srq = fixture.full_srq(true);
    assert_eq!(srq.state().xrc_number(), Some(SRQN));
    // The target that used this number is gone.
    let successor = fixture.rc(QPN);
    successor.receive(9).unwrap();
    fixture.cq.push(srq.received(99, 1));
    fixture.cq.push(srq.received(QPN, 0));
    assert_eq!(fixture.cq.drain(), [1, 0]);

    fixture.cq.push(srq.received(99, 2));
    drop(srq);
    assert!(fixture.cq.state().is_idle());
}

#[test]
fn each_end_of_xrc_has_only_its_own_queues() {
    let (fixture, refused) = (TestDevice::new(), Err(Errno::INVALID));
    let initiator = fixture.ready(1, sys::IBV_QPT_XRC_SEND);
    assert_eq!(initiator.request.receive, cnuas_user_ring::default());
    assert_eq!((initiator.send(0), initiator.receive(0)), (Ok(()), refused));

    let target = fixture.ready(2, sys::IBV_QPT_XRC_RECV);
    assert_eq!(target.request, Default::default());
    assert_eq!((target.send(0), target.receive(0)), (refused, refused));
}
