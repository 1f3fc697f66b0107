// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Gathering, checksums and segmentation, against frames that `etherparse` builds.

use crate::driver::Driver;
use crate::ethernet::{buffer, Netdev};
use cnuas_nic::Bus;
use cnuas_uapi::abi::*;
use cnuas_wire::checksum::sum;
use etherparse::{IpHeaders, IpNumber, Ipv4Header, PacketBuilder, TcpHeader};

const CHECKSUM: u16 = 1;
const SEGMENTS: u16 = 3;
const NETWORK: u16 = 14;
/// The first TCP sequence number, chosen so that it wraps within the payload.
const FIRST_SEQUENCE: u32 = u32::MAX - 2000;

/// The expected frame for `payload[start..end]`, which is segment number `serial`.
fn segment(is_ipv6: bool, payload: &[u8], start: usize, end: usize, serial: u16) -> Vec<u8> {
    let sequence = FIRST_SEQUENCE.wrapping_add(start.try_into().unwrap());
    let mut tcp = TcpHeader::new(1000, 2000, sequence, 512);
    let is_last = end == payload.len();
    (tcp.ack, tcp.cwr, tcp.psh, tcp.fin) = (true, start == 0, is_last, is_last);
    let mut ipv4 = Ipv4Header::new(0, 64, IpNumber::TCP, [192, 0, 2, 1], [192, 0, 2, 2]).unwrap();
    ipv4.identification = u16::MAX.wrapping_add(serial);
    let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let ip = if is_ipv6 {
        ethernet.ipv6([0x20; 16], [0xfd; 16], 64)
    } else {
        ethernet.ip(IpHeaders::Ipv4(ipv4, Default::default()))
    };
    let mut frame = Vec::new();
    let builder = ip.tcp_header(tcp);
    builder.write(&mut frame, &payload[start..end]).unwrap();
    frame
}

/// The whole `payload` as one frame with an unfinished checksum, as a network stack hands it over,
/// and its ring entry.
fn unfinished(is_ipv6: bool, payload: &[u8], flags: u16) -> (Vec<u8>, cnuas_eth_send) {
    let mut frame = segment(is_ipv6, payload, 0, payload.len(), 0);
    let (addresses, transport_start) = if is_ipv6 { (22, 54) } else { (26, 34) };
    let length = u16::try_from(20 + payload.len()).unwrap().to_be_bytes();
    let pseudo = [&frame[addresses..transport_start], &[0, 6], &length].concat();
    frame[transport_start + 16..][..2].copy_from_slice(&sum(&pseudo).to_be_bytes());
    let transport_start = transport_start.try_into().unwrap();
    let send = cnuas_eth_send {
        flags,
        transport_start,
        checksum_offset: 16,
        network_start: NETWORK,
        payload_start: transport_start + 20,
        segment_size: 1000,
        ..cnuas_eth_send::default()
    };
    (frame, send)
}

/// Puts `frame` in as many buffers as an entry may have, some of them empty.
fn scatter(netdev: &Netdev, frame: &[u8], random: &mut fastrand::Rng) -> Vec<cnuas_eth_buffer> {
    let cuts = (1..CNUAS_ETH_MAX_BUFFERS).map(|_| random.usize(..=frame.len()));
    let mut cuts: Vec<_> = cuts.chain([0, frame.len()]).collect();
    cuts.sort_unstable();
    let store = |ends: &[usize]| {
        let (machine, piece) = (&netdev.driver.machine, &frame[ends[0]..ends[1]]);
        let address = machine.allocate(piece.len() + 1);
        machine.write(address, piece).unwrap();
        buffer(address, piece.len().try_into().unwrap())
    };
    cuts.windows(2).map(store).collect()
}

#[test]
fn a_scattered_segment_leaves_in_pieces_that_a_stack_would_have_built() {
    let mut random = fastrand::Rng::with_seed(1);
    for (is_ipv6, length, size, flags) in [
        (false, 1, 1, CHECKSUM),
        (true, 8001, 8001, CHECKSUM),
        (false, 65_000, 1448, SEGMENTS),
        (true, 65_000, 8928, SEGMENTS),
        (false, 2997, 999, SEGMENTS),
        (true, 5, 1000, SEGMENTS),
    ] {
        let mut netdev = Netdev::open(Driver::probe(1));
        let payload: Vec<_> = (0..length).map(|_| random.u8(..)).collect();
        let (whole, mut send) = unfinished(is_ipv6, &payload, flags);
        send.segment_size = size.try_into().unwrap();
        let buffers = scatter(&netdev, &whole, &mut random);
        let frames = netdev.send_with(send, &buffers);

        assert_eq!(frames.len(), payload.len().div_ceil(size));
        for ((serial, start), frame) in (0..).zip((0..).step_by(size)).zip(frames) {
            let end = payload.len().min(start + size);
            assert_eq!(*frame, segment(is_ipv6, &payload, start, end, serial));
        }
        let length = whole.len().try_into().unwrap();
        assert_eq!(netdev.completion(), Some((0, length)));
        assert_eq!(netdev.completion(), None);
    }
}

#[test]
fn a_bad_entry_comes_back_and_sends_nothing() {
    type Flaw = fn(&mut cnuas_eth_send, &mut Vec<cnuas_eth_buffer>);
    let flaws: [Flaw; 14] = [
        |send, _| send.flags = 2,
        |send, _| send.flags = 7,
        |send, _| send.reserved = 1,
        |send, _| send.segment_size = 0,
        |send, _| send.segment_size = 9216 - 53,
        |send, _| send.checksum_offset = 6,
        |send, _| send.network_start = NETWORK + 1,
        |send, _| send.transport_start += 4,
        |send, _| send.payload_start -= 1,
        |send, _| send.payload_start += 3000,
        |send, _| (send.flags, send.transport_start) = (CHECKSUM, 3054 - 17),
        |_, buffers| buffers[0].reserved = 1,
        |_, buffers| buffers[0].length = CNUAS_ETH_MAX_SEND + 1,
        |_, buffers| buffers.resize(CNUAS_ETH_MAX_BUFFERS as usize + 1, buffer(0, 0)),
    ];
    for (number, flaw) in flaws.into_iter().enumerate() {
        let mut netdev = Netdev::open(Driver::probe(1));
        let (whole, mut send) = unfinished(false, &[7; 3000], SEGMENTS);
        let mut buffers = scatter(&netdev, &whole, &mut fastrand::Rng::with_seed(2));
        flaw(&mut send, &mut buffers);
        assert_eq!(netdev.send_with(send, &buffers), [], "flaw {number}");
        assert_eq!(netdev.completion(), Some((CNUAS_ETH_CQE_ERROR, 0)));
    }
}

#[test]
fn a_buffer_that_is_not_there_ends_its_entry_and_no_other() {
    let mut netdev = Netdev::open(Driver::probe(1));
    let (whole, send) = unfinished(false, &[7; 2500], SEGMENTS);
    let address = netdev.driver.machine.allocate(whole.len());
    netdev.driver.machine.write(address, &whole).unwrap();
    let buffers = [buffer(address, 2554), buffer(u64::MAX, 100)];
    assert_eq!(netdev.send_with(send, &buffers).len(), 2);
    assert_eq!(netdev.completion(), Some((CNUAS_ETH_CQE_ERROR, 0)));
    assert_eq!(netdev.send_with(send, &buffers[..1]).len(), 3);
    assert_eq!(netdev.driver.counters().bad_descriptors, 1);
}
