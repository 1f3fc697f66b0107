// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What is at the other end of a port, and the link that results.

use cnuas_switch_settings::{Dcqcn, Mode, Shaping};
use cnuas_wire::Layer;

/// What sort of thing is connected to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerKind {
    /// An adapter in the switch's own engine. Nothing can damage its frames on the way, so the
    /// switch skips their link CRC.
    BuiltIn,
    /// An adapter behind a socket, or on another thread.
    Adapter,
    /// Another switch.
    Switch,
    /// Something that sends the link header, and has not said what it is.
    Unknown,
    /// A socket for bare frames, or a TAP device. Such a peer uses no credits, and may be a bridge
    /// that closes a loop.
    Bare,
}

/// The other end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkPeer {
    /// What the peer is.
    pub kind: PeerKind,
    /// The layer that the peer insists on.
    pub announces: Option<Layer>,
    /// How many more frames may come from the peer once the switch has given it a pause frame,
    /// not counting those on a shaped cable. PFC keeps headroom for them. Only the caller, who moves
    /// the frames, can know this number.
    pub frames_in_flight: usize,
    /// The shaping at the peer's own end, if the peer can take frames before they arrive.
    pub shaping: Option<Shaping>,
}

impl From<PeerKind> for LinkPeer {
    fn from(kind: PeerKind) -> Self {
        Self {
            kind,
            announces: None,
            frames_in_flight: 0,
            shaping: None,
        }
    }
}

/// The state of a port's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkState {
    /// Frames can pass.
    pub up: bool,
    /// Neither a fault nor a subnet manager has disabled this end. The handshake announces this
    /// flag and not `up`: if two switches announced `up`, each would wait for the other to come up
    /// first.
    pub enabled: bool,
    /// The layer that the port carries.
    pub layer: Layer,
    /// The layer that the port's mode insists on.
    pub insists: Option<Layer>,
    /// The shaping at this end.
    pub shaping: Shaping,
    /// The congestion control for an adapter at the other end.
    pub dcqcn: Dcqcn,
}

impl LinkState {
    pub(crate) fn between(mode: Mode, peer: Option<LinkPeer>, enabled: bool) -> Self {
        let announced = peer.and_then(|peer| peer.announces);
        let layer = mode.layer().or(announced).unwrap_or_default();
        Self {
            up: enabled && peer.is_some() && announced.is_none_or(|theirs| theirs == layer),
            enabled,
            layer,
            insists: mode.layer(),
            shaping: Shaping::default(),
            dcqcn: Dcqcn::default(),
        }
    }

    /// The shaped rate, in bits per second.
    pub fn rate(&self) -> Option<u64> {
        self.shaping.rate.map(|rate| rate.bits_per_second())
    }

    /// Whether frames of `layer` can pass.
    #[inline]
    pub(crate) fn carries(&self, layer: Layer) -> bool {
        self.up && self.layer == layer
    }
}

impl Default for LinkState {
    fn default() -> Self {
        Self::between(Mode::default(), None, true)
    }
}

/// The changes of a link that are yet to be reported. However often the link flaps meanwhile, there
/// are at most two: one outage, and the present state.
#[derive(Default)]
pub struct LinkChanges {
    told: LinkState,
    outage: Option<LinkState>,
}

impl LinkChanges {
    /// Notes that the link was down, even if it is up again by the time that anybody asks.
    pub fn note_outage(&mut self, link: LinkState) {
        if self.outage.is_none_or(|outage| outage.enabled) {
            self.outage = Some(LinkState { up: false, ..link });
        }
    }

    /// The next state to report, given that the link's present state is `link`.
    pub fn next(&mut self, link: LinkState) -> Option<LinkState> {
        let mut steps = self.outage.take().into_iter().chain([link]);
        self.told = steps.find(|&step| step != self.told)?;
        Some(self.told)
    }
}
