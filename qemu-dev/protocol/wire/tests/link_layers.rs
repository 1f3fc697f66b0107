// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of InfiniBand's link layer, and of Ethernet's priorities, ECN marks and pauses.

#![cfg(test)]

use cnuas_wire::dcb::{self, Pause};
use cnuas_wire::infiniband::{self, Envelope, FlowControl, Grh, Route, Sl, Vl};
use cnuas_wire::packet::Headers;
use cnuas_wire::roce::RoceVersion;
use cnuas_wire::{roce, Damage, Draft, Frame, Gid, Guid, Lid, MacAddr, Opcode};
use cnuas_wire::{PerPriority, Priorities, VlanTag};

/// The example in section 7.8.4 of the InfiniBand Architecture Specification, volume 1.
const EXAMPLE: &str = "7012375c000e17d20a2024870087b1b3000dec2a01710a1c015d400238f27a05\
    0000000ebb884d85fd5cfba4728bc0690ed400009625b75a45fa";

const LOCAL: Route = Route {
    vl: Vl(7),
    sl: Sl(1),
    source: Lid(0x17d2),
    destination: Lid(0x375c),
    global: None,
};

fn global() -> Route {
    let grh = Grh {
        source: Gid::new(Gid::DEFAULT_PREFIX, Guid(1)),
        destination: Gid::new(Gid::DEFAULT_PREFIX, Guid(2)),
        traffic_class: 3,
        flow_label: 4,
        hop_limit: 5,
    };
    Route {
        global: Some(grh),
        ..LOCAL
    }
}

fn sealed(draft: Option<Draft>) -> Frame {
    let mut draft = draft.unwrap();
    draft.payload().fill(0x5a);
    draft.seal()
}

fn roce_frame(address: &str, traffic_class: u8, vlan: Option<VlanTag>) -> Frame {
    let gid = address.parse::<std::net::IpAddr>().unwrap().into();
    let route = roce::Route {
        version: RoceVersion::V2,
        source_mac: MacAddr([2; 6]),
        destination_mac: MacAddr([4; 6]),
        vlan,
        ip: Grh {
            source: gid,
            destination: gid,
            traffic_class,
            flow_label: 0,
            hop_limit: 64,
        },
        source_port: 0xc000,
    };
    sealed(Draft::new(&route, &Headers::default(), 8))
}

#[test]
fn the_specifications_packet_is_valid() {
    let bytes = hex::decode(EXAMPLE).unwrap();
    assert!(infiniband::has_valid_vcrc(&bytes));
    let envelope = Envelope::parse(&bytes).unwrap();
    assert_eq!((envelope.route, envelope.grh()), (LOCAL, None));
    let packet = envelope.open().unwrap();
    assert_eq!(packet.payload.len(), 14);
    let ours = sealed(LOCAL.draft(&packet.headers, 14));
    assert_eq!((ours.len(), &ours[..8]), (bytes.len(), &bytes[..8]));
}

#[test]
fn packets_survive_a_round_trip() {
    for (route, len) in [(LOCAL, 0), (LOCAL, 4096), (global(), 1), (global(), 4096)] {
        let frame = sealed(route.draft(&Headers::default(), len));
        assert!(infiniband::has_valid_vcrc(&frame));
        let envelope = Envelope::parse(&frame).unwrap();
        assert_eq!(envelope.route, route);
        assert_eq!(envelope.open().unwrap().payload, vec![0x5a; len.into()]);
        assert_eq!(Opcode::of(&frame), Some(Opcode(0)));
        assert!(Envelope::parse(&frame[..frame.len() - 4]).is_none());
    }
    assert!(LOCAL.draft(&Headers::default(), 4200).is_none());
}

#[test]
fn a_change_of_lane_neither_damages_nor_repairs() {
    for route in [LOCAL, global()] {
        let mut frame = sealed(route.draft(&Headers::default(), 1024));
        infiniband::set_vl(&mut frame, Vl(2));
        assert!(infiniband::has_valid_vcrc(&frame));
        assert!(Envelope::parse(&frame).unwrap().open().is_ok());

        frame[500] ^= 1;
        infiniband::set_vl(&mut frame, Vl(3));
        assert!(!infiniband::has_valid_vcrc(&frame));
        let envelope = Envelope::parse(&frame).unwrap();
        assert_eq!(envelope.route.vl, Vl(3));
        assert_eq!(envelope.open(), Err(Damage::Icrc));
    }
}

#[test]
fn both_checks_at_once_agree_with_each_alone() {
    for (route, len) in [(LOCAL, 0), (LOCAL, 256), (global(), 1), (global(), 256)] {
        let whole = sealed(route.draft(&Headers::default(), len));
        let check = |frame: &Frame| {
            let envelope = Envelope::parse(frame)?;
            let alone = infiniband::has_valid_vcrc(frame).then(|| envelope.open());
            assert_eq!(envelope.open_if_vcrc_is_valid(), alone);
            alone.map(|opened| opened.is_ok())
        };
        assert_eq!(check(&whole), Some(true));
        for at in 0..whole.len() {
            let mut frame = whole.clone();
            frame[at] ^= 0x10;
            assert_eq!(check(&frame), None, "byte {at}");
        }

        // XOR the VCRC's polynomial into the ICRC field. The VCRC cannot detect that error, so only
        // the ICRC check fails.
        let mut frame = whole.clone();
        for (byte, error) in frame[whole.len() - 5..].iter_mut().zip([0x11, 0xa0, 0x01]) {
            *byte ^= error;
        }
        assert_eq!(check(&frame), Some(false));
    }
}

#[test]
fn a_flow_control_packet_is_checked() {
    let packet = FlowControl {
        init: true,
        vl: Vl(5),
        total_sent: 0x10d,
        credit_limit: 0x21b,
    };
    let mut frame = packet.frame().unwrap();
    assert_eq!(frame[..4], [0x11, 0x0d, 0x52, 0x1b]);
    assert_eq!(FlowControl::parse(&frame), Some(packet));
    frame[3] ^= 1;
    assert_eq!(FlowControl::parse(&frame), None);
}

#[test]
fn the_priority_is_the_tags_or_else_the_dscps() {
    for address in ["192.0.2.1", "2001:db8::1"] {
        let priority = |vlan| dcb::priority_of(&roce_frame(address, 26 << 2, vlan)).get();
        let tags = [None, Some(VlanTag::new(9, 0)), Some(VlanTag::new(9, 5))];
        assert_eq!(tags.map(priority), [3, 3, 5]);
    }
}

#[test]
fn a_mark_leaves_checksum_and_icrc_valid() {
    for address in ["192.0.2.1", "2001:db8::1"] {
        for class in 0..=u8::MAX {
            let mut frame = roce_frame(address, class, None);
            let is_capable = class & dcb::ECN_MASK != 0;
            assert_eq!(dcb::mark_congestion(&mut frame), is_capable);
            let marked = if is_capable { class | 3 } else { class };
            assert_eq!(frame, roce_frame(address, marked, None));
            assert!(roce::Envelope::parse(&frame).unwrap().open().is_ok());
        }
    }
}

#[test]
fn a_pause_survives_a_round_trip() {
    let pause = Pause {
        priorities: Priorities(0b1000),
        quanta: PerPriority([0, 0, 0, 0xffff, 0, 0, 0, 0]),
    };
    let frame = pause.frame(MacAddr([2; 6])).unwrap();
    assert_eq!(frame[12..18], [0x88, 0x08, 1, 1, 0, 8]);
    assert_eq!(Pause::parse(&frame), Some(pause));
    assert_eq!(Pause::parse(&roce_frame("192.0.2.1", 0, None)), None);
}

/// The specification gives RoCEv1 the ICRC of an InfiniBand packet with a GRH, whose LRH is all
/// ones.
#[test]
fn roce_v1_is_a_global_packet_without_its_lrh_and_vcrc() {
    let infiniband = sealed(global().draft(&Headers::default(), 9));
    let route = roce::Route {
        version: RoceVersion::V1,
        source_mac: MacAddr([2; 6]),
        destination_mac: MacAddr([4; 6]),
        vlan: None,
        ip: global().global.unwrap(),
        source_port: 0,
    };
    let mut frame = sealed(Draft::new(&route, &Headers::default(), 9));
    assert_eq!(frame[12..14], [0x89, 0x15]);
    assert_eq!(frame[14..], infiniband[8..infiniband.len() - 2]);
    let envelope = roce::Envelope::parse(&frame).unwrap();
    assert_eq!(
        (envelope.route, envelope.open().unwrap().payload),
        (route, &[0x5a; 9][..])
    );
    frame[70] ^= 1;
    assert_eq!(
        roce::Envelope::parse(&frame).unwrap().open(),
        Err(Damage::Icrc)
    );
}
