// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter's port: its mode, its link, and the choice of the next frame to send.

mod dcb;
mod ethernet;
mod infiniband;
mod management;

use crate::{Bus, Nic};
use cnuas_ib_agents::{Agent, Counter, Counters};
use cnuas_switch_settings::Dcqcn;
use cnuas_transport::{Lane, NOMINAL_RATE};
use cnuas_uapi::abi::{self, cnuas_eqe, cnuas_port_info};
use cnuas_wire::{Frame, Guid, Kind, Layer, Priorities, Priority, Time};
use dcb::Dcb;
use infiniband::InfiniBandPort;
use std::mem::replace;

/// The most frames that one call to `transmit` builds. It builds more than one when frames loop
/// back or are dropped, and so never reach the link.
const FRAMES_PER_CALL: usize = 16;
/// The bytes that a lane is charged for a turn in which its queue pairs did work but sent nothing.
const EMPTY_TURN: usize = 4096;

/// The port's state. It survives a reset of the function, apart from the driver's DCB settings.
pub struct AdapterPort {
    pub layer: Layer,
    /// The link is up.
    pub has_link: bool,
    /// The link's rate in bit/s.
    pub rate: u64,
    pub dcqcn: Dcqcn,
    pub link_losses: u32,
    mode_changes: u32,
    pub dcb: Dcb,
    pub infiniband: InfiniBandPort,
}

impl AdapterPort {
    pub fn new(guid: Guid) -> Self {
        Self {
            layer: Layer::Ethernet,
            has_link: false,
            rate: NOMINAL_RATE,
            dcqcn: Dcqcn::default(),
            link_losses: 0,
            mode_changes: 0,
            dcb: Dcb::default(),
            infiniband: InfiniBandPort::new(Agent::adapter(guid)),
        }
    }

    /// The port's mode, as the hardware interface encodes it.
    pub fn mode(&self) -> u32 {
        match self.layer {
            Layer::Ethernet => abi::CNUAS_PORT_ETHERNET,
            Layer::InfiniBand => abi::CNUAS_PORT_INFINIBAND,
        }
    }

    /// The standard counters, which the performance agent keeps in both modes.
    #[inline]
    fn counters(&mut self) -> &mut Counters {
        &mut self.infiniband.agent.end_port_mut().counters
    }

    /// The time when the next pause ends or the next trap is due.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        match self.layer {
            Layer::Ethernet => self.dcb.pauses.deadline(),
            Layer::InfiniBand => self.infiniband.agent.deadline(),
        }
    }

    /// The lanes that flow control allows to send. Without a link all lanes are open, so that
    /// packets are built and lost, and retry timers run.
    #[inline]
    pub fn open_lanes(&self) -> Priorities {
        match self.layer {
            Layer::Ethernet => self.dcb.open(),
            Layer::InfiniBand => self.infiniband.open(),
        }
    }

    fn choose(&self, ready: Priorities) -> Option<Priority> {
        match self.layer {
            Layer::Ethernet => self.dcb.ets.choose(ready),
            Layer::InfiniBand => self.infiniband.arbiter.choose(ready),
        }
    }

    fn charge(&mut self, lane: Priority, bytes: usize) {
        match self.layer {
            Layer::Ethernet => self.dcb.ets.charge(lane, bytes),
            Layer::InfiniBand => self.infiniband.arbiter.charge(lane, bytes),
        }
    }
}

impl<B: Bus> Nic<B> {
    /// Starts to fetch into the cache what the next frames are likely to need.
    #[inline]
    pub fn prefetch(&self) {
        self.transport.iter().for_each(|it| it.prefetch());
    }

    /// Sets the port's mode. A change takes the link down.
    pub fn set_layer(&mut self, layer: Layer) {
        if self.port.layer != layer {
            self.set_link(false);
            self.port.layer = layer;
            self.port.mode_changes = self.port.mode_changes.wrapping_add(1);
            self.report_port_change();
        }
    }

    /// Tells the adapter the rate to which its link is shaped, in bit/s.
    pub fn set_rate(&mut self, rate: Option<u64>) {
        let rate = rate.unwrap_or(NOMINAL_RATE);
        if replace(&mut self.port.rate, rate) != rate {
            self.update_transport();
            self.report_port_change();
        }
    }

    /// Sets how the adapter answers congestion marks.
    pub fn set_dcqcn(&mut self, settings: Dcqcn) {
        if replace(&mut self.port.dcqcn, settings) != settings {
            self.update_transport();
        }
    }

    /// Tells the adapter whether it has a link.
    pub fn set_link(&mut self, up: bool) {
        let up = up && !self.guest.debugger.cuts_link();
        if replace(&mut self.port.has_link, up) == up {
            return;
        }
        self.port.link_losses = self.port.link_losses.wrapping_add((!up).into());
        self.record_link(up);
        match self.port.layer {
            Layer::Ethernet => {
                self.port.counters()[Counter::LinkDowned] += u64::from(!up);
                self.port.dcb.pauses = cnuas_flow_control::Pauses::default();
                self.report_port_change();
            }
            Layer::InfiniBand => {
                self.port.infiniband.set_link(up);
                self.follow_agents();
            }
        }
    }

    /// Takes a frame from the link. Call it only if [`Self::can_receive`]. The adapter never queues
    /// a frame for its guest: it consumes the frame, answers it with a NAK, or drops and counts it.
    pub fn receive(&mut self, frame: &Frame, now: Time) {
        self.set_time(now);
        match (self.port.layer, frame.kind()) {
            (Layer::Ethernet, Kind::Ethernet) => self.receive_ethernet(frame, now),
            (Layer::InfiniBand, Kind::InfiniBand) => self.receive_infiniband(frame, now),
            (Layer::InfiniBand, Kind::FlowControl) => self.port.infiniband.hear(frame),
            // A frame of the other link layer, which was on its way when the mode changed.
            _ => self.ethernet.counters.rx_filtered += 1,
        }
        if self.guest.is_watched {
            self.follow_step();
        }
    }

    /// Whether [`Self::transmit`] has work to do. Work that is paused, paced or out of credit does
    /// not count. It becomes ready again after a frame from the link, or at [`Self::deadline`].
    #[inline]
    pub fn has_frames(&self) -> bool {
        let transport = self.transport.as_ref();
        let for_guest = !self.ready_lanes().is_empty()
            || self.ethernet.wants_fetch()
            || transport.is_some_and(|it| it.wants_free_lane() || it.has_flush_work());
        (for_guest && self.config.is_bus_master() && self.is_settled())
            || self.port.infiniband.has_own_frame()
    }

    /// Builds the next frame. Call this only when the link has room, because a packet's retry timer
    /// starts when the packet is built. Each call does a bounded amount of work, so there may be
    /// more to send even after `None`.
    pub fn transmit(&mut self, now: Time) -> Option<Frame> {
        self.set_time(now);
        if self.port.infiniband.has_own_frame() {
            return self.port.infiniband.next_own_frame();
        }
        if !self.config.is_bus_master() || !self.is_settled() {
            return None;
        }
        if let Some(transport) = &mut self.transport {
            transport.flush(&mut self.guest);
        }
        self.ethernet.fetch(&self.guest.bus, &mut self.guest.events);
        for _ in 0..FRAMES_PER_CALL {
            let frame = if self
                .transport
                .as_ref()
                .is_some_and(|it| it.wants_free_lane())
            {
                self.take_turn(Lane::Free, now).1
            } else {
                self.serve_a_lane(now)?
            };
            if self.guest.is_watched {
                self.follow_step();
            }
            if frame.is_some() || !self.is_settled() {
                return frame;
            }
        }
        None
    }

    /// The lanes that have work and may send.
    #[inline]
    fn ready_lanes(&self) -> Priorities {
        let rdma = self.transport.as_ref().map(|it| it.busy_lanes());
        (rdma.unwrap_or_default() | self.ethernet.waiting()) & self.port.open_lanes()
    }

    /// Gives a turn to one ready lane. Returns `None` if no lane is ready, and `Some(None)` if the
    /// turn produced no frame for the link.
    #[inline]
    fn serve_a_lane(&mut self, now: Time) -> Option<Option<Frame>> {
        let ready = self.ready_lanes();
        if ready.0.count_ones() <= 1 {
            return Some(self.take_turn(Lane::Data(ready.highest()?), now).1);
        }
        let lane = self.port.choose(ready)?;
        let (bytes, frame) = self.take_turn(Lane::Data(lane), now);
        self.port.charge(lane, bytes);
        Some(frame)
    }

    /// Builds a frame for `lane`. Returns the bytes to charge to the lane, and the frame unless it
    /// looped back or was dropped.
    #[inline]
    fn take_turn(&mut self, lane: Lane, now: Time) -> (usize, Option<Frame>) {
        if let Some(frame) = self.next_of_netdev(lane) {
            return (frame.len(), self.send_ethernet(frame, now));
        }
        let transport = self.transport.as_mut();
        let Some(frame) = transport.and_then(|it| it.transmit(&mut self.guest, lane, now)) else {
            return (EMPTY_TURN, None);
        };
        match (frame.kind(), self.guest.raw_sender.take()) {
            (_, Some(sender)) => (frame.len(), self.send_raw(frame, sender, now)),
            (Kind::Ethernet, None) => (frame.len(), self.send_roce(frame, now)),
            _ => (frame.len(), self.send_infiniband(frame, now)),
        }
    }

    /// The netdev's frame, if it waits for `lane` and it is the netdev's turn. The netdev and RDMA
    /// alternate on a lane that both use.
    #[inline]
    fn next_of_netdev(&mut self, lane: Lane) -> Option<Frame> {
        let Lane::Data(priority) = lane else {
            return None;
        };
        if !self.ethernet.waiting().contains(priority) {
            return None;
        }
        let rdma = self.transport.as_ref().map(|it| it.busy_lanes());
        self.netdev_is_next = !self.netdev_is_next;
        let has_turn = self.netdev_is_next || !rdma.unwrap_or_default().contains(priority);
        has_turn.then(|| self.ethernet.take_frame())?
    }

    /// Ends the pauses that have run out, and sends the traps that are due.
    #[inline]
    pub(crate) fn service_port(&mut self, now: Time) {
        match self.port.layer {
            Layer::Ethernet => self.port.dcb.pauses.expire(now),
            Layer::InfiniBand => self.send_traps(now),
        }
    }

    pub(crate) fn port_info(&self) -> cnuas_port_info {
        let port = &self.port;
        let drops = self.transport.as_ref().map(|it| it.counters().drops);
        let drops = drops.unwrap_or_default();
        let info = cnuas_port_info {
            mode: port.mode(),
            link_up: port.has_link.into(),
            // Rounded up, since Linux takes zero for unknown.
            speed: u32::try_from(port.rate.div_ceil(1_000_000)).unwrap_or(u32::MAX),
            link_losses: port.link_losses,
            bad_pkeys: drops.wrong_pkey,
            bad_qkeys: drops.wrong_qkey,
            mode_changes: port.mode_changes,
            ..cnuas_port_info::default()
        };
        match port.layer {
            Layer::Ethernet => info,
            Layer::InfiniBand => port.infiniband.describe(info),
        }
    }

    pub(crate) fn report_port_change(&mut self) {
        if self.config.is_bus_master() {
            self.guest.report(cnuas_eqe {
                event: abi::CNUAS_EVENT_PORT_CHANGE,
                object: 0,
                cookie: 0,
            });
        }
    }
}
