// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A simulated host as a node of the engine.
//!
//! The host's link is always timed: it paces its own frames, and knows when the switch's will arrive.
//! Whenever the engine gives it the time, it replays in order all that has happened since.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use cnuas_engine::{AdapterHandshake, Announcement, Node};
use cnuas_nic::{AdapterSummary, QpReport};
use cnuas_scenario::{Latency, Occupancy, Profile};
use cnuas_switch::{FrameInFlight, PortId};
use cnuas_switch_settings::{Delay, Rate, Shaping};
use cnuas_wire::cache::prefetch;
use cnuas_wire::forwarding::IpPacket;
use cnuas_wire::icmp::{self, IcmpError};
use cnuas_wire::neighbour::{self, Solicitation};
use cnuas_wire::{EthernetHeader, Frame, Kind, Layer, Opcode, Service, Time};

use crate::cm::CmReply;
use crate::program::{nanoseconds, Program};
use crate::set_link;

/// A host that is woken late makes up for the time of this many bytes on its link, and no more.
/// That bounds the work of a turn, if a live lab's links are faster than its CPU.
const CATCH_UP_BYTES: u64 = 64 * 4096;
/// The most answers to ARP and ICMP that wait for the link.
const MAX_ANSWERS: usize = 256;
/// How many arriving frames are fetched into the cache at the start of a turn.
const PREFETCHED_FRAMES: usize = 24;
const UDP: u8 = 17;

/// What happens next at a host. Of several things at one moment, the first in this list goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Receive,
    RunProgram,
    ServiceAdapter,
    Transmit,
}

/// A simulated host.
pub struct HostNode {
    pub(crate) program: Program,
    profile: Rc<Profile>,
    has_costs: bool,
    handshake: AdapterHandshake,
    /// The link's rate in bit/s, and its delay.
    rate: u64,
    delay: Duration,
    inbox: VecDeque<FrameInFlight>,
    outbox: Vec<FrameInFlight>,
    /// Whether the switch has left the outbox untaken since before the engine's last turn.
    is_held_back: bool,
    /// The latest time that the engine has given.
    now: Time,
    /// When the next frame may start.
    free_at: Time,
    /// The fraction of a nanosecond that `free_at` leaves out, in units of 1 ns over the rate.
    remainder: u64,
    /// When the last frame arrives at the switch.
    last_arrival: Time,
    next: Option<(Time, Step)>,
}

impl HostNode {
    pub(crate) fn new(program: Program, profile: Rc<Profile>) -> Self {
        Self {
            program,
            has_costs: (profile.latency, profile.occupancy)
                != (Latency::default(), Occupancy::default()),
            profile,
            handshake: AdapterHandshake::new(None),
            rate: Rate::NOMINAL.bits_per_second(),
            delay: Duration::ZERO,
            inbox: VecDeque::new(),
            outbox: Vec::new(),
            is_held_back: false,
            now: Time::ZERO,
            free_at: Time::ZERO,
            remainder: 0,
            last_arrival: Time::ZERO,
            next: None,
        }
    }

    /// The state and the counters of the host's adapter.
    pub fn summary(&self) -> AdapterSummary {
        self.program.driver.nic.summary()
    }

    /// Describes each of the adapter's queue pairs from the number `first` on.
    pub fn queue_pairs_from(&self, first: u32) -> impl Iterator<Item = QpReport> {
        self.program.driver.nic.queue_pairs_from(first)
    }

    /// Lets the caller change the program at the time `now`.
    pub(crate) fn with_program(&mut self, now: Time, change: impl FnOnce(&mut Program)) {
        self.run(now);
        change(&mut self.program);
        self.next = self.next_step();
    }

    /// Has the bridges learn where this host is, so that they need not flood its frames.
    pub(crate) fn announce_address(&mut self) {
        let (own, is_ethernet) = (
            self.program.addresses,
            self.handshake.link().layer == Layer::Ethernet,
        );
        self.program
            .own_frames
            .extend(neighbour::announcement(own.mac.0, own.ipv4).filter(|_| is_ethernet));
        self.next = self.next_step();
    }

    #[inline]
    fn next_step(&self) -> Option<(Time, Step)> {
        let (program, mut next) = (&self.program, None);
        let mut consider = |time: Option<Time>, step| {
            if let Some(time) = time.map(|it| it.max(program.driver.now))
                && next.is_none_or(|(first, _)| time < first)
            {
                next = Some((time, step));
            }
        };
        consider(self.inbox.front().map(|it| it.arrival), Step::Receive);
        consider(program.deadline(), Step::RunProgram);
        consider(program.driver.nic.deadline(), Step::ServiceAdapter);
        let has_frames = !program.own_frames.is_empty() || program.driver.nic.has_frames();
        consider(
            (has_frames && !self.is_held_back).then_some(self.free_at),
            Step::Transmit,
        );
        next
    }

    /// Replays all that is due by `now`.
    fn run(&mut self, now: Time) {
        if now > self.now {
            self.is_held_back = self.outbox.first().is_some_and(|it| it.arrival <= self.now);
            self.now = now;
        }
        let earliest = now.before(Duration::from_nanos(
            CATCH_UP_BYTES * 8_000_000_000 / self.rate,
        ));
        while let Some((time, step)) = self.next.filter(|&(time, _)| time <= now) {
            let time = time.max(earliest).max(self.program.driver.now);
            self.program.driver.now = time;
            match step {
                Step::Receive => _ = self.receive_next(time),
                Step::RunProgram => self.program.run_timer(),
                Step::ServiceAdapter => self.program.driver.nic.service(time),
                Step::Transmit if self.is_held_back => {}
                Step::Transmit => _ = self.transmit_next(time),
            }
            self.program.poll();
            self.next = self.next_step();
        }
        self.program.driver.now = self.now;
    }

    #[inline]
    fn receive_next(&mut self, time: Time) -> Option<()> {
        let mut frame = self
            .inbox
            .pop_front()
            .filter(|it| self.handshake.admits(&it.frame))?
            .frame;
        // Only a simulated host's writes are abridged, and they are all for the adapter.
        let is_for_adapter = frame.is_abridged() || frame.kind() != Kind::Ethernet;
        frame.restore();
        if is_for_adapter || self.offer_to_software(&frame).is_none() {
            self.program.prepare_for(&frame);
            self.program.driver.nic.receive(&frame, time);
        }
        Some(())
    }

    /// Does what the host's kernel would. Returns `None` if the frame is for the adapter.
    fn offer_to_software(&mut self, frame: &Frame) -> Option<()> {
        if let Some(opcode) = Opcode::of(frame) {
            (opcode.service() == Service::Ud).then_some(())?;
            return self.program.hear_guest(CmReply::parse(frame)?);
        }
        let own = self.program.addresses;
        let is_own = |address| address == own.ipv4 || address == own.ipv6;
        let answer = match Solicitation::parse(frame) {
            Some(request) => is_own(request.target).then(|| request.answer(own.mac.0))??,
            None => {
                let (header, bytes) = EthernetHeader::parse(frame)?;
                let packet = IpPacket::parse(header.ether_type, bytes)
                    .filter(|it| is_own(it.destination))?;
                let station = icmp::Station {
                    mac: own.mac.0,
                    address: packet.destination,
                };
                match packet.protocol {
                    UDP => icmp::error_reply(frame, station, IcmpError::PortUnreachable)?,
                    _ => icmp::echo_reply(frame, station)?,
                }
            }
        };
        (self.program.own_frames.len() < MAX_ANSWERS)
            .then(|| self.program.own_frames.push_back(answer))
    }

    #[inline]
    fn transmit_next(&mut self, time: Time) -> Option<()> {
        let (frame, is_own) = match self.program.own_frames.pop_front() {
            Some(frame) => (frame, true),
            None => (self.program.driver.nic.transmit(time)?, false),
        };
        let mut end = time;
        // Credits take none of the link's rate, as at a switch.
        if frame.kind() != Kind::FlowControl {
            let work = frame.len() as u64 * 8_000_000_000 + self.remainder;
            (end, self.remainder) = (
                time + Duration::from_nanos(work / self.rate),
                work % self.rate,
            );
            self.free_at = end;
            if self.has_costs {
                end += self.charge(&frame, time);
            }
        }
        self.last_arrival = self.last_arrival.max(end + self.delay);
        // Of the adapter's packets, only the management datagrams have a payload that is not zero.
        let is_datagram = || Opcode::of(&frame).is_some_and(|it| it.service() == Service::Ud);
        let has_payload = is_own || (frame.kind() == Kind::InfiniBand && is_datagram());
        self.outbox.push(FrameInFlight {
            frame: if has_payload { frame } else { frame.abridged() },
            arrival: self.last_arrival,
            lag: Duration::ZERO,
        });
        Some(())
    }

    /// Keeps the adapter busy for a frame that starts at `time`, and returns the frame's latency.
    fn charge(&mut self, frame: &Frame, time: Time) -> Duration {
        let (
            Profile {
                latency, occupancy, ..
            },
            bytes,
        ) = (&*self.profile, frame.len() as f64);
        let starts_request =
            Opcode::of(frame).is_some_and(|it| !it.is_response() && it.position().starts());
        let request = if starts_request {
            occupancy.request_ns
        } else {
            0.0
        };
        let busy = nanoseconds(f64::max(
            request,
            occupancy.packet_ns + occupancy.byte_ns * bytes,
        ));
        self.free_at = self.free_at.max(time + busy);
        nanoseconds(latency.byte_ns * bytes)
    }
}

impl Node for HostNode {
    fn has_frames(&self, _: PortId) -> bool {
        !self.outbox.is_empty()
    }

    fn hand_over(&mut self, _: PortId, frames: &mut Vec<FrameInFlight>, now: Time) -> bool {
        self.run(now);
        frames.append(&mut self.outbox);
        if std::mem::take(&mut self.is_held_back) {
            self.next = self.next_step();
        }
        true
    }

    fn take_over(&mut self, _: PortId, frames: &mut Vec<FrameInFlight>, _: Time) {
        let was_empty = self.inbox.is_empty();
        self.inbox.extend(frames.drain(..));
        if let (true, Some(first)) = (was_empty, self.inbox.front()) {
            let arrival = (first.arrival.max(self.program.driver.now), Step::Receive);
            self.next = Some(self.next.map_or(arrival, |next| next.min(arrival)));
        }
    }

    fn is_timed(&self) -> bool {
        true
    }

    fn prefetch(&self, _: PortId) {
        prefetch(&self.inbox);
        prefetch(&self.next);
        prefetch(&self.program.driver.now);
    }

    fn receive(&mut self, port: PortId, frame: Frame, now: Time) {
        let lag = Duration::ZERO;
        self.take_over(
            port,
            &mut vec![FrameInFlight {
                frame,
                arrival: now,
                lag,
            }],
            now,
        );
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        Some(Announcement {
            shaping: Some(Shaping::default()),
            ..self.handshake.ours()
        })
    }

    fn hear(&mut self, _: PortId, theirs: Option<Announcement>, now: Time) {
        self.run(now);
        let shaping = theirs.and_then(|it| it.shaping).unwrap_or_default();
        self.rate = shaping.rate.unwrap_or(Rate::NOMINAL).bits_per_second();
        (self.delay, self.remainder) = (shaping.delay.map_or(Duration::ZERO, Delay::get), 0);
        self.handshake.hear(theirs, |link| {
            set_link(&mut self.program.driver.nic, link, now);
            if !link.up {
                self.inbox.clear();
                self.outbox.clear();
            }
        });
        self.next = self.next_step();
    }

    fn set_time(&mut self, now: Time) {
        self.program.driver.nic.prefetch();
        self.inbox
            .iter()
            .take(PREFETCHED_FRAMES)
            .for_each(|it| it.frame.prefetch());
        self.run(now);
    }

    fn service(&mut self, now: Time) {
        self.run(now);
    }

    fn deadline(&self) -> Option<Time> {
        self.next.map(|(time, _)| time)
    }
}
