// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Three senders into one slow port with a small buffer, as in `examples/incast.toml`.

use cnuas_switch::LaneCounters;
use cnuas_wire::{Layer, Priority};
use serde_json::json;

use crate::fabric::Fabric;
use crate::streams::Streams;

/// What the switch does about the congestion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// It drops what does not fit.
    None,
    /// It pauses the senders.
    Pfc,
    /// It marks packets, and the senders slow down.
    Ecn,
}

/// Starts an incast into a port of `rate` bits per second.
pub fn start(rate: u64, remedy: Remedy) -> Streams {
    let mut fabric = Fabric::new(Layer::Ethernet, &[4]);
    let slow = fabric.plugs[0];
    let shaping = json!({ "rate": rate.to_string(), "buffer": "256KiB" });
    fabric.configure(slow, json!({ "shaping": shaping }));
    match remedy {
        Remedy::None => {}
        Remedy::Pfc => fabric.configure_all(&json!({ "pfc": [0] })),
        Remedy::Ecn => fabric.configure(slow, json!({ "ecn": { "priorities": [0] } })),
    }
    let mut streams = Streams::on(fabric);
    (1..4).for_each(|sender| streams.add(sender, 0, 0));
    streams
}

/// The queue in which the three meet.
pub fn queue(fabric: &Fabric) -> LaneCounters {
    fabric.counters(fabric.plugs[0]).priorities[Priority::default()].clone()
}
