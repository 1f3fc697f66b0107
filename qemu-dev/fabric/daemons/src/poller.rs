// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Registering sockets with a thread's [`EventLoop`](crate::event_loop::EventLoop).

use std::fmt;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use cnuas_switch::PortId;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{poll, PollFd, PollFlags, Timespec};

/// The timeout of a call that must not wait.
pub const NO_TIME: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

/// A socket that can become ready. The socket may have been replaced by the time that its event is
/// handled, so an event is only a hint to try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The connection of a port's peer: a virtual machine, a link, or an adapter's thread.
    Peer(PortId),
    PortListener(PortId),
    /// A connection to the management socket.
    Client(u8),
    ManagementListener,
    Capture(u8),
    /// The thread of the GPU on this port of a CnuasLink switch.
    Gpu(PortId),
    /// A capture of a CnuasLink switch.
    LinkCapture(u8),
    /// The link to the switch, in `cnuas-vnic` and on an adapter's thread; a GPU thread's bell.
    Switch,
    Timer,
    Signal,
}

/// A socket that has become ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// The number of the switch that the socket belongs to; 0 if it belongs to none.
    pub switch: u32,
    pub source: Source,
}

impl Event {
    fn encode(self) -> EventData {
        let (kind, number) = match self.source {
            Source::Peer(PortId(port)) => (0, port),
            Source::PortListener(PortId(port)) => (1, port),
            Source::Client(client) => (2, client),
            Source::ManagementListener => (3, 0),
            Source::Capture(slot) => (4, slot),
            Source::Switch => (5, 0),
            Source::Timer => (6, 0),
            Source::Gpu(PortId(port)) => (7, port),
            Source::LinkCapture(slot) => (8, slot),
            Source::Signal => (9, 0),
        };
        let [a, b, c, d] = self.switch.to_le_bytes();
        EventData::new_u64(u64::from_le_bytes([kind, number, 0, 0, a, b, c, d]))
    }

    pub fn decode(data: EventData) -> Self {
        let [kind, number, _, _, switch @ ..] = data.u64().to_le_bytes();
        Self {
            switch: u32::from_le_bytes(switch),
            source: match kind {
                0 => Source::Peer(PortId(number)),
                1 => Source::PortListener(PortId(number)),
                2 => Source::Client(number),
                3 => Source::ManagementListener,
                4 => Source::Capture(number),
                5 => Source::Switch,
                6 => Source::Timer,
                7 => Source::Gpu(PortId(number)),
                8 => Source::LinkCapture(number),
                _ => Source::Signal,
            },
        }
    }
}

/// One switch's handle on an epoll instance. The events of the sockets that it watches carry that
/// switch's number, so several switches can share one event loop.
#[derive(Clone)]
pub struct Poller {
    epoll: Arc<OwnedFd>,
    switch: u32,
    log_prefix: Arc<str>,
}

impl Poller {
    /// Makes a new epoll instance, and the handle for switch 0.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: Arc::new(epoll::create(CreateFlags::CLOEXEC)?),
            switch: 0,
            log_prefix: "".into(),
        })
    }

    /// The handle for the switch with this number, whose log lines start with `log_prefix`.
    pub fn for_switch(&self, switch: u32, log_prefix: &str) -> Self {
        Self {
            epoll: Arc::clone(&self.epoll),
            switch,
            log_prefix: log_prefix.into(),
        }
    }

    /// What the switch's log lines start with: nothing, or its name if the daemon has several.
    pub fn log_prefix(&self) -> &str {
        &self.log_prefix
    }

    /// What the log calls one of the switch's ports.
    pub fn name(&self, port: PortId) -> PortName {
        let log_prefix = Arc::clone(&self.log_prefix);
        PortName { log_prefix, port }
    }

    pub fn epoll(&self) -> &OwnedFd {
        &self.epoll
    }

    /// Watches `socket` until it is closed.
    pub fn watch(&self, socket: impl AsFd, source: Source, events: EventFlags) -> io::Result<()> {
        Ok(epoll::add(self.epoll(), socket, self.data(source), events)?)
    }

    /// Changes what `socket` is watched for.
    pub fn rewatch(&self, socket: impl AsFd, source: Source, events: EventFlags) -> io::Result<()> {
        Ok(epoll::modify(
            self.epoll(),
            socket,
            self.data(source),
            events,
        )?)
    }

    /// Stops watching `socket`. Closing a socket does the same only if there is no other copy of it.
    pub fn unwatch(&self, socket: impl AsFd) -> io::Result<()> {
        Ok(epoll::delete(self.epoll(), socket)?)
    }

    fn data(&self, source: Source) -> EventData {
        let switch = self.switch;
        Event { switch, source }.encode()
    }
}

/// A port in the log: "port 3", or "rack1: port 3" if the daemon has several switches.
#[derive(Clone)]
pub struct PortName {
    log_prefix: Arc<str>,
    pub port: PortId,
}

impl fmt::Display for PortName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.log_prefix, self.port)
    }
}

/// Whether the other end of `socket` has hung up, although its last messages may still be unread.
pub fn has_hung_up(socket: impl AsFd) -> bool {
    let mut sockets = [PollFd::new(&socket, PollFlags::RDHUP)];
    poll(&mut sockets, Some(&NO_TIME)) == Ok(1)
}
