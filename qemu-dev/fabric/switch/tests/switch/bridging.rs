// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Learning, flooding and holding back, one call at a time.

use std::collections::HashMap;
use std::iter;
use std::time::Duration;

use cnuas_switch::{
    DropReason, PortId, Switch, AGEING_TIME, FDB_CAPACITY, FDB_PORT_CAPACITY, INGRESS_FRAMES,
    STALL_TIMEOUT,
};
use cnuas_wire::{EtherType, EthernetHeader, Frame, MacAddr, Time, VlanTag};

use crate::frames::station;

const PORTS: u8 = 4;
const NOWHERE: [u8; 0] = [];

/// A frame whose payload is its serial number.
fn frame(source: MacAddr, destination: MacAddr, vlan: Option<VlanTag>, serial: u64) -> Frame {
    let header = EthernetHeader {
        destination,
        source,
        vlan,
        ether_type: EtherType::IPV4,
    };
    let mut frame = Frame::unfilled(header.wire_len() + 8).unwrap();
    let payload = header.write(&mut frame).unwrap();
    payload.copy_from_slice(&serial.to_be_bytes());
    frame
}

/// A switch without an engine. Station N is on port N unless a test moves it.
struct Lan {
    switch: Switch,
    now: Time,
    serial: u64,
}

impl Lan {
    fn new() -> Self {
        let mut switch = Switch::new(PORTS);
        (0..PORTS).for_each(|port| switch.set_link(PortId(port), true));
        let (now, serial) = (Time::ZERO, 0);
        Self {
            switch,
            now,
            serial,
        }
    }

    fn with_all_learned() -> Self {
        let mut lan = Self::new();
        for port in 0..PORTS {
            lan.reach(port, MacAddr::BROADCAST);
        }
        lan
    }

    /// Sends a frame, and returns the ports that it came out of. It must come out unchanged.
    fn inject(&mut self, port: u8, frame: Frame) -> Vec<u8> {
        self.switch.receive(PortId(port), frame.clone(), self.now);
        let mut is_egress = |port: &u8| {
            let out = self.switch.transmit(PortId(*port), self.now);
            out.inspect(|out| assert_eq!(*out, frame)).is_some()
        };
        (0..PORTS).filter(&mut is_egress).collect()
    }

    fn reach(&mut self, port: u8, destination: MacAddr) -> Vec<u8> {
        self.inject(port, frame(station(port), destination, None, 0))
    }

    /// Sends a frame unless the port is held back.
    fn offer(&mut self, port: u8, destination: MacAddr) -> bool {
        let may_send = self.switch.can_receive(PortId(port));
        if may_send {
            self.serial += 1;
            let frame = frame(station(port), destination, None, self.serial);
            self.switch.receive(PortId(port), frame, self.now);
        }
        may_send
    }

    fn send_until_held(&mut self, port: u8, to: u8) -> usize {
        let sends = (0..1000).take_while(|_| self.offer(port, station(to)));
        sends.count()
    }

    /// Takes a frame, and returns its sender's port and its serial number.
    fn take(&mut self, port: u8) -> Option<(u8, u64)> {
        let frame = self.switch.transmit(PortId(port), self.now)?;
        let (header, serial) = EthernetHeader::parse(&frame).unwrap();
        let serial = u64::from_be_bytes(serial.try_into().unwrap());
        Some((header.source.0[5], serial))
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.switch.service(self.now);
    }

    fn drops(&self, port: u8, reason: DropReason) -> u64 {
        self.switch.counters(PortId(port)).drops(reason)
    }
}

#[test]
fn frames_are_flooded_until_their_destination_has_spoken() {
    let mut lan = Lan::new();
    assert_eq!(lan.reach(0, station(1)), [1, 2, 3]);
    assert_eq!(lan.reach(1, station(0)), [0]);
    assert_eq!(lan.reach(0, station(1)), [1]);
    assert_eq!(lan.reach(1, MacAddr([1, 0, 0x5e, 0, 0, 1])), [0, 2, 3]);
    let counters = lan.switch.counters(PortId(0));
    assert_eq!((counters.rx_frames, counters.rx_bytes), (2, 44));
    assert_eq!((counters.tx_frames, counters.tx_bytes), (2, 44));
}

#[test]
fn a_station_that_moves_is_followed() {
    let mut lan = Lan::with_all_learned();
    lan.inject(3, frame(station(1), station(0), None, 0));
    assert_eq!(lan.reach(0, station(1)), [3]);
}

#[test]
fn each_vlan_learns_for_itself() {
    let mut lan = Lan::with_all_learned();
    let tagged = |from, to, id| frame(station(from), station(to), Some(VlanTag::new(id, 3)), 0);
    assert_eq!(lan.inject(2, tagged(1, 0, 7)), [0, 1, 3]);
    assert_eq!(lan.inject(0, tagged(0, 1, 7)), [2]);
    assert_eq!(lan.inject(0, tagged(0, 1, 0)), [1]);
}

#[test]
fn silent_stations_are_forgotten_without_a_timer() {
    let mut lan = Lan::with_all_learned();
    assert_eq!(lan.switch.deadline(), None);
    lan.wait(AGEING_TIME - Duration::from_nanos(1));
    assert_eq!(lan.reach(0, station(1)), [1]);
    lan.wait(Duration::from_nanos(1));
    let known: Vec<_> = lan.switch.fdb(lan.now).map(|entry| entry.mac).collect();
    assert_eq!(known, [station(0)]);
    assert_eq!(lan.reach(0, station(1)), [1, 2, 3]);
}

/// Has `port` send from as many addresses as the whole database holds.
fn make_up_addresses(lan: &mut Lan, port: u8) {
    for [high, low] in (0..u16::MAX).map(u16::to_be_bytes).take(FDB_CAPACITY) {
        let source = MacAddr([6, 0, 0, port, high, low]);
        lan.inject(port, frame(source, station(0), None, 0));
    }
}

#[test]
fn one_port_cannot_fill_the_database() {
    let mut lan = Lan::new();
    lan.reach(0, MacAddr::BROADCAST);
    make_up_addresses(&mut lan, 3);
    assert_eq!(lan.switch.fdb(lan.now).count(), 1 + FDB_PORT_CAPACITY);
    lan.reach(1, station(0));
    assert_eq!(lan.reach(0, station(1)), [1]);
}

#[test]
fn a_full_database_keeps_what_it_has_and_learns_again_later() {
    let mut lan = Lan::new();
    lan.reach(0, MacAddr::BROADCAST);
    make_up_addresses(&mut lan, 2);
    make_up_addresses(&mut lan, 3);
    assert_eq!(lan.switch.fdb(lan.now).count(), FDB_CAPACITY);
    assert_eq!(lan.reach(1, station(0)), [0]);
    assert_eq!(lan.reach(0, station(1)), [1, 2, 3]);
    lan.wait(AGEING_TIME);
    lan.reach(1, station(0));
    assert_eq!(lan.reach(0, station(1)), [1]);
}

#[test]
fn each_drop_is_counted_under_its_reason() {
    let mut lan = Lan::new();
    let from = |source| frame(source, station(1), None, 0);
    let to = |destination| frame(station(0), destination, None, 0);
    for (frame, reason, count) in [
        (
            Frame::from_slice(&[2; 13]).unwrap(),
            DropReason::TooShort,
            1,
        ),
        (from(MacAddr::BROADCAST), DropReason::BadSource, 1),
        (from(MacAddr::default()), DropReason::BadSource, 2),
        (
            to(MacAddr([1, 0x80, 0xc2, 0, 0, 1])),
            DropReason::LinkLocal,
            1,
        ),
        (to(station(0)), DropReason::NoEgress, 1),
    ] {
        assert_eq!(lan.inject(0, frame), NOWHERE);
        assert_eq!(lan.drops(0, reason), count, "{}", reason.name());
    }
    assert_eq!(lan.reach(PORTS, station(0)), NOWHERE);
}

#[test]
fn a_slow_port_holds_back_only_its_senders_and_they_share_it_evenly() {
    let mut lan = Lan::with_all_learned();
    assert_eq!(lan.send_until_held(0, 3), INGRESS_FRAMES);
    assert_eq!(lan.send_until_held(1, 3), INGRESS_FRAMES);
    assert!(lan.offer(2, station(0)) && lan.offer(3, station(0)));
    lan.take(0).and(lan.take(0)).unwrap();

    let mut shares = [0; 2];
    for _ in 0..20 * INGRESS_FRAMES {
        lan.wait(STALL_TIMEOUT / 2);
        shares[usize::from(lan.take(3).unwrap().0)] += 1;
        assert_eq!(lan.send_until_held(0, 3) + lan.send_until_held(1, 3), 1);
    }
    assert_eq!(shares, [10 * INGRESS_FRAMES; 2]);
    assert_eq!(lan.drops(3, DropReason::Stalled), 0);
}

#[test]
fn a_stalled_port_lets_its_senders_go_and_recovers() {
    let mut lan = Lan::with_all_learned();
    lan.send_until_held(0, 1);
    assert_eq!(lan.switch.deadline(), Some(lan.now + STALL_TIMEOUT));
    lan.wait(STALL_TIMEOUT);
    assert_eq!(lan.send_until_held(0, 1), 1000);
    assert_eq!(
        lan.drops(1, DropReason::Stalled),
        INGRESS_FRAMES as u64 + 1000
    );
    assert_eq!(lan.switch.deadline(), None);

    assert_eq!(lan.take(1), None);
    assert_eq!(lan.reach(0, station(1)), [1]);
}

#[test]
fn a_link_that_goes_down_lets_its_senders_go_and_is_forgotten() {
    let mut lan = Lan::with_all_learned();
    lan.send_until_held(0, 1);
    lan.switch.set_link(PortId(1), false);
    assert_eq!(lan.drops(1, DropReason::LinkDown), INGRESS_FRAMES as u64);
    assert!(lan.switch.can_receive(PortId(0)) && !lan.switch.can_receive(PortId(1)));
    assert_eq!(lan.reach(1, station(0)), NOWHERE);
    assert_eq!(lan.reach(0, station(1)), [2, 3]);
}

#[test]
fn random_traffic_arrives_once_and_in_order() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lan = Lan::with_all_learned();
        let mut sent = HashMap::<_, Vec<u64>>::new();
        let mut arrived = sent.clone();
        for _ in 0..3000 {
            let (from, to) = (random.u8(..PORTS), random.u8(..PORTS));
            let destination = if from == to {
                MacAddr::BROADCAST
            } else {
                station(to)
            };
            if lan.offer(from, destination) {
                let others = (0..PORTS).filter(|&port| port != from);
                for port in others.filter(|&port| from == to || port == to) {
                    sent.entry((from, port)).or_default().push(lan.serial);
                }
            }
            if let Some((from, serial)) = lan.take(to) {
                arrived.entry((from, to)).or_default().push(serial);
            }
        }
        for to in 0..PORTS {
            for (from, serial) in iter::from_fn(|| lan.take(to)) {
                arrived.entry((from, to)).or_default().push(serial);
            }
        }
        assert!(sent == arrived, "seed {seed}");
        for port in 0..PORTS {
            assert_eq!(lan.send_until_held(port, port ^ 1), INGRESS_FRAMES);
        }
    }
}
