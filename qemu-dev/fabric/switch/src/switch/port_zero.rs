// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's port 0: the switch's own agents, and the subnet manager that runs beside them.

use cnuas_ib_agents::{Agent, Counter, Outcome, PortChanges};
use cnuas_ib_mad::{Capabilities, Datagram};
use cnuas_ib_subnet_manager::SubnetManager;
use cnuas_switch_settings::{Changed, Invalid, ManagerChange, ManagerSettings};
use cnuas_wire::infiniband::{Envelope, Vl};
use cnuas_wire::{Frame, Layer, Lid, Time};

use super::Switch;
use crate::port::earlier;
use crate::queues::{Charge, Lane, Waiting};
use crate::{DropReason, PortId, Way};

const OWN_PORT: u8 = 0;

/// The most datagrams that the manager sends before the links have their turn.
const MANAGER_BATCH: usize = 128;

impl Switch {
    /// The agents, which hold the switch's LID, its forwarding tables and its ports' states.
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// The built-in subnet manager.
    pub fn manager(&self) -> &SubnetManager {
        &self.manager
    }

    /// Replaces the manager's settings. If it fails, nothing changes.
    pub fn configure_manager(&mut self, settings: ManagerSettings) -> Result<(), Invalid> {
        settings.check()?;
        self.manager.configure(settings);
        self.announce_manager();
        Ok(())
    }

    /// Sets single values of the manager's. If it fails, nothing changes.
    pub fn change_manager(&mut self, change: &ManagerChange) -> Result<Changed, Invalid> {
        let settings = change.apply(self.manager.settings())?;
        if settings != *self.manager.settings() {
            self.configure_manager(settings)?;
        }
        if change.sweep {
            self.sweep();
        }
        // The manager and its partitions are often set before the ports' modes, so this is no error.
        let is_idle = self
            .ports
            .iter()
            .all(|it| it.link.layer != Layer::InfiniBand);
        let note =
            "no port carries InfiniBand, so the manager and its partitions have no effect yet";
        let notes = is_idle.then(|| note.to_owned()).into_iter().collect();
        Ok(Changed { notes })
    }

    /// Has the manager, if it is master, discover the subnet again and write every table.
    pub fn sweep(&mut self) {
        self.manager.sweep();
    }

    /// Tells other managers whether there is one here, as opening `issm` does on a host.
    pub(super) fn announce_manager(&mut self) {
        let (none, is_sm) = (Capabilities(0), Capabilities::IS_SM);
        if self.manager.is_running() {
            self.agent.change_capabilities(is_sm, none);
        } else {
            self.agent.change_capabilities(none, is_sm);
        }
    }

    /// Whether a packet for `lid` ends at this switch.
    #[inline]
    pub(super) fn is_own(&self, lid: Lid) -> bool {
        self.agent.owns(lid) || lid == Lid::PERMISSIVE
    }

    /// Takes a packet for the switch itself.
    pub(super) fn take_packet(&mut self, input: u8, frame: &Frame) {
        let lane = Lane::of(frame);
        match self.offer_to_agents(input, lane, frame) {
            Ok(Outcome::Dropped(_)) => self.refuse(input, lane, DropReason::Unwanted),
            Ok(outcome) => self.follow(outcome),
            Err(reason) => self.refuse(input, lane, reason),
        }
        self.let_manager_send();
    }

    /// Acts on what managers have set, and runs the timers of the agents and of our own manager.
    ///
    /// A link is reset only here, so that the answer to the request for it has had its turn.
    #[inline]
    pub(super) fn service_port_zero(&mut self, now: Time) {
        self.apply_changes(now);
        if self.port_zero_deadline().is_some_and(|time| time <= now) {
            while let Some(trap) = self.agent.next_trap(now) {
                self.follow(Outcome::Route(trap));
            }
            self.manager.service(now);
            self.let_manager_send();
            self.apply_changes(now);
        }
    }

    #[inline]
    pub(super) fn port_zero_deadline(&self) -> Option<Time> {
        let timers = earlier(self.agent.deadline(), self.manager.deadline());
        earlier(timers, self.manager_has_more.then_some(self.now))
    }

    #[inline]
    fn apply_changes(&mut self, now: Time) {
        while let Some((number, changes)) = self.agent.take_changes() {
            let Some(id) = PortId::from_infiniband(number) else {
                continue;
            };
            if changes.contains(PortChanges::RETRAINED) {
                self.retrain(id, now);
            }
            if changes.intersects(PortChanges::ENABLED | PortChanges::LANES) {
                self.update_link(id, |_| {}, now);
            }
        }
    }

    fn offer_to_agents(
        &mut self,
        input: u8,
        lane: Lane,
        frame: &Frame,
    ) -> Result<Outcome, DropReason> {
        let envelope = Envelope::parse(frame).ok_or(DropReason::Malformed)?;
        let packet = envelope.open().map_err(|_| DropReason::BadCrc)?;
        let port = self.agent.end_port_mut();
        if lane != Lane::Management && !port.receives_data() {
            return Err(DropReason::NotActive);
        }
        port.counters
            .count_received(frame.len(), envelope.route.destination);
        Ok(self.agent.receive(input, envelope.route, &packet, self.now))
    }

    fn let_manager_send(&mut self) {
        for _ in 0..MANAGER_BATCH {
            let Some(datagram) = self.manager.transmit() else {
                break;
            };
            self.show_datagram(Way::In, &datagram);
            let outcome = self.agent.send(&datagram, self.now);
            self.follow(outcome);
        }
        self.manager_has_more = self.manager.has_datagrams();
    }

    /// Does what the agents say, until the datagram has left port 0 or ended there.
    fn follow(&mut self, mut outcome: Outcome) {
        loop {
            outcome = match outcome {
                Outcome::Route(datagram) if self.is_own(datagram.route.destination) => {
                    self.agent.receive_datagram(OWN_PORT, &datagram, self.now)
                }
                Outcome::Route(datagram) => return self.originate(None, &datagram),
                Outcome::Transmit(output, datagram) => {
                    return self.originate(Some(output), &datagram)
                }
                Outcome::Software(datagram) => {
                    self.show_datagram(Way::Out, &datagram);
                    return self.manager.receive(&datagram, self.now);
                }
                Outcome::Consumed | Outcome::Dropped(_) => return,
            };
        }
    }

    /// Sends a datagram out of `output`, or else where the forwarding table says.
    fn originate(&mut self, output: Option<u8>, datagram: &Datagram) {
        let (route, port) = (&datagram.route, self.agent.end_port_mut());
        let may_leave = route.vl == Vl::MANAGEMENT || port.sends_data();
        let Some(frame) = datagram.frame().filter(|_| may_leave) else {
            return port.counters.count(Counter::XmitDiscards);
        };
        port.counters.count_sent(frame.len(), route.destination);
        let packet = Waiting {
            frame,
            since: self.now,
            charge: Charge::None,
        };
        match output {
            Some(output) => self.pass_packet(OWN_PORT, output, route, packet),
            None => self.relay(OWN_PORT, route, packet),
        }
    }

    fn show_datagram(&mut self, way: Way, datagram: &Datagram) {
        if let Some(frame) = self.tap.as_ref().and_then(|_| datagram.frame()) {
            self.show(None, way, &frame, self.now);
        }
    }
}
