// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the switch tells about itself.

use cnuas_ib_mad::PortState;
use cnuas_switch_settings::Rate;
use cnuas_wire::{Layer, Priorities, Priority, Time};

use super::{Switch, SwitchIdentity};
use crate::port::SwitchPort;
use crate::queues::Lane;
use crate::{FdbEntry, PortCounters, PortId, PortStatus, PortTotals};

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

    /// The sums of a port's counters, which are much quicker to get than [`Self::counters`].
    pub fn totals(&self, id: PortId) -> PortTotals {
        let describe = |port: &SwitchPort| {
            let (counters, queues) = (&port.counters, || Lane::all().map(|it| port.queues.get(it)));
            let lanes = || counters.priorities.0.iter();
            PortTotals {
                rx_bytes: counters.rx_bytes,
                tx_frames: counters.tx_frames,
                tx_bytes: counters.tx_bytes,
                queue_bytes: queues().map(|it| it.bytes as u64).sum(),
                peak_queue_bytes: queues().map(|it| it.peak_bytes as u64).max().unwrap_or(0),
                tx_pauses: lanes().map(|it| it.tx_pauses).sum(),
                marks: lanes().map(|it| it.marks).sum(),
                drops: counters.all_drops(),
                watchdog_timeouts: counters.watchdog_timeouts,
                stuck: self.stuck_lanes(id),
            }
        };
        self.port(id).map(describe).unwrap_or_default()
    }

    /// The rate that a port is shaped to.
    pub fn rate(&self, id: PortId) -> Option<Rate> {
        self.port(id)?.settings.shaping.rate
    }

    /// The lanes of a port whose frames wait because they are paused or out of credit.
    pub fn stuck_lanes(&self, id: PortId) -> Priorities {
        self.port(id).map_or(Priorities::NONE, |port| {
            port.queues.occupied() & !port.open()
        })
    }

    /// The ports whose queues must shrink before `ingress` lets its peer send `priority` again.
    pub fn queues_behind_pause(&self, ingress: PortId, priority: Priority) -> Vec<PortId> {
        let is_pausing = self
            .port(ingress)
            .is_some_and(|it| it.pfc.pausing().contains(priority));
        let ports = self.ports.iter().filter(|_| is_pausing);
        let holding = ports.filter(|it| {
            it.queues
                .get(Lane::Data(priority))
                .holds_frames_from(ingress)
        });
        holding.map(|port| port.id).collect()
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
