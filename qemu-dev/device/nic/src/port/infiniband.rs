// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port in InfiniBand mode: the link layer's checks, credits and counters.
//!
//! The port works even if the guest has no driver, so that a subnet manager can always find it.

use crate::{Bus, Nic};
use cnuas_flow_control::{Arbiter, Credits};
use cnuas_ib_agents::{Agent, Counter, ADAPTER_PORT};
use cnuas_wire::infiniband::{Envelope, FlowControl, Route, Vl};
use cnuas_wire::packet::Packet;
use cnuas_wire::{Damage, Frame, Layer, Priorities, Qpn, Time};
use std::collections::VecDeque;

/// The most packets from the agents that can wait for the link. A packet on VL15 is accepted up to
/// twice this number.
const WAITING: usize = 64;

/// The transport packet inside a frame, or why it could not be parsed.
type OpenedPacket<'a> = Result<Packet<'a>, Damage>;

pub struct InfiniBandPort {
    pub agent: Agent,
    /// Present while there is a link in this mode.
    credits: Option<Credits>,
    pub arbiter: Arbiter,
    /// The agents' packets that wait for the link.
    waiting: VecDeque<(Route, Frame)>,
    pub reregistrations: u32,
}

impl InfiniBandPort {
    pub fn new(agent: Agent) -> Self {
        Self {
            agent,
            credits: None,
            arbiter: Arbiter::default(),
            waiting: VecDeque::new(),
            reregistrations: 0,
        }
    }

    pub fn set_link(&mut self, up: bool) {
        self.credits = up.then(Credits::default);
        self.waiting.clear();
        self.agent.set_link(ADAPTER_PORT, up);
    }

    /// The lanes that have credit. If the port's state discards data packets, all lanes are open.
    #[inline]
    pub fn open(&self) -> Priorities {
        match &self.credits {
            Some(credits) if self.agent.end_port().sends_data() => credits.open(),
            _ => Priorities::ALL,
        }
    }

    /// Takes a flow control packet.
    pub fn hear(&mut self, frame: &Frame) {
        match (&mut self.credits, FlowControl::parse(frame)) {
            (Some(credits), Some(packet)) => credits.hear(&packet),
            (Some(_), None) => self.count(Counter::RcvErrors),
            (None, _) => {}
        }
    }

    /// Whether a flow control packet, or a packet from the agents, can be sent now.
    #[inline]
    pub fn has_own_frame(&self) -> bool {
        let has_one = |credits: &Credits| credits.has_packet() || self.next_waiting().is_some();
        self.credits.as_ref().is_some_and(has_one)
    }

    pub fn next_own_frame(&mut self) -> Option<Frame> {
        if let Some(frame) = self.credits.as_mut()?.next_packet() {
            return Some(frame);
        }
        let (route, frame) = self.waiting.remove(self.next_waiting()?)?;
        self.launch(&route, frame)
    }

    /// Queues a packet from the agents. It is discarded and counted if the queue is full or there
    /// is no link.
    pub fn enqueue(&mut self, route: Route, frame: Frame) {
        let room = WAITING << u8::from(route.vl == Vl::MANAGEMENT);
        if self.waiting.len() < room && self.credits.is_some() {
            self.waiting.push_back((route, frame));
        } else {
            self.count(Counter::XmitDiscards);
        }
    }

    pub fn count(&mut self, counter: Counter) {
        self.agent.end_port_mut().counters.count(counter);
    }

    #[inline]
    fn next_waiting(&self) -> Option<usize> {
        let may_leave = |route: &Route| route.vl.data().is_none_or(|vl| self.open().contains(vl));
        self.waiting.iter().position(|(route, _)| may_leave(route))
    }

    /// Spends credit on an outgoing packet, counts it, and returns it. Returns `None` if the port's
    /// state discards the packet.
    #[inline]
    fn launch(&mut self, route: &Route, frame: Frame) -> Option<Frame> {
        let port = self.agent.end_port_mut();
        match (route.vl.data(), &mut self.credits) {
            (None, _) if port.is_up() => {}
            (Some(vl), Some(credits)) if port.sends_data() => credits.sent(vl, frame.len()),
            _ => {
                port.counters.count(Counter::XmitDiscards);
                return None;
            }
        }
        port.counters.count_sent(frame.len(), route.destination);
        Some(frame)
    }

    /// Counts a packet from the link, and returns it if it is undamaged and the port's state admits
    /// it.
    #[inline]
    fn admit<'a>(&mut self, frame: &'a Frame) -> Option<(Envelope<'a>, OpenedPacket<'a>)> {
        let (credits, port) = (self.credits.as_mut()?, self.agent.end_port_mut());
        // Every packet is consumed at once, even a damaged one, so its credit can be returned at
        // once.
        if let Some(vl) = Vl(frame.first()? >> 4).data()
            && credits.received(vl, frame.len())
        {
            credits.freed(vl, frame.len());
        }
        let envelope = Envelope::parse(frame).filter(|envelope| {
            let vl = envelope.route.vl;
            vl.data().is_some() || vl == Vl::MANAGEMENT
        });
        let opened = envelope.as_ref().and_then(Envelope::open_if_vcrc_is_valid);
        let (Some(envelope), Some(opened)) = (envelope, opened) else {
            port.counters.count(Counter::RcvErrors);
            return None;
        };
        let route = &envelope.route;
        port.counters.count_received(frame.len(), route.destination);
        let is_admitted = port.receives_data() || (port.is_up() && route.vl == Vl::MANAGEMENT);
        is_admitted.then_some((envelope, opened))
    }
}

impl<B: Bus> Nic<B> {
    #[inline]
    pub(super) fn receive_infiniband(&mut self, frame: &Frame, now: Time) {
        if let Some((envelope, opened)) = self.port.infiniband.admit(frame) {
            self.consume(&envelope, &opened, frame.len(), now);
        }
    }

    /// Returns one of the transport's packets for the link. A packet for this port loops back
    /// instead. A multicast packet both loops back and goes to the link.
    #[inline]
    pub(super) fn send_infiniband(&mut self, frame: Frame, now: Time) -> Option<Frame> {
        let envelope = Envelope::parse(&frame)?;
        let route = envelope.route;
        let is_own = self.port.infiniband.agent.owns(route.destination);
        if (is_own || route.destination.is_multicast()) && self.port.layer == Layer::InfiniBand {
            self.consume(&envelope, &envelope.open(), frame.len(), now);
        }
        (!is_own).then(|| self.port.infiniband.launch(&route, frame))?
    }

    /// Hands a packet of `length` bytes to the agents or to the transport.
    #[inline]
    pub(super) fn consume(
        &mut self,
        envelope: &Envelope,
        opened: &OpenedPacket,
        length: usize,
        now: Time,
    ) {
        match opened {
            Ok(packet)
                if envelope.route.vl == Vl::MANAGEMENT
                    || packet.headers.bth.destination <= Qpn::GSI =>
            {
                return self.manage(envelope, packet, length, now);
            }
            Ok(_) => {}
            Err(_) => self.port.infiniband.count(Counter::RcvErrors),
        }
        self.pass_to_transport(envelope, opened, length, now);
    }

    /// Hands a packet to the guest's queue pairs. If it had a wrong P_Key or Q_Key, tells the
    /// agents, which count it and send a trap.
    #[inline]
    pub(super) fn pass_to_transport(
        &mut self,
        envelope: &Envelope,
        opened: &OpenedPacket,
        length: usize,
        now: Time,
    ) {
        let Some(transport) = self
            .transport
            .as_mut()
            .filter(|_| self.config.is_bus_master())
        else {
            return;
        };
        let before = &transport.counters().drops;
        let (bad_pkeys, bad_qkeys) = (before.wrong_pkey, before.wrong_qkey);
        transport.receive_infiniband(&mut self.guest, envelope, opened, length, now);
        let (drops, agent) = (&transport.counters().drops, &mut self.port.infiniband.agent);
        match opened {
            Ok(packet) if drops.wrong_pkey != bad_pkeys => {
                agent.report_bad_pkey(&envelope.route, &packet.headers);
            }
            Ok(packet) if drops.wrong_qkey != bad_qkeys => {
                agent.report_bad_qkey(&envelope.route, &packet.headers);
            }
            _ => {}
        }
    }
}
