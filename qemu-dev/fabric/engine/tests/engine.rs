// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The engine's promises: whom it visits, when it services them, and how links come up.

#![cfg(test)]

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use cnuas_engine::{
    AdapterHandshake, AdapterLink, Announcement, Engine, Handle, ManagedSwitch, Node,
};
use cnuas_switch::{DropReason, PortId, Switch, SwitchIdentity, STALL_TIMEOUT};
use cnuas_wire::{Frame, Guid, Layer, Time};
use serde_json::{json, Value};

const MS: Duration = Duration::from_millis(1);
const BROADCAST: u8 = 0xff;

/// An end station that counts the engine's calls.
struct Station {
    outbox: VecDeque<Frame>,
    received: usize,
    is_reading: bool,
    handshake: AdapterHandshake,
    links: Vec<AdapterLink>,
    calls: Cell<usize>,
}

impl Station {
    fn count(&self) {
        self.calls.set(self.calls.get() + 1);
    }
}

impl Node for Station {
    fn has_frames(&self, _: PortId) -> bool {
        self.count();
        !self.outbox.is_empty()
    }

    fn transmit(&mut self, _: PortId, _: Time) -> Option<Frame> {
        self.count();
        self.outbox.pop_front()
    }

    fn can_receive(&self, _: PortId) -> bool {
        self.count();
        self.is_reading
    }

    fn receive(&mut self, _: PortId, frame: Frame, _: Time) {
        self.count();
        assert!(self.handshake.admits(&frame), "a frame has come first");
        self.received += 1;
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        self.count();
        Some(self.handshake.ours())
    }

    fn hear(&mut self, _: PortId, theirs: Option<Announcement>, _: Time) {
        self.handshake.hear(theirs, |link| self.links.push(link));
    }

    fn service(&mut self, _: Time) {
        self.count();
    }

    fn deadline(&self) -> Option<Time> {
        self.count();
        None
    }
}

/// Switches in a row, joined by their last ports. Station N has the address `02:00:00:00:00:N`.
#[derive(Default)]
struct Row {
    engine: Engine,
    switches: Vec<ManagedSwitch>,
    stations: Vec<Handle<Station>>,
    now: Time,
}

impl Row {
    fn new(switches: u64, ports: u8) -> Self {
        let mut row = Self::default();
        for number in 1..=switches {
            let identity = SwitchIdentity {
                guid: Guid(number),
                ..SwitchIdentity::default()
            };
            let switch = Switch::with_identity(ports, identity);
            let new = ManagedSwitch::add(&mut row.engine, switch, "", row.now);
            if let Some(last) = row.switches.last() {
                let ends = [(last, 1), (&new, 2)].map(|(it, n)| it.switch.port(PortId(ports - n)));
                row.engine.connect(ends[0], ends[1], row.now);
            }
            row.switches.push(new);
        }
        row
    }

    fn add_station(&mut self, switch: usize, port: u8) {
        let station = self.engine.add(Station {
            outbox: VecDeque::new(),
            received: 0,
            is_reading: true,
            handshake: AdapterHandshake::new(None),
            links: Vec::new(),
            calls: Cell::new(0),
        });
        let port = self.switches[switch].switch.port(PortId(port));
        self.engine.connect(port, station.sole_port(), self.now);
        self.stations.push(station);
    }

    fn station(&self, number: u8) -> &Station {
        &self.engine[&self.stations[usize::from(number)]]
    }

    fn station_mut(&mut self, number: u8) -> &mut Station {
        &mut self.engine[&self.stations[usize::from(number)]]
    }

    fn configure(&mut self, port: u8, settings: Value) {
        let settings = serde_json::from_value(settings).unwrap();
        let switch = &mut self.engine[&self.switches[0].switch];
        switch.configure(PortId(port), &settings, self.now).unwrap();
    }

    fn send(&mut self, from: u8, to: u8, count: usize) {
        let mac = |station| match station {
            BROADCAST => [0xff; 6],
            _ => [2, 0, 0, 0, 0, station],
        };
        let frame = Frame::from_slice(&[&mac(to)[..], &mac(from), &[0x88; 48]].concat()).unwrap();
        self.station_mut(from).outbox.extend(vec![frame; count]);
    }

    /// Takes turns until the engine would sleep.
    fn settle(&mut self) {
        self.engine.turn(self.now);
        while self.engine.has_work() {
            self.engine.turn(self.now);
        }
    }

    /// Runs for `duration`, and wakes at each deadline.
    fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.settle();
        while let Some(deadline) = self.engine.deadline().filter(|&time| time <= end) {
            self.now = deadline.max(self.now);
            self.settle();
        }
        self.now = end;
    }
}

/// Has two of `ports` stations trade frames. Returns how many calls all stations have had meanwhile,
/// and the most ports that the switch had to visit after any turn.
fn work_of_two_stations(ports: u8, settings: &Value) -> (usize, usize) {
    let mut row = Row::new(1, ports);
    for port in 0..ports {
        row.configure(port, settings.clone());
        row.add_station(0, port);
    }
    // Every station has been busy once, and the switch knows its address.
    row.send(0, BROADCAST, 1);
    row.run(MS);
    (1..ports).for_each(|station| row.send(station, 0, 1));
    row.run(200 * MS);
    (0..ports).for_each(|station| row.station(station).calls.set(0));

    let (before, mut busy_ports) = (row.station(1).received, 0);
    for _ in 0..50 {
        row.send(0, 1, 20);
        row.send(1, 0, 1);
        row.engine.turn(row.now);
        busy_ports = busy_ports.max(row.engine[&row.switches[0].switch].busy_ports());
        row.run(MS);
    }
    assert_eq!(row.station(1).received - before, 1000);
    let calls = (0..ports).map(|station| row.station(station).calls.get());
    (calls.sum(), busy_ports)
}

#[test]
fn idle_ports_add_no_work() {
    let shaped = json!({"shaping": {"rate": "1Gbit", "delay": "10us"}, "pfc": [0]});
    for settings in [json!({}), shaped] {
        let with_two = work_of_two_stations(2, &settings);
        assert_eq!(work_of_two_stations(254, &settings), with_two);
    }
}

/// A node without a link, which notes when it is serviced.
#[derive(Default)]
struct Alarm {
    deadline: Option<Time>,
    serviced: Vec<Time>,
}

impl Node for Alarm {
    fn service(&mut self, now: Time) {
        self.deadline.take_if(|deadline| *deadline <= now);
        self.serviced.push(now);
    }

    fn deadline(&self) -> Option<Time> {
        self.deadline
    }
}

#[test]
fn a_node_without_a_link_is_serviced_when_woken_or_due_and_at_no_other_time() {
    let at = |millis| Time::ZERO + millis * MS;
    let mut engine = Engine::default();
    let alarms = [5, 3].map(|millis| {
        engine.add(Alarm {
            deadline: Some(at(millis)),
            ..Alarm::default()
        })
    });
    engine.turn(at(0));
    assert_eq!((engine.has_work(), engine.deadline()), (false, Some(at(3))));
    engine.turn(at(1));
    engine.wake(alarms[0].id());
    assert!(engine.has_work());
    engine.turn(at(2));
    engine.turn(at(4));
    assert_eq!(engine[&alarms[0]].serviced, [at(0), at(2)]);
    assert_eq!(engine[&alarms[1]].serviced, [at(0), at(4)]);

    let [first, _] = alarms;
    assert_eq!(engine.deadline(), Some(at(5)));
    engine.remove(first, at(4));
    assert_eq!(engine.deadline(), None);
}

#[test]
fn a_turn_gives_each_sender_its_rounds_and_crosses_all_switches() {
    let mut row = Row::new(4, 4);
    row.add_station(0, 0);
    row.add_station(3, 0);
    row.run(MS);
    row.engine.rounds = 2;
    row.send(0, 1, 100);
    row.send(1, 0, 100);
    assert_eq!(row.engine.turn(row.now), 2 * 2 * 16);
    assert_eq!([0, 1].map(|it| row.station(it).received), [2 * 16; 2]);
    assert!(row.engine.has_work());
}

#[test]
fn a_late_turn_is_not_taken_for_a_stall_of_the_switches_on_the_way() {
    let mut row = Row::new(4, 4);
    row.add_station(0, 0);
    row.add_station(3, 0);
    row.run(MS);
    row.send(1, 0, 1);
    row.station_mut(1).is_reading = false;
    row.send(0, 1, 1000);
    row.settle();
    assert!(!row.station(0).outbox.is_empty(), "all switches are full");

    row.engine.rounds = 1;
    row.now += 2 * STALL_TIMEOUT;
    row.station_mut(1).is_reading = true;
    row.settle();
    assert_eq!(row.station(1).received, 1000);
    for switch in &row.switches {
        let counters = row.engine[&switch.switch].counters(PortId(3));
        assert_eq!(counters.drops(DropReason::Stalled), 0);
    }
}

#[test]
fn an_adapter_follows_its_port_and_hears_of_an_outage_however_brief() {
    let mut row = Row::new(1, 1);
    row.add_station(0, 0);
    let link = |up, layer, rate| AdapterLink {
        up,
        layer,
        rate,
        dcqcn: Default::default(),
    };
    let mut heard_after = |changes: &[Value]| {
        row.station_mut(0).links.clear();
        for change in changes {
            row.configure(0, change.clone());
        }
        row.engine.refresh(row.now);
        row.station(0).links.clone()
    };
    let flap = [json!({"fault": {"down": true}}), json!({"fault": {}})];
    let down_and_up = [false, true].map(|up| link(up, Layer::Ethernet, None));
    assert_eq!(heard_after(&flap), down_and_up);
    assert_eq!(heard_after(&[json!({"pfc": [3]})]), []);
    assert_eq!(
        heard_after(&[json!({"mode": "STRICT_IB", "shaping": {"rate": "1Gbit"}})]),
        [link(true, Layer::InfiniBand, Some(1_000_000_000))]
    );
}

#[test]
fn removing_a_node_takes_its_link_down_and_frees_its_port() {
    let mut row = Row::new(1, 2);
    (0..2).for_each(|port| row.add_station(0, port));
    row.send(1, 0, 100);
    row.engine.refresh(row.now);
    let station = row.stations.pop().unwrap();
    row.engine.remove(station, row.now);
    row.settle();
    assert!(!row.engine[&row.switches[0].switch].link(PortId(1)).up);

    row.add_station(0, 1);
    row.send(0, 1, 3);
    row.settle();
    assert_eq!([0, 1].map(|it| row.station(it).received), [0, 3]);
}
