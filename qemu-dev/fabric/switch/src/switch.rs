// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The switch, and the calls with which its driver moves frames and time.

mod bridge;
mod cables;
mod control;
mod port_zero;
mod queueing;
mod reports;
mod router;
mod topology;

use cnuas_ib_agents::Agent;
use cnuas_ib_subnet_manager::SubnetManager;
use cnuas_switch_settings::ManagerSettings;
use cnuas_wire::{Frame, Guid, Kind, Layer, Time};

use crate::fdb::Fdb;
use crate::loops::Prober;
use crate::port::{earlier, Port};
use crate::queues::Lane;
use crate::watchdog::LANE_TIMEOUT;
use crate::{DropReason, PortId, Sighting, Tap, Way};

/// What tells a switch from the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// No other switch or adapter of the fabric may have the same.
    pub guid: Guid,
    /// InfiniBand's node description.
    pub name: String,
}

impl Default for Identity {
    /// For a switch that meets no other.
    fn default() -> Self {
        Self {
            guid: Guid(0x0243_4eff_ff00_0001),
            name: "switch".into(),
        }
    }
}

/// The switch.
pub struct Switch {
    identity: Identity,
    ports: Vec<Port>,
    fdb: Fdb,
    prober: Prober,
    agent: Agent,
    manager: SubnetManager,
    /// Whether the manager had more to send than one batch.
    manager_has_more: bool,
    tap: Option<Tap>,
    /// The latest time that we have been told.
    now: Time,
    /// Whether a port may have a cable.
    has_cables: bool,
    /// Whether a port may have a link change to report.
    has_news: bool,
}

impl Switch {
    /// Makes a switch of `ports` ports, with every link down, that will meet no other.
    pub fn new(ports: u8) -> Self {
        Self::with_identity(ports, Identity::default())
    }

    /// Makes a switch of `ports` ports, with every link down.
    pub fn with_identity(ports: u8, identity: Identity) -> Self {
        let new_port = |id| Port::new(PortId(id), identity.guid);
        let mut switch = Self {
            ports: (0..ports).map(new_port).collect(),
            agent: Agent::switch(identity.guid, &identity.name, ports),
            manager: SubnetManager::new(ManagerSettings::default()),
            manager_has_more: false,
            identity,
            fdb: Fdb::default(),
            prober: Prober::default(),
            tap: None,
            now: Time::ZERO,
            has_cables: false,
            has_news: false,
        };
        // The manager finds that it has no link, and sleeps until there is one.
        switch.announce_manager();
        switch.service(Time::ZERO);
        switch
    }

    /// Shows every frame to `tap` from now on.
    pub fn set_tap(&mut self, tap: Option<Tap>) {
        self.tap = tap;
    }

    /// Whether the port may send a frame now. While its link is down it may, and loses the frame.
    #[inline]
    pub fn can_receive(&self, id: PortId) -> bool {
        self.port(id).is_some_and(|port| {
            let has_room = || {
                let cable = port.cable.as_ref();
                !port.is_held_back() && cable.is_none_or(|it| it.inbound.is_free(self.now))
            };
            if port.link.up {
                has_room()
            } else {
                port.peer.is_some()
            }
        })
    }

    /// Takes a frame from a port. Nothing is lost only if [`Self::can_receive`] is obeyed.
    pub fn receive(&mut self, ingress: PortId, frame: Frame, now: Time) {
        self.advance(now);
        let Some(port) = self.port(ingress) else {
            return;
        };
        if !port.link.carries(frame.kind().layer()) {
            // Credits of the link that was are no loss.
            if frame.kind() != Kind::FlowControl {
                let is_up = port.link.up;
                let reason = if is_up {
                    DropReason::WrongLayer
                } else {
                    DropReason::LinkDown
                };
                self.count_drop(ingress, reason);
            }
        } else if port.cable.is_some() {
            self.receive_by_cable(ingress, frame, now);
        } else {
            self.arrive(ingress, frame, now);
        }
    }

    /// Whether [`Self::transmit`] has something to do.
    #[inline]
    pub fn has_frames(&self, egress: PortId) -> bool {
        self.port(egress).is_some_and(|port| match &port.cable {
            None => port.has_control(self.now) || port.has_data(),
            Some(cable) => {
                cable.outbound.has_arrival(self.now)
                    || (port.has_control(self.now) && !cable.outbound.is_full())
                    || (port.has_data() && cable.outbound.is_free(self.now))
            }
        })
    }

    /// Tells the switch that the port's link has room, and returns the frame to send on it.
    #[inline]
    pub fn transmit(&mut self, egress: PortId, now: Time) -> Option<Frame> {
        self.advance(now);
        let port = self.port_mut(egress)?;
        port.is_stalled = false;
        port.waiting_since = now;
        if port.cable.is_some() {
            return self.transmit_by_cable(egress, now);
        }
        let frame = if port.has_control(now) {
            port.next_control(now)?
        } else if port.queues.is_empty() {
            return None;
        } else {
            self.dequeue(egress)?.0
        };
        self.show(Some(egress), Way::Out, &frame, now);
        Some(frame)
    }

    /// Runs the timers. Let each link hand in and take what it can first, so that a pause of the
    /// switch itself is not blamed on its peers.
    pub fn service(&mut self, now: Time) {
        self.advance(now);
        for index in 0..self.ports.len() {
            self.watch_port(index, now);
        }
        self.service_topology(now);
        if self.has_cables {
            self.service_cables(now);
        }
        self.service_port_zero(now);
    }

    /// When a turn is due even if no frame comes.
    pub fn deadline(&self) -> Option<Time> {
        let up = self.ports.iter().filter(|port| port.link.up);
        let ports = up.map(|port| port.deadline(self.now));
        let own = earlier(self.prober.next_round, self.port_zero_deadline());
        ports.fold(own, earlier)
    }

    /// Counts a frame that was lost on a port's link, outside the switch.
    pub fn count_drop(&mut self, id: PortId, reason: DropReason) {
        if let Some(port) = self.port_mut(id) {
            port.counters.count_drop(None, reason);
        }
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        let before = self.now;
        self.now = now.max(before);
        if self.has_cables && now > before {
            self.run_cables(before, now);
        }
    }

    /// Takes a frame that has crossed its link at `time`.
    #[inline]
    fn arrive(&mut self, ingress: PortId, frame: Frame, time: Time) {
        self.show(Some(ingress), Way::In, &frame, time);
        match frame.kind().layer() {
            Layer::Ethernet => self.bridge(ingress, frame, time),
            Layer::InfiniBand => self.route(ingress, frame, time),
        }
    }

    /// Ends a port's pauses when they run out, and gives up on what its peer does not take.
    #[inline]
    fn watch_port(&mut self, index: usize, now: Time) {
        let Some(port) = self.ports.get_mut(index).filter(|port| port.link.up) else {
            return;
        };
        let id = port.id;
        if port.stall_deadline().is_some_and(|time| time <= now) {
            port.is_stalled = true;
            if let Some(cable) = &mut port.cable {
                cable.give_up(&mut port.counters);
            }
            return self.purge(id, Lane::all(), DropReason::Stalled);
        }
        port.change_lanes(now, |port| port.pauses.expire(now));
        let (shut, occupied) = (!port.open(), port.queues.occupied());
        let limit = || {
            let managed = self.agent.port(id.infiniband()).filter(|it| it.is_up());
            managed.and_then(|it| it.hoq_life()).unwrap_or(LANE_TIMEOUT)
        };
        let expired = port.watchdog.check(shut, occupied, limit, now);
        if !expired.is_empty() {
            let reason = port.timeout_reason();
            self.purge(id, expired.iter().map(Lane::Data), reason);
        }
    }

    #[inline]
    fn show(&mut self, port: Option<PortId>, way: Way, frame: &Frame, time: Time) {
        if let Some(tap) = &mut self.tap {
            tap(Sighting {
                time,
                port,
                way,
                frame,
            });
        }
    }

    #[inline]
    fn port(&self, id: PortId) -> Option<&Port> {
        self.ports.get(id.index())
    }

    #[inline]
    fn port_mut(&mut self, id: PortId) -> Option<&mut Port> {
        self.ports.get_mut(id.index())
    }

    /// The ports that `filter` picks, in a list that leaves the switch free to change.
    fn select(&self, filter: impl Fn(&Port) -> bool) -> Vec<PortId> {
        let picked = self.ports.iter().filter(|port| filter(port));
        picked.map(|port| port.id).collect()
    }
}
