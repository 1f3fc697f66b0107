// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `ibv_wr_*` calls.

use super::{TestAh, TestQp};
use crate::errno::{Errno, Result};
use crate::ibverbs::sys;
use crate::tests::*;
use cnuas_uapi::abi::{self, cnuas_bind_segment, cnuas_send_wqe as Wqe, cnuas_sge};
use std::{ptr, thread};

type QpEx = *mut sys::ibv_qp_ex;

fn batch(qp: &TestQp, build: impl FnOnce(QpEx)) -> Result {
    let qp: QpEx = qp.handle.0.cast();
    call!(qp.wr_start());
    build(qp);
    Errno::check(call!(qp.wr_complete()))
}

fn name(qp: QpEx, wr_id: u64, flags: u32) {
    // SAFETY: This thread is building the queue pair's batch.
    unsafe { ((*qp).wr_id, (*qp).wr_flags) = (wr_id, flags) };
}

fn wqe(opcode: u32) -> Wqe {
    Wqe {
        opcode,
        ..Default::default()
    }
}

#[test]
fn each_builder_sets_its_own_fields() {
    let remote = |opcode| Wqe {
        rkey: 1,
        remote_address: 2,
        ..wqe(opcode)
    };
    let with_3 = |wqe| Wqe {
        immediate: 3,
        ..wqe
    };
    let cases: [(fn(QpEx), _); 9] = [
        (|qp| call!(qp.wr_send()), wqe(abi::CNUAS_WR_SEND)),
        (
            |qp| call!(qp.wr_send_imm(3)),
            with_3(wqe(abi::CNUAS_WR_SEND_WITH_IMM)),
        ),
        (
            |qp| call!(qp.wr_send_inv(3)),
            with_3(wqe(abi::CNUAS_WR_SEND_WITH_INV)),
        ),
        (
            |qp| call!(qp.wr_local_inv(3)),
            with_3(wqe(abi::CNUAS_WR_LOCAL_INV)),
        ),
        (
            |qp| call!(qp.wr_rdma_read(1, 2)),
            remote(abi::CNUAS_WR_RDMA_READ),
        ),
        (
            |qp| call!(qp.wr_rdma_write(1, 2)),
            remote(abi::CNUAS_WR_RDMA_WRITE),
        ),
        (
            |qp| call!(qp.wr_rdma_write_imm(1, 2, 3)),
            with_3(remote(abi::CNUAS_WR_RDMA_WRITE_WITH_IMM)),
        ),
        (
            |qp| call!(qp.wr_atomic_cmp_swp(1, 2, 3, 4)),
            Wqe {
                compare: 3,
                swap_add: 4,
                ..remote(abi::CNUAS_WR_COMPARE_SWAP)
            },
        ),
        (
            |qp| call!(qp.wr_atomic_fetch_add(1, 2, 3)),
            Wqe {
                swap_add: 3,
                ..remote(abi::CNUAS_WR_FETCH_ADD)
            },
        ),
    ];
    for (builder, expected) in cases {
        let qp = TestDevice::new().rc(QPN);
        batch(&qp, builder).unwrap();
        assert_eq!(qp.sends.entry::<Wqe>(0, 0), expected);
    }
}

#[test]
fn a_batch_reaches_the_ring_at_once_with_its_data_as_it_was() {
    let fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    let (mut data, mut mr, mut mw) = (*b"abcd", region(), window(sys::IBV_MW_TYPE_2));
    qp.sends.ask_for_doorbell();
    let outcome = batch(&qp, |ex| {
        name(ex, 1, sys::IBV_SEND_SIGNALED | sys::IBV_SEND_INLINE);
        call!(ex.wr_send());
        call!(ex.wr_set_sge(1, 2, 3));
        name(ex, 2, 0);
        call!(ex.wr_send());
        let piece = sys::ibv_data_buf {
            addr: data.as_mut_ptr().cast(),
            length: data.len(),
        };
        call!(ex.wr_set_inline_data_list(3, [piece, Default::default(), piece].as_ptr()));
        data.fill(0);
        name(ex, 3, 0);
        call!(ex.wr_bind_mw(&mut mw, BINDING.new_key, &range(&mut mr)));
        assert_eq!(qp.sends.driver_index(), 0);
    });
    assert_eq!((outcome, qp.sends.driver_index()), (Ok(()), 3));
    assert_eq!(fixture.take_doorbell(abi::CNUAS_DOORBELL_SEND), Some(QPN));

    let [first, second] = [0, 1].map(|index| qp.sends.entry::<Wqe>(index, 0));
    assert_eq!((first.flags, first.num_sge), (abi::CNUAS_SEND_SIGNALED, 1));
    let sge: cnuas_sge = qp.sends.entry(0, SEND_HEADER);
    assert_eq!((sge.lkey, sge.address, sge.length), (1, 2, 3));
    assert_eq!(
        (second.flags, second.inline_length),
        (abi::CNUAS_SEND_INLINE, 8)
    );
    assert_eq!(&qp.sends.entry::<[u8; 8]>(1, SEND_HEADER), b"abcdabcd");
    assert_eq!(
        qp.sends.entry::<cnuas_bind_segment>(2, SEND_HEADER),
        BINDING
    );
    (0..3).for_each(|tag| fixture.cq.push(qp.sent(tag)));
    assert_eq!(fixture.cq.drain(), [1, 2, 3]);
}

#[test]
fn a_failure_or_an_abort_posts_nothing() {
    static BYTES: [u8; 33] = [0; 33];
    fn inline(qp: QpEx, length: usize) {
        call!(qp.wr_set_inline_data(BYTES.as_ptr().cast_mut().cast(), length));
    }
    let faults: [(fn(QpEx), _); 11] = [
        (|qp| inline(qp, 33), Errno::INVALID),
        (|qp| (0..2).for_each(|_| inline(qp, 1)), Errno::INVALID),
        (
            |qp| call!(qp.wr_set_inline_data(ptr::null_mut(), 1)),
            Errno::INVALID,
        ),
        (
            |qp| call!(qp.wr_set_sge_list(3, [Default::default(); 3].as_ptr())),
            Errno::INVALID,
        ),
        (
            |qp| {
                call!(qp.wr_rdma_read(0, 0));
                inline(qp, 1);
            },
            Errno::INVALID,
        ),
        (
            |qp| {
                call!(qp.wr_local_inv(0));
                inline(qp, 1);
            },
            Errno::INVALID,
        ),
        (|qp| call!(qp.wr_set_xrc_srqn(1)), Errno::INVALID),
        (
            |qp| call!(qp.wr_send_tso(std::ptr::null_mut(), 0, 0)),
            Errno::UNSUPPORTED,
        ),
        (
            |qp| {
                call!(qp.wr_flush(0, 0, 0, 1, 0));
                call!(qp.wr_set_sge(0, 0, 0));
            },
            Errno::INVALID,
        ),
        (
            |qp| (0..DEPTH - 1).for_each(|_| call!(qp.wr_send())),
            Errno::NO_ROOM,
        ),
        (
            |qp| (0..DEPTH).for_each(|_| call!(qp.wr_send())),
            Errno::NO_ROOM,
        ),
    ];
    let qp = TestDevice::new().rc(QPN);
    qp.send(0).unwrap();
    for (fault, errno) in faults {
        let outcome = batch(&qp, |qp| {
            call!(qp.wr_send());
            fault(qp);
        });
        assert_eq!(outcome, Err(errno));
    }
    let ex: QpEx = qp.handle.0.cast();
    call!(ex.wr_start());
    call!(ex.wr_send());
    call!(ex.wr_abort());

    batch(&qp, |qp| call!(qp.wr_send())).unwrap();
    assert_eq!(qp.sends.driver_index(), 2);
    qp.enter(sys::IBV_QPS_RESET);
    assert_eq!(batch(&qp, |qp| call!(qp.wr_send())), Err(Errno::INVALID));
}

#[test]
fn ud_and_xrc_need_a_destination() {
    let ah = TestAh::new(1);
    let check = |qp_type, address: &dyn Fn(QpEx), expected| {
        let qp = TestDevice::new().ready(QPN, qp_type);
        assert_eq!(batch(&qp, |qp| call!(qp.wr_send())), Err(Errno::INVALID));
        let outcome = batch(&qp, |qp| {
            call!(qp.wr_send());
            address(qp);
        });
        let wqe: Wqe = qp.sends.entry(0, 0);
        assert_eq!(
            (outcome, [wqe.ah, wqe.remote_qpn, wqe.remote_qkey]),
            (Ok(()), expected)
        );
    };
    check(
        sys::IBV_QPT_UD,
        &|qp| call!(qp.wr_set_ud_addr(ah.raw(), 2, 3)),
        [1, 2, 3],
    );
    check(
        sys::IBV_QPT_XRC_SEND,
        &|qp| call!(qp.wr_set_xrc_srqn(2)),
        [0, 2, 0],
    );
}

#[test]
fn a_program_may_poll_for_room_while_it_builds_a_batch() {
    let fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    qp.post_send(&mut [0, 1, 2, 3].map(send)).unwrap();
    fixture.cq.push(qp.sent(0));
    let outcome = batch(&qp, |qp| {
        call!(qp.wr_send());
        assert_eq!(fixture.cq.drain(), [0]);
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn the_batches_of_several_threads_do_not_mix() {
    let roomy = sys::ibv_qp_cap {
        max_send_wr: 1024,
        ..SMALL
    };
    let qp = TestDevice::new()
        .create(QPN, sys::IBV_QPT_RC, roomy)
        .unwrap();
    qp.enter(sys::IBV_QPS_RTS);
    let post_pairs = |thread: u32| {
        for _ in 0..128 {
            let outcome = batch(&qp, |qp| {
                call!(qp.wr_send_imm(thread));
                thread::yield_now();
                call!(qp.wr_send_imm(thread));
            });
            outcome.unwrap();
        }
    };
    thread::scope(|scope| (0..4).for_each(|it| drop(scope.spawn(move || post_pairs(it)))));
    assert_eq!(qp.sends.driver_index(), 1024);
    for index in (0..1024).step_by(2) {
        assert_eq!(
            qp.sends.entry::<Wqe>(index, 0),
            qp.sends.entry(index + 1, 0)
        );
    }
}
