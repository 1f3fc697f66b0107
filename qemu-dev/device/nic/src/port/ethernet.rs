// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port in Ethernet mode, which the netdev, RoCE and raw packet queue pairs share.

use crate::steering::Stage;
use crate::{Bus, Nic};
use cnuas_ib_agents::Counter;
use cnuas_wire::dcb::Pause;
use cnuas_wire::{EthernetHeader, Frame, Layer, MacAddr, Qpn, Time};

impl<B: Bus> Nic<B> {
    #[inline]
    pub(super) fn receive_ethernet(&mut self, frame: &Frame, now: Time) {
        if let Some(pause) = Pause::parse(frame) {
            self.port.dcb.hear(&pause, now);
        } else if self.config.is_bus_master() {
            self.ethernet.counters.port_rx_packets += 1;
            self.ethernet.counters.port_rx_bytes += frame.len() as u64;
            self.deliver(frame, None, now);
        }
    }

    /// Returns a RoCE packet for the link. A packet for this adapter loops back instead. A
    /// multicast packet both loops back and goes to the link.
    #[inline]
    pub(super) fn send_roce(&mut self, frame: Frame, now: Time) -> Option<Frame> {
        let (header, _) = EthernetHeader::parse(&frame)?;
        self.port
            .counters()
            .count_sent(frame.len(), header.destination);
        if header.destination.is_multicast() {
            self.transport
                .as_mut()?
                .receive(&mut self.guest, &frame, now);
        } else if header.destination == header.source || header.destination == self.ethernet.mac() {
            self.deliver(&frame, None, now);
            return None;
        }
        self.send_ethernet(frame, now)
    }

    /// Returns a raw frame for the link, unless it is for this adapter. Either way it also reaches
    /// the adapter's other queue pairs that have a rule for it.
    pub(super) fn send_raw(&mut self, frame: Frame, sender: Qpn, now: Time) -> Option<Frame> {
        if EthernetHeader::parse(&frame)?.0.destination == self.ethernet.mac() {
            self.deliver(&frame, Some(sender), now);
            return None;
        }
        self.steer(&frame, Stage::Normal, Some(sender), now);
        self.launch(frame)
    }

    /// Returns a frame of the netdev or of RoCE for the link, after showing it to the sniffers.
    #[inline]
    pub(super) fn send_ethernet(&mut self, frame: Frame, now: Time) -> Option<Frame> {
        if self.steering.has_flows() {
            self.steer(&frame, Stage::Sniffer, None, now);
        }
        self.launch(frame)
    }

    /// Counts an outgoing frame, and returns it. Drops the frame if there is no Ethernet link.
    #[inline]
    fn launch(&mut self, frame: Frame) -> Option<Frame> {
        let counters = &mut self.ethernet.counters;
        if !self.port.has_link || self.port.layer != Layer::Ethernet {
            counters.tx_link_down += 1;
            self.port.counters().count(Counter::XmitDiscards);
            return None;
        }
        counters.port_tx_packets += 1;
        counters.port_tx_bytes += frame.len() as u64;
        Some(frame)
    }

    /// Gives a frame to RoCE if it is for that, and otherwise to the steering table. Sniffers see
    /// both.
    #[inline]
    fn deliver(&mut self, frame: &Frame, sender: Option<Qpn>, now: Time) {
        if !self.receive_roce(frame, now) {
            self.steer(frame, Stage::AllDefault, sender, now);
        } else if self.steering.has_flows() {
            self.steer(frame, Stage::Sniffer, sender, now);
        }
    }

    /// Consumes and counts a frame if it is RoCE for this adapter. Returns whether it was.
    #[inline]
    fn receive_roce(&mut self, frame: &Frame, now: Time) -> bool {
        let (Some(transport), Some(&destination)) = (&mut self.transport, frame.first_chunk())
        else {
            return false;
        };
        let earlier_errors = transport.counters().icrc_errors;
        let is_consumed = transport.receive(&mut self.guest, frame, now);
        if transport.counters().icrc_errors != earlier_errors {
            self.port.counters().count(Counter::RcvErrors);
        } else if is_consumed {
            self.port
                .counters()
                .count_received(frame.len(), MacAddr(destination));
        }
        is_consumed
    }
}
