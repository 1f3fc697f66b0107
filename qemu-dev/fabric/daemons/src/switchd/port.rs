// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One port: what it holds, and the peer that is connected to it.

use std::fmt::Display;
use std::mem;
use std::os::fd::OwnedFd;

use anyhow::Result;
use cnuas_management_protocol::RunDir;
use cnuas_switch::{self as switch, Batch, PeerKind, PortId, Switch};
use cnuas_wire::{Layer, MacAddr, Time, MAX_FRAME};
use rustix::net::SocketType;

use super::holding::Holding;
use super::remote::Remote;
use super::threaded::Threaded;
use crate::link::{Framing, Link};
use crate::listener::Listener;
use crate::poller::{has_hung_up, Poller, Source};
use crate::vm::Vm;

enum Peer {
    Vm(Box<Vm>),
    Threaded(Box<Threaded>),
    Remote(Box<Remote>),
}

pub struct Port {
    id: PortId,
    holding: Holding,
    /// Whether a built-in adapter gets a thread of its own.
    has_thread: bool,
    listener: Option<Listener>,
    peer: Option<Peer>,
    /// What the log last said of the link.
    is_up: bool,
    /// Whether it has told of a connection that this peer kept out. Cables try for ever.
    has_refused: bool,
}

impl Port {
    pub fn new(poller: &Poller, dir: &RunDir, id: PortId, has_thread: bool) -> Result<Self> {
        let mut port = Self {
            id,
            holding: Holding::NOTHING,
            has_thread,
            listener: None,
            peer: None,
            is_up: false,
            has_refused: false,
        };
        port.hold(poller, dir, Holding::NOTHING)?;
        Ok(port)
    }

    pub fn id(&self) -> PortId {
        self.id
    }

    pub fn holding(&self) -> &Holding {
        &self.holding
    }

    /// The address of the port's built-in adapter, if it holds one.
    pub fn mac(&self) -> Option<MacAddr> {
        match self.holding {
            Holding::Nic(mac) => Some(mac),
            _ => None,
        }
    }

    pub fn has_peer(&self) -> bool {
        self.peer.is_some()
    }

    pub fn has_vm(&self) -> bool {
        matches!(self.peer, Some(Peer::Vm(_) | Peer::Threaded(_)))
    }

    pub fn peer_kind(&self) -> Option<PeerKind> {
        match self.peer.as_ref()? {
            Peer::Vm(_) => Some(PeerKind::BuiltIn),
            Peer::Threaded(_) => Some(PeerKind::Adapter),
            Peer::Remote(remote) => remote.kind(),
        }
    }

    /// Shows `look` the virtual machine of the port's built-in adapter, if there is one.
    pub fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(Option<&Vm>) -> T + Copy + Send + 'static,
    ) -> T {
        let seen = match &self.peer {
            Some(Peer::Vm(vm)) => Some(look(Some(vm))),
            Some(Peer::Threaded(adapter)) => adapter.inspect(move |vm| look(Some(vm))),
            _ => None,
        };
        seen.unwrap_or_else(|| look(None))
    }

    /// Changes what the port holds, and with it where it listens. If that fails, nothing changes.
    pub fn hold(&mut self, poller: &Poller, dir: &RunDir, holding: Holding) -> Result<()> {
        match holding.address(dir, self.id) {
            Some(path) if self.listener.as_ref().is_some_and(|it| it.path() == path) => {}
            Some(path) => {
                let source = Source::PortListener(self.id);
                self.listener = Some(match holding {
                    Holding::Nic(_) => Listener::for_adapter(poller, source, &path)?,
                    _ => Listener::new(poller, source, &path, SocketType::SEQPACKET)?,
                });
            }
            None => self.listener = None,
        }
        self.holding = holding;
        Ok(())
    }

    /// Takes a waiting connection as the peer, and turns away the others.
    pub fn accept(&mut self, poller: &Poller, switch: &mut Switch, now: Time) {
        // The successor of a peer that has left waits until its last messages are read.
        while !self.is_peer_leaving() {
            let Some(socket) = self.listener.as_ref().and_then(Listener::accept) else {
                return;
            };
            if !self.has_peer() {
                self.has_refused = false;
                self.connect(poller, switch, socket, now);
            } else if !mem::replace(&mut self.has_refused, true) {
                log::warn!("{}: refused a second connection", self.id);
            }
        }
    }

    /// Makes the other end of `file` the peer.
    pub fn connect(&mut self, poller: &Poller, switch: &mut Switch, file: OwnedFd, now: Time) {
        match self.new_peer(poller, switch, file, now) {
            Ok(peer) => self.peer = Some(peer),
            Err(error) => log::error!("{}: cannot take a connection: {error}", self.id),
        }
    }

    /// Attends to the peer's socket.
    pub fn serve(&mut self, poller: &Poller, switch: &mut Switch, now: Time) {
        match &mut self.peer {
            Some(Peer::Vm(vm)) => {
                let outcome = vm.serve(poller, now);
                self.end_on_error(poller, switch, outcome, now);
            }
            Some(Peer::Threaded(adapter)) => {
                let outcome = adapter.serve();
                self.end_on_error(poller, switch, outcome, now);
            }
            Some(Peer::Remote(remote)) => remote.link.serve(poller),
            None => {}
        }
    }

    /// Finds out whether a link that was full has room again.
    pub fn retry(&mut self, poller: &Poller) {
        if let Some(Peer::Remote(remote)) = &mut self.peer {
            remote.link.flush(poller);
        }
    }

    /// Passes a change of the link on to the peer.
    pub fn tell(&mut self, poller: &Poller, link: switch::Link, now: Time) {
        match &mut self.peer {
            Some(Peer::Vm(vm)) => vm.set_link(link.up, link.layer, link.rate, now),
            Some(Peer::Threaded(adapter)) => adapter.tell(link),
            Some(Peer::Remote(remote)) => remote.tell(poller, link),
            None => {}
        }
        match (mem::replace(&mut self.is_up, link.up), link.up) {
            (false, true) => log::info!("{}: link up, {:?}", self.id, link.layer),
            (true, false) => log::info!("{}: link down", self.id),
            _ => {}
        }
    }

    /// Whether [`Self::send_batch`] has something to do.
    #[inline]
    pub fn can_send(&self, switch: &Switch) -> bool {
        let has_frames = match &self.peer {
            Some(Peer::Vm(vm)) => vm.nic().has_frames(),
            Some(Peer::Threaded(adapter)) => adapter.has_frames(),
            Some(Peer::Remote(remote)) => remote.link.is_readable(),
            None => false,
        };
        // It takes an announcement to bring some links up.
        has_frames && (switch.can_receive(self.id) || !switch.link(self.id).up)
    }

    /// Whether [`Self::deliver`] has something to do.
    #[inline]
    pub fn can_deliver(&self, switch: &Switch) -> bool {
        let has_room = match &self.peer {
            Some(Peer::Vm(vm)) => vm.nic().can_receive(),
            Some(Peer::Threaded(adapter)) => adapter.has_room(),
            Some(Peer::Remote(remote)) => remote.link.has_room(),
            None => false,
        };
        has_room && switch.has_frames(self.id)
    }

    /// Moves a few frames from the peer to the switch.
    pub fn send_batch(&mut self, poller: &Poller, switch: &mut Switch, now: Time) {
        let mut batch = Batch::default();
        while batch.has_room() && self.can_send(switch) {
            let frame = match &mut self.peer {
                Some(Peer::Vm(vm)) => vm.nic_mut().transmit(now),
                Some(Peer::Threaded(adapter)) => adapter.next_frame(),
                Some(Peer::Remote(remote)) => {
                    batch.add(MAX_FRAME);
                    let outcome = remote.receive(poller, switch, now);
                    self.end_on_error(poller, switch, outcome, now);
                    continue;
                }
                None => None,
            };
            let Some(frame) = frame else { return };
            batch.add(frame.len());
            switch.receive(self.id, frame, now);
        }
    }

    /// Moves from the switch to the peer all that the peer can take.
    #[inline]
    pub fn deliver(&mut self, poller: &Poller, switch: &mut Switch, now: Time) {
        match &mut self.peer {
            Some(Peer::Vm(vm)) => {
                while vm.nic().can_receive() {
                    let Some(frame) = switch.transmit(self.id, now) else {
                        break;
                    };
                    vm.nic_mut().receive(&frame, now);
                }
            }
            Some(Peer::Threaded(adapter)) => adapter.deliver(switch, now),
            Some(Peer::Remote(remote)) => remote.deliver(poller, switch, now),
            None => {}
        }
    }

    /// Runs the timers, and lets an adapter run its commands and raise its interrupts.
    #[inline]
    pub fn end_turn(&mut self, poller: &Poller, switch: &mut Switch, now: Time) {
        match (&mut self.peer, &mut self.holding) {
            (Some(Peer::Vm(vm)), _) => {
                let outcome = vm.end_turn(poller, now);
                self.end_on_error(poller, switch, outcome, now);
            }
            (Some(Peer::Threaded(adapter)), _) => adapter.end_turn(),
            (Some(Peer::Remote(remote)), _) => {
                if remote.deadline().is_some_and(|time| time <= now) {
                    remote.stop_waiting(switch, now);
                }
            }
            (None, Holding::Cable(dialer)) => {
                if let Some(socket) = dialer.dial(now) {
                    self.connect(poller, switch, socket, now);
                }
            }
            (None, _) => {}
        }
    }

    /// When [`Self::end_turn`] is due even if nothing happens.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        match (&self.peer, &self.holding) {
            (Some(Peer::Vm(vm)), _) => vm.nic().deadline(),
            (Some(Peer::Remote(remote)), _) => remote.deadline(),
            (None, Holding::Cable(dialer)) => Some(dialer.deadline()),
            (Some(Peer::Threaded(_)) | None, _) => None,
        }
    }

    /// Drops the peer, if there is one.
    pub fn disconnect(
        &mut self,
        poller: &Poller,
        switch: &mut Switch,
        reason: impl Display,
        now: Time,
    ) {
        if self.peer_kind().is_some() {
            log::info!("{}: disconnected: {reason}", self.id);
        }
        match self.peer.take() {
            Some(Peer::Vm(vm)) => vm.close(poller),
            Some(Peer::Remote(remote)) => remote.close(switch),
            Some(Peer::Threaded(_)) | None => {}
        }
        switch.set_peer(self.id, None, now);
    }

    fn new_peer(
        &self,
        poller: &Poller,
        switch: &mut Switch,
        file: OwnedFd,
        now: Time,
    ) -> Result<Peer> {
        let id = self.id;
        let link = |file, framing| Link::new(poller, Source::Peer(id), file, framing);
        let mailbox = self.listener.as_ref().and_then(Listener::mailbox);
        let remote = match self.holding {
            Holding::Nic(mac) if self.has_thread => {
                let mut adapter = Threaded::start(poller, id, file, mac, mailbox)?;
                switch.set_peer(id, Some(PeerKind::Adapter.into()), now);
                adapter.tell(switch.link(id));
                return Ok(Peer::Threaded(Box::new(adapter)));
            }
            Holding::Nic(mac) => {
                let mut vm = Vm::new(poller, id, file, mac, mailbox)?;
                switch.set_peer(id, Some(PeerKind::BuiltIn.into()), now);
                let link = switch.link(id);
                vm.set_link(link.up, link.layer, link.rate, now);
                return Ok(Peer::Vm(Box::new(vm)));
            }
            Holding::Socket(Framing::Header) => {
                Remote::accepted(id, link(file, Framing::Header)?, now)
            }
            Holding::Cable(_) => Remote::dialed(id, link(file, Framing::Header)?, poller, switch),
            Holding::Socket(Framing::Bare) | Holding::Tap(_) => {
                let is_tap = matches!(self.holding, Holding::Tap(_));
                let layer = is_tap.then_some(Layer::Ethernet);
                Remote::bare(id, link(file, Framing::Bare)?, layer, switch, now)
            }
        };
        Ok(Peer::Remote(Box::new(remote)))
    }

    fn is_peer_leaving(&self) -> bool {
        match &self.peer {
            Some(Peer::Vm(vm)) => has_hung_up(vm),
            Some(Peer::Threaded(adapter)) => has_hung_up(adapter),
            Some(Peer::Remote(remote)) => has_hung_up(&remote.link),
            None => false,
        }
    }

    fn end_on_error(
        &mut self,
        poller: &Poller,
        switch: &mut Switch,
        outcome: Result<(), impl Display>,
        now: Time,
    ) {
        if let Err(reason) = outcome {
            self.disconnect(poller, switch, reason, now);
            self.accept(poller, switch, now);
        }
    }
}
