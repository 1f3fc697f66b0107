// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A minimal adapter. It obeys pauses and credits and has InfiniBand's agents, which is all that a
//! switch can see.

use std::collections::VecDeque;

use cnuas_engine::{AdapterHandshake, AdapterLink, Announcement, Node};
use cnuas_flow_control::{Credits, Pauses};
use cnuas_ib_agents::{Agent, Outcome, ADAPTER_PORT};
use cnuas_ib_mad::Datagram;
use cnuas_switch::PortId;
use cnuas_wire::dcb::{self, Pause};
use cnuas_wire::infiniband::{self, FlowControl, Vl};
use cnuas_wire::{Frame, Guid, Kind, Layer, Priorities, Priority, Time};

use crate::frames::{serial_of, station, Flow};

pub struct Host {
    pub outbox: VecDeque<Frame>,
    /// A frame that the host sends whenever it may and its outbox is empty.
    pub endless: Option<Frame>,
    /// The frames that have arrived, except for other hosts' endless ones.
    pub inbox: Vec<(Time, Frame)>,
    pub is_reading: bool,
    pub honours: Priorities,
    /// Whether the host gives credit back.
    pub is_consuming: bool,
    pub agent: Agent,
    /// The datagrams that its agents leave to software.
    pub mads: Vec<Datagram>,
    /// Each state that its link has been in.
    pub links: Vec<AdapterLink>,
    pub pauses: Pauses,
    handshake: AdapterHandshake,
    credits: Option<Credits>,
    unconsumed: Vec<(Priority, usize)>,
}

/// The serial number of endless frames.
const ENDLESS: u32 = 0xff_ffff;

impl Host {
    pub fn new(number: u8, layer: Layer) -> Self {
        Self {
            outbox: VecDeque::new(),
            endless: None,
            inbox: Vec::new(),
            is_reading: true,
            honours: Priorities::ALL,
            is_consuming: true,
            agent: Agent::adapter(Guid::from(station(number))),
            mads: Vec::new(),
            links: Vec::new(),
            pauses: Pauses::default(),
            handshake: AdapterHandshake::new(Some(layer)),
            credits: None,
            unconsumed: Vec::new(),
        }
    }

    pub fn send(&mut self, flow: Flow, count: u32) {
        self.outbox.extend((0..count).map(|it| flow.frame(it)));
    }

    pub fn flood(&mut self, flow: Flow) {
        self.endless = Some(flow.frame(ENDLESS));
    }

    /// Empties the inbox, and returns the serial numbers of the undamaged frames.
    pub fn serials(&mut self) -> Vec<u32> {
        let frames = self.inbox.drain(..);
        frames.filter_map(|(_, frame)| serial_of(&frame)).collect()
    }

    fn set_link(&mut self, link: AdapterLink) {
        let is_infiniband = link.up && link.layer == Layer::InfiniBand;
        if is_infiniband != self.credits.is_some() {
            self.credits = is_infiniband.then(Credits::default);
            self.agent.set_link(ADAPTER_PORT, is_infiniband);
        }
        if self.links.last() != Some(&link) {
            self.links.push(link);
        }
    }

    fn manage(&mut self, datagram: &Datagram, now: Time) {
        match self.agent.receive_datagram(ADAPTER_PORT, datagram, now) {
            Outcome::Transmit(_, reply) | Outcome::Route(reply) => {
                self.outbox.push_front(reply.frame().unwrap());
            }
            Outcome::Software(datagram) => self.mads.push(datagram),
            Outcome::Consumed | Outcome::Dropped(_) => {}
        }
    }
}

impl Node for Host {
    fn has_frames(&self, _: PortId) -> bool {
        let open = self
            .credits
            .as_ref()
            .map_or(self.pauses.open(), Credits::open);
        let next = self.outbox.front().or(self.endless.as_ref());
        self.credits.as_ref().is_some_and(Credits::has_packet)
            || next.is_some_and(|frame| lane_of(frame).is_none_or(|lane| open.contains(lane)))
    }

    fn transmit(&mut self, port: PortId, _: Time) -> Option<Frame> {
        self.has_frames(port).then_some(())?;
        let mut next = || self.outbox.pop_front().or_else(|| self.endless.clone());
        let Some(credits) = &mut self.credits else {
            return next();
        };
        credits.next_packet().or_else(|| {
            let frame = next()?;
            lane_of(&frame).inspect(|&lane| credits.sent(lane, frame.len()));
            Some(frame)
        })
    }

    fn can_receive(&self, _: PortId) -> bool {
        self.is_reading
    }

    fn receive(&mut self, _: PortId, frame: Frame, now: Time) {
        match (frame.kind(), &mut self.credits) {
            (Kind::Ethernet, None) => {
                if let Some(pause) = Pause::parse(&frame) {
                    return self.pauses.hear(&pause, self.honours, now);
                }
            }
            (Kind::FlowControl, Some(credits)) => {
                return credits.hear(&FlowControl::parse(&frame).unwrap());
            }
            (Kind::InfiniBand, Some(credits)) => {
                if !infiniband::has_valid_vcrc(&frame) {
                    return;
                }
                let lane = lane_of(&frame).filter(|&it| credits.received(it, frame.len()));
                self.unconsumed.extend(lane.map(|it| (it, frame.len())));
                self.service(now);
                if let Some(datagram) = Datagram::parse(&frame) {
                    return self.manage(&datagram, now);
                }
            }
            (kind, _) => panic!("{kind:?} has leaked into the other layer"),
        }
        if peek_serial(&frame) != Some(ENDLESS) {
            self.inbox.push((now, frame));
        }
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        Some(self.handshake.ours())
    }

    fn hear(&mut self, _: PortId, theirs: Option<Announcement>, _: Time) {
        let mut links = Vec::new();
        self.handshake.hear(theirs, |link| links.push(link));
        links.into_iter().for_each(|link| self.set_link(link));
    }

    fn deadline(&self) -> Option<Time> {
        self.pauses.deadline()
    }

    fn service(&mut self, now: Time) {
        self.pauses.expire(now);
        if let Some(credits) = self.credits.as_mut().filter(|_| self.is_consuming) {
            for (lane, len) in self.unconsumed.drain(..) {
                credits.freed(lane, len);
            }
        }
    }
}

fn lane_of(frame: &Frame) -> Option<Priority> {
    match frame.kind() {
        Kind::Ethernet => Some(dcb::priority_of(frame)),
        _ => Vl(frame.first()? >> 4).data(),
    }
}

fn peek_serial(frame: &Frame) -> Option<u32> {
    let packet = match frame.kind() {
        Kind::Ethernet => cnuas_wire::roce::Envelope::parse(frame)?.peek(),
        _ => infiniband::Envelope::parse(frame)?.peek(),
    };
    Some(packet?.headers.bth.psn.get())
}
