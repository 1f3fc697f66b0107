// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter's port, which Ethernet and RDMA share.

use crate::{Bus, Nic};
use cnuas_uapi::abi::{self, cnuas_eqe, cnuas_port_info};
use cnuas_wire::{EthernetHeader, Frame, Layer, Time};

/// The speed that the port reports, in Mbit/s. Nothing holds it to that.
const SPEED: u32 = 100_000;

/// A rate in bit/s as the port reports it. Linux takes zero for unknown.
fn megabits(rate: u64) -> u32 {
    u32::try_from(rate.div_ceil(1_000_000)).unwrap_or(SPEED)
}

impl<B: Bus> Nic<B> {
    /// Sets the port's mode. A change takes the link down.
    pub fn set_layer(&mut self, layer: Layer) {
        if std::mem::replace(&mut self.layer, layer) != layer {
            self.set_link(false);
        }
    }

    /// Tells the adapter the rate to which its link is shaped, in bit/s.
    pub fn set_rate(&mut self, rate: Option<u64>) {
        self.rate = rate;
    }

    /// Tells the adapter whether it has a link.
    pub fn set_link(&mut self, up: bool) {
        if std::mem::replace(&mut self.link_up, up) != up && self.config.is_bus_master() {
            let event = abi::CNUAS_EVENT_PORT_CHANGE;
            self.guest.report(cnuas_eqe {
                event,
                object: 0,
                cookie: 0,
            });
        }
    }

    /// Takes a frame from the link. The adapter never waits for its guest: it consumes the frame,
    /// answers it with a NAK, or drops and counts it.
    pub fn receive(&mut self, frame: &Frame, now: Time) {
        self.set_time(now);
        if self.config.is_bus_master() {
            self.ethernet.counters.port_rx_packets += 1;
            self.ethernet.counters.port_rx_bytes += frame.len() as u64;
            self.deliver(frame, now);
        }
    }

    /// Whether [`Self::transmit`] has work to do.
    pub fn has_frames(&self) -> bool {
        let rdma = self
            .transport
            .as_ref()
            .is_some_and(|transport| transport.has_work());
        self.config.is_bus_master() && (rdma || self.ethernet.has_frames())
    }

    /// Makes the next frame. Call it only when the link has room, so that a packet that is held back
    /// runs no timer. It does a bounded amount of work, so `None` need not mean that all is sent.
    pub fn transmit(&mut self, now: Time) -> Option<Frame> {
        self.set_time(now);
        if !self.config.is_bus_master() {
            return None;
        }
        self.ethernet_is_next = !self.ethernet_is_next;
        let frame = if self.ethernet_is_next {
            self.next_ethernet().or_else(|| self.next_rdma(now))
        } else {
            self.next_rdma(now).or_else(|| self.next_ethernet())
        }?;
        let counters = &mut self.ethernet.counters;
        if !self.link_up {
            counters.tx_link_down += 1;
            return None;
        }
        counters.port_tx_packets += 1;
        counters.port_tx_bytes += frame.len() as u64;
        Some(frame)
    }

    pub(crate) fn port_info(&self) -> cnuas_port_info {
        let drops = self
            .transport
            .as_ref()
            .map(|transport| transport.counters().drops);
        let drops = drops.unwrap_or_default();
        cnuas_port_info {
            mode: abi::CNUAS_PORT_ETHERNET,
            link_up: self.link_up.into(),
            speed: self.rate.map_or(SPEED, megabits),
            bad_pkeys: drops.wrong_pkey,
            bad_qkeys: drops.wrong_qkey,
            ..cnuas_port_info::default()
        }
    }

    fn next_ethernet(&mut self) -> Option<Frame> {
        self.ethernet
            .transmit(&self.guest.bus, &mut self.guest.events)
    }

    /// The transport's next packet for the link. Those for this adapter loop back on the way, and
    /// those for a group go both ways.
    fn next_rdma(&mut self, now: Time) -> Option<Frame> {
        const LOOPBACK_BURST: usize = 16;
        for _ in 0..LOOPBACK_BURST {
            let frame = self.transport.as_mut()?.transmit(&mut self.guest, now)?;
            let (header, _) = EthernetHeader::parse(&frame)?;
            if header.destination.is_multicast() {
                self.transport
                    .as_mut()?
                    .receive(&mut self.guest, &frame, now);
                return Some(frame);
            }
            if header.destination != header.source && header.destination != self.ethernet.mac() {
                return Some(frame);
            }
            self.deliver(&frame, now);
        }
        None
    }

    fn deliver(&mut self, frame: &Frame, now: Time) {
        let transport = self.transport.as_mut();
        if !transport.is_some_and(|transport| transport.receive(&mut self.guest, frame, now)) {
            self.ethernet
                .receive(&self.guest.bus, &mut self.guest.events, frame);
        }
    }
}
