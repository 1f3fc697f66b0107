// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Compares our RoCEv2 frames with frames that scapy 2.8.0 built. The reference ICRCs come from
//! scapy's `contrib.roce` layer.

#![cfg(test)]

use cnuas_wire::packet::{Aeth, Bth, Deth, Headers, Packet, Reth, Syndrome};
use cnuas_wire::roce::{Damage, Draft, Envelope, IpHeader, RoceVersion, Route};
use cnuas_wire::{Extra, Frame, Gid, Key, MacAddr, Msn, Opcode, Operation, Pkey, Position};
use cnuas_wire::{Psn, Qkey, Qpn, Service, Srqn, VlanTag};

const IPV4_WRITE: &str = "\
    020000000002020000000001080045680048000040004011b639c0000201c0000202c12312b70034\
    00000bf0ffff0012345680abcdef112233445566778899aabbcc000000050102030468656c6c6f00\
    0000241abb53";
const IPV6_DATAGRAM: &str = "\
    0200000000020200000000018100602a86dd668123450028114020010db800000000000000000000\
    000120010db8000000000000000000000002c12312b7002800006470ffff0012345600abcdef1111\
    11110000000768656c6c6f0000006dd2507a";
const IPV4_RNR_NAK: &str = "\
    020000000002020000000001080045680030000040004011b651c0000201c0000202c12312b7001c\
    00001140ffff0012345600abcdef2c000009a3b05b1c";

fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text).unwrap()
}

fn gid(text: &str) -> Gid {
    text.parse::<std::net::IpAddr>().unwrap().into()
}

fn ipv4_route() -> Route {
    Route {
        version: RoceVersion::V2,
        source_mac: MacAddr([2, 0, 0, 0, 0, 1]),
        destination_mac: MacAddr([2, 0, 0, 0, 0, 2]),
        vlan: None,
        ip: IpHeader {
            source: gid("192.0.2.1"),
            destination: gid("192.0.2.2"),
            traffic_class: 0x68,
            flow_label: 0,
            hop_limit: 64,
        },
        source_port: 0xc123,
    }
}

fn ipv6_route() -> Route {
    let mut route = ipv4_route();
    route.vlan = Some(VlanTag::new(42, 3));
    route.ip.source = gid("2001:db8::1");
    route.ip.destination = gid("2001:db8::2");
    route.ip.flow_label = 0x12345;
    route
}

fn headers(opcode: Opcode) -> Headers {
    Headers {
        bth: Bth {
            opcode,
            pkey: Pkey::DEFAULT,
            destination: Qpn::new(0x12_3456),
            psn: Psn::new(0xab_cdef),
            ..Bth::default()
        },
        ..Headers::default()
    }
}

fn build(route: &Route, headers: &Headers, payload: &[u8]) -> Frame {
    let mut draft = Draft::new(route, headers, payload.len().try_into().unwrap()).unwrap();
    draft.payload().copy_from_slice(payload);
    draft.seal()
}

fn assert_agrees(reference: &str, route: Route, headers: Headers, payload: &[u8]) {
    let reference = bytes(reference);
    assert_eq!(*build(&route, &headers, payload), reference);
    let envelope = Envelope::parse(&reference).unwrap();
    assert_eq!(envelope.route, route);
    assert_eq!(envelope.open(), Ok(Packet { headers, payload }));
}

fn is_accepted(frame: &[u8]) -> bool {
    Envelope::parse(frame).is_some_and(|envelope| envelope.open().is_ok())
}

#[test]
fn a_write_over_ipv4_agrees() {
    let mut headers = headers(Opcode::new(
        Service::Rc,
        Operation::Write,
        Position::Only,
        Extra::Immediate,
    ));
    (headers.bth.solicited, headers.bth.ack_request) = (true, true);
    headers.immediate = [1, 2, 3, 4];
    headers.reth = Reth {
        address: 0x1122_3344_5566_7788,
        key: Key(0x99aa_bbcc),
        length: 5,
    };
    assert_agrees(IPV4_WRITE, ipv4_route(), headers, b"hello");
}

#[test]
fn a_datagram_over_ipv6_on_a_vlan_agrees() {
    let mut headers = headers(Opcode::new(
        Service::Ud,
        Operation::Send,
        Position::Only,
        Extra::None,
    ));
    headers.deth = Deth {
        qkey: Qkey(0x1111_1111),
        source: Qpn::new(7),
    };
    assert_agrees(IPV6_DATAGRAM, ipv6_route(), headers, b"hello");
}

#[test]
fn an_rnr_nak_agrees() {
    let mut headers = headers(Opcode::new(
        Service::Rc,
        Operation::Acknowledge,
        Position::Only,
        Extra::None,
    ));
    headers.aeth = Aeth {
        syndrome: Syndrome::RnrNak(12),
        msn: Msn::new(9),
    };
    assert_agrees(IPV4_RNR_NAK, ipv4_route(), headers, b"");
}

#[test]
fn every_rc_opcode_has_the_specified_header_length() {
    let lengths = (0..24).map(|opcode| headers(Opcode(opcode)).packet_len(0));
    let specified = [
        12, 12, 12, 16, 12, 16, 28, 12, 12, 16, 28, 32, 28, 16, 12, 16, 16, 16, 24, 40, 40, 12, 16,
        16,
    ];
    assert_eq!(lengths.collect::<Vec<_>>(), specified);
}

#[test]
fn uc_has_the_headers_of_rc_and_xrc_requests_one_more_word() {
    let length = |opcode| headers(Opcode(opcode)).packet_len(0);
    for code in 0..24 {
        let is_request = !matches!(code, 0x0d..=0x12 | 0x15);
        assert_eq!(
            length(0xa0 | code),
            length(code) + 4 * usize::from(is_request)
        );
        match code {
            0..=0x0b | 0x16 | 0x17 => assert_eq!(length(0x20 | code), length(code)),
            _ => assert_eq!(Opcode(0x20 | code).operation(), Operation::Unknown),
        }
    }
}

#[test]
fn the_xrceth_comes_between_the_bth_and_the_reth() {
    let mut headers = headers(Opcode(0xaa));
    (headers.srq, headers.reth.address) = (Srqn::new(0x01_0203), 0x0405 << 48);
    let mut packet = [0xff; 32];
    headers.write(&mut packet, 0).unwrap();
    assert_eq!(packet[12..18], [0, 1, 2, 3, 4, 5]);
    assert_eq!(Packet::parse(&packet).unwrap().headers, headers);
}

#[test]
fn every_opcode_and_pad_survives_a_round_trip() {
    for (opcode, payload) in (0..=255).flat_map(|it| [0, 1, 2, 3, 4].map(|n| (it, vec![7; n]))) {
        let headers = headers(Opcode(opcode));
        let frame = build(&ipv4_route(), &headers, &payload);
        let packet = Envelope::parse(&frame).unwrap().open().unwrap();
        assert_eq!((packet.headers, packet.payload), (headers, &payload[..]));
    }
}

#[test]
fn only_what_a_router_may_change_escapes_the_checks() {
    let escaping = |reference: &str, ip_start: usize| -> Vec<usize> {
        let escapes = |&offset: &usize| {
            let mut frame = bytes(reference);
            frame[ip_start + offset] ^= 1;
            is_accepted(&frame)
        };
        (0..reference.len() / 2 - ip_start)
            .filter(escapes)
            .collect()
    };
    // IPv4's variant fields are missing from this list, because the IPv4 header checksum covers
    // them.
    assert_eq!(escaping(IPV4_WRITE, 14), [26, 27, 32]);
    assert_eq!(escaping(IPV6_DATAGRAM, 18), [0, 1, 2, 3, 7, 46, 47, 52]);
}

#[test]
fn ethernet_padding_is_ignored_and_a_cut_frame_refused() {
    let mut frame = bytes(IPV4_RNR_NAK);
    assert!((0..frame.len()).all(|len| !is_accepted(&frame[..len])));
    let cut = Envelope::parse(&frame[..50]).unwrap();
    assert_eq!(cut.open(), Err(Damage::Malformed));
    frame.extend([0; 6]);
    assert!(is_accepted(&frame));
}

#[test]
fn a_route_cannot_mix_ip_versions() {
    let mut route = ipv4_route();
    route.ip.source = gid("2001:db8::1");
    assert!(Draft::new(&route, &Headers::default(), 0).is_none());
}
