// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The link handshake, by which the two ends of a link agree on its state and its layer.
//!
//! Each end states its own side in an [`Announcement`], and repeats that whenever it changes. The
//! link is up while both ends are enabled and do not insist on different layers. A socket or a
//! channel between threads only relays announcements, so the ends behave alike on every kind of link.

use std::mem;
use std::num::NonZeroU64;

use cnuas_switch::{LinkPeer, LinkState, PeerKind, PortId, Switch};
use cnuas_switch_settings::{Dcqcn, Shaping};
use cnuas_wire::{Frame, Layer, Time};

use crate::batch::LONG_FRAMES;
use crate::DEFAULT_ROUNDS;

/// What a sender may still get through after a switch has decided to pause it: one turn's frames.
const TURN_FRAMES: usize = DEFAULT_ROUNDS * LONG_FRAMES;

/// One end's side of a link.
///
/// An announcement never depends on what the other end has announced. So no exchange can go on for
/// ever, and only the latest announcement matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Announcement {
    /// What this end is.
    pub kind: PeerKind,
    /// The layer that this end insists on.
    pub layer: Option<Layer>,
    /// Whether this end wants the link up.
    pub enabled: bool,
    /// Changes when this end has restarted the link, however briefly it was down.
    pub restarts: u32,
    /// The rate to which this end shapes the link, in bit/s.
    pub rate: Option<NonZeroU64>,
    /// How many of this end's frames can wait in sockets and channels on their way to the other end.
    /// Each relay adds its own buffer, and a switch keeps PFC headroom for the sum.
    pub buffered_frames: usize,
    /// This end's shaping, if it can [take frames early](crate::Node::take_over). No socket passes
    /// this on.
    pub shaping: Option<Shaping>,
    /// The congestion control that a switch asks of an adapter. No socket passes this on.
    pub dcqcn: Option<Dcqcn>,
}

impl Announcement {
    /// An end that wants the link up, on any layer.
    pub const fn new(kind: PeerKind) -> Self {
        Self {
            kind,
            layer: None,
            enabled: true,
            restarts: 0,
            rate: None,
            buffered_frames: 0,
            shaping: None,
            dcqcn: None,
        }
    }

    /// Whether the link has restarted between `self` and the `next` announcement from the same end.
    fn is_ended_by(&self, next: &Self) -> bool {
        (self.kind, self.restarts) != (next.kind, next.restarts)
    }
}

/// The state of an adapter's link, as the handshake has settled it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AdapterLink {
    /// Whether frames can pass.
    pub up: bool,
    /// The layer that the adapter is to use.
    pub layer: Layer,
    /// The rate to which the switch shapes the link, in bit/s.
    pub rate: Option<u64>,
    /// The congestion control that the switch asks for.
    pub dcqcn: Dcqcn,
}

/// An adapter's side of the handshake.
#[derive(Debug)]
pub struct AdapterHandshake {
    ours: Announcement,
    theirs: Option<Announcement>,
    /// The layer outlasts the link, because a change of it makes the guest's driver replace its
    /// device.
    layer: Layer,
}

impl AdapterHandshake {
    /// An adapter that wants its link up. Without a `layer` to insist on, it follows the other end.
    pub fn new(layer: Option<Layer>) -> Self {
        Self {
            ours: Announcement {
                layer,
                ..Announcement::new(PeerKind::BuiltIn)
            },
            theirs: None,
            layer: layer.unwrap_or_default(),
        }
    }

    /// What the adapter announces.
    pub fn ours(&self) -> Announcement {
        self.ours
    }

    /// Restarts the link, as when a virtual machine comes (`enabled`) or goes.
    pub fn restart(&mut self, enabled: bool) {
        self.ours.enabled = enabled;
        self.ours.restarts = self.ours.restarts.wrapping_add(1);
    }

    /// Takes the other end's announcement, and gives `apply` each state that the link goes through.
    /// There are two if the other end has restarted the link: first down, and then the new state.
    pub fn hear(&mut self, theirs: Option<Announcement>, mut apply: impl FnMut(AdapterLink)) {
        if (self.theirs.zip(theirs)).is_some_and(|(last, next)| last.is_ended_by(&next)) {
            apply(AdapterLink {
                up: false,
                ..self.link()
            });
        }
        self.theirs = theirs;
        if let Some(theirs) = theirs {
            self.layer = self.ours.layer.or(theirs.layer).unwrap_or_default();
        }
        apply(self.link());
    }

    /// The link's present state.
    pub fn link(&self) -> AdapterLink {
        AdapterLink {
            up: self.is_up(),
            layer: self.layer,
            rate: self.theirs.and_then(|it| it.rate).map(NonZeroU64::get),
            dcqcn: self.theirs.and_then(|it| it.dcqcn).unwrap_or_default(),
        }
    }

    /// Whether the adapter should take `frame`. A frame that was sent before the link went down, or
    /// changed its layer, may still come out of a socket afterwards.
    #[inline]
    pub fn admits(&self, frame: &Frame) -> bool {
        self.is_up() && frame.kind().layer() == self.layer
    }

    /// Whether the two ends insist on different layers.
    #[inline]
    pub fn is_mismatched(&self) -> bool {
        let insisted = self.theirs.as_ref().and_then(|theirs| theirs.layer);
        insisted.is_some_and(|layer| layer != self.layer)
    }

    #[inline]
    fn is_up(&self) -> bool {
        let is_allowed = self.theirs.as_ref().is_some_and(|theirs| theirs.enabled);
        self.ours.enabled && is_allowed && !self.is_mismatched()
    }
}

/// A switch port's side of the handshake.
#[derive(Clone, Debug, Default)]
pub struct PortHandshake {
    restarts: u32,
    pub theirs: Option<Announcement>,
}

impl PortHandshake {
    /// What a port whose link is in the state `link` announces.
    pub fn ours(&self, link: LinkState) -> Announcement {
        Announcement {
            layer: link.insists,
            enabled: link.enabled,
            restarts: self.restarts,
            rate: link.rate().and_then(NonZeroU64::new),
            shaping: Some(link.shaping),
            dcqcn: Some(link.dcqcn),
            ..Announcement::new(PeerKind::Switch)
        }
    }

    /// Takes a state that the port's link has gone through.
    ///
    /// Only an outage that this end caused counts as a restart. If each end also announced the other
    /// end's outages, two switches would restart each other for ever.
    pub fn note_change(&mut self, link: LinkState) {
        self.restarts = self.restarts.wrapping_add((!link.enabled).into());
    }

    /// Takes the other end's announcement, and tells `switch` what is now at `port`.
    pub fn hear(
        &mut self,
        switch: &mut Switch,
        port: PortId,
        theirs: Option<Announcement>,
        now: Time,
    ) {
        let last = mem::replace(&mut self.theirs, theirs);
        if (last.zip(theirs)).is_some_and(|(last, next)| last.is_ended_by(&next)) {
            switch.set_peer(port, None, now);
        }
        let peer = theirs.filter(|it| it.enabled).map(|theirs| LinkPeer {
            kind: theirs.kind,
            announces: theirs.layer,
            frames_in_flight: TURN_FRAMES + theirs.buffered_frames,
            shaping: theirs.shaping,
        });
        switch.set_peer(port, peer, now);
    }
}
