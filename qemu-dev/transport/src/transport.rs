// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The data path's entry points: doorbells, frames and time.

use cnuas_wire::packet::Packet;
use cnuas_wire::roce::{Damage, Envelope};
use cnuas_wire::{Frame, Key, Qpn, Time};

use crate::context::{Context, Failed};
use crate::counters::Counters;
use crate::host::Host;
use crate::keys::KeyTable;
use crate::memory::Memory;
use crate::multicast::Groups;
use crate::port::Port;
use crate::protocol::Protocol;
use crate::qp::Qp;
use crate::scheduler::{Alarms, Lane, Scheduler};
use crate::table::Table;

/// The most steps that one call takes, so that no guest can hold the caller.
const STEPS_PER_CALL: usize = 64;

/// The sizes of a transport's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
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
    /// The most members of each.
    pub multicast_qps: u32,
}

/// The queue pairs, regions and addresses of one port.
pub struct Transport<H: Host> {
    pub(crate) qps: Table<Box<Qp<H::Queues>>>,
    pub(crate) qps_created: u64,
    pub(crate) keys: KeyTable<H::Pages>,
    pub(crate) port: Port,
    pub(crate) groups: Groups,
    pub(crate) alarms: Alarms,
    scheduler: Scheduler,
    counters: Counters,
}

impl<H: Host> Transport<H> {
    /// Returns a transport with empty tables, and an active MTU of 1,024 bytes.
    pub fn new(limits: Limits) -> Self {
        Self {
            qps: Table::new(limits.queue_pairs),
            qps_created: 0,
            keys: KeyTable::new(limits.regions, limits.dma_key),
            port: Port::new(limits.gids),
            groups: Groups::new(limits.multicast_groups, limits.multicast_qps),
            alarms: Alarms::default(),
            scheduler: Scheduler::new(),
            counters: Counters::default(),
        }
    }

    /// Notes that requests have been posted to a send queue.
    pub fn ring_send(&mut self, qpn: Qpn) {
        if let Some(qp) = self.qps.get_mut(qpn.get()) {
            qp.queues.may_hold_sends = qp.config.kind.has_send_queue();
            self.schedule(qpn);
        }
    }

    /// Notes that requests have been posted to a receive queue. Only flushing needs to know.
    pub fn ring_receive(&mut self, qpn: Qpn) {
        if let Some(qp) = self.qps.get_mut(qpn.get()) {
            qp.queues.may_hold_receives |= qp.config.has_receive_queue();
            self.schedule(qpn);
        }
    }

    /// Whether to call [`Self::transmit`] when the link has room.
    pub fn has_work(&self) -> bool {
        self.scheduler.wants_link() || self.has_flush_work()
    }

    /// Whether to call [`Self::flush`], should the link have no room.
    pub fn has_flush_work(&self) -> bool {
        self.scheduler.wants_flush()
    }

    /// Builds the next frame, which must leave at `now`: it may start a timer. Also flushes.
    ///
    /// The work of a call is bounded, so there may be more after `None`: see [`Self::has_work`].
    pub fn transmit(&mut self, host: &mut H, now: Time) -> Option<Frame> {
        self.flush(host);
        for _ in 0..STEPS_PER_CALL {
            let (lane, qpn) = self.scheduler.next_for_link()?;
            let mut frame = None;
            if self.wants(qpn, lane) {
                frame = self.step(host, qpn, now, |protocol, cx| protocol.transmit(cx, lane));
            }
            self.stepped(qpn, lane);
            if frame.is_some() {
                return frame;
            }
        }
        None
    }

    /// Completes a bounded number of failed queue pairs' requests.
    pub fn flush(&mut self, host: &mut H) {
        for _ in 0..STEPS_PER_CALL {
            let Some(qpn) = self.scheduler.line(Lane::Flush).first() else {
                return;
            };
            if let Some(qp) = self.qps.get_mut(qpn.get()) {
                qp.flush_one(host, qpn);
            }
            self.stepped(qpn, Lane::Flush);
        }
    }

    /// Consumes a frame if it is RoCEv2 for one of our GIDs or groups, and says whether it was.
    pub fn receive(&mut self, host: &mut H, frame: &[u8], now: Time) -> bool {
        let Some(envelope) = Envelope::parse(frame) else {
            return false;
        };
        let route = &envelope.route;
        let members = match self.port.is_destination_of(route) {
            true => None,
            false => match self.groups.reached_by(route) {
                Some(members) if self.port.is_on_vlan_of(route) => Some(members.to_vec()),
                _ => return false,
            },
        };
        self.counters.packets_received += 1;
        self.counters.bytes_received += frame.len() as u64;
        match (envelope.open(), members) {
            (Err(Damage::Malformed), _) => self.counters.drops.malformed += 1,
            (Err(Damage::Icrc), _) => self.counters.icrc_errors += 1,
            (Ok(packet), None) => {
                let qpn = packet.headers.bth.destination;
                self.deliver(host, qpn, &envelope, &packet, now);
            }
            (Ok(packet), Some(members)) if packet.headers.bth.destination == Qpn::MULTICAST => {
                for qpn in members {
                    self.deliver(host, qpn, &envelope, &packet, now);
                }
            }
            (Ok(_), Some(_)) => self.counters.drops.unknown_qp += 1,
        }
        true
    }

    #[inline]
    fn deliver(&mut self, host: &mut H, qpn: Qpn, envelope: &Envelope, packet: &Packet, now: Time) {
        self.counters.drops.unknown_qp += u64::from(self.qps.get(qpn.get()).is_none());
        self.step(host, qpn, now, |protocol, cx| {
            protocol.receive(cx, envelope, packet)
        });
    }

    /// When to call [`Self::expire`] next. It may be earlier than any timer needs.
    pub fn deadline(&self) -> Option<Time> {
        self.alarms.earliest()
    }

    /// Acts on the timers that have run out. Hand in all waiting frames first: one may be the ACK.
    pub fn expire(&mut self, host: &mut H, now: Time) {
        while let Some(qpn) = self.alarms.take_due(now) {
            if let Some(qp) = self.qps.get_mut(qpn.get()) {
                qp.alarm = None;
                if qp.deadline().is_some_and(|deadline| deadline <= now) {
                    self.step(host, qpn, now, Protocol::expire);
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

    /// Runs one step of a queue pair's protocol, and returns the frame that it sent.
    fn step(
        &mut self,
        host: &mut H,
        qpn: Qpn,
        now: Time,
        step: impl FnOnce(&mut Protocol, &mut Context<H>) -> Result<(), Failed>,
    ) -> Option<Frame> {
        let qp = &mut **self.qps.get_mut(qpn.get())?;
        let mut cx = Context {
            host,
            memory: Memory {
                keys: &mut self.keys,
                user: qp.user,
            },
            port: &self.port,
            counters: &mut self.counters,
            now,
            qpn,
            config: &qp.config,
            attributes: &qp.attributes,
            queues: &mut qp.queues,
            outgoing: None,
        };
        let outcome = step(&mut qp.protocol, &mut cx);
        let frame = cx.outgoing;
        match outcome {
            Ok(()) => qp.notice_drain(host, qpn),
            Err(what) => qp.fail(what),
        }
        self.schedule(qpn);
        frame
    }

    /// Puts a queue pair in line for all that it now wants to do, and sets its alarm.
    pub(crate) fn schedule(&mut self, qpn: Qpn) {
        let Some(qp) = self.qps.get_mut(qpn.get()) else {
            return;
        };
        for lane in qp.lanes().into_iter().flatten() {
            self.scheduler.line(lane).join(qpn);
        }
        if let Some(deadline) = qp.deadline() {
            self.alarms.set(qpn, &mut qp.alarm, deadline);
        }
    }

    fn wants(&self, qpn: Qpn, lane: Lane) -> bool {
        self.qps.get(qpn.get()).is_some_and(|qp| qp.wants(lane))
    }

    fn stepped(&mut self, qpn: Qpn, lane: Lane) {
        let has_more = self.wants(qpn, lane);
        self.scheduler.stepped(lane, has_more);
    }
}
