// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A port's peer in another process, and what it and the switch tell each other.

use std::io;
use std::mem;
use std::num::NonZeroU64;
use std::time::Duration;

use cnuas_switch::{self as switch, DropReason, Peer, PeerKind, PortId, Switch};
use cnuas_wire::{Kind, Layer, Time};

use crate::link::{Announcement, Link, Message};
use crate::poller::Poller;

/// How long a peer that has connected may take to announce itself. One that is later sees its link
/// come up twice.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum State {
    /// It has connected to us, and counts as mute from this time on.
    Accepted(Time),
    /// We have connected to it, and wait for its answer.
    Dialed,
    /// It has announced nothing, so it is sent nothing but frames.
    Mute(PeerKind),
    Heard(Announcement),
}

pub struct Remote {
    id: PortId,
    pub link: Link,
    state: State,
    restarts: u32,
}

impl Remote {
    pub fn accepted(id: PortId, link: Link, now: Time) -> Self {
        Self::new(id, link, State::Accepted(now + PATIENCE))
    }

    pub fn dialed(id: PortId, link: Link, poller: &Poller, switch: &Switch) -> Self {
        let mut remote = Self::new(id, link, State::Dialed);
        remote.tell(poller, switch.link(id));
        remote
    }

    pub fn bare(
        id: PortId,
        link: Link,
        announces: Option<Layer>,
        switch: &mut Switch,
        now: Time,
    ) -> Self {
        let kind = PeerKind::Bare;
        switch.set_peer(id, Some(Peer { kind, announces }), now);
        Self::new(id, link, State::Mute(kind))
    }

    fn new(id: PortId, link: Link, state: State) -> Self {
        Self {
            id,
            link,
            state,
            restarts: 0,
        }
    }

    /// What the peer is, once that is settled.
    pub fn kind(&self) -> Option<PeerKind> {
        match self.state {
            State::Accepted(_) | State::Dialed => None,
            State::Mute(kind) => Some(kind),
            State::Heard(theirs) if theirs.is_switch => Some(PeerKind::Switch),
            State::Heard(_) => Some(PeerKind::Adapter),
        }
    }

    /// When [`Self::stop_waiting`] is due.
    pub fn deadline(&self) -> Option<Time> {
        match self.state {
            State::Accepted(time) => Some(time),
            _ => None,
        }
    }

    /// Brings the link up for a peer that has not announced itself.
    pub fn stop_waiting(&mut self, switch: &mut Switch, now: Time) {
        if let State::Accepted(_) = self.state {
            self.state = State::Mute(PeerKind::Unknown);
            switch.set_peer(self.id, Some(PeerKind::Unknown.into()), now);
        }
    }

    /// Passes on the switch's side of the link.
    pub fn tell(&mut self, poller: &Poller, ours: switch::Link) {
        if let State::Dialed | State::Heard(_) = self.state {
            self.restarts = self.restarts.wrapping_add((!ours.enabled).into());
            let announcement = Announcement {
                is_switch: true,
                layer: ours.insists,
                enabled: ours.enabled,
                restarts: self.restarts,
                rate: ours.rate.and_then(NonZeroU64::new),
            };
            self.link.announce(poller, announcement);
        }
    }

    /// Moves a message to the switch, if one is waiting. An error ends the link.
    pub fn receive(&mut self, poller: &Poller, switch: &mut Switch, now: Time) -> io::Result<()> {
        match self.link.receive()? {
            Some(Message::Frame(mut frame)) => {
                self.stop_waiting(switch, now);
                let is_bare = matches!(self.state, State::Mute(PeerKind::Bare));
                if is_bare && switch.link(self.id).layer == Layer::InfiniBand {
                    frame = frame.with_kind(Kind::InfiniBand);
                }
                switch.receive(self.id, frame, now);
            }
            Some(Message::Announcement(theirs)) => self.hear(poller, switch, theirs, now),
            Some(Message::Malformed) => switch.count_drop(self.id, DropReason::BadLinkHeader),
            Some(Message::TooLong) => switch.count_drop(self.id, DropReason::TooLong),
            None => {}
        }
        Ok(())
    }

    /// Sends the port's frames while the link has room.
    pub fn deliver(&mut self, poller: &Poller, switch: &mut Switch, now: Time) {
        while self.link.has_room() {
            let Some(frame) = switch.transmit(self.id, now) else {
                break;
            };
            self.link.send(poller, frame);
        }
        count_lost(self.id, self.link.take_lost(), switch);
    }

    pub fn close(self, switch: &mut Switch) {
        count_lost(self.id, self.link.close(), switch);
    }

    fn hear(&mut self, poller: &Poller, switch: &mut Switch, theirs: Announcement, now: Time) {
        let last = match mem::replace(&mut self.state, State::Heard(theirs)) {
            State::Heard(last) => Some(last.restarts),
            _ => None,
        };
        if last != Some(theirs.restarts) {
            switch.set_peer(self.id, None, now);
        }
        let announces = theirs.layer;
        let peer = self.kind().map(|kind| Peer { kind, announces });
        switch.set_peer(self.id, peer.filter(|_| theirs.enabled), now);
        if last.is_none() {
            self.tell(poller, switch.link(self.id));
        }
    }
}

fn count_lost(id: PortId, frames: u64, switch: &mut Switch) {
    (0..frames).for_each(|_| switch.count_drop(id, DropReason::LinkDown));
}
