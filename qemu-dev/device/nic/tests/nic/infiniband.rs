// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's link layer: addresses, partitions, lanes, credits and port states.

use crate::driver::Driver;
use crate::verbs::*;
use cnuas_ib_mad::{Layout, Mad, PkeyTable, PortInfo, PortState, SlToVlTable, Smp, Status};
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::Memory;
use cnuas_wire::infiniband::{Envelope, FlowControl, Vl};
use cnuas_wire::{Frame, Gid, Guid, Kind, Layer, Lid, MacAddr, Pkey};

const SIZES: Sizes = Sizes {
    completions: 64,
    handles: 4,
    region: LENGTH,
};

/// Hands the agents a request as `process_mad` does, and returns the outcome and the response.
pub fn process(driver: &mut Driver, flags: u32, mad: impl Into<Mad>) -> (u32, Mad) {
    let request = cnuas_local_mad {
        flags,
        reserved: 0,
        mad: mad.into().to_bytes(),
    };
    let answer: cnuas_mad_answer = driver.query(CNUAS_CMD_PROCESS_MAD, request).unwrap();
    (answer.outcome, Mad::read(&answer.mad))
}

pub fn set(driver: &mut Driver, smp: Smp) {
    let (outcome, response) = process(driver, 0, smp);
    assert_eq!((outcome, response.status), (CNUAS_MAD_ANSWERED, Status::OK));
}

pub fn port_info(driver: &mut Driver) -> PortInfo {
    let (_, response) = process(driver, CNUAS_MAD_IGNORE_MKEY, Smp::get::<PortInfo>(0));
    Smp::from(response).data()
}

pub fn change_port(driver: &mut Driver, change: impl FnOnce(&mut PortInfo)) {
    let mut info = port_info(driver).unchanged();
    change(&mut info);
    set(driver, Smp::set(0, &info));
}

pub fn set_pkeys(driver: &mut Driver, pkeys: &[u16]) {
    let mut table = PkeyTable::default();
    for (entry, &pkey) in table.pkeys.iter_mut().zip(pkeys) {
        *entry = Pkey(pkey);
    }
    set(driver, Smp::set(0, &table));
}

/// Lets a lane send until it has used `blocks` of 64 bytes.
pub fn grant(driver: &mut Driver, vl: u8, blocks: u16) {
    let packet = FlowControl {
        init: false,
        vl: Vl(vl),
        total_sent: 0,
        credit_limit: blocks,
    };
    driver.nic.receive(&packet.frame().unwrap(), driver.now);
}

/// The packets that an adapter sends until it is idle, without those of flow control.
pub fn packets(driver: &mut Driver) -> Vec<Frame> {
    let mut frames = driver.drain();
    frames.retain(|frame| frame.kind() == Kind::InfiniBand);
    frames
}

/// An adapter whose port is in Init.
pub fn unmanaged(host: u8) -> Verbs {
    let mut driver = Driver::probe(host);
    driver.nic.set_layer(Layer::InfiniBand);
    driver.nic.set_link(true);
    Verbs::start(driver, SIZES)
}

/// An active adapter with the four LIDs from `4 * host`, and credit on every lane.
pub fn active(host: u8) -> Verbs {
    let mut verbs = unmanaged(host);
    for state in [PortState::ARMED, PortState::ACTIVE] {
        change_port(&mut verbs.driver, |info| {
            (info.lid, info.lmc, info.state) = (Lid(4 * u16::from(host)), 2, state);
        });
    }
    (0..8).for_each(|vl| grant(&mut verbs.driver, vl, 2048));
    verbs
}

pub fn to(dlid: u16) -> cnuas_address_vector {
    cnuas_address_vector {
        dlid,
        ..Default::default()
    }
}

fn globally(dgid: Gid, vector: cnuas_address_vector) -> cnuas_address_vector {
    cnuas_address_vector {
        dgid: dgid.0,
        flags: CNUAS_VECTOR_GRH as u8,
        ..vector
    }
}

fn gid_of(verbs: &Verbs) -> Gid {
    Gid::new(Gid::DEFAULT_PREFIX, Guid::from(MacAddr(verbs.driver.mac)))
}

/// Posts a datagram of the region's first `length` bytes, with handle 0 set to `vector`.
pub fn post(
    verbs: &mut Verbs,
    qp: &mut Qp,
    vector: cnuas_address_vector,
    send: cnuas_send_wqe,
    length: u32,
) {
    verbs.ah_table.write(
        0,
        &cnuas_ah {
            valid: 1,
            pd: PD,
            vector,
        },
    );
    verbs.send(qp, 0, send, &[sge(0, length)]);
}

pub fn datagram(remote_qpn: u32) -> cnuas_send_wqe {
    cnuas_send_wqe {
        remote_qpn,
        remote_qkey: QKEY,
        ..wqe(CNUAS_WR_SEND)
    }
}

#[test]
fn a_datagram_names_its_way_and_leaves_room_for_a_grh() {
    for is_global in [false, true] {
        let (mut a, mut b) = (active(1), active(2));
        let (mut ours, mut theirs) = (a.ud(2), b.ud(9));
        let mut vector = cnuas_address_vector {
            sl: 11,
            path_bits: 0xff,
            ..to(10)
        };
        if is_global {
            vector = globally(gid_of(&b), vector);
        }
        a.region.write_bytes(START, b"hello");
        b.receive(&mut theirs, 1, &[sge(0, 45)]);
        post(&mut a, &mut ours, vector, datagram(9), 5);
        a.driver.exchange(&mut b.driver);

        let expected = cnuas_cqe {
            qpn: 9,
            opcode: CNUAS_WC_RECV,
            flags: if is_global { CNUAS_CQE_GRH } else { 0 },
            byte_length: 45,
            source_qpn: 2,
            slid: 7,
            sl: 11,
            dlid_path_bits: 2,
            ..Default::default()
        };
        assert_eq!(b.cq.pop(), Some(expected));
        let source = if is_global { gid_of(&a).0 } else { [0; 16] };
        assert_eq!(b.region.bytes(START + 8..START + 24), source);
        assert_eq!(b.region.bytes(START + 40..START + 45), b"hello");
    }
}

#[test]
fn a_packet_for_another_address_is_dropped() {
    let (mut a, mut b) = (active(1), active(2));
    let (mut ours, mut theirs) = (a.ud(2), b.ud(9));
    b.receive(&mut theirs, 1, &[sge(0, 45)]);
    for vector in [to(12), to(0xffff), globally(gid_of(&a), to(8))] {
        post(&mut a, &mut ours, vector, datagram(9), 5);
        a.driver.exchange(&mut b.driver);
    }
    assert_eq!(b.cq.pop(), None);
    assert_eq!(b.driver.nic.summary().counters.drops.wrong_address, 3);
}

#[test]
fn a_connection_hears_only_its_peer_and_loops_back_to_itself() {
    let (mut a, mut b) = (active(1), active(2));
    let mut ours = a.rc(2, 0, to(8));
    b.rc(2, 0, to(5));
    a.send(&mut ours, 1, wqe(CNUAS_WR_RDMA_WRITE), &[sge(0, 8)]);
    a.driver.exchange(&mut b.driver);
    assert_eq!(b.driver.nic.summary().counters.drops.wrong_address, 1);

    let mut looped = a.rc(3, 0, to(4));
    a.send(&mut looped, 2, wqe(CNUAS_WR_RDMA_WRITE), &[sge(5000, 3000)]);
    assert_eq!(packets(&mut a.driver), []);
    assert_eq!(a.poll(&mut looped), [(2, OK)]);
}

#[test]
fn partitions_keep_queue_pairs_apart_and_count_why() {
    for (own, peer, arrives) in [
        (0x8001, 0x8001, true),
        (0x0001, 0x8001, true),
        (0x0001, 0x0001, false),
        (0x8001, 0x8002, false),
    ] {
        let (mut a, mut b) = (active(1), active(2));
        let (mut ours, _) = (a.rc(2, 0, to(8)), b.rc(2, 0, to(4)));
        // The P_Key table changes while the queue pairs exist, and then also holds the other queue
        // pair's key.
        set_pkeys(&mut a.driver, &[own, peer]);
        set_pkeys(&mut b.driver, &[peer, own]);
        a.send(&mut ours, 1, wqe(CNUAS_WR_RDMA_WRITE), &[sge(0, 8)]);
        a.driver.exchange(&mut b.driver);
        assert_eq!(a.poll(&mut ours).len(), usize::from(arrives));
        assert_eq!(
            port_info(&mut b.driver).p_key_violations,
            u16::from(!arrives)
        );
        let words = format!("its P_Key {own:#06x} does not match {peer:#06x}");
        let error = b.driver.nic.queue_pairs_from(0).next().unwrap().last_error;
        assert_eq!(error.is_some_and(|error| error.ends_with(&words)), !arrives);
    }
}

#[test]
fn a_group_is_its_mgid_and_its_mlid_together() {
    let (mut a, mut b) = (active(1), active(2));
    let (mut ours, mut theirs) = (a.ud(2), b.ud(9));
    let group = Gid::new(0xff12 << 48, Guid(7));
    for (verbs, qp) in [(&mut a, &mut ours), (&mut b, &mut theirs)] {
        let member = |lid| cnuas_multicast {
            qpn: qp.qpn,
            lid,
            reserved: 0,
            gid: group.0,
        };
        let mut attach = |lid| verbs.driver.run(CNUAS_CMD_ATTACH_MULTICAST, member(lid));
        assert_eq!(
            (attach(4), attach(0xc001)),
            (Err(CNUAS_STATUS_INVALID), Ok(()))
        );
        verbs.receive(qp, 7, &[sge(100, 45)]);
    }
    let other = Gid::new(0xff12 << 48, Guid(8));
    for (gid, mlid, arrives) in [
        (other, 0xc001, false),
        (group, 0xc002, false),
        (group, 0xc001, true),
    ] {
        post(
            &mut a,
            &mut ours,
            globally(gid, to(mlid)),
            datagram(0xff_ffff),
            5,
        );
        a.driver.exchange(&mut b.driver);
        assert_eq!(b.poll(&mut theirs).contains(&(7, OK)), arrives);
        assert_eq!(a.poll(&mut ours).contains(&(7, OK)), arrives);
    }
}

#[test]
fn a_lane_without_credit_holds_only_itself_and_runs_no_timer() {
    let mut a = active(1);
    grant(&mut a.driver, 1, 0);
    let [mut held, mut free] =
        [(2, 1), (3, 2)].map(|(qpn, sl)| a.rc(qpn, 0, cnuas_address_vector { sl, ..to(8) }));
    let lanes = |a: &mut Verbs| -> Vec<u8> {
        let frames = packets(&mut a.driver);
        frames
            .iter()
            .map(|it| Envelope::parse(it).unwrap().route.vl.0)
            .collect()
    };
    a.send(&mut held, 1, wqe(CNUAS_WR_RDMA_WRITE), &[sge(0, 8)]);
    assert_eq!((lanes(&mut a), a.driver.nic.deadline()), (vec![], None));
    a.send(&mut free, 2, wqe(CNUAS_WR_RDMA_WRITE), &[sge(0, 8)]);
    assert_eq!(lanes(&mut a), [2]);

    set(
        &mut a.driver,
        Smp::set(0, &SlToVlTable { lanes: [Vl(5); 16] }),
    );
    assert_eq!(lanes(&mut a), [5]);
    set(
        &mut a.driver,
        Smp::set(
            0,
            &SlToVlTable {
                lanes: [Vl::MANAGEMENT; 16],
            },
        ),
    );
    a.send(&mut free, 3, wqe(CNUAS_WR_RDMA_WRITE), &[sge(0, 8)]);
    assert!(lanes(&mut a).is_empty());
    assert_eq!(a.driver.nic.summary().counters.drops.no_route, 1);
}

#[test]
fn a_datagram_waits_for_the_lane_of_its_own_handle() {
    let mut a = active(1);
    let mut qp = a.ud(2);
    grant(&mut a.driver, 0, 0);
    grant(&mut a.driver, 3, 0);
    post(
        &mut a,
        &mut qp,
        cnuas_address_vector { sl: 1, ..to(8) },
        datagram(9),
        5,
    );
    assert_eq!(
        (packets(&mut a.driver).len(), a.poll(&mut qp).len()),
        (1, 1)
    );
    post(
        &mut a,
        &mut qp,
        cnuas_address_vector { sl: 3, ..to(8) },
        datagram(9),
        5,
    );
    assert_eq!(
        (packets(&mut a.driver).len(), a.poll(&mut qp).len()),
        (0, 0)
    );
    a.modify(2, CNUAS_QPS_ERROR, 0, Default::default()).unwrap();
    assert_eq!(a.poll(&mut qp), [(0, CNUAS_WC_WR_FLUSH_ERR)]);
}

#[test]
fn data_arrives_once_the_port_is_armed_and_leaves_once_it_is_active() {
    let (mut a, mut b) = (active(1), unmanaged(2));
    let (mut ours, mut theirs) = (a.ud(2), b.ud(9));
    grant(&mut b.driver, 0, 2048);
    for (state, receives, sends) in [
        (PortState::NO_CHANGE, false, false),
        (PortState::ARMED, true, false),
        (PortState::ACTIVE, true, true),
    ] {
        change_port(&mut b.driver, |info| {
            (info.lid, info.state) = (Lid(8), state)
        });
        b.receive(&mut theirs, 7, &[sge(0, 45)]);
        post(&mut a, &mut ours, to(8), datagram(9), 5);
        a.driver.exchange(&mut b.driver);
        assert_eq!(b.poll(&mut theirs).len(), usize::from(receives));
        post(&mut b, &mut theirs, to(4), datagram(2), 5);
        assert_eq!(packets(&mut b.driver).len(), usize::from(sends));
        assert_eq!(b.poll(&mut theirs), [(0, OK)]);
    }
}

#[test]
fn no_damaged_packet_is_delivered() {
    let (mut a, mut b) = (active(1), active(2));
    let (mut ours, mut theirs) = (a.ud(2), b.ud(9));
    b.receive(&mut theirs, 7, &[sge(0, 45)]);
    post(
        &mut a,
        &mut ours,
        globally(gid_of(&b), to(8)),
        datagram(9),
        5,
    );
    let frame = packets(&mut a.driver).remove(0);
    for bit in 0..8 * frame.len() {
        let (mut flipped, mut short) = (frame.clone(), frame.clone());
        flipped[bit / 8] ^= 1 << (bit % 8);
        short.truncate(bit / 8);
        for damaged in [flipped, short] {
            b.driver.nic.receive(&damaged, b.driver.now);
        }
    }
    assert_eq!(b.cq.pop(), None);
    b.driver.nic.receive(&frame, b.driver.now);
    assert_eq!(b.poll(&mut theirs), [(7, OK)]);
}
