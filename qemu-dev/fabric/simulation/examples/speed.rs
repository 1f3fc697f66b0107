// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How fast the transport and the switch run on this host with no guest, for a profiler to watch.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use cnuas_engine::{Announcement, Engine, ManagedSwitch, Node};
use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::streams::Streams;
use cnuas_switch::{PeerKind, PortId, Switch};
use cnuas_wire::{Frame, Layer, Time, MAX_PORTS};

/// How many times as long a turn may take with 252 idle ports as with none.
const IDLE_PORTS_LIMIT: f64 = 1.1;

/// Runs each case on one thread, and prints its rate.
#[derive(Parser)]
struct Options {
    /// Run only the cases with this word in their name
    #[arg(default_value = "")]
    only: String,
    /// How many seconds each case runs
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
}

/// Does a little work, and returns how many messages or frames that has moved.
type Step = Box<dyn FnMut() -> f64>;

/// RC writes from one adapter through the switch to another, with a driver that posts and polls.
fn writes(layer: Layer, bytes: u32) -> Step {
    let mut streams = Streams::on(Fabric::new(layer, &[2]));
    streams.message = bytes;
    streams.add(0, 1, 0);
    Box::new(move || {
        let start = streams.fabric.now();
        let rate: f64 = streams.measure(Duration::from_millis(10)).iter().sum();
        rate * (streams.fabric.now() - start).as_secs_f64() / 8.0 / f64::from(bytes)
    })
}

/// Ethernet frames that two ports send back and forth.
fn forwarding(bytes: u32) -> Step {
    let mut switch = Switch::new(10);
    let ports = [PortId(0), PortId(1)];
    for port in ports {
        switch.set_peer(port, Some(PeerKind::BuiltIn.into()), Time::ZERO);
    }
    let mut frames = [[2, 4], [4, 2]].map(|[to, from]| {
        let mut frame = [[to; 6], [from; 6]].concat();
        frame.resize(bytes as usize, 0x88);
        Frame::from_slice(&frame)
    });
    Box::new(move || {
        let mut moved = 0.0;
        for _ in 0..1000 {
            for (frame, [from, to]) in frames.iter_mut().zip([[0, 1], [1, 0]]) {
                if let Some(sent) = frame.take() {
                    switch.receive(PortId(from), sent, Time::ZERO);
                    *frame = switch.transmit(PortId(to), Time::ZERO);
                    moved += f64::from(u8::from(frame.is_some()));
                }
            }
        }
        moved
    })
}

/// A station that sends each frame back to where it came from, once it is woken.
#[derive(Default)]
struct Reflector {
    arrived: Option<Frame>,
    to_send: Option<Frame>,
}

impl Node for Reflector {
    fn has_frames(&self, _: PortId) -> bool {
        self.to_send.is_some()
    }

    fn transmit(&mut self, _: PortId, _: Time) -> Option<Frame> {
        self.to_send.take()
    }

    fn receive(&mut self, _: PortId, mut frame: Frame, _: Time) {
        if let Some(addresses) = frame.get_mut(..12) {
            addresses.rotate_left(6);
        }
        self.arrived = Some(frame);
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        Some(Announcement::new(PeerKind::BuiltIn))
    }
}

/// One short frame that goes back and forth between the first and the last of `ports` stations.
///
/// Each turn moves only that frame, so any work for idle ports shows in full. The idle stations'
/// links are up, and the switch has learned their addresses.
fn turns(ports: u8) -> Step {
    let (mut engine, mut now) = (Engine::default(), Time::ZERO);
    let switch = ManagedSwitch::add(&mut engine, Switch::new(ports), "", now).switch;
    let mut stations = Vec::new();
    for port in 0..ports {
        let frame = [&[2, 0, 0, 0, 0, 0][..], &[2, 0, 0, 0, 0, port], &[0x88; 52]].concat();
        let station = engine.add(Reflector::default());
        engine.connect(switch.port(PortId(port)), station.sole_port(), now);
        engine[&station].to_send = Frame::from_slice(&frame);
        engine.turn(now);
        stations.push(station);
    }
    stations.drain(1..stations.len() - 1);
    Box::new(move || {
        let mut moved = 0;
        for station in stations.iter().cycle().take(1000) {
            let station = &mut engine[station];
            station.to_send = station.arrived.take();
            now += Duration::from_nanos(100);
            moved += engine.turn(now);
            black_box((engine.has_work(), engine.deadline()));
        }
        moved as f64
    })
}

/// Compares turns on a switch of 2 ports with turns on one of 254. Returns whether they are as fast.
fn compare_idle_ports(duration: Duration) -> bool {
    // The two take short slices in turn, and the best slice of each counts. Other programs on the
    // host then disturb both alike.
    let mut cases = [2, MAX_PORTS].map(|ports| (ports, turns(ports), f64::INFINITY));
    let start = Instant::now();
    while start.elapsed() < duration {
        for (_, step, best) in &mut cases {
            let start = Instant::now();
            let frames = step();
            *best = best.min(1e9 * start.elapsed().as_secs_f64() / frames);
        }
    }
    for (ports, _, nanos) in &cases {
        let idle = ports - 2;
        println!("turns of one frame, {ports} ports, {idle} idle: {nanos:.0} ns each");
    }
    let [few, many] = cases.map(|(_, _, nanos)| nanos);
    let ratio = many / few;
    println!("time with idle ports ÷ time without: {ratio:.3} (at most {IDLE_PORTS_LIMIT})");
    ratio <= IDLE_PORTS_LIMIT
}

fn main() -> ExitCode {
    let Options { only, seconds } = Options::parse();
    type Case = (&'static str, u32, fn(u32) -> Step);
    let cases: [Case; 6] = [
        ("RoCE writes", 65536, |it| writes(Layer::Ethernet, it)),
        ("RoCE writes", 64, |it| writes(Layer::Ethernet, it)),
        ("InfiniBand writes", 65536, |it| {
            writes(Layer::InfiniBand, it)
        }),
        ("InfiniBand writes", 64, |it| writes(Layer::InfiniBand, it)),
        ("switched frames", 4158, forwarding),
        ("switched frames", 64, forwarding),
    ];
    for (name, bytes, start) in cases {
        let name = format!("{name} of {bytes} bytes");
        if name.contains(&only) {
            let (mut step, start, mut count) = (start(bytes), Instant::now(), 0.0);
            while start.elapsed() < Duration::from_secs(seconds) {
                count += step();
            }
            let rate = count / start.elapsed().as_secs_f64();
            let mebibytes = rate * f64::from(bytes) / f64::from(1 << 20);
            println!("{name}: {:.0} ns each, {mebibytes:.0} MiB/s", 1e9 / rate);
        }
    }
    let is_slower = "turns with idle ports".contains(&only)
        && !compare_idle_ports(Duration::from_secs(seconds));
    ExitCode::from(u8::from(is_slower))
}
