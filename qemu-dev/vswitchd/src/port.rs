// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One port: the socket at which it listens, and the peer that is connected there.

use std::fmt::Display;
use std::os::fd::OwnedFd;

use anyhow::Result;
use cnuas_management::RunDir;
use cnuas_switch::{PortId, Switch};
use cnuas_wire::{MacAddr, Time};
use rustix::net::SocketType;

use crate::link::SocketLink;
use crate::listener::Listener;
use crate::poller::{has_hung_up, Poller, Source};
use crate::vm::Vm;

/// The frames that a port sends before they are delivered. This many of 4 KiB stay in the
/// first-level cache between the sender's copy and the receiver's.
const BATCH: usize = 4;

enum Peer {
    Vm(Box<Vm>),
    Socket(SocketLink),
}

/// The link is up while there is a peer.
pub struct Port {
    id: PortId,
    /// The address of the port's built-in adapter, if it holds one.
    mac: Option<MacAddr>,
    listener: Listener,
    peer: Option<Peer>,
}

impl Port {
    /// Listens for a virtual machine if the port is given an adapter's `mac`, or else for frames.
    pub fn new(poller: &Poller, dir: &RunDir, id: PortId, mac: Option<MacAddr>) -> Result<Self> {
        let (path, kind) = match mac {
            Some(_) => (dir.nic_socket(id.0), SocketType::STREAM),
            None => (dir.port_socket(id.0), SocketType::SEQPACKET),
        };
        Ok(Self {
            id,
            mac,
            listener: Listener::new(poller, Source::PortListener(id), &path, kind)?,
            peer: None,
        })
    }

    pub fn id(&self) -> PortId {
        self.id
    }

    pub fn mac(&self) -> Option<MacAddr> {
        self.mac
    }

    pub fn is_up(&self) -> bool {
        self.peer.is_some()
    }

    pub fn vm(&self) -> Option<&Vm> {
        match &self.peer {
            Some(Peer::Vm(vm)) => Some(vm),
            _ => None,
        }
    }

    /// Takes a waiting connection as the peer, and turns away the others.
    pub fn accept(&mut self, poller: &Poller, switch: &mut Switch) {
        // The successor of a peer that has left waits until its last messages are read.
        while !self.is_peer_leaving() {
            let Some(socket) = self.listener.accept() else {
                return;
            };
            if self.is_up() {
                log::warn!("{}: refused a second connection", self.id);
            } else if let Err(error) = self.connect(poller, switch, socket) {
                log::error!("{}: cannot take a connection: {error}", self.id);
            }
        }
    }

    /// Attends to the peer's socket.
    pub fn serve(&mut self, poller: &Poller, switch: &mut Switch, now: Time) {
        match &mut self.peer {
            Some(Peer::Vm(vm)) => {
                let outcome = vm.serve(poller, now);
                self.end_on_error(poller, switch, outcome);
            }
            Some(Peer::Socket(link)) => {
                let outcome = link.serve(poller, switch);
                self.end_on_error(poller, switch, outcome);
            }
            None => {}
        }
    }

    /// Whether [`Self::send_batch`] has something to do.
    #[inline]
    pub fn can_send(&self, switch: &Switch) -> bool {
        let has_frames = match &self.peer {
            Some(Peer::Vm(vm)) => vm.nic().has_frames(),
            Some(Peer::Socket(link)) => link.is_readable(),
            None => false,
        };
        has_frames && switch.can_receive(self.id)
    }

    /// Moves a few frames from the peer to the switch.
    pub fn send_batch(&mut self, poller: &Poller, switch: &mut Switch, now: Time) {
        for _ in 0..BATCH {
            if !self.can_send(switch) {
                return;
            }
            match &mut self.peer {
                Some(Peer::Vm(vm)) => match vm.nic_mut().transmit(now) {
                    Some(frame) => switch.receive(self.id, frame, now),
                    None => return,
                },
                Some(Peer::Socket(link)) => {
                    let outcome = link.receive(switch, now);
                    self.end_on_error(poller, switch, outcome);
                }
                None => return,
            }
        }
    }

    /// Moves from the switch to the peer all that the peer can take.
    #[inline]
    pub fn deliver(&mut self, poller: &Poller, switch: &mut Switch, now: Time) {
        match &mut self.peer {
            Some(Peer::Vm(vm)) => {
                while let Some(frame) = switch.transmit(self.id, now) {
                    vm.nic_mut().receive(&frame, now);
                }
            }
            Some(Peer::Socket(link)) => {
                let outcome = link.transmit(poller, switch, now);
                self.end_on_error(poller, switch, outcome);
            }
            None => {}
        }
    }

    /// Lets the adapter run its commands and timers, and raise its interrupts.
    pub fn end_turn(&mut self, now: Time) {
        if let Some(Peer::Vm(vm)) = &mut self.peer {
            vm.nic_mut().service(now);
        }
    }

    /// Drops the peer, if there is one.
    pub fn disconnect(&mut self, switch: &mut Switch, reason: impl Display) {
        let Some(peer) = self.peer.take() else {
            return;
        };
        if let Peer::Socket(link) = peer {
            link.close(switch);
        }
        switch.set_link(self.id, false);
        log::info!("{}: link down: {reason}", self.id);
    }

    fn connect(&mut self, poller: &Poller, switch: &mut Switch, socket: OwnedFd) -> Result<()> {
        self.peer = Some(match self.mac {
            Some(mac) => Peer::Vm(Box::new(Vm::new(poller, self.id, socket, mac)?)),
            None => Peer::Socket(SocketLink::new(poller, self.id, socket)?),
        });
        switch.set_link(self.id, true);
        log::info!("{}: link up", self.id);
        Ok(())
    }

    fn is_peer_leaving(&self) -> bool {
        match &self.peer {
            Some(Peer::Vm(vm)) => has_hung_up(vm),
            Some(Peer::Socket(link)) => has_hung_up(link),
            None => false,
        }
    }

    fn end_on_error(
        &mut self,
        poller: &Poller,
        switch: &mut Switch,
        outcome: Result<(), impl Display>,
    ) {
        if let Err(reason) = outcome {
            self.disconnect(switch, reason);
            self.accept(poller, switch);
        }
    }
}
