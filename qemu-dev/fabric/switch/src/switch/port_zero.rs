// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's port 0, inside the switch. The switch's agents answer there, and they pass the
//! datagrams that are meant for software to the port's peer, a subnet manager.

use std::collections::VecDeque;
use std::mem;

use cnuas_ib_agents::{Agent, Counter, Outcome, PortChanges};
use cnuas_ib_mad::{Capabilities, Datagram};
use cnuas_wire::infiniband::{Envelope, Vl};
use cnuas_wire::{Frame, Layer, Lid, Time};

use super::Switch;
use crate::queues::{IngressCharge, Lane, QueuedFrame};
use crate::{DropReason, FrameDirection, PortId};

const OWN_PORT: u8 = 0;

/// The most datagrams that wait for the subnet manager. Further ones are dropped and counted.
const MAX_WAITING: usize = 4096;

/// What the switch keeps for the subnet manager at [`PortId::MANAGEMENT`].
#[derive(Default)]
pub struct PortZero {
    has_manager: bool,
    waiting: VecDeque<Datagram>,
    /// Whether an InfiniBand link has come or gone since the manager was last told.
    has_link_change: bool,
}

impl PortZero {
    pub fn has_datagrams(&self) -> bool {
        !self.waiting.is_empty()
    }

    #[cold]
    pub fn next_frame(&mut self) -> Option<Frame> {
        self.waiting.pop_front()?.frame()
    }

    pub fn note_link_change(&mut self) {
        self.has_link_change = true;
    }
}

impl Switch {
    /// The agents, which hold the switch's LID, its forwarding tables and its ports' states.
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// Says whether a subnet manager runs at [`PortId::MANAGEMENT`]. Other managers then find it by
    /// the port's IsSM capability, as they do after a host has opened `issm`.
    pub fn set_manager_running(&mut self, is_running: bool) {
        self.port_zero.has_manager = is_running;
        let (none, is_sm) = (Capabilities(0), Capabilities::IS_SM);
        if is_running {
            self.agent.change_capabilities(is_sm, none);
        } else {
            self.agent.change_capabilities(none, is_sm);
        }
    }

    /// Whether an InfiniBand link has come or gone since the last call. A subnet manager at
    /// [`PortId::MANAGEMENT`] must then sweep.
    #[inline]
    pub fn take_subnet_change(&mut self) -> bool {
        mem::take(&mut self.port_zero.has_link_change)
    }

    /// Whether any port's link layer is InfiniBand, be the link up or down.
    pub fn has_infiniband_port(&self) -> bool {
        let mut ports = self.ports.iter();
        ports.any(|port| port.link.layer == Layer::InfiniBand)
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
    }

    /// Sends a datagram of the subnet manager on its way.
    #[cold]
    pub(super) fn receive_from_manager(&mut self, frame: &Frame) {
        self.show(None, FrameDirection::In, frame, self.now);
        if let Some(datagram) = Datagram::parse(frame) {
            let outcome = self.agent.send(&datagram, self.now);
            self.follow(outcome);
        }
    }

    /// Acts on what managers have set, and sends the traps that are due.
    ///
    /// A link is reset only here, at the end of a turn, so that the answer to the request for the
    /// reset can still leave by that link.
    #[inline]
    pub(super) fn service_port_zero(&mut self, now: Time) {
        self.apply_changes(now);
        while let Some(trap) = self.agent.next_trap(now) {
            self.follow(Outcome::Route(trap));
        }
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
                Outcome::Software(datagram) => return self.pass_to_manager(datagram),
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
        let packet = QueuedFrame {
            frame,
            since: self.now,
            charge: IngressCharge::None,
        };
        match output {
            Some(output) => self.pass_packet(OWN_PORT, output, route, packet),
            None => self.relay(OWN_PORT, route, packet),
        }
    }

    fn pass_to_manager(&mut self, datagram: Datagram) {
        if let Some(frame) = self.tap.as_ref().and_then(|_| datagram.frame()) {
            self.show(None, FrameDirection::Out, &frame, self.now);
        }
        if self.port_zero.waiting.len() == MAX_WAITING {
            let is_smp = datagram.mad.class.is_subnet_management();
            self.agent.count_drop(OWN_PORT, is_smp);
        } else if self.port_zero.has_manager {
            self.port_zero.waiting.push_back(datagram);
            self.ready.insert(PortId::MANAGEMENT);
        }
    }
}
