// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Access ports and trunks.

use cnuas_switch::DropReason;
use cnuas_wire::{EthernetHeader, Frame, Layer, VlanTag, MAX_FRAME};
use serde_json::json;

use crate::frames::{serial_of, Flow};
use crate::net::{Net, MS};

/// Ports 0 and 1 are in VLAN 5, and port 2 is in VLAN 6. Port 3 carries VLAN 6 tagged, and port 4
/// carries all VLANs.
fn office() -> Net {
    let mut net = Net::star(Layer::Ethernet, 5);
    for (port, vlan) in [(0, 5), (1, 5), (2, 6)] {
        net.configure(port, json!({"vlans": {"untagged": vlan}}));
    }
    net.configure(3, json!({"vlans": {"tagged": [6]}}));
    net
}

/// Who gets a frame, and with which tag.
fn reach(net: &mut Net, from: u8, flow: Flow, vlan: Option<VlanTag>) -> Vec<(u8, Option<VlanTag>)> {
    net.host_mut(from).send(Flow { vlan, ..flow }, 1);
    net.run(MS);
    let arrivals = net.hosts().filter_map(|number| {
        let (_, frame) = net.host_mut(number).inbox.pop()?;
        assert_eq!(serial_of(&frame), Some(0));
        Some((number, EthernetHeader::parse(&frame)?.0.vlan))
    });
    arrivals.collect()
}

#[test]
fn frames_stay_in_their_vlan_and_are_tagged_where_it_is() {
    let mut net = office();
    let tag = |id, priority| Some(VlanTag::new(id, priority));
    for (from, vlan, expected) in [
        (0, None, vec![(1, None), (4, tag(5, 0))]),
        (0, tag(0, 3), vec![(1, None), (4, tag(5, 3))]),
        (2, None, vec![(3, tag(6, 0)), (4, tag(6, 0))]),
        (3, tag(6, 2), vec![(2, None), (4, tag(6, 2))]),
        (3, None, vec![(4, None)]),
        (4, tag(0, 1), vec![(3, tag(0, 1))]),
        (0, tag(6, 0), vec![]),
        (3, tag(5, 0), vec![]),
    ] {
        let flow = Flow::broadcast(from);
        assert_eq!(
            reach(&mut net, from, flow, vlan),
            expected,
            "{from} {vlan:?}"
        );
    }
    assert_eq!(
        [0, 3].map(|it| net.drops(it, DropReason::WrongVlan)),
        [1, 1]
    );
}

#[test]
fn a_station_that_leaves_a_vlan_is_out_of_reach_at_once() {
    let mut net = office();
    reach(&mut net, 1, Flow::broadcast(1), None);
    let flow = net.flow(0, 1);
    assert_eq!(reach(&mut net, 0, flow, None), [(1, None)]);
    net.configure(1, json!({"vlans": {"untagged": 6}}));
    assert_eq!(
        reach(&mut net, 0, flow, None),
        [(4, Some(VlanTag::new(5, 0)))]
    );
}

#[test]
fn a_frame_with_no_room_for_its_tag_is_dropped() {
    let mut net = office();
    let longest = [&[0xff; 6][..], &[2; MAX_FRAME - 6]].concat();
    net.inject(0, Frame::from_slice(&longest).unwrap());
    net.run(MS);
    assert_eq!(net.host(1).inbox.len(), 1);
    assert_eq!(net.drops(4, DropReason::TooLong), 1);
}
