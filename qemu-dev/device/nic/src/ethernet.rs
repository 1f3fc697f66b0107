// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The part of the adapter that serves the guest's netdev: its MAC address, its receive filter and
//! its rings.

mod sending;

use crate::config::DESCRIPTION;
use crate::limits;
use crate::steering::Pattern;
use cnuas_pci::bus::Bus;
use cnuas_pci::event::{EventQueues, MsixVector};
use cnuas_pci::pages::LoadedPageLists;
use cnuas_pci::ring::{BrokenRing, InboundRing, OutboundRing};
use cnuas_pci::status::{self, require, reserved, CommandError};
use cnuas_uapi::abi::{self, cnuas_eth_buffer, cnuas_eth_counters, cnuas_eth_cqe, cnuas_eth_send};
use cnuas_wire::dcb::priority_of;
use cnuas_wire::{checksum, EthernetHeader, Frame, MacAddr, Priorities, MAX_FRAME};
use sending::TransmitEntry;

const MTUS: std::ops::RangeInclusive<usize> = 68..=MAX_FRAME - EthernetHeader::TAGGED_LEN;

struct EthernetRings {
    transmit: InboundRing<cnuas_eth_send>,
    /// The entry that has been taken from the transmit ring, and still has frames to send.
    sending: Option<TransmitEntry>,
    receive: InboundRing<cnuas_eth_buffer>,
    completions: OutboundRing<cnuas_eth_cqe>,
    vector: MsixVector,
}

/// Builds the completion for an entry of the ring that the flag `queue` names. A `length` of `None`
/// reports the entry as bad.
fn completion(queue: u32, length: Option<usize>) -> cnuas_eth_cqe {
    let length = length.and_then(|length| u32::try_from(length).ok());
    cnuas_eth_cqe {
        flags: queue | length.map_or(abi::CNUAS_ETH_CQE_ERROR, |_| 0),
        length: length.unwrap_or_default(),
        ..cnuas_eth_cqe::default()
    }
}

impl EthernetRings {
    fn complete(
        &mut self,
        bus: &impl Bus,
        events: &mut EventQueues,
        cqe: cnuas_eth_cqe,
    ) -> Result<(), BrokenRing> {
        if !self.completions.push(bus, &cqe)? {
            return Err(BrokenRing);
        }
        if self.completions.disarm(bus, false)? {
            events.raise(self.vector);
        }
        Ok(())
    }
}

pub struct NetdevState {
    mac: MacAddr,
    mtu: usize,
    filter_flags: u32,
    multicast: Vec<MacAddr>,
    /// `None` while the netdev is stopped. If one ring breaks, all three are stopped.
    queues: Option<EthernetRings>,
    /// The transmit ring may hold more entries, for which the driver will ring no doorbell.
    transmitting: bool,
    /// The next frame to send, which waits for its priority's turn on the link.
    next: Option<Frame>,
    /// The priority of `next`, as a set that is empty if there is no such frame.
    waiting: Priorities,
    pub counters: cnuas_eth_counters,
}

impl NetdevState {
    pub fn new(mac: MacAddr) -> Self {
        Self {
            mac,
            mtu: 1500,
            filter_flags: 0,
            multicast: Vec::new(),
            queues: None,
            transmitting: false,
            next: None,
            waiting: Priorities::NONE,
            counters: cnuas_eth_counters::default(),
        }
    }

    pub fn mac(&self) -> MacAddr {
        self.mac
    }

    pub fn mtu(&self) -> usize {
        self.mtu
    }

    pub fn set_port(&mut self, port: &abi::cnuas_eth_port) -> status::Result {
        let (mac, mtu) = (MacAddr(port.mac), port.mtu.into());
        require(mac.is_unicast() && MTUS.contains(&mtu))?;
        (self.mac, self.mtu) = (mac, mtu);
        Ok(())
    }

    pub fn set_filter(&mut self, filter: &abi::cnuas_eth_filter) -> status::Result {
        let known = abi::CNUAS_FILTER_PROMISCUOUS | abi::CNUAS_FILTER_ALL_MULTICAST;
        reserved(&(filter.flags & !known))?;
        let groups = filter
            .multicast
            .get(..filter.count as usize)
            .ok_or(CommandError::Invalid)?;
        self.multicast = groups.iter().copied().map(MacAddr).collect();
        self.filter_flags = filter.flags;
        Ok(())
    }

    pub fn start(
        &mut self,
        lists: &mut LoadedPageLists,
        start: &abi::cnuas_start_eth,
    ) -> status::Result {
        let transmit = InboundRing::new(lists, &start.transmit, limits::WORK_REQUESTS);
        let receive = InboundRing::new(lists, &start.receive, limits::WORK_REQUESTS);
        let queues = EthernetRings {
            completions: OutboundRing::new(lists, &start.completions, limits::CQES)?,
            transmit: transmit?,
            sending: None,
            receive: receive?,
            vector: MsixVector::new(start.vector, &DESCRIPTION.msix)?,
        };
        reserved(&start.reserved)?;
        let buffers = queues.transmit.entries() + queues.receive.entries();
        require(queues.completions.entries() >= buffers)?;
        if self.queues.is_some() {
            return Err(CommandError::InUse);
        }
        self.queues = Some(queues);
        self.transmitting = true;
        Ok(())
    }

    pub fn stop(&mut self) {
        self.queues = None;
        self.take_frame();
    }

    pub fn doorbell(&mut self) {
        if let Some(queues) = &mut self.queues {
            queues.transmit.doorbell();
            self.transmitting = true;
        }
    }

    /// Whether [`Self::fetch`] has work to do.
    #[inline]
    pub fn wants_fetch(&self) -> bool {
        self.transmitting && self.next.is_none()
    }

    /// Builds the next frame from the transmit ring, unless one is waiting already. A frame must be
    /// built before its turn, because its headers tell its priority.
    #[inline]
    pub fn fetch(&mut self, bus: &impl Bus, events: &mut EventQueues) {
        if self.wants_fetch() {
            self.transmitting = false;
            let fetched = self.try_transmit(bus, events);
            self.next = self.stop_if_broken(fetched).flatten();
            self.waiting = self.next.iter().map(|frame| priority_of(frame)).collect();
        }
    }

    /// The priority of the frame that waits, if one does.
    #[inline]
    pub fn waiting(&self) -> Priorities {
        self.waiting
    }

    pub fn take_frame(&mut self) -> Option<Frame> {
        self.waiting = Priorities::NONE;
        self.next.take()
    }

    /// Hands a frame that its rules have selected to the driver, or drops the frame and counts the
    /// reason.
    pub fn receive(&mut self, bus: &impl Bus, events: &mut EventQueues, frame: &[u8]) {
        let received = self.try_receive(bus, events, frame);
        self.stop_if_broken(received);
    }

    fn try_transmit(
        &mut self,
        bus: &impl Bus,
        events: &mut EventQueues,
    ) -> Result<Option<Frame>, BrokenRing> {
        let Some(queues) = &mut self.queues else {
            return Ok(None);
        };
        if queues.sending.is_none() {
            let Some((index, send)) = queues.transmit.pop_or_ask(bus)? else {
                return Ok(None);
            };
            queues.sending = TransmitEntry::new(bus, &queues.transmit, index, &send);
        }
        let frame = queues.sending.as_mut().and_then(|it| it.next_frame(bus));
        if frame.is_none() || queues.sending.as_ref().is_some_and(TransmitEntry::is_done) {
            let sent = queues.sending.take().filter(|_| frame.is_some());
            self.counters.bad_descriptors += u64::from(frame.is_none());
            queues.complete(bus, events, completion(0, sent.map(|it| it.length)))?;
        }
        self.transmitting = true;
        Ok(frame)
    }

    fn try_receive(
        &mut self,
        bus: &impl Bus,
        events: &mut EventQueues,
        frame: &[u8],
    ) -> Result<(), BrokenRing> {
        let Some(queues) = &mut self.queues else {
            self.counters.rx_filtered += 1;
            return Ok(());
        };
        let Some((_, buffer)) = queues.receive.pop(bus)? else {
            self.counters.rx_no_buffer += 1;
            return Ok(());
        };
        let length = if frame.len() > buffer.length as usize {
            self.counters.rx_bad_length += 1;
            None
        } else if buffer.reserved != 0 || bus.write(buffer.address, frame).is_err() {
            self.counters.bad_descriptors += 1;
            None
        } else {
            Some(frame.len())
        };
        let summed = frame.get(EthernetHeader::UNTAGGED_LEN..);
        let cqe = cnuas_eth_cqe {
            sum: summed.map_or(0, checksum::sum).to_be_bytes(),
            ..completion(abi::CNUAS_ETH_CQE_RECEIVE, length)
        };
        queues.complete(bus, events, cqe)
    }

    /// The frames that the netdev wants, for the steering table.
    pub fn patterns(&self) -> impl Iterator<Item = Pattern> {
        let has = |flag| self.filter_flags & flag != 0;
        let groups = self
            .multicast
            .iter()
            .copied()
            .filter(|it| it.is_multicast());
        let addresses = [self.mac, MacAddr::BROADCAST].into_iter().chain(groups);
        addresses
            .map(Pattern::to)
            .chain(has(abi::CNUAS_FILTER_ALL_MULTICAST).then(Pattern::multicast))
            .chain(has(abi::CNUAS_FILTER_PROMISCUOUS).then(Pattern::any))
    }

    fn stop_if_broken<T>(&mut self, result: Result<T, BrokenRing>) -> Option<T> {
        if result.is_err() {
            self.counters.bad_descriptors += 1;
            self.stop();
        }
        result.ok()
    }
}
