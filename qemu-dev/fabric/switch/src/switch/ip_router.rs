// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Routing IPv4 and IPv6 packets over equal-cost paths (ECMP).
//!
//! Hosts need no gateway. They take all their peers for neighbours, and ask for a peer's MAC address
//! as usual. If the peer is on another switch, the router answers in its place with the router's own
//! address (proxy ARP). Whatever is not sent to that address is bridged.

use cnuas_wire::forwarding::{self, IpPacket};
use cnuas_wire::icmp::{self, IcmpError};
use cnuas_wire::neighbour::Solicitation;
use cnuas_wire::{EthernetHeader, Frame, Layer, MacAddr};

use super::bridge::FrameOrigin;
use super::Switch;
use crate::forwarding_plan::pick;
use crate::{DropReason, PortId};

const TCP: u8 = 6;
const UDP: u8 = 17;

/// What becomes of a packet that is sent to the router.
enum Verdict {
    /// It leaves by this port, for this MAC address.
    Forward(PortId, MacAddr),
    /// It is for the router itself.
    Deliver,
    Refuse(DropReason, Option<IcmpError>),
}

impl Switch {
    /// The port by which the router would send `packet`.
    pub fn ip_egress(&self, packet: &IpPacket) -> Option<PortId> {
        match self.look_up(packet) {
            Verdict::Forward(egress, _) => Some(egress),
            Verdict::Deliver | Verdict::Refuse(..) => None,
        }
    }

    /// The address to which frames must be sent to be routed.
    #[inline]
    pub(super) fn router_mac(&self) -> Option<MacAddr> {
        Some(self.plan.routes.as_ref()?.addresses.mac)
    }

    /// Answers an ARP request or a neighbour solicitation for an address that is reached through
    /// the router. Returns `None` if `frame` is anything else.
    #[cold]
    pub(super) fn answer_for_peer(&mut self, origin: FrameOrigin, frame: &Frame) -> Option<()> {
        let (routes, request) = (self.plan.routes.as_ref()?, Solicitation::parse(frame)?);
        let port = self
            .ports
            .get_mut(origin.port.index())
            .filter(|it| it.trunk.is_none())?;
        let sender = routes.destinations.get(request.sender);
        if sender.is_some_and(|it| (it.switch, it.port) == (routes.switch, Some(origin.port))) {
            port.neighbour = Some(EthernetHeader::parse(frame)?.0.source);
        }
        let target = routes.destinations.get(request.target)?;
        let is_routed = target.switch != routes.switch || target.port.is_none();
        // A host that asks for its own address, or has none yet, only looks for a conflict.
        let is_wanted = request.sender != request.target && !request.sender.is_unspecified();
        let answer = (is_routed && is_wanted).then(|| request.answer(routes.addresses.mac))??;
        self.answer(origin, answer);
        Some(())
    }

    /// Takes a frame that is sent to the router.
    #[inline]
    pub(super) fn route_ip(
        &mut self,
        origin: FrameOrigin,
        header: &EthernetHeader,
        mut frame: Frame,
    ) -> Result<(), DropReason> {
        let bytes = frame.get(header.wire_len()..).unwrap_or_default();
        let packet = IpPacket::parse(header.ether_type, bytes);
        let is_data = packet.is_some_and(|it| matches!(it.protocol, TCP | UDP));
        if !is_data && self.answer_for_peer(origin, &frame).is_some() {
            return Ok(());
        }
        match self.look_up(&packet.ok_or(DropReason::Malformed)?) {
            Verdict::Forward(egress, next_hop) => {
                forwarding::take_hop(&mut frame, header, header.destination, next_hop);
                self.pass(origin, egress, frame);
                Ok(())
            }
            Verdict::Deliver => self
                .deliver_to_router(origin, &frame)
                .ok_or(DropReason::Unwanted),
            Verdict::Refuse(reason, error) => {
                error.and_then(|error| self.report(origin, &frame, error));
                Err(reason)
            }
        }
    }

    #[inline]
    fn look_up(&self, packet: &IpPacket) -> Verdict {
        const NO_ROUTE: Verdict = Verdict::Refuse(DropReason::NoRoute, Some(IcmpError::NoRoute));
        let routes = self.plan.routes.as_ref();
        let Some((routes, destination)) =
            routes.and_then(|it| Some((it, it.destinations.get(packet.destination)?)))
        else {
            return NO_ROUTE;
        };
        let next_hop = match (destination.switch == routes.switch, destination.port) {
            (true, None) => return Verdict::Deliver,
            _ if packet.hop_limit <= 1 => {
                return Verdict::Refuse(DropReason::TtlExpired, Some(IcmpError::TimeExceeded))
            }
            (true, Some(id)) => self
                .port(id)
                .map(|port| (id, port.neighbour.unwrap_or(destination.mac))),
            (false, _) => self.choose_path(routes.next_hops(destination.switch), packet),
        };
        match next_hop.and_then(|(id, mac)| Some((self.port(id)?, mac))) {
            Some((port, _)) if !port.vlans.carries(0) => {
                Verdict::Refuse(DropReason::WrongVlan, None)
            }
            Some((port, mac)) if port.link.carries(Layer::Ethernet) => {
                Verdict::Forward(port.id, mac)
            }
            _ => NO_ROUTE,
        }
    }

    /// One half of the flow's hash picks a trunk, and the other half one of that trunk's cables.
    #[inline]
    fn choose_path(&self, next_hops: &[u8], packet: &IpPacket) -> Option<(PortId, MacAddr)> {
        let hash = packet.flow_hash(self.seed);
        let index = pick(next_hops, (hash >> 32) as u32)?;
        let trunk = self.plan.trunks.get(usize::from(index))?;
        Some((pick(&trunk.ports, (hash & 0xffff_ffff) as u32)?, trunk.peer))
    }

    /// Answers `ping`, and the last probe of `traceroute`.
    #[cold]
    fn deliver_to_router(&mut self, origin: FrameOrigin, frame: &Frame) -> Option<()> {
        let (station, protocol) = self.station_for(frame)?;
        let answer = match protocol {
            UDP => icmp::error_reply(&frame.clone(), station, IcmpError::PortUnreachable),
            _ => icmp::echo_reply(frame, station),
        };
        self.answer(origin, answer?);
        Some(())
    }

    #[cold]
    fn report(&mut self, origin: FrameOrigin, frame: &Frame, error: IcmpError) -> Option<()> {
        let (station, _) = self.station_for(frame)?;
        // The message quotes the packet, and a clone has all the bytes that an abridged frame lacks.
        self.answer(origin, icmp::error_reply(&frame.clone(), station, error)?);
        Some(())
    }

    /// The router's addresses for an answer to `frame`, and that frame's IP protocol.
    fn station_for(&self, frame: &Frame) -> Option<(icmp::Station, u8)> {
        let (header, bytes) = EthernetHeader::parse(frame)?;
        let packet = IpPacket::parse(header.ether_type, bytes)?;
        Some((
            self.plan.routes.as_ref()?.addresses.towards(packet.source),
            packet.protocol,
        ))
    }

    /// Sends a frame back by the port that its cause came from. The frame counts against that
    /// port, so no sender can fill the switch with answers.
    fn answer(&mut self, origin: FrameOrigin, frame: Frame) {
        let priority = cnuas_wire::dcb::priority_of(&frame);
        self.pass(FrameOrigin { priority, ..origin }, origin.port, frame);
    }
}
