// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How fast the transport and the switch run on this host with no guest, for a profiler to watch.

use std::time::{Duration, Instant};

use clap::Parser;
use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::streams::Streams;
use cnuas_switch::{Identity, PeerKind, PortId, Switch};
use cnuas_wire::{Frame, Layer, Time};

/// Runs each case on one thread, and prints its rate.
#[derive(Parser)]
struct Options {
    /// Run only the cases with this word in their name
    #[arg(default_value = "")]
    only: String,
    /// How long each case runs
    #[arg(long, default_value_t = 2)]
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
    let mut switch = Switch::with_identity(10, Identity::default());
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

fn main() {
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
}
