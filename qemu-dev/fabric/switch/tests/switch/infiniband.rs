// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's data plane. The subnet manager brings the ports up, and host 0 then changes their
//! settings by SMPs.

use cnuas_flow_control::LANE_BUFFER;
use cnuas_ib_agents::Counter;
use cnuas_ib_mad::{
    Attribute, Datagram, LinearForwardingTable, MulticastForwardingTable, PhysicalState, PortInfo,
    SlToVlTable, Smp, Status, VlArbitrationTable, VlWeight,
};
use cnuas_switch::{DropReason, PeerKind, PortId, PortState};
use cnuas_switch_settings::ManagerSettings;
use cnuas_switch_settings::Watchdog;
use cnuas_wire::infiniband::{self, Envelope, Vl};
use cnuas_wire::{Frame, Kind, Layer, Lid, Mtu, Pkey};
use serde_json::json;

use crate::frames::{Address, Flow};
use crate::net::{assert_near, Net, MS};

const GROUP: Lid = Lid(0xc010);

fn stop_manager(net: &mut Net) {
    let settings = ManagerSettings {
        enabled: false,
        ..ManagerSettings::default()
    };
    net.manager_mut().configure(settings).unwrap();
}

fn subnet(hosts: u8) -> Net {
    let mut net = Net::star(Layer::InfiniBand, hosts);
    stop_manager(&mut net);
    net
}

fn ask(net: &mut Net, smp: Smp) -> Smp {
    let smp = Smp {
        hop_pointer: 1,
        ..smp.along(&[1]).unwrap()
    };
    net.host_mut(0)
        .outbox
        .extend(Datagram::directed(smp).frame());
    net.run(MS);
    let answer = net.host_mut(0).mads.pop().unwrap().smp();
    assert_eq!(answer.status, Status::OK);
    answer
}

fn set(net: &mut Net, modifier: u32, data: &impl Attribute) {
    ask(net, Smp::set(modifier, data));
}

fn set_port(net: &mut Net, port: u8, change: impl FnOnce(&mut PortInfo)) {
    let number = PortId(port).infiniband().into();
    let mut info = ask(net, Smp::get::<PortInfo>(number))
        .data::<PortInfo>()
        .unchanged();
    change(&mut info);
    set(net, number, &info);
}

/// Returns a flow from host 0 to a group of these InfiniBand ports.
fn group(net: &mut Net, ports: u16) -> Flow {
    let mut table = MulticastForwardingTable::default();
    table.masks[usize::from(GROUP.0 % 32)] = ports;
    set(net, 0, &table);
    Flow::new(Address::Lids(net.host(0).agent.lid(), GROUP))
}

fn counted(net: &Net, port: u8, counter: Counter) -> u64 {
    let port = net.switch(0).agent().port(PortId(port).infiniband());
    port.unwrap().counters[counter]
}

fn state(net: &Net, port: u8) -> PortState {
    net.switch(0).status(PortId(port)).infiniband.unwrap()
}

/// Hands the switch a packet, and says whether host 1 gets it.
fn passes(net: &mut Net, port: u8, frame: Frame) -> bool {
    net.inject(port, frame);
    net.run(MS);
    net.host_mut(1).inbox.pop().is_some()
}

#[test]
fn packets_cross_two_switches_and_are_counted() {
    let mut net = Net::of([1, 2]);
    net.add_host((0, 0), Layer::InfiniBand);
    net.add_host((1, 0), Layer::InfiniBand);
    net.join(&[(0, 8), (1, 8)], Layer::InfiniBand);
    net.run(3000 * MS);
    let counters = [Counter::XmitPackets, Counter::XmitData];
    let before = counters.map(|it| counted(&net, 8, it));
    net.send(0, 1, 500);
    net.run(10 * MS);
    assert_eq!(net.host_mut(1).serials(), Vec::from_iter(0..500));
    let words = (8 + 12 + 1024 + 4) / 4;
    assert_eq!(
        counters.map(|it| counted(&net, 8, it)),
        [before[0] + 500, before[1] + 500 * words]
    );
    assert_eq!(net.all_drops(), 0);
}

#[test]
fn a_port_that_no_manager_has_armed_passes_no_data() {
    let mut net = subnet(2);
    let flows = [net.flow(0, 1), net.flow(1, 0)];
    for down in [true, false] {
        net.configure(1, json!({"fault": {"down": down}}));
        assert_eq!(
            state(&net, 1),
            if down {
                PortState::DOWN
            } else {
                PortState::INIT
            }
        );
    }
    net.host_mut(0).send(flows[0], 200);
    net.host_mut(1).send(flows[1], 200);
    net.run(MS);
    assert_eq!(net.drops(1, DropReason::NotActive), 400);
    assert_eq!(counted(&net, 1, Counter::XmitDiscards), 200);
    assert_eq!(counted(&net, 1, Counter::LinkDowned), 1);

    net.manager_mut()
        .configure(ManagerSettings::default())
        .unwrap();
    net.run(1000 * MS);
    assert_eq!(state(&net, 1), PortState::ACTIVE);
    assert!(passes(&mut net, 0, flows[0].frame(0)));
}

#[test]
fn a_lane_without_credit_stops_only_itself_and_loses_nothing() {
    let mut net = subnet(3);
    net.host_mut(1).is_consuming = false;
    net.send(0, 1, 400);
    net.run(1000 * MS);
    let waiting = net.lane(1, 0).queue_bytes;
    assert_near(waiting, LANE_BUFFER as u64, 8);
    assert_eq!(net.switch(0).status(PortId(1)).paused.0, 1);

    let before = net.host_mut(1).serials();
    let flow = net.flow(2, 1).on(5);
    net.host_mut(2).send(flow, 1);
    net.run(MS);
    assert_eq!(net.host_mut(1).serials(), [0]);
    net.host_mut(1).is_consuming = true;
    net.run(10 * MS);
    assert_eq!(
        [before, net.host_mut(1).serials()].concat(),
        Vec::from_iter(0..400)
    );
}

#[test]
fn packets_wait_for_credit_no_longer_than_their_lifetime() {
    for (code, lifetime) in [
        (Some(12), 16_777 * MS / 1000),
        (None, Watchdog::default().timeout.get()),
    ] {
        let mut net = subnet(2);
        set_port(&mut net, 1, |info| info.hoq_life = code.unwrap_or(31));
        net.host_mut(1).is_consuming = false;
        net.send(0, 1, 400);
        net.run(lifetime - MS);
        assert_eq!(net.all_drops(), 0);
        net.run(3 * MS);
        let lost = 400 - net.host_mut(1).serials().len() as u64;
        assert_eq!(net.drops(1, DropReason::Lifetime), lost);
        assert_eq!(counted(&net, 1, Counter::XmitDiscards), lost);

        net.host_mut(1).is_consuming = true;
        net.run(MS);
        let frame = net.flow(0, 1).frame(0);
        assert!(passes(&mut net, 0, frame));
    }
}

#[test]
fn a_group_gets_one_copy_each_at_the_pace_of_its_slowest_member() {
    let mut net = subnet(4);
    let flow = group(&mut net, 0b0_1111);
    net.shape(2, json!({"rate": "100Mbit"}));
    net.host_mut(0).send(flow, 400);
    net.run(50 * MS);
    let all = Vec::from_iter(0..400);
    let serials: Vec<_> = net.hosts().map(|it| net.host_mut(it).serials()).collect();
    assert_eq!(serials, [vec![], all.clone(), all, vec![]]);
    assert!(net.lane(2, 0).peak_queue_bytes <= LANE_BUFFER as u64);
    assert_eq!(counted(&net, 1, Counter::MulticastXmitPackets), 400);
}

#[test]
fn a_service_level_takes_the_lane_that_the_table_gives() {
    let mut net = subnet(2);
    let mut table = SlToVlTable::default();
    table.lanes[1..3].copy_from_slice(&[Vl(6), Vl::MANAGEMENT]);
    set(&mut net, 0x0102, &table);
    for level in [1, 2] {
        let flow = net.flow(0, 1).on(level);
        net.host_mut(0).send(flow, 200);
    }
    net.run(MS);
    let lanes = net
        .host(1)
        .inbox
        .iter()
        .map(|it| Envelope::parse(&it.1).unwrap().route.vl);
    assert_eq!(Vec::from_iter(lanes), [Vl(6); 200]);
    assert_eq!(net.host_mut(1).serials().len(), 200);
    assert_eq!(counted(&net, 0, Counter::RcvSwitchRelayErrors), 200);
}

#[test]
fn lanes_share_a_link_as_the_arbitration_table_says() {
    let mut net = subnet(3);
    let mut table = VlArbitrationTable::default();
    let turns = [(1, 192), (2, 64)].map(|(vl, weight)| VlWeight { vl: Vl(vl), weight });
    table.entries[..2].copy_from_slice(&turns);
    set(&mut net, (VlArbitrationTable::LOW << 16) | 3, &table);
    net.shape(2, json!({"rate": "1Gbit"}));
    net.flood(0, 2, 1);
    net.flood(1, 2, 2);
    net.run(10 * MS);
    assert_near(net.lane(2, 1).tx_bytes, 3 * net.lane(2, 2).tx_bytes, 3);
}

#[test]
fn each_bad_packet_is_dropped_and_counted() {
    let mut net = subnet(2);
    net.plug_in((0, 0), PeerKind::Adapter, Layer::InfiniBand);
    set_port(&mut net, 1, |info| {
        info.neighbor_mtu = Mtu::B2048.code();
        info.partition_enforcement_outbound = true;
    });
    let (flow, own) = (net.flow(0, 1), net.host(0).agent.lid());
    let to = |lid| Flow::new(Address::Lids(own, lid)).frame(0);
    let mut damaged = flow.frame(0);
    damaged[100] ^= 1;
    let mut on_no_lane = flow.frame(0);
    infiniband::set_vl(&mut on_no_lane, Vl(9));
    let foreign = Flow {
        pkey: Pkey(0x8005),
        ..flow
    }
    .frame(0);
    let for_the_switch = to(net.switch(0).agent().lid());
    for (frame, port, reason, counter) in [
        (damaged, 0, DropReason::BadCrc, Counter::RcvErrors),
        (on_no_lane, 0, DropReason::Malformed, Counter::RcvErrors),
        (to(Lid(0)), 0, DropReason::Malformed, Counter::RcvErrors),
        (
            to(Lid(99)),
            0,
            DropReason::NoRoute,
            Counter::RcvSwitchRelayErrors,
        ),
        (
            to(own),
            0,
            DropReason::NoRoute,
            Counter::RcvSwitchRelayErrors,
        ),
        (
            to(GROUP),
            0,
            DropReason::NoRoute,
            Counter::RcvSwitchRelayErrors,
        ),
        (for_the_switch, 0, DropReason::Unwanted, Counter::Qp1Dropped),
        (
            flow.sized(4096).frame(0),
            1,
            DropReason::TooLong,
            Counter::XmitDiscards,
        ),
        (
            foreign,
            1,
            DropReason::WrongPartition,
            Counter::XmitConstraintErrors,
        ),
    ] {
        let counts = |net: &Net| [net.drops(port, reason), counted(net, port, counter)];
        let before = counts(&net);
        assert!(!passes(&mut net, 0, frame));
        assert_eq!(counts(&net), before.map(|it| it + 1), "{reason:?}");
    }
    assert!(passes(&mut net, 0, flow.sized(2048).frame(0)));
}

#[test]
fn a_sender_without_credit_overruns_only_its_own_buffer() {
    let mut net = subnet(2);
    for serial in 0..200 {
        let frame = net.flow(0, 1).frame(serial);
        net.inject(0, frame);
    }
    let lost = 200 - net.lane(1, 0).queue_frames;
    assert!(net.lane(1, 0).queue_bytes <= LANE_BUFFER as u64);
    assert_eq!(net.drops(0, DropReason::Overrun), lost);
    assert_eq!(counted(&net, 0, Counter::ExcessiveBufferOverruns), lost);
}

#[test]
fn a_bare_port_has_no_credits() {
    let mut net = subnet(1);
    net.plug_in((0, 5), PeerKind::Bare, Layer::InfiniBand);
    assert!(!net.switch(0).has_frames(PortId(5)));
    let status = net.switch(0).status(PortId(5));
    assert_eq!(
        (status.infiniband, status.paused.0),
        (Some(PortState::INIT), 0)
    );
}

#[test]
fn a_manager_can_disable_enable_and_reset_a_link() {
    let mut net = subnet(2);
    let (disabled, polling) = (PhysicalState::DISABLED, PhysicalState::POLLING);
    for (physical, heard, after) in [
        (disabled, &[false][..], PortState::DOWN),
        (polling, &[true], PortState::INIT),
        (polling, &[false, true], PortState::INIT),
    ] {
        net.host_mut(1).links.clear();
        set_port(&mut net, 1, |info| info.physical_state = physical);
        let links = &net.host(1).links;
        assert_eq!(Vec::from_iter(links.iter().map(|link| link.up)), heard);
        let link = net.switch(0).link(PortId(1));
        assert_eq!(link.enabled, link.up);
        assert_eq!(state(&net, 1), after);
    }
    assert_eq!(counted(&net, 1, Counter::LinkDowned), 2);
}

#[test]
fn the_layers_share_a_switch_without_leaking() {
    let mut net = subnet(2);
    net.add_host((0, 2), Layer::Ethernet);
    net.add_host((0, 3), Layer::Ethernet);
    let flow = group(&mut net, u16::MAX);
    set(&mut net, 0, &LinearForwardingTable { ports: [3; 64] });
    net.host_mut(0).send(flow, 1);
    net.send(0, 1, 1);
    net.host_mut(2).send(Flow::broadcast(2), 1);
    net.inject(0, Flow::broadcast(0).frame(0));
    net.inject(2, flow.frame(0));
    net.run(MS);
    let kinds = net
        .hosts()
        .map(|it| net.host(it))
        .map(|it| Vec::from_iter(it.inbox.iter().map(|it| it.1.kind())));
    assert_eq!(
        Vec::from_iter(kinds),
        [vec![], vec![Kind::InfiniBand], vec![], vec![Kind::Ethernet]]
    );
    assert_eq!(
        [0, 2].map(|it| net.drops(it, DropReason::WrongLayer)),
        [1, 1]
    );
}
