// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Atomics, invalidation, binds, and the transports other than RC.

use super::*;
use cnuas_uapi::abi::{cnuas_bind_segment, cnuas_send_wqe};

fn request(opcode: u32) -> sys::ibv_send_wr {
    sys::ibv_send_wr { opcode, ..send(0) }
}

fn posted(qp_type: u32, wr: sys::ibv_send_wr) -> Result<cnuas_send_wqe> {
    let qp = TestDevice::new().ready(QPN, qp_type);
    qp.post_send(&mut [wr]).map_err(|(_, errno)| errno)?;
    Ok(qp.sends.entry(0, 0))
}

#[test]
fn an_atomic_carries_its_operands_and_is_never_inline() {
    for (verb, opcode, compare, swap_add) in [
        (
            sys::IBV_WR_ATOMIC_CMP_AND_SWP,
            abi::CNUAS_WR_COMPARE_SWAP,
            3,
            4,
        ),
        (
            sys::IBV_WR_ATOMIC_FETCH_AND_ADD,
            abi::CNUAS_WR_FETCH_ADD,
            0,
            3,
        ),
    ] {
        let mut wr = request(verb);
        (wr.wr.atomic.remote_addr, wr.wr.atomic.rkey) = (1, 2);
        (wr.wr.atomic.compare_add, wr.wr.atomic.swap) = (3, 4);
        wr.qp_type.xrc.remote_srqn = 5;
        for (qp_type, remote_qpn) in [(sys::IBV_QPT_RC, 0), (sys::IBV_QPT_XRC_SEND, 5)] {
            let expected = cnuas_send_wqe {
                opcode,
                remote_address: 1,
                rkey: 2,
                compare,
                swap_add,
                remote_qpn,
                ..Default::default()
            };
            assert_eq!(posted(qp_type, wr), Ok(expected));
        }
        wr.send_flags = sys::IBV_SEND_INLINE;
        assert_eq!(posted(sys::IBV_QPT_RC, wr), Err(Errno::INVALID));
    }
}

#[test]
fn an_invalidate_carries_its_key_and_a_local_one_has_no_data() {
    for (verb, opcode, flags) in [
        (
            sys::IBV_WR_SEND_WITH_INV,
            abi::CNUAS_WR_SEND_WITH_INV,
            abi::CNUAS_SEND_INLINE,
        ),
        (sys::IBV_WR_LOCAL_INV, abi::CNUAS_WR_LOCAL_INV, 0),
    ] {
        let mut wr = request(verb);
        wr.send_flags = sys::IBV_SEND_INLINE;
        wr.__bindgen_anon_1.invalidate_rkey = 0x1234;
        let expected = cnuas_send_wqe {
            opcode,
            flags,
            immediate: 0x1234,
            ..Default::default()
        };
        assert_eq!(posted(sys::IBV_QPT_RC, wr), Ok(expected));
    }
}

#[test]
fn each_opcode_needs_its_transport() {
    let invalid = Err(Errno::INVALID);
    for (opcode, on_uc) in [
        (sys::IBV_WR_RDMA_WRITE_WITH_IMM, Ok(())),
        (sys::IBV_WR_RDMA_READ, invalid),
        (sys::IBV_WR_ATOMIC_CMP_AND_SWP, invalid),
        (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, invalid),
        (sys::IBV_WR_LOCAL_INV, Ok(())),
        (sys::IBV_WR_SEND_WITH_INV, Ok(())),
        (sys::IBV_WR_BIND_MW, Ok(())),
    ] {
        let check = |qp_type| Service::new(qp_type)?.check(opcode, 0);
        assert_eq!(check(sys::IBV_QPT_RC), Ok(()));
        assert_eq!(check(sys::IBV_QPT_UC), on_uc);
        assert_eq!(check(sys::IBV_QPT_UD), invalid);
    }
}

#[test]
fn a_window_of_type_1_gets_the_next_tag_when_its_bind_is_posted() {
    let qp = TestDevice::new().rc(QPN);
    let (mut mr, mut mw) = (region(), window(sys::IBV_MW_TYPE_1));
    let mut bind = sys::ibv_mw_bind {
        wr_id: 0,
        send_flags: sys::IBV_SEND_SIGNALED,
        bind_info: range(&mut mr),
    };
    qp.bind(&mut mw, bind).unwrap();
    assert_eq!(mw.rkey, BINDING.new_key);
    let wqe: cnuas_send_wqe = qp.sends.entry(0, 0);
    assert_eq!(
        (wqe.opcode, wqe.flags),
        (abi::CNUAS_WR_BIND_MW, abi::CNUAS_SEND_SIGNALED)
    );
    assert_eq!(
        qp.sends.entry::<cnuas_bind_segment>(0, SEND_HEADER),
        BINDING
    );

    bind.bind_info = sys::ibv_mw_bind_info::default();
    qp.bind(&mut mw, bind).unwrap();
    assert_eq!((qp.sends.driver_index(), mw.rkey), (2, BINDING.new_key + 1));

    qp.enter(sys::IBV_QPS_RESET);
    assert_eq!(qp.bind(&mut mw, bind), Err(Errno::INVALID));
    assert_eq!(mw.rkey, BINDING.new_key + 1);
}

#[test]
fn a_posted_bind_needs_a_window_of_type_2_a_region_and_known_rights() {
    let qp = TestDevice::new().rc(QPN);
    let (mut mr, [mut first, mut second]) = (region(), [1, 2].map(window));
    let bind = |mw, range| {
        let mut wr = request(sys::IBV_WR_BIND_MW);
        wr.__bindgen_anon_2.bind_mw.mw = mw;
        wr.__bindgen_anon_2.bind_mw.rkey = BINDING.new_key;
        wr.__bindgen_anon_2.bind_mw.bind_info = range;
        qp.post_send(&mut [wr]).map_err(|(_, errno)| errno)
    };
    let good = range(&mut mr);
    let no_region = sys::ibv_mw_bind_info {
        mr: std::ptr::null_mut(),
        ..good
    };
    let paged = sys::ibv_mw_bind_info {
        mw_access_flags: sys::IBV_ACCESS_ON_DEMAND,
        ..good
    };
    assert_eq!(bind(std::ptr::null_mut(), good), Err(Errno::INVALID));
    assert_eq!(bind(&raw mut first, good), Err(Errno::INVALID));
    assert_eq!(bind(&raw mut second, no_region), Err(Errno::INVALID));
    assert_eq!(bind(&raw mut second, paged), Err(Errno::UNSUPPORTED));
    assert_eq!(bind(&raw mut second, good), Ok(()));
    assert_eq!(
        qp.sends.entry::<cnuas_bind_segment>(0, SEND_HEADER),
        BINDING
    );
}
