// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a guest sends into a routed fabric: the routers and a simulated host parse its ARP, IP, ICMP
//! and CM messages. Every IP packet that comes back must be well formed.

use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use cnuas_controller::Controller;
use cnuas_engine::{Engine, ManagedSwitch};
use cnuas_hosts::{Guests, Traffic};
use cnuas_lab_file::lab_file;
use cnuas_lab_file::options::Options;
use cnuas_scenario::{Addresses, Profile, Scenario};
use cnuas_switch::{PeerKind, PortId, Switch};
use cnuas_wire::forwarding::IpPacket;
use cnuas_wire::packet::{Bth, Deth, Headers};
use cnuas_wire::roce::{Draft, Envelope, IpHeader, RoceVersion, Route};
use cnuas_wire::{
    EtherType, EthernetHeader, Extra, Frame, Opcode, Operation, Pkey, Position, Qpn, Service, Time,
};

use crate::input::{steps, Script, Step};
use crate::RequestCounts;

const LAB: &str = "routing = true
    switch = [{ name = 'near' }, { name = 'far' }]
    uplink = [{ between = ['near:8', 'far:8'] }]
    guest = [{ name = 'guest' }]
    host = [{ name = 'host', switch = 'far' }]
    workload = [{ pattern = 'flow', from = 'host', to = 'guest', size = 64 }]";
const GUEST_PORT: PortId = PortId(0);
const ICMP: u8 = 1;
const UDP: u8 = 17;
const ICMPV6: u8 = 58;

/// The kinds of step. All but the first get their lengths and checksums from us.
const RAW: u8 = 0;
const IPV4: u8 = 1;
const IPV6: u8 = 2;
const CM: u8 = 3;

struct Fabric {
    engine: Engine,
    near: ManagedSwitch,
    scenario: Rc<Scenario>,
    now: Time,
    /// The communication ID of the host's request for a connection.
    host_id: [u8; 4],
}

fn scenario() -> Scenario {
    lab_file::parse(LAB, Path::new(""), &Options::default())
        .unwrap()
        .scenario
}

/// The addresses of the guest, the host, and the two routers.
fn stations(scenario: &Scenario) -> [Addresses; 4] {
    let (endpoints, switches) = (&scenario.topology.endpoints, &scenario.topology.switches);
    [
        endpoints[0].addresses,
        endpoints[1].addresses,
        switches[0].addresses,
        switches[1].addresses,
    ]
}

impl Fabric {
    fn new() -> Self {
        let (mut engine, scenario, now) = (Engine::default(), Rc::new(scenario()), Time::ZERO);
        let [near, far] =
            [(); 2].map(|()| ManagedSwitch::add(&mut engine, Switch::new(10), "", now));
        engine.connect(near.switch.port(PortId(8)), far.switch.port(PortId(8)), now);
        engine[&near.switch].set_peer(GUEST_PORT, Some(PeerKind::Adapter.into()), now);
        let switches = [&near.switch, &far.switch];
        let mut traffic = Traffic::new(
            &mut engine,
            &switches,
            scenario.clone(),
            Profile::default(),
            Guests::Real,
        );
        Controller::new(scenario.clone()).update(&mut engine, &switches, now);
        traffic.start(&mut engine, |_| true, now, now);
        let mut fabric = Self {
            engine,
            near,
            scenario,
            now,
            host_id: [0; 4],
        };
        let request = fabric.answers().pop().unwrap();
        fabric
            .host_id
            .copy_from_slice(&Envelope::parse(&request).unwrap().open().unwrap().payload[24..28]);
        fabric
    }

    /// Lets 20 µs pass, and returns the frames for the guest.
    fn answers(&mut self) -> Vec<Frame> {
        for _ in 0..4 {
            self.now += Duration::from_micros(5);
            self.engine.turn(self.now);
        }
        Vec::from_iter(std::iter::from_fn(|| {
            self.engine[&self.near.switch].transmit(GUEST_PORT, self.now)
        }))
    }

    fn frame(&self, mut step: Step) -> Option<Frame> {
        let all = stations(&self.scenario);
        let [guest, host, router, _] = all;
        let kind = step.take::<u8>();
        if kind == RAW {
            return Frame::from_slice(step.0);
        } else if kind == CM {
            return self.datagram(step, guest, host, router);
        }
        let (to, [hop_limit, protocol]) = (step.choose(&all), step.take::<[u8; 2]>());
        let (mut payload, len) = (
            step.0.to_vec(),
            u16::try_from(step.0.len()).ok().filter(|&it| it < 9000)?,
        );
        let (ether_type, header) = if kind == IPV4 {
            let [high, low] = (len + 20).to_be_bytes();
            let fields = [0x45, 0, high, low, 0, 0, 0, 0, hop_limit, protocol, 0, 0];
            let mut header = [&fields[..], &guest.ipv4.octets(), &to.ipv4.octets()].concat();
            put_checksum(&[], &mut header, 10);
            put_checksum(&[], &mut payload, 2);
            (EtherType::IPV4, header)
        } else {
            let ([high, low], addresses) = (
                len.to_be_bytes(),
                [guest.ipv6.octets(), to.ipv6.octets()].concat(),
            );
            put_checksum(
                &[&addresses[..], &[high, low, 0, protocol]].concat(),
                &mut payload,
                2,
            );
            (
                EtherType::IPV6,
                [
                    &[0x60, 0, 0, 0, high, low, protocol, hop_limit][..],
                    &addresses,
                ]
                .concat(),
            )
        };
        let ethernet = EthernetHeader {
            destination: router.mac.0,
            source: guest.mac.0,
            vlan: None,
            ether_type,
        };
        ethernet.frame(&[header, payload].concat())
    }

    /// A management datagram for the host, which names the host's own connection.
    fn datagram(
        &self,
        mut step: Step,
        guest: Addresses,
        host: Addresses,
        router: Addresses,
    ) -> Option<Frame> {
        let [source, destination] = [guest, host].map(|it| IpAddr::from(it.ipv4).into());
        let ip = IpHeader {
            source,
            destination,
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 64,
        };
        let route = Route {
            version: RoceVersion::V2,
            source_mac: guest.mac.0,
            destination_mac: router.mac.0,
            vlan: None,
            ip,
            source_port: 0xc000,
        };
        let opcode = Opcode::new(Service::Ud, Operation::Send, Position::Only, Extra::None);
        let bth = Bth {
            opcode,
            pkey: Pkey::DEFAULT,
            destination: Qpn::new(1),
            ..Bth::default()
        };
        let mut draft = Draft::new(
            &route,
            &Headers {
                bth,
                deth: Deth::default(),
                ..Headers::default()
            },
            256,
        )?;
        draft.payload().fill_with(|| step.take());
        draft.payload()[28..32].copy_from_slice(&self.host_id);
        Some(draft.seal())
    }
}

/// Writes the Internet checksum of `pseudo_header` and `bytes` into `bytes`, if they reach to `offset`.
fn put_checksum(pseudo_header: &[u8], bytes: &mut [u8], offset: usize) -> Option<()> {
    bytes.get_mut(offset..offset + 2)?.fill(0);
    let sum = checksum(&[pseudo_header, bytes].concat());
    bytes[offset..offset + 2].copy_from_slice(&sum.to_be_bytes());
    Some(())
}

fn checksum(bytes: &[u8]) -> u16 {
    let words = bytes
        .chunks(2)
        .map(|it| u32::from(it[0]) << 8 | u32::from(*it.get(1).unwrap_or(&0)));
    !words.fold(0, |sum, word| {
        ((sum + word) & 0xffff) + ((sum + word) >> 16)
    }) as u16
}

fn check_answer(frame: &[u8]) {
    let (header, bytes) = EthernetHeader::parse(frame).unwrap();
    if matches!(header.ether_type, EtherType::IPV4 | EtherType::IPV6) {
        let packet = IpPacket::parse(header.ether_type, bytes).unwrap();
        assert!(packet.hop_limit > 0);
    }
}

pub fn run(input: &[u8]) -> RequestCounts {
    let (mut fabric, mut counts) = (Fabric::new(), RequestCounts::default());
    for frame in Vec::from_iter(steps(input).1.filter_map(|step| fabric.frame(step))) {
        fabric.engine[&fabric.near.switch].receive(GUEST_PORT, frame, fabric.now);
        let answers = fabric.answers();
        // An acceptance gets its confirmation and the flow's data. Nothing else is amplified.
        assert!(answers.len() <= 65, "{answers:?}");
        answers.iter().for_each(|it| check_answer(it));
        counts.count(!answers.is_empty());
    }
    counts
}

pub fn seeds() -> Vec<Vec<u8>> {
    let [guest, host, ..] = stations(&scenario());
    let mac = guest.mac.0 .0;
    let arp: [&[u8]; 8] = [
        &[RAW],
        &[0xff; 6],
        &mac,
        &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1],
        &mac,
        &guest.ipv4.octets(),
        &[0; 6],
        &host.ipv4.octets(),
    ];
    let mut neighbours = Script(Vec::new());
    neighbours.add(&arp);
    neighbours.add(&[
        &[IPV6, 1, 255, ICMPV6, 135, 0, 0, 0, 0, 0, 0, 0],
        &host.ipv6.octets(),
    ]);

    let [mut pings, mut probes] = [(); 2].map(|()| Script(Vec::new()));
    for station in 1..4 {
        for hop_limit in [1, 2, 64] {
            pings.add(&[&[IPV4, station, hop_limit, ICMP, 8, 0, 0, 0, 0, 1, 0, 1]]);
            pings.add(&[&[IPV6, station, hop_limit, ICMPV6, 128, 0, 0, 0, 0, 1, 0, 1]]);
            for version in [IPV4, IPV6] {
                probes.add(&[&[
                    version, station, hop_limit, UDP, 0x80, 0, 0x82, 0x9a, 0, 8, 0, 0,
                ]]);
            }
        }
    }

    let mut connection = Script(Vec::new());
    for attribute in [0x13, 0x15] {
        connection.add(&[&[CM, 1, 7, 2, 3], &[0; 13], &[attribute], &[0; 6], &[1; 52]]);
    }
    [neighbours, pings, probes, connection]
        .map(|it| it.0)
        .into()
}
