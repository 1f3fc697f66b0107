// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Several senders into one slow port with a small buffer.

use std::time::Duration;

use cnuas_switch::LaneCounters;
use cnuas_wire::{Layer, Priority, Time};
use serde_json::json;

use crate::fabric::Fabric;
use crate::streams::{utilisation, Streams};

/// What the switch does about the congestion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The switch drops what does not fit.
    None,
    /// The switch pauses the senders.
    Pfc,
    /// The switch marks packets, and the senders slow down.
    Ecn,
}

/// Starts an incast of `senders` into a port of `rate` bits per second.
pub fn start(senders: u8, rate: u64, remedy: Remedy) -> Streams {
    let mut fabric = Fabric::new(Layer::Ethernet, &[senders + 1]);
    let slow = fabric.host_ports[0];
    let shaping = json!({ "rate": rate.to_string(), "buffer": "256KiB" });
    fabric.configure(slow, json!({ "shaping": shaping }));
    match remedy {
        Remedy::None => {}
        Remedy::Pfc => fabric.configure_all(&json!({ "pfc": [0] })),
        Remedy::Ecn => fabric.configure(slow, json!({ "ecn": { "priorities": [0] } })),
    }
    let mut streams = Streams::on(fabric);
    (1..=senders.into()).for_each(|sender| streams.add(sender, 0, 0));
    streams
}

/// The counters of the queue in which the streams meet.
pub fn queue(fabric: &Fabric) -> LaneCounters {
    fabric.counters(fabric.host_ports[0]).priorities[Priority::default()].clone()
}

/// The results of an incast.
#[derive(Debug)]
pub struct IncastResults {
    /// The fraction of the port's rate that carried useful packets.
    pub utilisation: f64,
    /// The slowest sender's rate divided by the fastest one's.
    pub fairness: f64,
    /// The queue's mean depth.
    pub queue_kib: u64,
    /// Frames that the switch dropped.
    pub drops: u64,
    /// Packets that were sent again.
    pub retransmissions: u64,
}

/// Measures an incast for `duration`. The daemon does not run for a fifth of the time, in gaps of
/// `stall`.
pub fn measure(streams: &mut Streams, duration: Duration, stall: Duration) -> IncastResults {
    let before = (streams.drops(), streams.retransmissions());
    let (mut next_stall, mut next_sample, mut depths) =
        (Time::ZERO, streams.fabric.now(), Vec::new());
    let rates = streams.watch(duration, |fabric| {
        while fabric.now() >= next_sample {
            depths.push(queue(fabric).queue_bytes);
            next_sample += duration / 500;
        }
        if fabric.now() >= next_stall {
            next_stall = fabric.now() + 5 * stall;
            fabric.stall(stall);
        }
    });
    let [least, most] =
        [f64::min, f64::max].map(|pick| rates.iter().copied().reduce(pick).unwrap());
    let link = streams
        .fabric
        .switch(0)
        .link(streams.fabric.host_ports[0].port);
    IncastResults {
        utilisation: utilisation(&rates, link.rate().unwrap()),
        fairness: least / most,
        queue_kib: depths.iter().sum::<u64>() / depths.len() as u64 / 1024,
        drops: streams.drops() - before.0,
        retransmissions: streams.retransmissions() - before.1,
    }
}
