// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Forwarding, queues and flow control.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use cnuas_wire::{EthernetHeader, Frame, MacAddr, Time, VlanTag};

use crate::fdb::Fdb;
use crate::{Counters, DropReason, FdbEntry, PortId};

/// A port is held back while this many of its frames, or copies of them, are queued.
pub const INGRESS_FRAMES: usize = 64;

/// How long a port may leave its queue untouched before it counts as stalled. Those whom it holds
/// back cannot acknowledge either, and common RDMA programs give up after half a second.
pub const STALL_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Down,
    Up,
    /// Up, but frames for it are dropped until it asks for one again.
    Stalled,
}

#[derive(Default)]
struct Port {
    state: State,
    /// The frames to leave by this port, each with the port that it came from. Empty unless `Up`.
    queue: VecDeque<(Frame, PortId)>,
    /// When the first frame of `queue` became the first.
    waiting_since: Time,
    /// How many frames in all queues came from this port.
    queued_from: usize,
    counters: Counters,
}

impl Port {
    fn stall_deadline(&self) -> Option<Time> {
        (!self.queue.is_empty()).then(|| self.waiting_since + STALL_TIMEOUT)
    }
}

/// The switch.
pub struct Switch {
    ports: Vec<Port>,
    fdb: Fdb,
}

impl Switch {
    /// Makes a switch of `ports` ports, with every link down.
    pub fn new(ports: u8) -> Self {
        Self {
            ports: (0..ports).map(|_| Port::default()).collect(),
            fdb: Fdb::default(),
        }
    }

    /// Brings a link up or down. Going down, the port loses its queue and its addresses.
    pub fn set_link(&mut self, id: PortId, up: bool) {
        if !up {
            self.stop(id, State::Down, DropReason::LinkDown);
            self.fdb.forget(id);
        } else if let Some(port) = self.ports.get_mut(id.index()) {
            port.state = State::Up;
        }
    }

    /// Whether the port may send a frame now.
    #[inline]
    pub fn can_receive(&self, id: PortId) -> bool {
        let port = self.ports.get(id.index());
        port.is_some_and(|port| port.state != State::Down && port.queued_from < INGRESS_FRAMES)
    }

    /// Takes a frame from a port. The queues are bounded only if [`Self::can_receive`] is obeyed.
    pub fn receive(&mut self, ingress: PortId, frame: Frame, now: Time) {
        if let Err(reason) = self.forward(ingress, frame, now) {
            self.count_drop(ingress, reason);
        }
    }

    /// Tells the switch that the port's link has room, and returns the frame to send on it.
    #[inline]
    pub fn transmit(&mut self, egress: PortId, now: Time) -> Option<Frame> {
        let port = self.ports.get_mut(egress.index())?;
        if port.state == State::Stalled {
            port.state = State::Up;
        }
        let (frame, ingress) = port.queue.pop_front()?;
        port.waiting_since = now;
        port.counters.tx_frames += 1;
        port.counters.tx_bytes += frame.len() as u64;
        self.release(ingress);
        Some(frame)
    }

    /// Gives up on the ports that have stalled. Let each link take what it can first, so that a
    /// pause of the switch itself is not blamed on them.
    pub fn service(&mut self, now: Time) {
        let is_due = |port: &Port| port.stall_deadline().is_some_and(|time| time <= now);
        let due = self.numbered().filter(|(_, port)| is_due(port));
        for id in due.map(|(id, _)| id).collect::<Vec<_>>() {
            self.stop(id, State::Stalled, DropReason::Stalled);
        }
    }

    /// When [`Self::service`] will have something to do.
    pub fn deadline(&self) -> Option<Time> {
        self.ports.iter().filter_map(Port::stall_deadline).min()
    }

    /// Counts a frame that was lost on a port's link, outside the switch.
    pub fn count_drop(&mut self, id: PortId, reason: DropReason) {
        if let Some(port) = self.ports.get_mut(id.index()) {
            port.counters.count_drop(reason);
        }
    }

    /// A port's traffic.
    pub fn counters(&self, id: PortId) -> Counters {
        let port = self.ports.get(id.index());
        port.map(|port| port.counters.clone()).unwrap_or_default()
    }

    /// The learned addresses, ordered by VLAN and address.
    pub fn fdb(&self, now: Time) -> impl Iterator<Item = &FdbEntry> {
        self.fdb.entries(now)
    }

    fn forward(&mut self, ingress: PortId, frame: Frame, now: Time) -> Result<(), DropReason> {
        let port = self.ports.get_mut(ingress.index());
        let port = port.filter(|port| port.state != State::Down);
        let counters = &mut port.ok_or(DropReason::LinkDown)?.counters;
        counters.rx_frames += 1;
        counters.rx_bytes += frame.len() as u64;

        let (header, _) = EthernetHeader::parse(&frame).ok_or(DropReason::TooShort)?;
        if !header.source.is_unicast() {
            return Err(DropReason::BadSource);
        }
        let vlan = header.vlan.map_or(0, VlanTag::id);
        self.fdb.learn(FdbEntry {
            vlan,
            mac: header.source,
            port: ingress,
            seen: now,
        });
        if let MacAddr([0x01, 0x80, 0xc2, 0, 0, 0..=0x0f]) = header.destination {
            return Err(DropReason::LinkLocal);
        }

        // No group address is ever learned, so groups are flooded like unknown stations.
        match self.fdb.look_up(vlan, header.destination, now) {
            Some(egress) if egress == ingress => return Err(DropReason::NoEgress),
            Some(egress) => self.enqueue(ingress, egress, frame, now),
            None => self.flood(ingress, frame, now)?,
        }
        Ok(())
    }

    fn flood(&mut self, ingress: PortId, frame: Frame, now: Time) -> Result<(), DropReason> {
        let egresses: Vec<PortId> = self
            .numbered()
            .filter(|(id, port)| *id != ingress && port.state != State::Down)
            .map(|(id, _)| id)
            .collect();
        let (&last, others) = egresses.split_last().ok_or(DropReason::NoEgress)?;
        for &egress in others {
            self.enqueue(ingress, egress, frame.clone(), now);
        }
        self.enqueue(ingress, last, frame, now);
        Ok(())
    }

    fn enqueue(&mut self, ingress: PortId, egress: PortId, frame: Frame, now: Time) {
        let Some(port) = self.ports.get_mut(egress.index()) else {
            return;
        };
        if port.state == State::Stalled {
            return port.counters.count_drop(DropReason::Stalled);
        }
        if port.queue.is_empty() {
            port.waiting_since = now;
        }
        port.queue.push_back((frame, ingress));
        if let Some(port) = self.ports.get_mut(ingress.index()) {
            port.queued_from += 1;
        }
    }

    /// Notes that a frame from `ingress` has left its queue.
    #[inline]
    fn release(&mut self, ingress: PortId) {
        if let Some(port) = self.ports.get_mut(ingress.index()) {
            port.queued_from -= 1;
        }
    }

    /// Puts a port in a state in which it queues nothing.
    fn stop(&mut self, id: PortId, state: State, reason: DropReason) {
        let Some(port) = self.ports.get_mut(id.index()) else {
            return;
        };
        port.state = state;
        for (_, ingress) in mem::take(&mut port.queue) {
            self.release(ingress);
            self.count_drop(id, reason);
        }
    }

    fn numbered(&self) -> impl Iterator<Item = (PortId, &Port)> {
        (0..=u8::MAX).map(PortId).zip(&self.ports)
    }
}
