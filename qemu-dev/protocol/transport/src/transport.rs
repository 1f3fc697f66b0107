// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The data path's entry points: doorbells, frames and time.

use std::collections::{BTreeSet, VecDeque};

use cnuas_diagnostics::Cause;
use cnuas_wire::packet::Packet;
use cnuas_wire::{infiniband, roce, Damage, Frame, Key, Priorities, Psn, Qpn, Time};

use crate::alarms::QpAlarms;
use crate::backlog::{Backlog, Offer};
use crate::context::{FailedPart, QpContext};
use crate::counters::Counters;
use crate::diagnosis;
use crate::host::Host;
use crate::keys::KeyTable;
use crate::memory::{PacketId, QpMemory};
use crate::multicast::{MulticastGroup, MulticastGroups};
use crate::port::{ArrivalHeaders, LocalPort};
use crate::protocol::ServiceState;
use crate::qp::Qp;
use crate::rc::WindowPool;
use crate::report::QpReport;
use crate::scheduler::{Lane, Scheduler, WorkKind};
use crate::table::Table;

/// The most steps that one call takes, so that no guest can keep the caller's thread busy.
pub(crate) const STEPS_PER_CALL: usize = 64;

/// The sizes of a transport's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransportLimits {
    /// Queue pair numbers are below this.
    pub queue_pairs: u32,
    /// A key's index, its upper 24 bits, is below this.
    pub regions: u32,
    /// GID indexes are below this.
    pub gids: u16,
    /// The L_Key with which a privileged queue pair names bus addresses.
    pub dma_key: Key,
    /// The most multicast groups with members.
    pub multicast_groups: u32,
    /// The most queue pairs in each multicast group.
    pub multicast_qps: u32,
}

/// The queue pairs, regions and addresses of one port.
pub struct Transport<H: Host> {
    pub(crate) qps: Table<Box<Qp<H::Queues>>>,
    pub(crate) qps_created: u64,
    pub(crate) keys: KeyTable<H::Pages>,
    pub(crate) port: LocalPort,
    pub(crate) groups: MulticastGroups,
    pub(crate) alarms: QpAlarms,
    pub(crate) windows: WindowPool,
    /// The queue pairs that have met a page that is not present, and have not been resumed.
    pub(crate) parked: BTreeSet<Qpn>,
    pub(crate) backlog: Backlog,
    /// The latest queue pairs that were destroyed after an error, newest first.
    pub(crate) remembered: VecDeque<QpReport>,
    scheduler: Scheduler,
    pub(crate) counters: Counters,
}

impl<H: Host> Transport<H> {
    /// Returns a RoCE transport with empty tables, and an active MTU of 1,024 bytes.
    pub fn new(limits: TransportLimits) -> Self {
        Self {
            qps: Table::new(limits.queue_pairs),
            qps_created: 0,
            keys: KeyTable::new(limits.regions, limits.dma_key),
            port: LocalPort::new(limits.gids),
            groups: MulticastGroups::new(limits.multicast_groups, limits.multicast_qps),
            alarms: QpAlarms::default(),
            windows: WindowPool::default(),
            parked: BTreeSet::new(),
            backlog: Backlog::default(),
            remembered: VecDeque::new(),
            scheduler: Scheduler::default(),
            counters: Counters::default(),
        }
    }

    /// Starts to fetch the lowest queue pairs and keys into the cache.
    #[inline]
    pub fn prefetch(&self) {
        self.keys.prefetch();
        (0..4)
            .filter_map(|qpn| self.qps.get(qpn))
            .for_each(|qp| cnuas_wire::cache::prefetch(&**qp));
    }

    /// Notes that requests have been posted to a send queue.
    pub fn ring_send(&mut self, qpn: Qpn) {
        if let Some(qp) = self.qps.get_mut(qpn.get()) {
            qp.queues.may_hold_sends = qp.config.kind.has_send_queue();
            self.schedule(qpn);
        }
    }

    /// Notes that requests have been posted to a receive queue. This matters only in the error
    /// state, where they must be flushed.
    pub fn ring_receive(&mut self, qpn: Qpn) {
        if let Some(qp) = self.qps.get_mut(qpn.get()) {
            qp.queues.may_hold_receives |= qp.config.has_receive_queue();
            self.schedule(qpn);
        }
    }

    /// Lets a queue pair that waits for a page try again. Call it when the host has resolved a
    /// [`MemoryFault::NotPresent`](crate::MemoryFault::NotPresent).
    ///
    /// If the page is still absent, the queue pair faults and parks again, and sends nothing extra
    /// beyond one RNR NAK or one repeat of its unanswered requests.
    pub fn resume(&mut self, qpn: Qpn) {
        if let (true, Some(qp)) = (self.parked.remove(&qpn), self.qps.get_mut(qpn.get())) {
            qp.protocol.resume();
            self.backlog.resume(qpn);
            self.schedule(qpn);
        }
    }

    /// Calls [`Self::resume`] for every queue pair that waits.
    pub fn resume_parked(&mut self) {
        while let Some(qpn) = self.parked.first().copied() {
            self.resume(qpn);
        }
    }

    /// The data lanes for which [`Self::transmit`] has work.
    #[inline]
    pub fn busy_lanes(&self) -> Priorities {
        self.scheduler.busy_lanes()
    }

    /// Whether [`Self::transmit`] has work for [`Lane::Free`].
    #[inline]
    pub fn wants_free_lane(&self) -> bool {
        self.scheduler.wants_free_lane()
    }

    /// Whether to call [`Self::flush`], which needs no room on the link.
    #[inline]
    pub fn has_flush_work(&self) -> bool {
        self.scheduler.next_to_flush().is_some()
    }

    /// Builds the next frame for `lane`. The caller must send the frame at `now`, because building
    /// it may start a timer.
    ///
    /// The work of a call is bounded, so the lane may still be busy after `None`.
    pub fn transmit(&mut self, host: &mut H, lane: Lane, now: Time) -> Option<Frame> {
        for _ in 0..STEPS_PER_CALL {
            let (work, qpn) = self.scheduler.next_in(lane)?;
            let mut frame = None;
            if self.wants(qpn, lane, work) {
                frame = self.step(host, qpn, now, |protocol, cx| protocol.transmit(cx, work));
            }
            self.scheduler
                .stepped(lane, work, self.wants(qpn, lane, work));
            if frame.is_some() {
                return frame;
            }
        }
        None
    }

    /// Flushes a bounded number of the requests of failed queue pairs.
    #[inline]
    pub fn flush(&mut self, host: &mut H) {
        for _ in 0..STEPS_PER_CALL {
            let Some(qpn) = self.scheduler.next_to_flush() else {
                return;
            };
            let has_more = self.qps.get_mut(qpn.get()).is_some_and(|qp| {
                qp.flush_one(host, qpn);
                qp.wants(WorkKind::Flush)
            });
            self.scheduler.flushed(has_more);
        }
    }

    /// Consumes a frame if it is RoCE for one of our GIDs or groups. Returns whether it was.
    pub fn receive(&mut self, host: &mut H, frame: &[u8], now: Time) -> bool {
        let Some(envelope) = roce::Envelope::parse(frame) else {
            return false;
        };
        let (route, gids) = (&envelope.route, &self.port.gids);
        let group =
            (!gids.is_destination_of(route)).then(|| MulticastGroup::from(route.ip.destination));
        let is_joined = |group: MulticastGroup| {
            group.gid.group_mac() == Some(route.destination_mac)
                && self.groups.members(group).is_some()
                && gids.is_on_network_of(route)
        };
        if !group.is_none_or(is_joined) {
            return false;
        }
        let arrival = ArrivalHeaders::Roce(&envelope);
        self.counters.marks_received += u64::from(arrival.is_marked());
        if let Some(packet) = self.counted(host, arrival, frame.len(), &envelope.open()) {
            self.dispatch(host, group, arrival, packet, now);
        }
        true
    }

    /// Consumes an InfiniBand packet of `length` bytes that has passed the link layer's checks.
    ///
    /// The caller passes the parsed packet in `opened`, since it had to parse the packet to see
    /// whether it is for a management agent.
    pub fn receive_infiniband(
        &mut self,
        host: &mut H,
        envelope: &infiniband::Envelope,
        opened: &Result<Packet, Damage>,
        length: usize,
        now: Time,
    ) {
        let (route, subnet) = (&envelope.route, &self.port.subnet);
        let (lid, is_ours) = (
            route.destination,
            subnet
                .as_ref()
                .is_some_and(|it| it.is_destination_of(route)),
        );
        let group = route.global.filter(|_| lid.is_multicast());
        let group = group.map(|grh| MulticastGroup {
            gid: grh.destination,
            lid,
        });
        if group.is_some_and(|group| self.groups.members(group).is_none()) {
            return;
        }
        let arrival = ArrivalHeaders::InfiniBand(envelope);
        match self.counted(host, arrival, length, opened) {
            Some(packet) if is_ours || group.is_some() => {
                self.dispatch(host, group, arrival, packet, now);
            }
            Some(packet) => {
                self.counters.drops.wrong_address += 1;
                diagnosis::note_stray(host, Cause::WrongDestination, arrival, packet);
            }
            None => {}
        }
    }

    /// Counts a frame for the port, and returns its packet unless it is damaged.
    #[inline]
    fn counted<'a, 'p>(
        &mut self,
        host: &mut H,
        arrival: ArrivalHeaders,
        length: usize,
        opened: &'a Result<Packet<'p>, Damage>,
    ) -> Option<&'a Packet<'p>> {
        self.counters.packets_received += 1;
        self.counters.bytes_received += length as u64;
        match opened {
            Err(Damage::Malformed) => self.counters.drops.malformed += 1,
            Err(Damage::Icrc) => self.counters.icrc_errors += 1,
            Ok(packet) => return Some(packet),
        }
        diagnosis::note_damage(host, arrival);
        None
    }

    /// Hands a packet to the queue pair that it names, or to each member of `group`.
    #[inline]
    fn dispatch(
        &mut self,
        host: &mut H,
        group: Option<MulticastGroup>,
        arrival: ArrivalHeaders,
        packet: &Packet,
        now: Time,
    ) {
        match (group, packet.headers.bth.destination) {
            (None, qpn) => self.deliver(host, qpn, arrival, packet, now),
            (Some(group), Qpn::MULTICAST) => {
                let members = self.groups.members(group).map(<[Qpn]>::to_vec);
                for qpn in members.into_iter().flatten() {
                    self.deliver(host, qpn, arrival, packet, now);
                }
            }
            (Some(_), _) => self.counters.drops.unknown_qp += 1,
        }
    }

    #[inline]
    fn deliver(
        &mut self,
        host: &mut H,
        qpn: Qpn,
        arrival: ArrivalHeaders,
        packet: &Packet,
        now: Time,
    ) {
        if self.qps.get(qpn.get()).is_none() {
            self.counters.drops.unknown_qp += 1;
            return diagnosis::note_stray(host, Cause::UnknownQp, arrival, packet);
        }
        // The backlog of a raw packet queue pair is only for the frames that its rules have
        // selected.
        let is_raw = || self.config(qpn).is_some_and(|config| config.kind.is_raw());
        if (self.backlog.has_frames_for(qpn) && !is_raw())
            || self.offer(host, qpn, arrival, packet, now) == Offer::Blocked
        {
            self.postpone(host, qpn, arrival.frame());
        }
    }

    #[inline]
    pub(crate) fn offer(
        &mut self,
        host: &mut H,
        qpn: Qpn,
        arrival: ArrivalHeaders,
        packet: &Packet,
        now: Time,
    ) -> Offer {
        self.offer_to(host, qpn, now, |protocol, cx| {
            protocol.receive(cx, arrival, packet)
        })
    }

    /// Runs a step that receives something.
    #[inline]
    pub(crate) fn offer_to(
        &mut self,
        host: &mut H,
        qpn: Qpn,
        now: Time,
        receive: impl FnOnce(&mut ServiceState, &mut QpContext<H>) -> Result<(), FailedPart>,
    ) -> Offer {
        let mut offer = Offer::Taken;
        self.step(host, qpn, now, |protocol, cx| {
            let outcome = receive(protocol, cx);
            offer = cx.offer;
            outcome
        });
        offer
    }

    /// When to call [`Self::expire`] next. It may be earlier than any timer needs.
    pub fn deadline(&self) -> Option<Time> {
        match self.backlog.is_ready() {
            true => Some(Time::ZERO),
            false => self.alarms.earliest(),
        }
    }

    /// Acts on the timers that have run out, and on frames whose pages have come. Call
    /// [`Self::receive`] for all waiting frames first, because one of them may be the awaited ACK.
    pub fn expire(&mut self, host: &mut H, now: Time) {
        if self.backlog.is_ready() {
            self.replay(host, now);
        }
        while let Some(qpn) = self.alarms.take_due(now) {
            if let Some(qp) = self.qps.get_mut(qpn.get()) {
                qp.alarm = None;
                qp.dcqcn.expire(now);
                if qp.deadline().is_some_and(|deadline| deadline <= now) {
                    self.step(host, qpn, now, ServiceState::expire);
                } else {
                    self.schedule(qpn);
                }
            }
        }
    }

    /// The port's counters.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Counts a page fault that the host's driver has ended.
    pub fn count_page_fault(&mut self, is_denied: bool) {
        self.counters.page_faults += 1;
        self.counters.page_faults_denied += u64::from(is_denied);
    }

    /// How many regions and windows there are.
    pub fn key_count(&self) -> usize {
        self.keys.count()
    }

    /// How many multicast groups have a member.
    pub fn group_count(&self) -> usize {
        self.groups.count()
    }

    /// Runs one step of a queue pair's protocol, and returns the frame that it sent.
    fn step(
        &mut self,
        host: &mut H,
        qpn: Qpn,
        now: Time,
        step: impl FnOnce(&mut ServiceState, &mut QpContext<H>) -> Result<(), FailedPart>,
    ) -> Option<Frame> {
        let qp = &mut **self.qps.get_mut(qpn.get())?;
        let mut cx = QpContext {
            host,
            memory: QpMemory {
                keys: &mut self.keys,
                user: qp.user,
                packet: PacketId {
                    qpn,
                    psn: Psn::default(),
                },
            },
            port: &self.port,
            counters: &mut self.counters,
            windows: &mut self.windows,
            parked: &mut self.parked,
            now,
            qpn,
            config: &qp.config,
            attributes: &qp.attributes,
            queues: &mut qp.queues,
            lane: &mut qp.lane,
            dcqcn: &mut qp.dcqcn,
            last_error: &mut qp.last_error,
            outgoing: None,
            offer: Offer::Taken,
        };
        let outcome = step(&mut qp.protocol, &mut cx);
        let frame = cx.outgoing;
        match outcome {
            Ok(()) => qp.notice_drain(host, qpn),
            Err(what) => {
                qp.last_error.make_fatal();
                qp.fail(what);
            }
        }
        self.schedule(qpn);
        frame
    }

    /// Queues a queue pair for each kind of work that it has pending, and sets its alarm.
    pub(crate) fn schedule(&mut self, qpn: Qpn) {
        let Some(qp) = self.qps.get_mut(qpn.get()) else {
            return;
        };
        for work in qp.pending_work().into_iter().flatten() {
            self.scheduler.join(qp.lane, work, qpn);
        }
        if let Some(deadline) = qp.deadline() {
            self.alarms.set(qpn, &mut qp.alarm, deadline);
        }
    }

    #[inline]
    fn wants(&self, qpn: Qpn, lane: Lane, work: WorkKind) -> bool {
        let qp = self.qps.get(qpn.get());
        qp.is_some_and(|qp| qp.lane == lane && qp.wants(work))
    }
}
