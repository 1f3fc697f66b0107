// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Forwarding Ethernet frames.

use cnuas_wire::dcb::{self, Pause};
use cnuas_wire::{EthernetHeader, Frame, MacAddr, Priority, Time, VlanTag};

use super::Switch;
use crate::loops::LoopProbe;
use crate::port::SwitchPort;
use crate::queues::{IngressCharge, Lane, QueuedFrame};
use crate::{vlan, DropReason, FdbEntry, PortId};

/// What the ingress checks have found out about a frame.
#[derive(Clone, Copy)]
pub(super) struct FrameOrigin {
    pub port: PortId,
    pub time: Time,
    pub priority: Priority,
    pub vlan: u16,
    pub tag: Option<VlanTag>,
}

impl Switch {
    /// Takes a frame that has crossed an Ethernet link.
    #[inline]
    pub(super) fn bridge(&mut self, ingress: PortId, frame: Frame, time: Time) {
        let now = self.now;
        let Some(port) = self.port_mut(ingress) else {
            return;
        };
        if let Some(pause) = Pause::parse(&frame) {
            return port.hear_pause(&pause, if port.is_timed { time } else { now }, now);
        }
        if let Some(probe) = LoopProbe::parse(&frame) {
            return self.hear_probe(ingress, probe, now);
        }
        let priority = dcb::priority_of(&frame);
        let lane = Lane::Data(priority);
        port.counters.count_received(lane, frame.len());
        if let Err(reason) = self.forward(ingress, priority, frame, time) {
            self.count_lane_drop(ingress, lane, reason);
        }
    }

    #[inline]
    fn forward(
        &mut self,
        ingress: PortId,
        priority: Priority,
        frame: Frame,
        time: Time,
    ) -> Result<(), DropReason> {
        let port = self.port(ingress).ok_or(DropReason::LinkDown)?;
        let bridge_port = port.bridge_port().filter(|_| port.blocked_until.is_none());
        let (header, payload) = EthernetHeader::parse(&frame).ok_or(DropReason::TooShort)?;
        if !header.source.is_unicast() {
            return Err(DropReason::BadSource);
        }
        let vlan = port.vlans.admit(header.vlan).ok_or(DropReason::WrongVlan)?;
        let origin = FrameOrigin {
            port: ingress,
            time,
            priority,
            vlan,
            tag: header.vlan,
        };
        // The router serves only the frames that belong to no VLAN.
        let router = self.router_mac().filter(|_| vlan == 0);
        if router == Some(header.destination) {
            return self.route_ip(origin, &header, frame);
        }

        let bridge_port = bridge_port.ok_or(DropReason::Blocked)?;
        self.fdb.learn(FdbEntry {
            vlan,
            mac: header.source,
            port: bridge_port,
            seen: time,
        });
        if let MacAddr([0x01, 0x80, 0xc2, 0, 0, 0..=0x0f]) = header.destination {
            return Err(DropReason::LinkLocal);
        }
        // Group addresses are never learned, so they are flooded like unknown stations. A learned
        // port needs no further check, because a port's addresses are forgotten when it stops
        // forwarding their VLAN.
        match self.fdb.look_up(vlan, header.destination, time) {
            Some(egress) if egress == bridge_port => return Err(DropReason::NoEgress),
            Some(egress) => self.pass(origin, self.cable_for(egress, &header, payload), frame),
            None if router.is_some() && self.answer_for_peer(origin, &frame).is_some() => {}
            None => self.flood(origin, bridge_port, frame)?,
        }
        Ok(())
    }

    /// Sends a frame out of every port of its VLAN but `except`.
    fn flood(
        &mut self,
        origin: FrameOrigin,
        except: PortId,
        frame: Frame,
    ) -> Result<(), DropReason> {
        let is_egress = |port: &SwitchPort| port.id != except && port.forwards(origin.vlan);
        let mut egresses = self.select(self.up, is_egress);
        let first = egresses.next().ok_or(DropReason::NoEgress)?;
        for egress in egresses {
            self.pass(origin, egress, frame.duplicate());
        }
        self.pass(origin, first, frame);
        Ok(())
    }

    #[inline]
    pub(super) fn pass(&mut self, origin: FrameOrigin, egress: PortId, frame: Frame) {
        let lane = Lane::Data(origin.priority);
        match self.admit(origin, egress, frame) {
            Ok(waiting) => self.enqueue(egress, lane, waiting),
            Err(reason) => self.count_lane_drop(egress, lane, reason),
        }
    }

    /// Gives a frame the VLAN tag that `egress` needs, checks that its buffer has room, and charges
    /// the ingress port for it.
    #[inline]
    fn admit(
        &mut self,
        origin: FrameOrigin,
        egress: PortId,
        mut frame: Frame,
    ) -> Result<QueuedFrame, DropReason> {
        let port = self.port(egress).ok_or(DropReason::NoEgress)?;
        let tag = port.vlans.tag(origin.vlan, origin.tag);
        if tag != origin.tag {
            frame.restore();
            frame = vlan::retag(&frame, tag).ok_or(DropReason::TooLong)?;
        }
        let buffer = port.settings.shaping.buffer.map(|size| size.bytes());
        let depth = port.queues.get(Lane::Data(origin.priority)).bytes + frame.len();

        let sender = self.port_mut(origin.port).ok_or(DropReason::NoEgress)?;
        let charge = match buffer {
            _ if sender.pfc.protects(origin.priority) => {
                let is_filling = buffer.is_some_and(|buffer| depth > buffer / 2);
                sender.pfc.charge(origin.priority, frame.len(), is_filling);
                IngressCharge::Pause(origin.port, origin.priority)
            }
            Some(buffer) if depth > buffer => return Err(DropReason::BufferFull),
            Some(_) => IngressCharge::None,
            None => {
                sender.held += 1;
                IngressCharge::Hold(origin.port)
            }
        };
        Ok(QueuedFrame {
            frame,
            since: origin.time,
            charge,
        })
    }
}
