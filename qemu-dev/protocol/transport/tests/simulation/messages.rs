// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reliable messages on a perfect link.

use crate::harness::Status::Success;
use crate::harness::*;

#[test]
fn every_byte_arrives_around_each_multiple_of_each_mtu() {
    for (mtu, gid_index) in Mtu::ALL.into_iter().zip([0, 1, 2, 0, 1]) {
        let mut sim = Sim::with(|path| (path.mtu, path.gid_index) = (mtu, gid_index));
        let multiples = [1, 2, 3].map(|packets| packets * mtu.bytes());
        let around = multiples.into_iter().flat_map(|it| it - 1..=it + 1);
        for length in (0..=5).chain(around) {
            sim.send(length);
            let (received, written) = (sim.receive(length + 1), sim.write(length));
            let fetched = sim.read(length);
            sim.run();
            assert_eq!(sim.a.statuses(), [Success; 3]);
            assert_eq!(sim.b.poll_one().length, length);
            assert_eq!(sim.b.bytes(received), [pattern(length), vec![0]].concat());
            assert_eq!(sim.b.bytes(written), pattern(length));
            assert_eq!(sim.a.bytes(fetched), pattern(length));
        }
        assert_eq!(sim.a.counters().retransmissions, 0);
    }
}

#[test]
fn messages_are_cut_at_the_mtu_and_psns_wrap() {
    let mut sim = Sim::with(|path| path.psn = 0xff_fffe);
    let written = sim.write(600);
    sim.read(513);
    sim.run();
    let view = |seen: &Seen| (seen.headers.bth.opcode.0, seen.psn(), seen.length);
    let requests = [
        (6, 0xff_fffe, 256),
        (7, 0xff_ffff, 256),
        (8, 0, 88),
        (12, 1, 0),
    ];
    assert_eq!(sim.sent_by_a(view), requests);
    assert_eq!(
        sim.sent_by_b(view),
        [(13, 1, 256), (14, 2, 256), (15, 3, 1)]
    );
    assert_eq!(sim.b.bytes(written), pattern(600));
    assert_eq!(sim.a.transport.query_qp(QP).unwrap().sq_psn, Psn::new(4));
    assert_eq!(sim.b.transport.query_qp(QP).unwrap().rq_psn, Psn::new(4));
}

#[test]
fn lists_are_gathered_and_scattered_across_packets() {
    let mut sim = Sim::connected();
    let (whole, nothing) = (sim.a.filled(1000), Sge::default());
    let parts = [(0, 1), (1, 300), (301, 699)].map(|(at, length)| slice(whole, at, length));
    let places = [255, 2, 0, 743].map(|length| sim.b.zeroed(length));
    sim.b.post_receive(&places);
    sim.a.post(send(&[parts[0], nothing, parts[1], parts[2]]));
    let (source, landing) = (
        sim.b.filled(6000),
        [(); MAX_SGES].map(|()| sim.a.zeroed(100)),
    );
    sim.a
        .post(request(SendOpcode::Read(remote(source)), &landing));
    sim.run();
    assert_eq!(places.map(|it| sim.b.bytes(it)).concat(), pattern(1000));
    assert_eq!(landing.map(|it| sim.a.bytes(it)).concat(), pattern(6000));
}

#[test]
fn inline_data_needs_no_region() {
    let mut sim = Sim::connected();
    let to = sim.receive(256);
    let data = SendData::Inline(pattern(256).into_iter().collect());
    sim.a.post(SendRequest { data, ..send(&[]) });
    sim.run();
    assert_eq!(sim.b.bytes(to), pattern(256));
}

#[test]
fn immediate_data_and_solicitation_reach_the_completion() {
    let mut sim = Sim::connected();
    let (from, to) = (sim.a.filled(300), sim.b.zeroed(300));
    let (filled, unused) = (sim.receive(300), sim.receive(300));
    let opcode = SendOpcode::Write(remote(to), Some(*b"wxyz"));
    sim.a
        .post(request(SendOpcode::Send(Some(*b"abcd")), &[from]));
    sim.a
        .post(with_flags(SendFlags::SOLICITED, request(opcode, &[from])));
    sim.a
        .post(with_flags(SendFlags::SOLICITED, write(from, to)));
    sim.run();
    let view = |it: Completion| (it.opcode, it.length, it.immediate, it.solicited);
    let expected = [
        (CompletionOpcode::Receive, 300, Some(*b"abcd"), false),
        (CompletionOpcode::ReceiveWrite, 300, Some(*b"wxyz"), true),
    ];
    assert!(sim.b.poll().into_iter().map(view).eq(expected));
    assert!(!sim.b.is_untouched(filled) && sim.b.is_untouched(unused));
    let solicited = sim.sent_by_a(|seen| seen.headers.bth.solicited);
    assert_eq!(solicited, [false, false, false, true, false, false]);
}

#[test]
fn empty_rdma_needs_no_key() {
    let mut sim = Sim::connected();
    sim.a.post(write(Sge::default(), Sge::default()));
    sim.a.post(read(Sge::default(), Sge::default()));
    sim.run();
    assert_eq!(sim.a.statuses(), [Success; 2]);
}

#[test]
fn only_signalled_requests_complete_unless_all_are() {
    for (signal_all, tags) in [(false, &[1][..]), (true, &[0, 1, 2])] {
        let mut sim = Sim::with(|path| path.config.signal_all = signal_all);
        for flags in [SendFlags::empty(), SendFlags::SIGNALED, SendFlags::empty()] {
            sim.b.post_receive(&[]);
            sim.a.post(with_flags(flags, send(&[])));
        }
        sim.run();
        assert_eq!(sim.a.tags(), tags);
        assert_eq!(sim.b.statuses(), [Success; 3]);
    }
}

#[test]
fn one_ack_covers_all_that_has_arrived() {
    let mut sim = Sim::connected();
    for _ in 0..10 {
        sim.write(300);
    }
    sim.run();
    let acks = sim.sent_by_b(|seen| (seen.psn(), seen.headers.aeth.msn.get()));
    assert_eq!(acks, [(19, 10)]);
    assert_eq!(sim.a.statuses(), [Success; 10]);
}

#[test]
fn a_queue_pair_can_be_connected_to_itself() {
    let (mut sim, path) = (Sim::new(), Path::default());
    let steps = path.steps(sim.a.address(0), QP);
    sim.a.create(QP, path.config, &steps);
    let (from, between, to) = (sim.a.filled(700), sim.a.zeroed(700), sim.a.zeroed(700));
    sim.a.post_receive(&[between]);
    sim.a.post(send(&[from]));
    sim.a.post(read(between, to));
    sim.run();
    assert_eq!(sim.a.statuses(), [Success; 3]);
    assert_eq!(sim.a.bytes(to), pattern(700));
}

#[test]
fn the_address_vector_reaches_the_wire() {
    let (mut sim, path) = (Sim::new(), Path::default());
    for (gid_index, udp_source_port) in [(1, 0), (2, 50_000)] {
        let address = AddressVector {
            hop_limit: 9,
            traffic_class: 0x68,
            flow_label: 0xfff1_2345,
            service_level: 3,
            udp_source_port,
            ..sim.b.address(gid_index)
        };
        let qpn = Qpn::new(10 + u32::from(gid_index));
        sim.a.create(qpn, path.config, &path.steps(address, qpn));
        sim.a.post_on(qpn, send(&[]));
    }
    sim.run_for(LATENCY);
    let [ipv6, tagged] = sim.sent_by_a(|seen| seen.route).try_into().unwrap();
    let ip = ipv6.ip;
    assert_eq!(
        (ip.hop_limit, ip.traffic_class, ip.flow_label),
        (9, 0x68 | cnuas_wire::dcb::ECN_CAPABLE, 0x1_2345)
    );
    assert!(ipv6.source_port >= 0xc000 && ipv6.vlan.is_none());
    assert_eq!(tagged.vlan, Some(cnuas_wire::VlanTag::new(42, 3)));
    assert_eq!(tagged.source_port, 50_000);
}

#[test]
fn a_connection_has_one_udp_source_port_in_both_directions() {
    let (mut sim, path) = (Sim::new(), Path::default());
    let (ours, theirs) = (Qpn::new(0x1234), Qpn::new(0x2345));
    let (to_a, to_b) = (sim.a.address(0), sim.b.address(0));
    sim.a.create(ours, path.config, &path.steps(to_b, theirs));
    sim.b.create(theirs, path.config, &path.steps(to_a, ours));
    sim.a.post_on(ours, write(Sge::default(), Sge::default()));
    sim.run();
    let ports = Vec::from_iter(sim.log.iter().map(|seen| seen.route.source_port));
    // What Linux's `rdma_get_udp_sport` gives for these two numbers.
    assert_eq!(ports, [0xc424; 2]);
}

#[test]
fn both_ends_count_the_same_packets_and_bytes() {
    let mut sim = Sim::connected();
    sim.write(257);
    sim.run();
    let (a, b) = (sim.a.counters(), sim.b.counters());
    assert_eq!((a.packets_sent, a.bytes_sent), (2, 330 + 62));
    assert_eq!((b.packets_received, b.bytes_received), (2, 330 + 62));
}
