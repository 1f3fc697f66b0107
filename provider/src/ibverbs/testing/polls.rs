// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The poll of an `ibv_cq_ex`.

use crate::ibverbs::sys;
use crate::tests::*;
use cnuas_uapi::abi::{self, cnuas_cqe};

type CqEx = *mut sys::ibv_cq_ex;

fn start(cq: CqEx, comp_mask: u32) -> i32 {
    call!(cq.start_poll(&mut sys::ibv_poll_cq_attr { comp_mask }))
}

fn current(cq: CqEx) -> (u64, u32) {
    // SAFETY: This thread is polling the CQ.
    unsafe { ((*cq).wr_id, (*cq).status) }
}

#[test]
fn a_poll_stops_at_each_completion() {
    let fixture = TestDevice::new();
    let (qp, cq): (_, CqEx) = (fixture.rc(QPN), fixture.cq.handle.0.cast());
    assert_eq!(
        [start(cq, 0), start(cq, 1)],
        [libc::ENOENT, libc::EOPNOTSUPP]
    );
    qp.receive(1).and(qp.send(2)).unwrap();
    fixture.cq.push(cnuas_cqe {
        flags: abi::CNUAS_CQE_WITH_INV,
        byte_length: 3,
        immediate: 4,
        source_qpn: 5,
        timestamp: 1 << 40,
        ..qp.received(0)
    });

    assert_eq!((start(cq, 0), current(cq)), (0, (1, sys::IBV_WC_SUCCESS)));
    assert_eq!(call!(cq.read_opcode()), sys::IBV_WC_RECV);
    assert_eq!(call!(cq.read_wc_flags()), sys::IBV_WC_WITH_INV);
    assert_eq!(call!(cq.read_byte_len()), 3);
    assert_eq!(call!(cq.read_imm_data()), 4);
    assert_eq!(call!(cq.read_src_qp()), 5);
    assert_eq!(call!(cq.read_qp_num()), QPN);
    assert_eq!(call!(cq.read_completion_ts()), 1 << 40);
    assert_eq!(call!(cq.next_poll()), libc::ENOENT);
    assert_eq!(
        fixture.cq.notify(false),
        0,
        "a program may arm while it polls"
    );

    fixture.kill_device();
    assert_eq!(
        (call!(cq.next_poll()), current(cq)),
        (0, (2, sys::IBV_WC_WR_FLUSH_ERR))
    );
    call!(cq.end_poll());
}

#[test]
fn a_start_that_finds_only_a_stray_entry_needs_no_end() {
    let fixture = TestDevice::new();
    let (qp, cq): (_, CqEx) = (fixture.rc(QPN), fixture.cq.handle.0.cast());
    fixture.cq.push(qp.sent(0));
    assert_eq!(start(cq, 0), libc::ENOENT);
    qp.send(1).unwrap();
    fixture.cq.push(qp.sent(0));
    assert_eq!(start(cq, 0), 0);
    call!(cq.end_poll());
}
