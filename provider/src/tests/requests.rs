// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a post puts in the rings, and what it refuses.

use super::*;
use crate::ibverbs::testing::TestAh;
use cnuas_uapi::abi::{cnuas_receive_wqe, cnuas_send_wqe, cnuas_sge};

static SGES: [sys::ibv_sge; 3] = [sge(0x1000, 10, 1), sge(0x2001, 0, 2), sge(0x3000, 30, 3)];

const fn sge(addr: u64, length: u32, lkey: u32) -> sys::ibv_sge {
    sys::ibv_sge { addr, length, lkey }
}

fn with_sges(mut wr: sys::ibv_send_wr, sges: &[sys::ibv_sge]) -> sys::ibv_send_wr {
    (wr.sg_list, wr.num_sge) = (sges.as_ptr().cast_mut(), sges.len().try_into().unwrap());
    wr
}

fn with(opcode: u32, send_flags: u32) -> sys::ibv_send_wr {
    sys::ibv_send_wr {
        opcode,
        send_flags,
        ..send(0)
    }
}

fn assert_sges(ring: &Ring, header: usize, count: usize) {
    for (index, expected) in SGES[..count].iter().enumerate() {
        let found: cnuas_sge = ring.entry(0, header + index * size_of::<cnuas_sge>());
        let expected = (expected.addr, expected.length, expected.lkey);
        assert_eq!((found.address, found.length, found.lkey), expected);
    }
}

#[test]
fn each_opcode_takes_just_its_own_fields() {
    for (verb, opcode, remote, immediate) in [
        (sys::IBV_WR_SEND, abi::CNUAS_WR_SEND, false, 0),
        (
            sys::IBV_WR_SEND_WITH_IMM,
            abi::CNUAS_WR_SEND_WITH_IMM,
            false,
            9,
        ),
        (sys::IBV_WR_RDMA_WRITE, abi::CNUAS_WR_RDMA_WRITE, true, 0),
        (
            sys::IBV_WR_RDMA_WRITE_WITH_IMM,
            abi::CNUAS_WR_RDMA_WRITE_WITH_IMM,
            true,
            9,
        ),
        (sys::IBV_WR_RDMA_READ, abi::CNUAS_WR_RDMA_READ, true, 0),
    ] {
        let qp = TestDevice::new().rc(QPN);
        let mut wr = with_sges(with(verb, 0), &SGES[..2]);
        wr.__bindgen_anon_1.imm_data = 9;
        wr.wr.rdma.remote_addr = 1 << 40;
        wr.wr.rdma.rkey = 0x1234;
        qp.post_send(&mut [wr]).unwrap();

        let expected = cnuas_send_wqe {
            opcode,
            num_sge: 2,
            immediate,
            remote_address: if remote { 1 << 40 } else { 0 },
            rkey: if remote { 0x1234 } else { 0 },
            ..Default::default()
        };
        assert_eq!(qp.sends.entry::<cnuas_send_wqe>(0, 0), expected);
        assert_sges(&qp.sends, SEND_HEADER, 2);
        assert_eq!(qp.sends.driver_index(), 1);
    }
}

#[test]
fn flags_keep_their_meaning() {
    for (verb, flag) in [
        (sys::IBV_SEND_FENCE, abi::CNUAS_SEND_FENCE),
        (sys::IBV_SEND_SIGNALED, abi::CNUAS_SEND_SIGNALED),
        (sys::IBV_SEND_SOLICITED, abi::CNUAS_SEND_SOLICITED),
        (sys::IBV_SEND_INLINE, abi::CNUAS_SEND_INLINE),
    ] {
        let qp = TestDevice::new().rc(QPN);
        qp.post_send(&mut [with(sys::IBV_WR_SEND, verb)]).unwrap();
        assert_eq!(qp.sends.entry::<cnuas_send_wqe>(0, 0).flags, flag);
    }
}

#[test]
fn inline_data_is_gathered_at_every_length_and_split() {
    let data: Vec<u8> = (1..=33).collect();
    let start = data.as_ptr() as u64;
    for length in 0..=33 {
        for split in 0..=length {
            let qp = TestDevice::new().rc(QPN);
            let rest = sge(start + u64::from(split), length - split, 0);
            let pieces = [sge(start, split, 0), sge(0, 0, 0), rest];
            let wr = with_sges(with(sys::IBV_WR_SEND, sys::IBV_SEND_INLINE), &pieces);
            let posted = qp.post_send(&mut [wr]);
            if length > SMALL.max_inline_data {
                assert_eq!(posted, Err((0, Errno::INVALID)));
                assert_eq!(
                    qp.sends.entry::<u64>(1, 0),
                    0,
                    "the next entry is untouched"
                );
                continue;
            }
            let wqe: cnuas_send_wqe = qp.sends.entry(0, 0);
            assert_eq!((wqe.num_sge, u32::from(wqe.inline_length)), (0, length));
            let copy: [u8; 32] = qp.sends.entry(0, SEND_HEADER);
            assert_eq!(copy[..length as usize], data[..length as usize]);
        }
    }
}

#[test]
fn a_datagram_names_its_address_handle_by_index() {
    let (qp, ah) = (
        TestDevice::new().ready(QPN, sys::IBV_QPT_UD),
        TestAh::new(42),
    );
    let mut wr = send(0);
    assert_eq!(qp.post_send(&mut [wr]), Err((0, Errno::INVALID)));

    wr.wr.ud.ah = ah.raw();
    wr.wr.ud.remote_qpn = 99;
    wr.wr.ud.remote_qkey = 0x1111;
    qp.post_send(&mut [wr]).unwrap();
    let wqe: cnuas_send_wqe = qp.sends.entry(0, 0);
    assert_eq!((wqe.ah, wqe.remote_qpn, wqe.remote_qkey), (42, 99, 0x1111));

    for opcode in [sys::IBV_WR_RDMA_WRITE, sys::IBV_WR_RDMA_READ] {
        wr.opcode = opcode;
        assert_eq!(qp.post_send(&mut [wr]), Err((0, Errno::INVALID)));
    }
}

#[test]
fn a_receive_carries_its_tag_and_scatter_list() {
    let qp = TestDevice::new().rc(QPN);
    let mut wr = receive(0);
    (wr.sg_list, wr.num_sge) = (SGES.as_ptr().cast_mut(), 2);
    let too_long = sys::ibv_recv_wr { num_sge: 3, ..wr };
    let posted = qp.post_receive(&mut [wr, receive(1), too_long, wr]);

    assert_eq!(posted, Err((2, Errno::INVALID)));
    assert_eq!(qp.receives.driver_index(), 2);
    let headers = [0, 1].map(|index| qp.receives.entry::<cnuas_receive_wqe>(index, 0));
    assert_eq!(headers.map(|wqe| (wqe.tag, wqe.num_sge)), [(0, 2), (1, 0)]);
    assert_sges(&qp.receives, size_of::<cnuas_receive_wqe>(), 2);
}

#[test]
fn a_bad_send_ends_its_list_and_those_before_it_go_out() {
    let counted = |num_sge| sys::ibv_send_wr { num_sge, ..send(0) };
    for (bad, errno) in [
        (with(sys::IBV_WR_TSO, 0), Errno::UNSUPPORTED),
        (with(sys::IBV_WR_ATOMIC_WRITE, 0), Errno::UNSUPPORTED),
        (
            with(sys::IBV_WR_SEND, sys::IBV_SEND_IP_CSUM),
            Errno::UNSUPPORTED,
        ),
        (with(abi::CNUAS_WR_PRIVILEGED, 0), Errno::INVALID),
        (with(sys::IBV_WR_SEND, 1 << 31), Errno::INVALID),
        (
            with(sys::IBV_WR_RDMA_READ, sys::IBV_SEND_INLINE),
            Errno::INVALID,
        ),
        (with_sges(send(0), &SGES), Errno::INVALID),
        (counted(-1), Errno::INVALID),
        (counted(1), Errno::INVALID),
    ] {
        let fixture = TestDevice::new();
        let qp = fixture.rc(QPN);
        qp.sends.ask_for_doorbell();
        assert_eq!(qp.post_send(&mut [send(1), bad, send(3)]), Err((1, errno)));
        assert_eq!(qp.sends.driver_index(), 1);
        assert_eq!(fixture.take_doorbell(abi::CNUAS_DOORBELL_SEND), Some(QPN));
    }
}

#[test]
fn a_full_queue_has_room_again_once_a_completion_is_polled() {
    let fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    let full = Err((DEPTH as usize, Errno::NO_ROOM));
    assert_eq!(qp.post_send(&mut [0, 1, 2, 3, 4].map(send)), full);
    assert_eq!(qp.post_receive(&mut [0, 1, 2, 3, 4].map(receive)), full);

    fixture.cq.push(qp.sent(1));
    assert_eq!(qp.send(4), Err(Errno::NO_ROOM));
    assert_eq!(fixture.cq.drain(), [1]);
    let posted = qp.post_send(&mut [4, 5, 6].map(send));
    assert_eq!(posted, Err((2, Errno::NO_ROOM)));
}

#[test]
fn the_state_decides_what_may_be_posted() {
    let roomy = sys::ibv_qp_cap {
        max_recv_wr: 8,
        ..SMALL
    };
    let qp = TestDevice::new()
        .create(QPN, sys::IBV_QPT_RC, roomy)
        .unwrap();
    let (open, closed) = (Ok(()), Err(Errno::INVALID));
    assert_eq!((qp.send(0), qp.receive(0)), (closed, closed));
    for (state, expected) in [
        (sys::IBV_QPS_INIT, (closed, open)),
        (sys::IBV_QPS_RTR, (closed, open)),
        (sys::IBV_QPS_RTS, (open, open)),
        (sys::IBV_QPS_SQD, (open, open)),
        (sys::IBV_QPS_ERR, (open, open)),
        (sys::IBV_QPS_RESET, (closed, closed)),
    ] {
        qp.enter(state);
        assert_eq!((qp.send(0), qp.receive(0)), expected, "state {state}");
    }
}

#[test]
fn the_state_follows_the_kernel() {
    let qp = TestDevice::new()
        .create(QPN, sys::IBV_QPT_RC, SMALL)
        .unwrap();
    let refused = Err(Errno::INVALID);
    assert_eq!(
        qp.state().modify(Some(sys::IBV_QPS_RTS), || refused),
        refused
    );
    assert_eq!(qp.send(0), refused);

    qp.enter(sys::IBV_QPS_RTR);
    qp.state().query(|| Ok(sys::IBV_QPS_ERR)).unwrap();
    assert_eq!(qp.send(0), Ok(()));
}

#[test]
fn each_queue_rings_its_own_doorbell_once_when_asked() {
    let fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    let post_both = || {
        qp.send(0).and(qp.receive(0)).unwrap();
        [abi::CNUAS_DOORBELL_SEND, abi::CNUAS_DOORBELL_RECEIVE].map(|it| fixture.take_doorbell(it))
    };
    qp.sends.ask_for_doorbell();
    assert_eq!(post_both(), [Some(QPN), None]);
    assert_eq!(post_both(), [None, None]);
    qp.receives.ask_for_doorbell();
    assert_eq!(post_both(), [None, Some(QPN)]);
}
