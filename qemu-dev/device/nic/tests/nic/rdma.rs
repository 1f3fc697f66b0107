// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work requests from ring to wire to ring. The transport's own tests cover the protocol.

use crate::verbs::*;
use cnuas_nic::Bus;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::{control, Arm, Consumer, Geometry, Memory};
use cnuas_wire::Time;
use std::net::Ipv4Addr;
use std::time::Duration;

fn pair() -> (Verbs, Qp, Verbs, Qp) {
    let (mut a, mut b) = (Verbs::open(1), Verbs::open(2));
    let (ours, theirs) = (a.rc(2, 0, b.address()), b.rc(2, 0, a.address()));
    (a, ours, b, theirs)
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|n| (n % 251) as u8 + 1).collect()
}

#[test]
fn a_write_and_a_read_cross_scattered_pages() {
    let (mut a, mut qp, mut b, _) = pair();
    let data = pattern(6000);
    a.region.write_bytes(START, &data);
    let write = cnuas_send_wqe {
        remote_address: IOVA + 3001,
        ..wqe(CNUAS_WR_RDMA_WRITE)
    };
    a.send(
        &mut qp,
        1,
        write,
        &[sge(0, 1), sge(1, 4500), sge(4501, 1499)],
    );
    a.send(
        &mut qp,
        2,
        cnuas_send_wqe {
            opcode: CNUAS_WR_RDMA_READ,
            ..write
        },
        &[sge(8000, 6000)],
    );
    a.driver.exchange(&mut b.driver);
    assert_eq!(a.poll(&mut qp), [(1, OK), (2, OK)]);
    let guarded = [&[0][..], &data, &[0]].concat();
    assert_eq!(b.region.bytes(START + 3000..START + 9002), guarded);
    assert_eq!(a.region.bytes(START + 7999..START + 14_001), guarded);
}

#[test]
fn an_inline_send_delivers_its_immediate_data() {
    let (mut a, mut ours, mut b, mut theirs) = pair();
    b.receive(&mut theirs, 1, &[sge(0, 100)]);
    let send = cnuas_send_wqe {
        immediate: 0x0102_0304,
        ..wqe(CNUAS_WR_SEND_WITH_IMM)
    };
    ours.send
        .post_inline(1, send, [&b"in"[..], b"line"])
        .unwrap();
    a.publish(&mut ours.send, CNUAS_DOORBELL_SEND, 2);
    a.driver.exchange(&mut b.driver);
    let expected = cnuas_cqe {
        qpn: 2,
        opcode: CNUAS_WC_RECV,
        flags: CNUAS_CQE_WITH_IMM,
        byte_length: 6,
        immediate: 0x0102_0304,
        ..Default::default()
    };
    assert_eq!(b.cq.pop(), Some(expected));
    assert_eq!(b.region.bytes(START..START + 7), b"inline\0");
}

#[test]
fn a_burst_takes_one_doorbell_and_loops_back_unseen() {
    let (mut verbs, mut qp) = looped(0);
    for round in 0..20 {
        let doorbells = (0..10).filter(|&n| {
            let flags = if n == 9 { CNUAS_SEND_SIGNALED } else { 0 };
            verbs.send(
                &mut qp,
                round,
                cnuas_send_wqe {
                    flags,
                    ..wqe(CNUAS_WR_RDMA_WRITE)
                },
                &[sge(8, 8)],
            )
        });
        assert_eq!(doorbells.count(), 1);
        assert_eq!(verbs.driver.drain(), []);
        assert_eq!(verbs.poll(&mut qp), [(round, OK)]);
    }
    assert_eq!(qp.send.ring().outstanding(), 0);
}

#[test]
fn moderation_saves_doorbells_and_loses_no_request() {
    let (mut verbs, mut qp) = looped(0);
    verbs.driver.nic = verbs.driver.nic.with_moderation();
    let (mut random, mut doorbells, mut completed) = (fastrand::Rng::with_seed(1), 0, 0);
    let write = cnuas_send_wqe {
        flags: CNUAS_SEND_SIGNALED,
        ..wqe(CNUAS_WR_RDMA_WRITE)
    };
    for id in 0..10_000 {
        // A doorbell costs the program time, and now and then it pauses.
        let has_rung = verbs.send(&mut qp, id, write, &[sge(8, 8)]);
        let pauses = random.u16(..500) == 0 || id == 9_999;
        doorbells += u32::from(has_rung);
        verbs.driver.drain();
        let time = if pauses {
            1000
        } else if has_rung {
            10
        } else {
            4
        };
        verbs.driver.now += Duration::from_micros(time);
        if verbs
            .driver
            .nic
            .deadline()
            .is_some_and(|it| it <= verbs.driver.now)
        {
            verbs.driver.nic.service(verbs.driver.now);
            verbs.driver.drain();
        }
        completed += verbs.poll(&mut qp).len() as u64;
        assert!(!pauses || completed == id + 1);
    }
    assert!(doorbells < 5_000, "{doorbells}");
}

#[test]
fn a_command_does_not_overtake_a_moderated_request() {
    let (mut verbs, mut qp) = looped(CNUAS_QP_SIGNAL_ALL);
    verbs.driver.nic = verbs.driver.nic.with_moderation();
    while verbs.send(&mut qp, 1, wqe(CNUAS_WR_RDMA_WRITE), &[]) {
        verbs.driver.drain();
        assert_eq!(verbs.poll(&mut qp), [(1, OK)]);
    }
    assert!(!verbs.driver.nic.has_frames());
    verbs.driver.write_register(CNUAS_REG_COMMAND_DOORBELL, 0);
    assert!(verbs.driver.nic.has_frames());
}

#[test]
fn another_contexts_doorbell_moves_nothing() {
    let (mut verbs, mut qp) = looped(0);
    qp.send.post_send(1, wqe(CNUAS_WR_RDMA_WRITE), []).unwrap();
    qp.send
        .publish(|| verbs.doorbell(CONTEXT + 1, CNUAS_DOORBELL_SEND, 2));
    assert!(!verbs.driver.nic.has_frames());
    verbs.doorbell(CONTEXT, CNUAS_DOORBELL_SEND, 2);
    verbs.driver.drain();
    assert_eq!(verbs.poll(&mut qp), [(1, OK)]);
}

#[test]
fn only_a_privileged_queue_pair_may_use_the_dma_key() {
    for (flags, status, landed) in [
        (CNUAS_QP_PRIVILEGED, OK, b"bus"),
        (0, CNUAS_WC_LOC_PROT_ERR, &[0; 3]),
    ] {
        let (mut verbs, mut qp) = looped(flags);
        let address = verbs.driver.machine.allocate(3);
        verbs.driver.machine.write(address, b"bus").unwrap();
        let source = cnuas_sge {
            address,
            length: 3,
            lkey: CNUAS_DMA_KEY,
        };
        verbs.send(&mut qp, 1, wqe(CNUAS_WR_RDMA_WRITE), &[source]);
        verbs.driver.drain();
        assert_eq!(verbs.poll(&mut qp), [(1, status)]);
        assert_eq!(verbs.region.bytes(START..START + 3), landed);
    }
}

#[test]
fn a_solicited_arm_waits_for_a_solicited_completion() {
    let (mut a, mut ours, mut b, mut theirs) = pair();
    let mut events_of_a_send = |arms: &[Arm], flags| {
        arms.iter().for_each(|&arm| _ = b.cq.arm(arm));
        b.receive(&mut theirs, 1, &[]);
        a.send(
            &mut ours,
            1,
            cnuas_send_wqe {
                flags,
                ..wqe(CNUAS_WR_SEND)
            },
            &[],
        );
        a.driver.exchange(&mut b.driver);
        b.driver.events()
    };
    let one = [event(CNUAS_EVENT_COMPLETION, CQN)];
    assert_eq!(events_of_a_send(&[Arm::Solicited], 0), []);
    assert_eq!(events_of_a_send(&[], CNUAS_SEND_SOLICITED), one);
    assert_eq!(events_of_a_send(&[Arm::Next, Arm::Solicited], 0), one);
    assert_eq!(events_of_a_send(&[], CNUAS_SEND_SOLICITED), []);
}

#[test]
fn a_malformed_request_fails_its_queue_pair() {
    let good = wqe(CNUAS_WR_SEND);
    for bad in [
        cnuas_send_wqe {
            opcode: 0x7f,
            ..good
        },
        cnuas_send_wqe {
            flags: 1 << 20,
            ..good
        },
        cnuas_send_wqe {
            reserved: [0, 1, 0],
            ..good
        },
        cnuas_send_wqe { num_sge: 4, ..good },
        cnuas_send_wqe {
            flags: CNUAS_SEND_INLINE,
            inline_length: 49,
            ..good
        },
    ] {
        let (mut verbs, mut qp) = looped(0);
        verbs.send(&mut qp, 1, good, &[]);
        qp.send.ring().memory().clone().write(control::SIZE, &bad);
        verbs.driver.drain();
        assert_eq!(
            verbs.poll(&mut qp),
            [(1, CNUAS_WC_LOC_QP_OP_ERR)],
            "{bad:?}"
        );
        assert_eq!(verbs.query(2).state, CNUAS_QPS_ERROR);
    }
}

#[test]
fn an_impossible_index_is_fatal_to_its_queue_pair() {
    let (mut verbs, qp) = looped(0);
    qp.send
        .ring()
        .memory()
        .clone()
        .store(control::DRIVER_INDEX, 65);
    verbs.doorbell(CONTEXT, CNUAS_DOORBELL_SEND, 2);
    verbs.driver.drain();
    assert_eq!(verbs.driver.events(), [event(CNUAS_EVENT_QP_FATAL, 2)]);
    assert_eq!(verbs.query(2).state, CNUAS_QPS_ERROR);
}

#[test]
fn an_overrun_is_reported_and_overwrites_nothing() {
    let (mut verbs, mut qp) = looped(0);
    for wr_id in 0..=CQ_ENTRIES {
        verbs.send(&mut qp, wr_id.into(), wqe(CNUAS_WR_RDMA_WRITE), &[]);
    }
    verbs.driver.drain();
    assert_eq!(
        verbs.driver.events(),
        [
            event(CNUAS_EVENT_CQ_ERROR, CQN),
            event(CNUAS_EVENT_QP_FATAL, 2)
        ]
    );
    assert!(verbs
        .poll(&mut qp)
        .into_iter()
        .eq((0..CQ_ENTRIES.into()).map(|wr_id| (wr_id, OK))));
}

#[test]
fn a_failed_queue_pair_flushes_and_works_again_after_a_reset() {
    let (mut verbs, mut qp) = looped(0);
    assert!(!verbs.receive(&mut qp, 1, &[]));
    verbs
        .modify(2, CNUAS_QPS_ERROR, 0, Default::default())
        .unwrap();
    assert_eq!(verbs.poll(&mut qp), [(1, CNUAS_WC_WR_FLUSH_ERR)]);
    assert!(verbs.receive(&mut qp, 2, &[]));
    verbs.driver.drain();
    verbs.send(&mut qp, 3, wqe(CNUAS_WR_SEND), &[]);
    verbs.driver.drain();
    assert_eq!(
        verbs.poll(&mut qp),
        [2, 3].map(|wr_id| (wr_id, CNUAS_WC_WR_FLUSH_ERR))
    );

    verbs
        .modify(2, CNUAS_QPS_RESET, 0, Default::default())
        .unwrap();
    qp.send.reset();
    qp.receive.reset();
    verbs.connect(2, verbs.address());
    verbs.receive(&mut qp, 4, &[]);
    verbs.send(&mut qp, 5, wqe(CNUAS_WR_SEND), &[]);
    verbs.driver.drain();
    assert_eq!(verbs.poll(&mut qp), [(4, OK), (5, OK)]);
}

#[test]
fn a_datagram_needs_a_valid_handle_of_its_own_pd() {
    for (ah, valid, pd, arrives) in [
        (3, 1, PD, true),
        (3, 0, PD, false),
        (3, 1, 0, false),
        (4, 1, PD, false),
    ] {
        let (mut a, mut b) = (Verbs::open(1), Verbs::open(2));
        let (mut ours, mut theirs) = (a.ud(2), b.ud(9));
        let entry = cnuas_ah {
            valid,
            pd,
            vector: b.address(),
        };
        a.ah_table
            .write(ah as usize * size_of::<cnuas_ah>(), &entry);
        b.receive(&mut theirs, 1, &[sge(0, 50)]);
        let send = cnuas_send_wqe {
            ah,
            remote_qpn: 9,
            remote_qkey: QKEY,
            ..wqe(CNUAS_WR_SEND)
        };
        a.send(&mut ours, 1, send, &[sge(0, 10)]);
        a.driver.exchange(&mut b.driver);

        let expected = cnuas_cqe {
            qpn: 9,
            opcode: CNUAS_WC_RECV,
            flags: CNUAS_CQE_GRH | CNUAS_CQE_IPV4,
            byte_length: 50,
            source_qpn: 2,
            source_mac: a.driver.mac,
            ..Default::default()
        };
        assert_eq!(b.cq.pop(), arrives.then_some(expected));
        assert_eq!(
            a.poll(&mut ours),
            [(1, if arrives { OK } else { CNUAS_WC_LOC_QP_OP_ERR })]
        );
    }
}

#[test]
fn atomics_return_the_old_value() {
    let (mut verbs, mut qp) = looped(0);
    let at_word = |opcode, swap_add, compare| cnuas_send_wqe {
        remote_address: IOVA + 3,
        swap_add,
        compare,
        ..wqe(opcode)
    };
    verbs.send(&mut qp, 1, at_word(CNUAS_WR_FETCH_ADD, 5, 0), &[sge(11, 8)]);
    verbs.send(
        &mut qp,
        2,
        at_word(CNUAS_WR_COMPARE_SWAP, 9, 5),
        &[sge(19, 8)],
    );
    verbs.driver.drain();
    assert_eq!(verbs.poll(&mut qp), [(1, OK), (2, OK)]);
    assert_eq!(verbs.region.read::<[u64; 3]>(START + 3), [9, 0, 5]);
}

#[test]
fn a_completion_and_the_clock_tell_the_same_time() {
    let (mut verbs, mut qp) = looped(0);
    let now = Time::from_nanos(0x12_3456_789a);
    verbs.send(&mut qp, 1, wqe(CNUAS_WR_RDMA_WRITE), &[]);
    verbs.driver.nic.transmit(now);
    let mut clock = [0; 8];
    verbs.driver.nic.read_bar(
        2,
        (CNUAS_PAGE_SIZE + CNUAS_DOORBELL_CLOCK).into(),
        &mut clock,
    );
    assert_eq!(
        [verbs.cq.pop().unwrap().timestamp, u64::from_le_bytes(clock)],
        [now.as_nanos(); 2]
    );
}

#[test]
fn a_resized_cq_keeps_its_entries_and_stays_armed() {
    let (mut verbs, mut qp) = looped(0);
    let mut write = |verbs: &mut Verbs, wr_id| {
        verbs.send(&mut qp, wr_id, wqe(CNUAS_WR_RDMA_WRITE), &[]);
        verbs.driver.drain();
    };
    let resize = |verbs: &mut Verbs, entries| {
        let geometry = Geometry::of::<cnuas_cqe>(entries).unwrap();
        let (buffer, ring) = verbs.driver.ring(geometry);
        let outcome = verbs.driver.run(
            CNUAS_CMD_RESIZE_CQ,
            cnuas_resize_cq {
                cqn: CQN,
                reserved: 0,
                ring,
            },
        );
        outcome.map(|()| verbs.cq = Consumer::new(buffer, geometry))
    };
    (0..4).for_each(|wr_id| write(&mut verbs, wr_id));
    verbs.cq.pop().unwrap();
    verbs.cq.arm(Arm::Next);
    assert_eq!(resize(&mut verbs, 2), Err(CNUAS_STATUS_INVALID));
    assert_eq!(resize(&mut verbs, 4), Ok(()));
    assert_eq!(resize(&mut verbs, 64), Ok(()));
    (4..6).for_each(|wr_id| write(&mut verbs, wr_id));
    assert_eq!(verbs.driver.events(), [event(CNUAS_EVENT_COMPLETION, CQN)]);
    assert_eq!(
        verbs.poll(&mut qp),
        [1, 2, 3, 4, 5].map(|wr_id| (wr_id, OK))
    );
}

#[test]
fn a_datagram_for_a_group_reaches_members_here_and_there() {
    let group = Ipv4Addr::new(239, 1, 2, 3).to_ipv6_mapped().octets();
    let [mut a, mut b] = [1, 2].map(|host| {
        let mut verbs = Verbs::open(host);
        let mut qp = verbs.ud(2);
        let member = cnuas_multicast {
            qpn: 2,
            gid: group,
            ..Default::default()
        };
        verbs
            .driver
            .run(CNUAS_CMD_ATTACH_MULTICAST, member)
            .unwrap();
        verbs.receive(&mut qp, 7, &[sge(0, 50)]);
        (verbs, qp)
    });
    let vector = cnuas_address_vector {
        dgid: group,
        ..a.0.address()
    };
    a.0.ah_table.write(
        0,
        &cnuas_ah {
            valid: 1,
            pd: PD,
            vector,
        },
    );
    let send = cnuas_send_wqe {
        flags: 0,
        remote_qpn: 0xff_ffff,
        remote_qkey: QKEY,
        ..wqe(CNUAS_WR_SEND)
    };
    a.0.send(&mut a.1, 1, send, &[]);
    a.0.driver.exchange(&mut b.0.driver);
    for (mut verbs, mut qp) in [a, b] {
        assert_eq!(verbs.poll(&mut qp), [(7, OK)]);
        let counters: cnuas_rdma_counters = verbs
            .driver
            .query(CNUAS_CMD_QUERY_RDMA_COUNTERS, ())
            .unwrap();
        assert_eq!(counters.received_packets, 1);
    }
}
