// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a poll returns for the device's entries, and when there are none.

use super::*;
use crate::ibverbs::testing::immediate;
use std::sync::{
    atomic::{AtomicU64, Ordering},
    Mutex,
};
use std::thread;

#[test]
fn a_completion_keeps_each_field_and_only_the_verbs_flags() {
    let fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    qp.receive(u64::MAX).unwrap();
    fixture.cq.push(cnuas_cqe {
        opcode: abi::CNUAS_WC_RECV_RDMA_WITH_IMM,
        status: abi::CNUAS_WC_LOC_LEN_ERR,
        flags: abi::CNUAS_CQE_GRH | abi::CNUAS_CQE_WITH_IMM | abi::CNUAS_CQE_VLAN,
        byte_length: 1,
        immediate: 2,
        source_qpn: 3,
        vendor_error: 4,
        pkey_index: 5,
        slid: 6,
        sl: 7,
        dlid_path_bits: 8,
        ..qp.received(0)
    });

    let wc = fixture.cq.poll(1).unwrap()[0];
    assert_eq!((wc.wr_id, wc.qp_num), (u64::MAX, QPN));
    assert_eq!(wc.opcode, sys::IBV_WC_RECV_RDMA_WITH_IMM);
    assert_eq!(wc.status, sys::IBV_WC_LOC_LEN_ERR);
    assert_eq!(wc.wc_flags, sys::IBV_WC_GRH | sys::IBV_WC_WITH_IMM);
    assert_eq!(
        [wc.byte_len, immediate(&wc), wc.src_qp, wc.vendor_err],
        [1, 2, 3, 4]
    );
    assert_eq!(
        (wc.pkey_index, wc.slid, wc.sl, wc.dlid_path_bits),
        (5, 6, 7, 8)
    );
}

#[test]
fn a_roce_datagram_gives_its_network_in_place_of_a_service_level() {
    for (flags, sl) in [(abi::CNUAS_CQE_IPV4, 2), (abi::CNUAS_CQE_IPV6, 1)] {
        let fixture = TestDevice::new();
        let qp = fixture.ready(QPN, sys::IBV_QPT_UD);
        qp.receive(0).unwrap();
        fixture.cq.push(cnuas_cqe {
            flags,
            sl: 5,
            ..qp.received(0)
        });
        let wc = fixture.cq.poll(1).unwrap()[0];
        assert_eq!((wc.sl, wc.wc_flags), (sl, 0));
    }
}

#[test]
fn opcodes_and_statuses_have_the_values_of_the_verbs() {
    for (ours, theirs) in [
        (abi::CNUAS_WC_SEND, sys::IBV_WC_SEND),
        (abi::CNUAS_WC_RDMA_WRITE, sys::IBV_WC_RDMA_WRITE),
        (abi::CNUAS_WC_RDMA_READ, sys::IBV_WC_RDMA_READ),
        (abi::CNUAS_WC_COMPARE_SWAP, sys::IBV_WC_COMP_SWAP),
        (abi::CNUAS_WC_FETCH_ADD, sys::IBV_WC_FETCH_ADD),
        (abi::CNUAS_WC_BIND_MW, sys::IBV_WC_BIND_MW),
        (abi::CNUAS_WC_LOCAL_INV, sys::IBV_WC_LOCAL_INV),
        (abi::CNUAS_WC_MW_BIND_ERR, sys::IBV_WC_MW_BIND_ERR),
        (abi::CNUAS_WC_RECV, sys::IBV_WC_RECV),
        (abi::CNUAS_WC_SUCCESS, sys::IBV_WC_SUCCESS),
        (abi::CNUAS_WC_LOC_QP_OP_ERR, sys::IBV_WC_LOC_QP_OP_ERR),
        (abi::CNUAS_WC_LOC_PROT_ERR, sys::IBV_WC_LOC_PROT_ERR),
        (abi::CNUAS_WC_BAD_RESP_ERR, sys::IBV_WC_BAD_RESP_ERR),
        (abi::CNUAS_WC_LOC_ACCESS_ERR, sys::IBV_WC_LOC_ACCESS_ERR),
        (abi::CNUAS_WC_REM_INV_REQ_ERR, sys::IBV_WC_REM_INV_REQ_ERR),
        (abi::CNUAS_WC_REM_ACCESS_ERR, sys::IBV_WC_REM_ACCESS_ERR),
        (abi::CNUAS_WC_REM_OP_ERR, sys::IBV_WC_REM_OP_ERR),
        (abi::CNUAS_WC_RETRY_EXC_ERR, sys::IBV_WC_RETRY_EXC_ERR),
        (
            abi::CNUAS_WC_RNR_RETRY_EXC_ERR,
            sys::IBV_WC_RNR_RETRY_EXC_ERR,
        ),
        (abi::CNUAS_WC_FATAL_ERR, sys::IBV_WC_FATAL_ERR),
        (abi::CNUAS_WC_GENERAL_ERR, sys::IBV_WC_GENERAL_ERR),
    ] {
        assert_eq!(ours, theirs);
    }
}

/// Two queue pairs, each with a send and a receive that have completed in turn as 1, 2, 3 and 4.
fn two_busy_pairs(fixture: &TestDevice) -> (TestQp, TestQp) {
    let (first, second) = (fixture.rc(QPN), fixture.rc(QPN - 1));
    first.send(1).and(second.send(2)).unwrap();
    first.receive(3).and(second.receive(4)).unwrap();
    for cqe in [
        first.sent(0),
        second.sent(0),
        first.received(0),
        second.received(0),
    ] {
        fixture.cq.push(cqe);
    }
    (first, second)
}

#[test]
fn a_poll_takes_no_more_than_it_has_room_for() {
    let fixture = TestDevice::new();
    let _pairs = two_busy_pairs(&fixture);
    let count = |room| fixture.cq.poll(room).map(|completions| completions.len());
    assert_eq!([-1, 0, 1].map(count), [Err(-libc::EINVAL), Ok(0), Ok(1)]);
    assert_eq!(fixture.cq.drain(), [2, 3, 4]);
    assert!(fixture.cq.state().is_idle());
}

#[test]
fn an_entry_that_names_no_outstanding_request_is_passed_over() {
    let fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    qp.send(1).and(qp.send(2)).unwrap();
    let stranger = cnuas_cqe {
        qpn: u32::MAX,
        ..qp.sent(0)
    };
    let strays = [
        stranger,
        qp.received(0),
        qp.sent(2),
        qp.sent(DEPTH),
        qp.sent(u32::MAX),
    ];
    for cqe in strays.into_iter().chain([0, 0, 1].map(|tag| qp.sent(tag))) {
        fixture.cq.push(cqe);
    }
    assert_eq!(fixture.cq.drain(), [1, 2]);
}

#[test]
fn a_destroyed_queue_pair_takes_its_completions_along() {
    let fixture = TestDevice::new();
    let (first, _second) = two_busy_pairs(&fixture);
    drop(first);
    assert_eq!(fixture.cq.ring.driver_index(), 2, "their room is free");

    let successor = fixture.rc(QPN);
    successor.send(5).unwrap();
    assert_eq!(fixture.cq.drain(), [2, 4]);
}

#[test]
fn a_successor_may_take_the_number_before_the_destroy_has_returned() {
    let fixture = TestDevice::new();
    let (first, _second) = two_busy_pairs(&fixture);
    let successor = fixture.rc(QPN);
    successor.send(5).unwrap();
    fixture.cq.push(successor.sent(0));
    drop(first);
    assert_eq!(fixture.cq.drain(), [2, 4, 5]);
}

#[test]
fn a_reset_queue_pair_loses_its_completions_and_starts_at_zero() {
    let fixture = TestDevice::new();
    let (first, _second) = two_busy_pairs(&fixture);
    first.enter(sys::IBV_QPS_RESET);
    assert_eq!(
        [&first.sends, &first.receives].map(Ring::driver_index),
        [0, 0]
    );

    first.enter(sys::IBV_QPS_RTS);
    first.send(5).and(first.receive(6)).unwrap();
    fixture.cq.push(first.received(0));
    assert_eq!(fixture.cq.drain(), [2, 4, 6]);
}

#[test]
fn arming_changes_one_word() {
    let fixture = TestDevice::new();
    let words =
        || [control::ARM_NEXT, control::ARM_SOLICITED].map(|it| fixture.cq.ring.memory.load(it));
    assert_eq!((fixture.cq.notify(false), words()), (0, [1, 0]));
    assert_eq!((fixture.cq.notify(true), words()), (0, [1, 1]));
}

#[test]
fn a_dead_device_is_flushed_after_what_it_completed() {
    let fixture = TestDevice::new();
    let receive_cq = TestCq::new(&fixture.context, 4).unwrap();
    let attributes = Attributes {
        receive_cq: Some(receive_cq.state()),
        ..fixture.attributes(sys::IBV_QPT_RC, SMALL)
    };
    let qp = TestQp::new(&fixture.context, QPN, &attributes).unwrap();
    qp.enter(sys::IBV_QPS_RTS);
    qp.post_send(&mut [1, 2, 3].map(send)).unwrap();
    qp.receive(4).unwrap();
    assert_eq!(receive_cq.drain(), []);
    fixture.cq.push(qp.sent(0));
    fixture.kill_device();

    let poll = |cq: &TestCq| -> Vec<_> {
        let completions = cq.poll(2).unwrap();
        assert!(completions.iter().all(|wc| wc.qp_num == QPN));
        completions.iter().map(|wc| (wc.wr_id, wc.status)).collect()
    };
    let flushed = sys::IBV_WC_WR_FLUSH_ERR;
    assert_eq!(poll(&fixture.cq), [(1, sys::IBV_WC_SUCCESS), (2, flushed)]);
    assert_eq!(poll(&fixture.cq), [(3, flushed)]);
    assert_eq!(poll(&receive_cq), [(4, flushed)]);

    qp.send(5).unwrap();
    assert_eq!(poll(&fixture.cq), [(5, flushed)]);
    fixture.cq.push(qp.sent(1));
    assert_eq!(poll(&fixture.cq), [], "nothing completes twice");
}

#[test]
fn threads_that_share_a_queue_pair_and_a_cq_see_each_request_once() {
    const THREADS: u64 = 4;
    const REQUESTS: u32 = 4000;
    let fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    let (next, seen) = (AtomicU64::new(0), Mutex::new(Vec::new()));
    let poll = || {
        let ids = fixture.cq.drain();
        seen.lock().unwrap().extend(ids);
        thread::yield_now();
    };
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                for _ in 0..u64::from(REQUESTS) / THREADS {
                    let wr_id = next.fetch_add(1, Ordering::Relaxed);
                    while qp.send(wr_id) == Err(Errno::NO_ROOM) {
                        poll();
                    }
                }
            });
        }
        for tag in 0..REQUESTS {
            // Other queue pairs come and go on the same CQ meanwhile.
            while qp.sends.driver_index() == tag {
                drop(fixture.rc(QPN - 1));
                thread::yield_now();
            }
            fixture.cq.push(qp.sent(tag));
        }
    });
    poll();
    let mut seen = seen.into_inner().unwrap();
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..REQUESTS.into()));
}
