// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Unreliable datagrams, and the GSI queue pair.

use cnuas_wire::roce::{IpVersion, RoceVersion};
use cnuas_wire::VlanTag;

use crate::harness::Status::*;
use crate::harness::*;

pub const QKEY: Qkey = Qkey(0x1111_1111);

/// Creates a datagram queue pair that is ready to send.
pub fn create(node: &mut Node, qpn: Qpn) {
    create_on(node, qpn, None);
}

pub fn create_on(node: &mut Node, qpn: Qpn, srq: Option<Srqn>) {
    let is_gsi = qpn == Qpn::GSI;
    let config = QpConfig {
        kind: if is_gsi { QpKind::Gsi } else { QpKind::Ud },
        srq,
        ..Path::default().config
    };
    let init = QpChanges {
        pkey_index: Some(0),
        port: (!is_gsi).then_some(1),
        qkey: Some(QKEY),
        ..to_state(QpState::Init)
    };
    let ready_to_send = QpChanges {
        sq_psn: Some(Psn::new(0xff_ffff)),
        ..to_state(QpState::ReadyToSend)
    };
    let steps = [init, to_state(QpState::ReadyToReceive), ready_to_send];
    node.create(qpn, config, &steps);
}

pub fn pair() -> Sim {
    let mut sim = Sim::new();
    for qpn in [QP, Qpn::GSI] {
        create(&mut sim.a, qpn);
        create(&mut sim.b, qpn);
    }
    sim
}

/// A request that sends a datagram to `b`'s [`QP`]. `adjust` can change the destination.
pub fn datagram(sim: &mut Sim, length: u32, adjust: impl FnOnce(&mut Destination)) -> SendRequest {
    let mut destination = Destination {
        address: sim.b.address(0),
        pd: PD,
        qpn: QP,
        qkey: QKEY,
        pkey_index: 0,
    };
    adjust(&mut destination);
    SendRequest {
        destination: Some(destination),
        ..send(&[sim.a.filled(length)])
    }
}

pub fn post(sim: &mut Sim, length: u32, adjust: impl FnOnce(&mut Destination)) {
    let request = datagram(sim, length, adjust);
    sim.a.post(request);
    sim.run();
}

#[test]
fn a_datagram_arrives_behind_its_ip_header_and_names_its_sender() {
    for (gid_index, network, vlan) in [
        (0, IpVersion::Ipv4, None),
        (1, IpVersion::Ipv6, None),
        (2, IpVersion::Ipv4, Some(VlanTag::new(42, 0))),
    ] {
        let mut sim = pair();
        let (header, data) = (sim.b.filled(40), sim.b.zeroed(1024));
        sim.b.post_receive(&[header, data]);
        let address = sim.b.address(gid_index);
        post(&mut sim, 1024, |to| to.address = address);

        let (own, done) = (sim.a.gids[usize::from(gid_index)], sim.b.poll_one());
        let (qpn, mac) = (QP, own.mac);
        assert_eq!(
            done.source,
            Some(DatagramSource {
                qpn,
                pkey_index: 0,
                origin: DatagramOrigin::Roce {
                    mac,
                    vlan,
                    network,
                    version: RoceVersion::V2
                }
            })
        );
        assert_eq!((done.length, sim.b.bytes(data)), (1064, pattern(1024)));
        let grh = sim.b.bytes(header);
        match network {
            IpVersion::Ipv4 => {
                assert_eq!((&grh[..20], grh[20]), (&[0; 20][..], 0x45));
                assert_eq!(grh[32..], [192, 0, 2, 1, 192, 0, 2, 2]);
            }
            IpVersion::Ipv6 => assert_eq!((grh[0], &grh[8..24]), (0x60, &own.gid.0[..])),
        }
        assert_eq!(sim.a.statuses(), [Success]);
        assert_eq!(sim.log.len(), 1);
    }
}

#[test]
fn immediate_data_and_solicitation_arrive() {
    let mut sim = pair();
    sim.receive(40);
    let mut request = with_flags(SendFlags::SOLICITED, datagram(&mut sim, 0, |_| {}));
    request.opcode = SendOpcode::Send(Some(*b"abcd"));
    sim.a.post(request);
    sim.run();
    let done = sim.b.poll_one();
    assert_eq!((done.immediate, done.solicited), (Some(*b"abcd"), true));
    assert_eq!(sim.a.poll(), []);
}

#[test]
fn a_wrong_qkey_is_dropped_and_a_controlled_one_means_our_own() {
    let mut sim = pair();
    sim.receive(48);
    post(&mut sim, 8, |to| to.qkey = Qkey(7));
    assert_eq!(
        (sim.b.poll(), sim.b.counters().drops.wrong_qkey),
        (vec![], 1)
    );
    post(&mut sim, 8, |to| to.qkey = Qkey::GSI);
    assert_eq!(sim.b.statuses(), [Success]);
    assert_eq!(sim.sent_by_a(Seen::psn), [0xff_ffff, 0]);
}

#[test]
fn the_gsi_has_its_own_qkey_and_takes_only_whole_mads() {
    let mut sim = pair();
    let to = sim.b.zeroed(296);
    sim.b.post_receive_on(Qpn::GSI, &[to]);
    post(&mut sim, 256, |to| to.qpn = Qpn::GSI);
    for length in [257, 255, 256] {
        let request = datagram(&mut sim, length, |to| to.qpn = Qpn::GSI);
        sim.a.post_on(Qpn::GSI, request);
    }
    sim.run();
    let (done, drops) = (sim.b.poll_one(), sim.b.counters().drops);
    assert_eq!((done.length, done.source.unwrap().qpn), (296, Qpn::GSI));
    assert_eq!((drops.wrong_qkey, drops.too_long), (1, 1));
    assert_eq!(drops.malformed, 1);
}

#[test]
fn no_buffer_or_a_short_one_loses_only_that_datagram() {
    let mut sim = pair();
    post(&mut sim, 8, |_| {});
    assert_eq!(sim.b.counters().drops.no_receive, 1);
    let (short, _) = (sim.receive(47), sim.receive(48));
    post(&mut sim, 8, |_| {});
    post(&mut sim, 8, |_| {});
    assert_eq!(sim.b.statuses(), [LocalLength, Success]);
    assert!(sim.b.is_untouched(short));
}

#[test]
fn a_bad_receive_buffer_fails_the_queue_pair() {
    let mut sim = pair();
    let read_only = sim.b.register(PD, Access::empty(), 48, vec![0; 48]);
    sim.b.post_receive(&[read_only]);
    sim.receive(48);
    post(&mut sim, 8, |_| {});
    assert_eq!(sim.b.statuses(), [LocalProtection, Flushed]);
}

#[test]
fn a_datagram_without_a_route_completes_all_the_same() {
    let mut sim = pair();
    post(&mut sim, 8, |to| to.address.sgid_index = 1);
    post(&mut sim, 8, |to| to.address.sgid_index = 999);
    assert_eq!(sim.a.statuses(), [Success; 2]);
    assert_eq!((sim.log.len(), sim.a.counters().drops.no_route), (0, 2));
}

#[test]
fn a_datagram_over_the_mtu_fails_the_send_queue() {
    let mut sim = pair();
    sim.a.transport.set_active_mtu(Mtu::B512);
    for length in [512, 513, 8] {
        post(&mut sim, length, |_| {});
    }
    assert_eq!(sim.a.statuses(), [Success, LocalLength, Flushed]);
    assert_eq!((sim.log.len(), sim.a.state()), (1, QpState::SendQueueError));
    let report = sim.a.transport.queue_pairs(QP.get()).next().unwrap();
    let cause = report.last_error.unwrap();
    assert!(cause.ends_with("513 bytes is longer than the port's MTU of 512"));
}

#[test]
fn a_foreign_or_missing_address_handle_and_rdma_are_refused() {
    let changes: [fn(&mut SendRequest); 3] = [
        |request| request.destination.as_mut().unwrap().pd = Pd(9),
        |request| request.destination = None,
        |request| request.opcode = SendOpcode::Read(remote(Sge::default())),
    ];
    for change in changes {
        let mut sim = pair();
        let mut request = datagram(&mut sim, 8, |_| {});
        change(&mut request);
        sim.a.post(request);
        post(&mut sim, 8, |_| {});
        assert_eq!(sim.a.statuses(), [LocalQpOperation, Flushed]);
        assert!(sim.log.is_empty());
    }
}
