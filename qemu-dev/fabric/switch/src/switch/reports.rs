// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the switch tells about itself.

use cnuas_ib_mad::PortState;
use cnuas_wire::{Layer, Priorities, Time};

use super::{Switch, SwitchIdentity};
use crate::port::SwitchPort;
use crate::queues::Lane;
use crate::{FdbEntry, PortCounters, PortId, PortStatus};

impl Switch {
    /// The switch's GUID and name.
    pub fn identity(&self) -> &SwitchIdentity {
        &self.identity
    }

    /// How many external ports the switch has.
    pub fn port_count(&self) -> usize {
        self.ports.len()
    }

    /// A port's traffic, and its queues.
    pub fn counters(&self, id: PortId) -> PortCounters {
        let Some(port) = self.port(id) else {
            return PortCounters::default();
        };
        let mut counters = port.counters.clone();
        for lane in Lane::all() {
            let (queue, counters) = (port.queues.get(lane), counters.lane(lane));
            counters.queue_frames = queue.len() as u64;
            counters.queue_bytes = queue.bytes as u64;
            counters.peak_queue_bytes = queue.peak_bytes as u64;
        }
        counters
    }

    /// What keeps a port from forwarding, if anything does.
    pub fn status(&self, id: PortId) -> PortStatus {
        let describe = |port: &SwitchPort| {
            let announced = port.peer.and_then(|peer| peer.announces);
            PortStatus {
                stalled: port.is_stalled,
                blocked: port.blocked_until.is_some(),
                mismatched: announced.is_some_and(|layer| layer != port.link.layer),
                paused: if port.link.up {
                    !port.open()
                } else {
                    Priorities::NONE
                },
                pausing: port.pfc.pausing(),
                infiniband: (port.link.layer == Layer::InfiniBand).then(|| self.port_state(id)),
            }
        };
        self.port(id).map(describe).unwrap_or_default()
    }

    /// The learned addresses, ordered by VLAN and address.
    pub fn fdb(&self, now: Time) -> impl Iterator<Item = &FdbEntry> {
        self.fdb.entries(now)
    }

    fn port_state(&self, id: PortId) -> PortState {
        let port = self.agent.port(id.infiniband());
        port.map_or(PortState::DOWN, |port| port.state())
    }
}
