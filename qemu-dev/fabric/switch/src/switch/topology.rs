// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Sending and receiving the probes that break Ethernet loops. [`crate::loops`] explains the
//! method.

use cnuas_wire::Time;

use super::Switch;
use crate::loops::{LoopProbe, BLOCK_TIME, PROBE_INTERVAL};
use crate::port::SwitchPort;
use crate::queues::Lane;
use crate::{DropReason, PortId};

impl Switch {
    /// Starts or stops probing, after [`SwitchPort::may_loop`] has changed for a port.
    pub(super) fn review_topology(&mut self, now: Time) {
        // The links that a controller has planned close no loop among themselves.
        let ports = self.select(self.up, SwitchPort::may_loop);
        let may_loop =
            ports.count() >= 2 && !self.select(ports, |it| it.trunk.is_none()).is_empty();
        self.prober.next_round = may_loop.then_some(now);
        if may_loop {
            self.announce_change(now);
            self.probe(now);
        } else {
            for id in self.select(self.up, |port| port.blocked_until.is_some()) {
                self.unblock(id, now);
            }
        }
    }

    pub(super) fn hear_probe(&mut self, ingress: PortId, probe: LoopProbe, now: Time) {
        if !self.port(ingress).is_some_and(SwitchPort::may_loop) {
            return;
        }
        if self.prober.next_round.is_none() {
            // A switch inside a planned fabric passes probes on as a plain bridge does.
            if probe.is_notice() && !self.plan.trunks.is_empty() {
                self.fdb.clear();
            }
            return probe
                .after_hop()
                .into_iter()
                .for_each(|it| self.spread(it, Some(ingress)));
        }
        let guid = self.identity.guid;
        if probe.origin() == guid {
            if !probe.is_notice() && probe.port() < ingress {
                self.block(ingress, now);
            }
        } else if (probe.is_notice() || probe.origin() < guid) && self.prober.is_new(probe) {
            if let Some(probe) = probe.after_hop() {
                self.spread(probe, Some(ingress));
            }
            if probe.is_notice() {
                self.fdb.clear();
                self.probe(now);
            }
        }
    }

    #[inline]
    pub(super) fn service_topology(&mut self, now: Time) {
        let Some(next_round) = self.prober.next_round else {
            return;
        };
        if next_round > now {
            return;
        }
        // If this round is late, no probe could come back in the meantime. Extend the blocks by
        // that time, so that the lateness alone unblocks no port.
        let late = now - next_round;
        for until in self.ports.iter_mut().flat_map(|it| &mut it.blocked_until) {
            *until += late;
        }
        let has_expired = |port: &SwitchPort| port.blocked_until.is_some_and(|time| time <= now);
        for id in self.select(self.up, has_expired) {
            self.unblock(id, now);
        }
        self.probe(now);
    }

    fn probe(&mut self, now: Time) {
        self.prober.next_round = Some(now + PROBE_INTERVAL);
        let serial = self.prober.next_serial(now);
        for port in self.ports.iter_mut().filter(|port| port.may_loop()) {
            port.send_probe(LoopProbe::new(self.identity.guid, port.id, serial));
            self.ready.insert(port.id);
            self.stirred.insert(port.id);
        }
    }

    fn block(&mut self, id: PortId, now: Time) {
        let port = self.port_mut(id);
        if port.is_some_and(|port| port.blocked_until.replace(now + BLOCK_TIME).is_none()) {
            self.purge(id, Lane::all(), DropReason::Blocked);
            self.announce_change(now);
        }
    }

    fn unblock(&mut self, id: PortId, now: Time) {
        if let Some(port) = self.port_mut(id) {
            port.blocked_until = None;
        }
        self.announce_change(now);
    }

    /// Makes every switch look for loops at once, and learn anew where the stations are.
    fn announce_change(&mut self, now: Time) {
        self.fdb.clear();
        let serial = self.prober.next_serial(now);
        self.spread(LoopProbe::notice(self.identity.guid, serial), None);
    }

    fn spread(&mut self, probe: LoopProbe, ingress: Option<PortId>) {
        let ports = self.ports.iter_mut();
        for port in ports.filter(|port| port.may_loop() && Some(port.id) != ingress) {
            port.send_probe(probe);
            self.ready.insert(port.id);
            self.stirred.insert(port.id);
        }
    }
}
