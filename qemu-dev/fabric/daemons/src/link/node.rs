// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A socket or TAP device as a node of the engine.
//!
//! The node stands in for a peer in another process. It relays frames and announcements both ways,
//! and makes up the announcement of a peer that sends none.

use std::fmt::Display;
use std::mem;
use std::os::fd::OwnedFd;
use std::time::Duration;

use cnuas_engine::{Announcement, Node};
use cnuas_management_protocol::Problem;
use cnuas_switch::{DropReason, PeerKind, PortId};
use cnuas_wire::{Frame, Kind, Layer, Time};

use super::message::LinkMessage;
use super::socket::{Framing, LinkSocket};
use super::Dialer;
use crate::listener::Listener;
use crate::poller::{has_hung_up, Poller, Source};

/// How long a peer that has connected may take to announce itself. A peer that announces itself
/// later sees its link come up twice.
const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_millis(20);

/// An upper bound on the frames that a socket's buffer holds.
const SOCKET_FRAMES: usize = 1024;

/// Where a [`SocketNode`] gets its connections.
pub enum PeerOrigin {
    /// Peers connect to us, one at a time.
    Listener(Listener, Framing),
    /// We connect to a port of a switch, and do so again whenever the connection ends.
    Dialer(Dialer),
    /// There is one connection, a TAP device, which is given to [`SocketNode::connect`].
    Tap,
}

/// How far the peer has come in the handshake.
#[derive(Clone, Copy)]
enum PeerState {
    /// The peer has connected to us. If it says nothing until this time, it counts as mute.
    Accepted(Time),
    /// We have connected to the peer, and wait for its answer to our announcement.
    Dialed,
    /// The peer does not announce itself, so it is sent nothing but frames.
    Mute(PeerKind),
    /// The peer's latest announcement.
    Heard(Announcement),
}

struct Connection {
    socket: LinkSocket,
    state: PeerState,
    /// The frame that showed the peer to be mute. It waits here while the link comes up.
    first_frame: Option<Frame>,
}

pub struct SocketNode {
    poller: Poller,
    /// The name under which the poller reports the connection.
    source: Source,
    /// What the log calls this node, such as "port 3".
    name: String,
    origin: PeerOrigin,
    connection: Option<Connection>,
    /// The number of connections so far, which serves as a mute peer's count of restarts.
    connections: u32,
    /// What the local end of the link announces.
    ours: Option<Announcement>,
    /// The causes of the frames that were lost in this turn.
    losses: Vec<DropReason>,
    /// Whether a cable inside the daemon has taken the port, so that connections are refused.
    is_reserved: bool,
    /// Whether the log has told of a refusal since the present peer came. A cable dials for ever,
    /// and would fill the log.
    has_logged_refusal: bool,
}

impl SocketNode {
    pub fn new(poller: &Poller, source: Source, name: String, origin: PeerOrigin) -> Self {
        Self {
            poller: poller.clone(),
            source,
            name,
            origin,
            connection: None,
            connections: 0,
            ours: None,
            losses: Vec::new(),
            is_reserved: false,
            has_logged_refusal: false,
        }
    }

    /// Whether a connection or a cable inside the daemon has taken the port.
    pub fn is_taken(&self) -> bool {
        self.connection.is_some() || self.is_reserved
    }

    /// Says whether a cable inside the daemon has taken the port.
    pub fn set_reserved(&mut self, is_reserved: bool) {
        self.is_reserved = is_reserved;
        self.has_logged_refusal = false;
    }

    /// Sets the framing of a listener's future connections.
    pub fn set_framing(&mut self, new: Framing) {
        if let PeerOrigin::Listener(_, framing) = &mut self.origin {
            *framing = new;
        }
    }

    /// The problem to report for `port` if this node dials, and has had no answer.
    pub fn dialing_problem(&self, port: u8) -> Option<Problem> {
        match &self.origin {
            PeerOrigin::Dialer(dialer) if self.theirs().is_none() => Some(dialer.problem(port)),
            _ => None,
        }
    }

    /// Takes a waiting connection as the peer, and turns away any others.
    pub fn accept(&mut self, now: Time) {
        // If the peer has left, its successor waits until the peer's last messages have been read.
        while !(self.connection.as_ref()).is_some_and(|it| has_hung_up(&it.socket)) {
            let PeerOrigin::Listener(listener, _) = &self.origin else {
                return;
            };
            let Some(socket) = listener.accept() else {
                return;
            };
            if !self.is_taken() {
                self.connect(socket, now);
            } else if !mem::replace(&mut self.has_logged_refusal, true) {
                log::warn!("{}: refused a second connection", self.name);
            }
        }
    }

    /// Makes the other end of `file` the peer. `file` must not block.
    pub fn connect(&mut self, file: OwnedFd, now: Time) {
        let (framing, state) = match self.origin {
            PeerOrigin::Listener(_, Framing::Header) => (
                Framing::Header,
                PeerState::Accepted(now + ANNOUNCEMENT_TIMEOUT),
            ),
            PeerOrigin::Dialer(_) => (Framing::Header, PeerState::Dialed),
            PeerOrigin::Listener(_, Framing::Bare) | PeerOrigin::Tap => {
                (Framing::Bare, PeerState::Mute(PeerKind::Bare))
            }
        };
        match LinkSocket::new(&self.poller, self.source, file, framing) {
            Ok(socket) => {
                self.connection = Some(Connection {
                    socket,
                    state,
                    first_frame: None,
                });
                self.connections = self.connections.wrapping_add(1);
                self.has_logged_refusal = false;
                self.relay_announcement();
            }
            Err(error) => log::error!("{}: cannot take a connection: {error}", self.name),
        }
    }

    /// Ends the connection, if there is one.
    pub fn disconnect(&mut self, reason: impl Display) {
        if self.theirs().is_some() {
            log::info!("{}: disconnected: {reason}", self.name);
        }
        if let Some(connection) = self.connection.take() {
            let lost = 0..connection.socket.close();
            self.losses.extend(lost.map(|_| DropReason::LinkDown));
        }
    }

    /// Notes that the connection has something to read, or has room again.
    pub fn serve(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.socket.serve();
        }
    }

    /// What the peer has announced, or would announce if it were not mute.
    fn theirs(&self) -> Option<Announcement> {
        let announcement = match self.connection.as_ref()?.state {
            PeerState::Accepted(_) | PeerState::Dialed => return None,
            PeerState::Heard(announcement) => announcement,
            PeerState::Mute(kind) => Announcement {
                layer: matches!(self.origin, PeerOrigin::Tap).then_some(Layer::Ethernet),
                restarts: self.connections,
                ..Announcement::new(kind)
            },
        };
        Some(Announcement {
            buffered_frames: SOCKET_FRAMES,
            ..announcement
        })
    }

    /// Sends the local end's announcement, if the peer is one that takes announcements.
    fn relay_announcement(&mut self) {
        if let (Some(connection), Some(ours)) = (&mut self.connection, self.ours)
            && let PeerState::Dialed | PeerState::Heard(_) = connection.state
        {
            connection.socket.announce(ours);
        }
    }

    fn hear_peer(&mut self, theirs: Announcement) {
        if let Some(connection) = &mut self.connection {
            let last = mem::replace(&mut connection.state, PeerState::Heard(theirs));
            if let (PeerState::Dialed, PeerOrigin::Dialer(dialer)) = (last, &self.origin) {
                log::info!("{}: connected to {}", self.name, dialer.path().display());
            }
        }
        self.relay_announcement();
    }

    /// Returns a frame that has been read, unless the link must come up first.
    fn pass_on(&mut self, frame: Frame) -> Option<Frame> {
        let connection = self.connection.as_mut()?;
        let is_infiniband = || self.ours.and_then(|it| it.layer) == Some(Layer::InfiniBand);
        match connection.state {
            PeerState::Accepted(_) => {
                connection.state = PeerState::Mute(PeerKind::Unknown);
                connection.first_frame = Some(frame);
                None
            }
            PeerState::Mute(PeerKind::Bare) if is_infiniband() => {
                Some(frame.with_kind(Kind::InfiniBand))
            }
            _ => Some(frame),
        }
    }
}

impl Node for SocketNode {
    fn has_frames(&self, _: PortId) -> bool {
        let connection = self.connection.as_ref();
        connection.is_some_and(|it| it.socket.is_readable() || it.first_frame.is_some())
    }

    fn transmit(&mut self, _: PortId, now: Time) -> Option<Frame> {
        let connection = self.connection.as_mut()?;
        if connection.first_frame.is_some() || !connection.socket.is_readable() {
            return connection.first_frame.take();
        }
        match connection.socket.receive() {
            Ok(Some(LinkMessage::Frame(frame))) => return self.pass_on(frame),
            Ok(Some(LinkMessage::Announcement(theirs))) => self.hear_peer(theirs),
            Ok(Some(LinkMessage::Malformed)) => self.losses.push(DropReason::BadLinkHeader),
            Ok(Some(LinkMessage::TooLong)) => self.losses.push(DropReason::TooLong),
            Ok(None) => {}
            Err(reason) => {
                self.disconnect(reason);
                self.accept(now);
            }
        }
        None
    }

    /// While the link is down, frames are taken and lost. An adapter's timers then run, and its
    /// requests fail in time.
    fn can_receive(&self, _: PortId) -> bool {
        (self.connection.as_ref()).is_none_or(|connection| connection.socket.has_room())
            || !self.theirs().is_some_and(|theirs| theirs.enabled)
    }

    fn receive(&mut self, _: PortId, frame: Frame, _: Time) {
        if let Some(connection) = &mut self.connection {
            connection.socket.send(frame);
        }
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        self.theirs()
    }

    fn hear(&mut self, _: PortId, local: Option<Announcement>, _: Time) {
        self.ours = local;
        self.relay_announcement();
    }

    fn service(&mut self, now: Time) {
        match (&mut self.connection, &mut self.origin) {
            (Some(connection), _) => {
                if matches!(connection.state, PeerState::Accepted(time) if time <= now) {
                    connection.state = PeerState::Mute(PeerKind::Unknown);
                }
                let lost = 0..connection.socket.take_lost();
                self.losses.extend(lost.map(|_| DropReason::LinkDown));
            }
            (None, PeerOrigin::Dialer(dialer)) => {
                if let Some(socket) = dialer.dial(now) {
                    self.connect(socket, now);
                }
            }
            (None, _) => {}
        }
    }

    fn deadline(&self) -> Option<Time> {
        match (self.connection.as_ref().map(|it| it.state), &self.origin) {
            (Some(PeerState::Accepted(time)), _) => Some(time),
            (None, PeerOrigin::Dialer(dialer)) => Some(dialer.deadline()),
            _ => None,
        }
    }

    /// Linux reports room only once a socket is three quarters empty. So try a write before a peer
    /// that is merely slow is taken for stalled.
    fn look_for_room(&mut self, _: PortId) {
        if let Some(connection) = &mut self.connection {
            connection.socket.flush();
        }
    }

    fn take_loss(&mut self, _: PortId) -> Option<DropReason> {
        self.losses.pop()
    }
}
