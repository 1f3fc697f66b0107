// SPDX-License-Identifier: GPL-2.0-only OR MIT

use cnuas_wire::infiniband::{has_valid_vcrc, Vl};
use cnuas_wire::{Lid, Qpn};

use crate::*;

#[test]
fn a_field_changes_only_its_own_bits() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let (before, value) = (random.u128(..), random.u64(..));
        let (offset, len) = (random.usize(..=64), random.usize(1..=64));
        let shift = 128 - offset - len;
        let mask = ((1 << len) - 1) << shift;
        let mut bytes = before.to_be_bytes();
        let found = u128::from(u64::get(&bytes, offset, len));
        assert_eq!(found, (before & mask) >> shift);
        value.put(&mut bytes, offset, len);
        let expected = (before & !mask) | ((u128::from(value) << shift) & mask);
        assert_eq!(u128::from_be_bytes(bytes), expected);
    }
}

#[test]
fn a_directed_request_and_its_response_have_the_specified_bytes() {
    let request = Smp::get::<PortInfo>(3).along(&[1, 7]).unwrap();
    let bytes = Mad::from(request).to_bytes();
    assert_eq!(bytes[..8], [1, 0x81, 1, 1, 0, 0, 0, 2]);
    assert_eq!(bytes[16..24], [0, 0x15, 0, 0, 0, 0, 0, 3]);
    assert_eq!(bytes[32..36], [0xff; 4]);
    assert_eq!(bytes[128..132], [0, 1, 7, 0]);

    let info = PortInfo {
        lid: Lid(0x102),
        state: PortState::ACTIVE,
        physical_state: PhysicalState::LINK_UP,
        ..PortInfo::default()
    };
    let response = Mad::from(request.response(Status::INVALID_VALUE).with_data(&info));
    let bytes = response.to_bytes();
    assert_eq!(bytes[3..6], [0x81, 0x80, 0x1c]);
    assert_eq!(
        [bytes[80], bytes[81], bytes[96], bytes[97]],
        [1, 2, 4, 0x50]
    );
    assert_eq!(response.data::<PortInfo>(), info);
}

#[test]
fn a_directed_route_has_up_to_63_hops() {
    let along = |hops| Smp::get::<NodeInfo>(0).along(&vec![1; hops]);
    assert_eq!(along(0).unwrap().path(), []);
    assert_eq!(along(MAX_HOPS.into()).unwrap().path(), [1; 63]);
    assert_eq!(along(64), None);
}

#[test]
fn a_long_description_is_cut_between_characters() {
    assert_eq!(NodeDescription::new("vm-a").to_string(), "vm-a");
    let long = NodeDescription::new(&"€".repeat(30));
    assert_eq!(long.to_string(), "€".repeat(21));
}

#[test]
fn the_class_chooses_queue_pair_and_lane() {
    let smp = Datagram::new(Lid(1), Lid(2), Smp::get::<NodeInfo>(0));
    assert_eq!((smp.destination, smp.route.vl), (Qpn::SMI, Vl::MANAGEMENT));
    let mad = Mad::request(Class::PERFORMANCE, Method::GET, PortCounters::ID);
    let mut general = Datagram::new(Lid(1), Lid(2), mad);
    assert_eq!((general.destination, general.route.vl), (Qpn::GSI, Vl(0)));
    general.source = Qpn::new(9);
    let reply = general.reply(mad.response(Status::OK));
    assert_eq!(
        (reply.route.destination, reply.destination.get()),
        (Lid(1), 9)
    );
}

#[test]
fn a_datagram_survives_its_frame_and_damage_is_noticed() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..100 {
        let mut bytes = [0; MAD_LEN];
        random.fill(&mut bytes);
        assert_eq!(Datagram::parse(&bytes[..random.usize(..MAD_LEN)]), None);
        let sent = Datagram::new(Lid(random.u16(..)), Lid(random.u16(..)), Mad::read(&bytes));
        let mut frame = sent.frame().unwrap();
        assert!(has_valid_vcrc(&frame));
        assert_eq!(Datagram::parse(&frame), Some(sent));

        let at = random.usize(..frame.len());
        frame[at] ^= random.u8(1..);
        assert!(Datagram::parse(&frame).is_none_or(|found| found.mad == sent.mad));
    }
}
