// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Forwarding InfiniBand packets. `input` and `output` are InfiniBand's port numbers, in which 0 is
//! the switch itself.

use std::rc::Rc;

use cnuas_ib_agents::Counter;
use cnuas_wire::infiniband::{self, Envelope, FlowControl, Route, Vl, MAX_PACKET};
use cnuas_wire::{Frame, Kind, Lid, Mtu, Pkey, Time};

use super::Switch;
use crate::queues::{IngressCharge, Lane, QueuedFrame};
use crate::{DropReason, PeerKind, PortId};

impl Switch {
    /// Takes a frame that has crossed an InfiniBand link.
    #[inline]
    pub(super) fn route(&mut self, ingress: PortId, frame: Frame, time: Time) {
        if frame.kind() == Kind::FlowControl {
            return self.hear_credits(ingress, &frame, time);
        }
        let (input, lane) = (ingress.infiniband(), Lane::of(&frame));
        let (route, charge) = match self.check_link(ingress, lane, &frame) {
            Ok(checked) => checked,
            Err(reason) => return self.refuse(input, lane, reason),
        };
        let packet = QueuedFrame {
            frame,
            since: time,
            charge,
        };
        match self.check_ingress(input, &route, &packet.frame) {
            Ok(()) => self.relay(input, &route, packet),
            Err(reason) => self.refuse_packet(input, packet, reason),
        }
    }

    /// Sends a packet that came by `input` on to its DLID.
    #[inline]
    pub(super) fn relay(&mut self, input: u8, route: &Route, packet: QueuedFrame) {
        let lid = route.destination;
        if self.is_own(lid) {
            self.take_packet(input, &packet.frame);
            self.release(packet.charge, packet.frame.len());
        } else if lid.is_multicast() && route.vl != Vl::MANAGEMENT {
            self.replicate(input, route, packet);
        } else {
            match self.agent.forwarding().port(lid) {
                Some(output) if self.leads_on(input, output) => {
                    self.pass_packet(input, output, route, packet);
                }
                _ => self.refuse_packet(input, packet, DropReason::NoRoute),
            }
        }
    }

    /// Queues a packet at the external port `output`.
    #[inline]
    pub(super) fn pass_packet(
        &mut self,
        input: u8,
        output: u8,
        route: &Route,
        mut packet: QueuedFrame,
    ) {
        let lane = match route.vl {
            Vl::MANAGEMENT => Some(Lane::Management),
            _ => self.agent.lane(input, output, route.sl).map(Lane::Data),
        };
        let (Some(lane), Some(egress)) = (lane, PortId::from_infiniband(output)) else {
            return self.refuse_packet(input, packet, DropReason::NoRoute);
        };
        match lane {
            Lane::Data(vl) if route.vl != vl.into() => {
                packet.frame.restore();
                infiniband::set_vl(&mut packet.frame, vl.into());
            }
            _ => {}
        }
        match self.check_egress(egress, lane, &packet.frame) {
            Ok(()) => self.enqueue(egress, lane, packet),
            Err(reason) => self.discard(egress, lane, packet, reason),
        }
    }

    /// Counts a packet that leaves by `egress`, for the performance manager.
    #[inline]
    pub(super) fn count_packet_sent(&mut self, egress: PortId, frame: &Frame) {
        if let (Some(port), &[_, _, high, low, ..]) =
            (self.agent.port_mut(egress.infiniband()), &**frame)
        {
            let destination = Lid(u16::from_be_bytes([high, low]));
            port.counters.count_sent(frame.len(), destination);
        }
    }

    /// Counts a packet that was to leave by `egress` and will not, for the performance manager.
    pub(super) fn count_packet_discarded(
        &mut self,
        egress: PortId,
        lane: Lane,
        reason: DropReason,
    ) {
        let counter = match (lane, reason) {
            (_, DropReason::WrongPartition) => return,
            (Lane::Management, DropReason::BufferFull) => Counter::Vl15Dropped,
            _ => Counter::XmitDiscards,
        };
        if let Some(port) = self.agent.port_mut(egress.infiniband()) {
            port.counters.count(counter);
        }
    }

    /// Counts a packet that came by `input` as dropped.
    pub(super) fn refuse(&mut self, input: u8, lane: Lane, reason: DropReason) {
        if let Some(ingress) = PortId::from_infiniband(input) {
            self.count_lane_drop(ingress, lane, reason);
        }
        let counter = match reason {
            DropReason::BadCrc | DropReason::Malformed => Counter::RcvErrors,
            DropReason::Overrun => Counter::ExcessiveBufferOverruns,
            DropReason::NoRoute => Counter::RcvSwitchRelayErrors,
            // The agents have already counted the packet, or have no counter for this reason.
            _ => return,
        };
        if let Some(port) = self.agent.port_mut(input) {
            port.counters.count(counter);
        }
    }

    fn refuse_packet(&mut self, input: u8, packet: QueuedFrame, reason: DropReason) {
        self.refuse(input, Lane::of(&packet.frame), reason);
        self.release(packet.charge, packet.frame.len());
    }

    fn hear_credits(&mut self, ingress: PortId, frame: &[u8], time: Time) {
        let is_timed = self.port(ingress).is_some_and(|port| port.is_timed);
        let now = if is_timed { time } else { self.now };
        let port = self.port_mut(ingress).filter(|port| port.credits.is_some());
        match (port, FlowControl::parse(frame)) {
            (Some(port), Some(packet)) => port.change_lanes(now, |port| {
                port.credits.iter_mut().for_each(|it| it.hear(&packet));
            }),
            _ => self.count_drop(ingress, DropReason::Malformed),
        }
    }

    /// The link layer's checks. A packet that passes them is charged to its ingress port. A packet
    /// that fails is not, and its sender gets the credit back as it does for a lost packet.
    #[inline]
    fn check_link(
        &mut self,
        ingress: PortId,
        lane: Lane,
        frame: &Frame,
    ) -> Result<(Route, IngressCharge), DropReason> {
        let port = self.port_mut(ingress).ok_or(DropReason::LinkDown)?;
        port.counters.count_received(lane, frame.len());
        let is_safe = port.peer_kind() == Some(PeerKind::BuiltIn) && port.cable.is_none();
        // A fault restores a frame before it damages it, so an abridged frame is intact.
        if !is_safe && !frame.is_abridged() && !infiniband::has_valid_vcrc(frame) {
            return Err(DropReason::BadCrc);
        }
        let route = Route::parse(frame, frame.len()).ok_or(DropReason::Malformed)?;
        let is_addressed = route.destination != Lid(0) && !route.source.is_multicast();
        let charge = match (route.vl.data(), &mut port.credits) {
            _ if !is_addressed => return Err(DropReason::Malformed),
            (None, _) if route.vl == Vl::MANAGEMENT => IngressCharge::None,
            (None, _) => return Err(DropReason::Malformed),
            (Some(vl), Some(credits)) => {
                let fits = credits.received(vl, frame.len());
                fits.then_some(IngressCharge::Credit(ingress, vl))
                    .ok_or(DropReason::Overrun)?
            }
            (Some(_), None) => {
                port.held += 1;
                IngressCharge::Hold(ingress)
            }
        };
        Ok((route, charge))
    }

    #[inline]
    fn check_ingress(&mut self, input: u8, route: &Route, frame: &Frame) -> Result<(), DropReason> {
        let port = self.agent.port_mut(input).ok_or(DropReason::LinkDown)?;
        port.counters.count_received(frame.len(), route.destination);
        match route.vl {
            Vl::MANAGEMENT => Ok(()),
            _ if !port.receives_data() => Err(DropReason::NotActive),
            _ if !port.admit_inbound(|| pkey_of(frame)) => Err(DropReason::WrongPartition),
            _ => Ok(()),
        }
    }

    #[inline]
    fn check_egress(
        &mut self,
        egress: PortId,
        lane: Lane,
        frame: &Frame,
    ) -> Result<(), DropReason> {
        // The agents see an Ethernet port as down, so no InfiniBand packet leaks into one.
        let port = self.agent.port_mut(egress.infiniband());
        let port = port
            .filter(|port| port.is_up())
            .ok_or(DropReason::LinkDown)?;
        let spare = (Mtu::B4096.bytes() - port.mtu().bytes()) as usize;
        match lane {
            Lane::Management => Ok(()),
            _ if !port.sends_data() => Err(DropReason::NotActive),
            _ if frame.len() > MAX_PACKET - spare => Err(DropReason::TooLong),
            _ if !port.admit_outbound(|| pkey_of(frame)) => Err(DropReason::WrongPartition),
            _ => Ok(()),
        }
    }

    /// Whether `output` is an external port other than `input`.
    #[inline]
    fn leads_on(&self, input: u8, output: u8) -> bool {
        output != input && (1..=self.ports.len()).contains(&output.into())
    }

    /// Sends a multicast packet to each port of its group, except the one that it came by. If that
    /// leaves no port, the packet ends here and no error is counted.
    fn replicate(&mut self, input: u8, route: &Route, packet: QueuedFrame) {
        let members = self.agent.forwarding().ports(route.destination);
        if members.count() == 0 {
            return self.refuse_packet(input, packet, DropReason::NoRoute);
        }
        let shared = Rc::new(packet.charge);
        for output in members {
            if self.leads_on(input, output) {
                let copy = QueuedFrame {
                    frame: packet.frame.clone(),
                    since: packet.since,
                    charge: IngressCharge::Shared(shared.clone()),
                };
                self.pass_packet(input, output, route, copy);
            }
        }
        self.release(IngressCharge::Shared(shared), packet.frame.len());
    }
}

/// A packet too broken to have a P_Key is in no partition.
fn pkey_of(frame: &Frame) -> Pkey {
    let restored = frame.is_abridged().then(|| frame.clone());
    let packet =
        Envelope::parse(restored.as_ref().unwrap_or(frame)).and_then(|envelope| envelope.peek());
    packet.map_or(Pkey(0), |packet| packet.headers.bth.pkey)
}
