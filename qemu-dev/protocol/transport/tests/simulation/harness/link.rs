// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The link between two nodes, and the clock.

use std::collections::BTreeMap;

use cnuas_wire::roce::{Draft, Envelope, IpHeader, RoceVersion, Route};
use cnuas_wire::Frame;

use super::*;

pub const LATENCY: Duration = Duration::from_micros(1);

/// A packet as it left its sender.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub time: Time,
    pub is_from_a: bool,
    pub route: Route,
    pub headers: Headers,
    pub length: usize,
}

impl Seen {
    pub fn psn(&self) -> u32 {
        self.headers.bth.psn.get()
    }

    pub fn operation(&self) -> Operation {
        self.headers.bth.opcode.operation()
    }
}

/// What the link does with a packet.
#[derive(Clone, Copy)]
pub enum Fate {
    Deliver,
    Drop,
    Delay(Duration),
    /// Delivers the packet, and a copy this much later.
    Duplicate(Duration),
    /// Inverts the byte this far before the last.
    Corrupt(usize),
    /// Delivers the packet with a congestion mark, if it is ECN-capable.
    Mark,
}

pub struct Sim {
    pub a: Node,
    pub b: Node,
    pub now: Time,
    pub log: Vec<Seen>,
    /// How many frames a node may send per [`LATENCY`].
    pub rate: usize,
    fate: Box<dyn FnMut(&Seen) -> Fate>,
    /// The frames on the link, ordered by arrival time and then by order of sending.
    in_flight: BTreeMap<(Time, usize), Frame>,
}

impl Sim {
    pub fn new() -> Self {
        Self {
            a: Node::new(1),
            b: Node::new(2),
            now: Time::ZERO,
            log: Vec::new(),
            rate: usize::MAX,
            fate: Box::new(|_| Fate::Deliver),
            in_flight: BTreeMap::new(),
        }
    }

    /// Two nodes whose [`QP`]s are connected. `adjust` can change the default settings.
    pub fn with(adjust: impl FnOnce(&mut Path)) -> Self {
        let (mut sim, mut path) = (Self::new(), Path::default());
        adjust(&mut path);
        sim.connect(QP, &path);
        sim
    }

    pub fn connected() -> Self {
        Self::with(|_| {})
    }

    pub fn connect(&mut self, qpn: Qpn, path: &Path) {
        let addresses = [&self.b, &self.a].map(|peer| peer.address(path.gid_index));
        self.connect_by(qpn, path, addresses);
    }

    /// Connects a queue pair on each node. `addresses` are the vectors that reach `b` and `a`, in
    /// that order.
    pub fn connect_by(&mut self, qpn: Qpn, path: &Path, addresses: [AddressVector; 2]) {
        let [to_b, to_a] = addresses.map(|address| path.steps(address, qpn));
        for (node, steps, config) in [
            (&mut self.a, to_b, path.config),
            (&mut self.b, to_a, path.config_of_b.unwrap_or(path.config)),
        ] {
            node.transport.set_active_mtu(path.mtu.max(Mtu::B1024));
            node.create(qpn, config, &steps.map(|step| trimmed(config.kind, step)));
        }
    }

    pub fn set_fate(&mut self, fate: impl FnMut(&Seen) -> Fate + 'static) {
        self.fate = Box::new(fate);
    }

    /// Gives `fate` to the first packet with this operation and PSN.
    pub fn once(&mut self, operation: Operation, psn: u32, fate: Fate) {
        let mut fate = Some(fate);
        self.set_fate(move |seen| {
            let is_it = (seen.operation(), seen.psn()) == (operation, psn);
            fate.take_if(|_| is_it).unwrap_or(Fate::Deliver)
        });
    }

    /// Runs until nothing is left to happen.
    pub fn run(&mut self) {
        let is_at_rest = self.run_for(Duration::from_secs(10));
        assert!(is_at_rest, "the nodes never came to rest");
    }

    /// Runs for at most `duration`, and says whether nothing is left to happen.
    pub fn run_for(&mut self, duration: Duration) -> bool {
        let end = self.now + duration;
        loop {
            self.deliver();
            self.pull(true);
            self.pull(false);
            let transports = [&self.a.transport, &self.b.transport];
            let busy = [&self.a, &self.b].map(|it| it.has_work().then_some(self.now + LATENCY));
            let deadlines = transports.map(Transport::deadline);
            let arrival = self.in_flight.keys().next().map(|&(time, _)| time);
            let wakes = busy.into_iter().chain(deadlines).chain([arrival]);
            let Some(next) = wakes.flatten().min() else {
                return true;
            };
            self.now = next.clamp(self.now, end);
            if next > end {
                return false;
            }
        }
    }

    fn deliver(&mut self) {
        while let Some(first) = self.in_flight.first_entry() {
            if first.key().0 > self.now {
                break;
            }
            let frame = first.remove();
            self.a.receive(&frame, self.now);
            self.b.receive(&frame, self.now);
        }
        for node in [&mut self.a, &mut self.b] {
            node.transport.expire(&mut node.guest, self.now);
        }
    }

    fn pull(&mut self, is_from_a: bool) {
        for _ in 0..self.rate {
            let node = if is_from_a { &mut self.a } else { &mut self.b };
            let Some(frame) = node.transmit(self.now) else {
                break;
            };
            self.carry(is_from_a, frame);
        }
    }

    fn carry(&mut self, is_from_a: bool, mut frame: Frame) {
        let envelope = Envelope::parse(&frame).unwrap();
        let packet = envelope.open().unwrap();
        let seen = Seen {
            time: self.now,
            is_from_a,
            route: envelope.route,
            headers: packet.headers,
            length: packet.payload.len(),
        };
        self.log.push(seen);
        let (mut arrival, order) = (self.now + LATENCY, 2 * self.log.len());
        match (self.fate)(&seen) {
            Fate::Deliver => {}
            Fate::Drop => return,
            Fate::Delay(delay) => arrival += delay,
            Fate::Duplicate(delay) => {
                self.in_flight
                    .insert((arrival + delay, order + 1), frame.clone());
            }
            Fate::Mark => _ = cnuas_wire::dcb::mark_congestion(&mut frame),
            Fate::Corrupt(back) => *frame.iter_mut().nth_back(back).unwrap() ^= 0xff,
        }
        self.in_flight.insert((arrival, order), frame);
    }

    /// The route from `from` to `to` over IPv4.
    pub fn route(from: &Node, to: &Node) -> Route {
        Route {
            version: RoceVersion::V2,
            source_mac: from.gids[0].mac,
            destination_mac: to.gids[0].mac,
            vlan: None,
            ip: IpHeader {
                source: from.gids[0].gid,
                destination: to.gids[0].gid,
                traffic_class: 0,
                flow_label: 0,
                hop_limit: 64,
            },
            source_port: 0xc000,
        }
    }

    /// Hands both nodes a packet that the test has built, and returns whether one of them took it.
    pub fn inject(&mut self, route: &Route, headers: &Headers, length: u16) -> bool {
        let mut draft = Draft::new(route, headers, length).unwrap();
        draft.payload().copy_from_slice(&pattern(length.into()));
        let frame = draft.seal();
        self.a.receive(&frame, self.now) | self.b.receive(&frame, self.now)
    }

    /// Runs a request of `a`'s, and returns how it ended.
    pub fn outcome(&mut self, request: SendRequest) -> Status {
        self.a.post(request);
        self.run();
        self.a.poll_one().status
    }

    pub fn inject_to_b(&mut self, headers: &Headers, length: u16) {
        assert!(self.inject(&Self::route(&self.a, &self.b), headers, length));
    }

    pub fn inject_to_a(&mut self, headers: &Headers, length: u16) {
        assert!(self.inject(&Self::route(&self.b, &self.a), headers, length));
    }

    pub fn sent_by_a<T>(&self, view: impl Fn(&Seen) -> T) -> Vec<T> {
        self.log
            .iter()
            .filter(|it| it.is_from_a)
            .map(view)
            .collect()
    }

    pub fn sent_by_b<T>(&self, view: impl Fn(&Seen) -> T) -> Vec<T> {
        self.log
            .iter()
            .filter(|it| !it.is_from_a)
            .map(view)
            .collect()
    }

    /// The PSN and syndrome of each of `b`'s packets.
    pub fn answers(&self) -> Vec<(u32, Syndrome)> {
        self.sent_by_b(|seen| (seen.psn(), seen.headers.aeth.syndrome))
    }

    /// Posts a write of `length` bytes from `a`, and returns the buffer in `b`.
    pub fn write(&mut self, length: u32) -> Sge {
        let (from, to) = (self.a.filled(length), self.b.zeroed(length));
        self.a.post(write(from, to));
        to
    }

    /// Posts a read of `length` bytes from `b`, and returns the buffer in `a`.
    pub fn read(&mut self, length: u32) -> Sge {
        let (from, to) = (self.b.filled(length), self.a.zeroed(length));
        self.a.post(read(from, to));
        to
    }

    /// Posts an addition from `a` to a word of `b`'s, and returns the buffer for the result.
    pub fn add(&mut self, word: Sge, add: u64) -> Sge {
        let result = self.a.zeroed(8);
        self.a.post(fetch_add(word, add, result));
        result
    }

    /// Posts a send of `length` bytes from `a`.
    pub fn send(&mut self, length: u32) {
        let from = self.a.filled(length);
        self.a.post(send(&[from]));
    }

    /// Posts a receive of `length` bytes in `b`, and returns its buffer.
    pub fn receive(&mut self, length: u32) -> Sge {
        let to = self.b.zeroed(length);
        self.b.post_receive(&[to]);
        to
    }
}
