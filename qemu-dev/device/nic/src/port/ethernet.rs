// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port in Ethernet mode, which the netdev and RoCE share.

use crate::{Bus, Nic};
use cnuas_wire::dcb::Pause;
use cnuas_wire::{EthernetHeader, Frame, Layer, Time};

impl<B: Bus> Nic<B> {
    #[inline]
    pub(super) fn receive_ethernet(&mut self, frame: &Frame, now: Time) {
        if let Some(pause) = Pause::parse(frame) {
            self.port.dcb.hear(&pause, now);
        } else if self.config.is_bus_master() {
            self.ethernet.counters.port_rx_packets += 1;
            self.ethernet.counters.port_rx_bytes += frame.len() as u64;
            self.deliver(frame, now);
        }
    }

    /// Returns a RoCE packet for the link. A packet for this adapter loops back instead. A
    /// multicast packet both loops back and goes to the link.
    #[inline]
    pub(super) fn send_roce(&mut self, frame: Frame, now: Time) -> Option<Frame> {
        let (header, _) = EthernetHeader::parse(&frame)?;
        if header.destination.is_multicast() {
            self.transport
                .as_mut()?
                .receive(&mut self.guest, &frame, now);
        } else if header.destination == header.source || header.destination == self.ethernet.mac() {
            self.deliver(&frame, now);
            return None;
        }
        self.launch_ethernet(frame)
    }

    /// Counts an outgoing frame, and returns it. Drops the frame if there is no Ethernet link.
    #[inline]
    pub(super) fn launch_ethernet(&mut self, frame: Frame) -> Option<Frame> {
        let counters = &mut self.ethernet.counters;
        if !self.port.has_link || self.port.layer != Layer::Ethernet {
            counters.tx_link_down += 1;
            return None;
        }
        counters.port_tx_packets += 1;
        counters.port_tx_bytes += frame.len() as u64;
        Some(frame)
    }

    #[inline]
    fn deliver(&mut self, frame: &Frame, now: Time) {
        let transport = self.transport.as_mut();
        if !transport.is_some_and(|transport| transport.receive(&mut self.guest, frame, now)) {
            self.ethernet
                .receive(&self.guest.bus, &mut self.guest.events, frame);
        }
    }
}
