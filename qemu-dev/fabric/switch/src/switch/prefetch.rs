// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Fetching a switch's state into the cache before it is needed. Nothing here changes a result.
//!
//! A fat tree of 1,024 hosts has 5,120 ports. Each of them forwards a few frames in each turn, and
//! has left the cache by the next. Without these hints, the misses take most of a simulation's time.

use cnuas_wire::cache::{prefetch, prefetch_ends};
use cnuas_wire::Priority;

use super::Switch;
use crate::port::SwitchPort;
use crate::PortId;

/// How many frames of a queue or a cable are fetched. A visit covers 2 µs, in which a link of
/// 100 Gbit/s sends 23 packets of 1 KiB.
const FRAMES: usize = 24;

impl Switch {
    /// Starts to fetch what [`Self::take_over`] needs for a port.
    #[inline]
    pub fn prefetch_ingress(&self, id: PortId) {
        prefetch(&self.events);
        self.port(id).into_iter().for_each(prefetch_link);
    }

    /// Starts to fetch the ports and their first frames, unless few timed links are busy. Each pass
    /// follows the pointers that the one before it has fetched.
    #[inline]
    pub(super) fn prefetch_ports(&self) {
        let events = self.events.entries();
        if events.len() < 2.max(self.ports.len() / 8) {
            return;
        }
        prefetch(events);
        self.ports.iter().for_each(prefetch_port);
        self.plan.prefetch();
        let cables = || {
            self.ports
                .iter()
                .filter_map(|port| Some((port.queues.highest(), port.cable.as_ref()?)))
        };
        for (queue, cable) in cables() {
            prefetch_ends(queue);
            prefetch_ends(cable.inbound.frames());
            prefetch_ends(cable.outbound.frames());
        }
        for (queue, cable) in cables() {
            let arrived = cable
                .inbound
                .frames()
                .iter()
                .take_while(|it| it.arrival <= self.now);
            arrived.take(FRAMES).for_each(|it| it.frame.prefetch());
            queue.iter().take(FRAMES).for_each(|it| it.frame.prefetch());
        }
    }
}

#[inline]
fn prefetch_link(port: &SwitchPort) {
    prefetch(&port.cable);
    prefetch(&port.events);
    prefetch(&port.link.up);
    prefetch(&port.held);
    prefetch(&port.is_timed);
}

/// A whole port is 50 cache lines, and a frame of priority 0 touches only these.
#[inline]
fn prefetch_port(port: &SwitchPort) {
    prefetch_link(port);
    prefetch(&port.vlans);
    prefetch(&port.trunk);
    prefetch(&port.blocked_until);
    prefetch(&port.probes);
    prefetch(&port.pfc);
    prefetch(&port.pauses);
    prefetch(&port.watchdog);
    prefetch(&port.arbiter);
    prefetch(&port.settings.shaping);
    prefetch(&port.settings.ecn);
    prefetch(&port.counters.rx_frames);
    prefetch(&port.counters.priorities[Priority::default()]);
    port.queues.prefetch();
}
