// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What an address vector puts on the wire.

use cnuas_wire::VlanTag;

use crate::datagrams;
use crate::harness::*;

fn marked(address: AddressVector) -> AddressVector {
    AddressVector {
        traffic_class: 0x6a,
        hop_limit: 9,
        flow_label: 0xa_bcde,
        service_level: 5,
        ..address
    }
}

/// Checks every packet so far, in both directions.
fn assert_marked(sim: &Sim, gid_index: u16, packets: usize) {
    let flow_label = if gid_index == 1 { 0xa_bcde } else { 0 };
    let vlan = (gid_index == 2).then_some(VlanTag::new(42, 5));
    let marks = sim.log.iter().map(|seen| {
        let ip = seen.route.ip;
        (
            ip.traffic_class,
            ip.hop_limit,
            ip.flow_label,
            seen.route.vlan,
        )
    });
    assert_eq!(
        marks.collect::<Vec<_>>(),
        vec![(0x6a, 9, flow_label, vlan); packets]
    );
}

#[test]
fn every_packet_of_a_connection_carries_its_marks() {
    type Case = (fn(&mut Path), usize);
    let cases: [Case; 3] = [(|_| {}, 3), (Path::use_xrc, 3), (Path::use_uc, 2)];
    for ((adjust, packets), gid_index) in
        cases.into_iter().flat_map(|it| [0, 1, 2].map(|n| (it, n)))
    {
        let (mut sim, mut path) = (Sim::new(), Path::default());
        adjust(&mut path);
        let addresses = [&sim.b, &sim.a].map(|peer| marked(peer.address(gid_index)));
        sim.connect_by(QP, &path, addresses);
        sim.b.create_shared_queue(SRQ, PD, Some(XRCD));
        let to = sim.write(300);
        sim.run();
        assert_eq!(sim.b.bytes(to), pattern(300));
        assert_marked(&sim, gid_index, packets);
    }
}

#[test]
fn a_datagram_carries_its_marks() {
    for gid_index in 0..3 {
        let mut sim = datagrams::pair();
        let address = marked(sim.b.address(gid_index));
        datagrams::post(&mut sim, 8, |to| to.address = address);
        assert_marked(&sim, gid_index, 1);
    }
}
