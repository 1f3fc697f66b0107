// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A virtual machine's vfio-user connection, and the adapter that it serves.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use cnuas_code_map::Mailbox;
use cnuas_nic::Nic;
use cnuas_switch::PortId;
pub use cnuas_vfio_user::GuestBus;
use cnuas_vfio_user::{Connection, Disconnect, GuestMemory, PayloadRoute};
use cnuas_wire::{Layer, MacAddr, Time};
use rustix::event::epoll::EventFlags;

use crate::keeper;
use crate::poller::{Poller, Source};

/// One adapter of a virtual machine. The adapter lives only as long as the connection, so the next
/// virtual machine gets a new one.
pub struct Vm {
    port: PortId,
    connection: Connection,
    nic: Nic<GuestBus>,
    /// The poller is waiting for the socket to become writable, rather than readable.
    awaits_room: bool,
}

impl Vm {
    /// `mailbox` holds the code maps that this virtual machine's QEMU has sent.
    pub fn new(
        poller: &Poller,
        port: PortId,
        socket: OwnedFd,
        mac: MacAddr,
        mailbox: Option<&Mailbox>,
    ) -> Result<Self> {
        let warn = |error: &_| log::warn!("{}: cannot use a code map: {error}", poller.name(port));
        let code_maps = mailbox.into_iter().flat_map(Mailbox::take);
        let code_maps = code_maps.filter_map(|map| map.inspect_err(warn).ok());
        let bus = GuestBus {
            memory: GuestMemory::with_code_maps(code_maps.collect()),
            ..GuestBus::default()
        };
        poller.watch(&socket, Source::Peer(port), EventFlags::IN)?;
        keeper::keep(socket.as_fd());
        Ok(Self {
            port,
            connection: Connection::new(socket.into()),
            nic: Nic::new(bus, mac),
            awaits_room: false,
        })
    }

    /// Handles QEMU's messages. A doorbell only marks its queue; the next turn does the work.
    pub fn serve(&mut self, poller: &Poller, now: Time) -> Result<(), Disconnect> {
        self.nic_mut().set_time(now);
        self.connection.serve(&mut self.nic)?;
        self.rewatch(poller)
    }

    /// Ends the adapter's turn, and asks QEMU for the writes that the adapter has left to it.
    #[inline]
    pub fn end_turn(&mut self, poller: &Poller, now: Time) -> Result<(), Disconnect> {
        self.nic_mut().service(now);
        self.connection.send_writes(self.nic.bus_mut())?;
        self.rewatch(poller)
    }

    #[inline]
    fn rewatch(&mut self, poller: &Poller) -> Result<(), Disconnect> {
        let is_blocked = self.connection.is_blocked();
        let events = match (mem::replace(&mut self.awaits_room, is_blocked), is_blocked) {
            (false, true) => EventFlags::OUT,
            (true, false) => EventFlags::IN,
            _ => return Ok(()),
        };
        let outcome = poller.rewatch(&self.connection, Source::Peer(self.port), events);
        outcome.map_err(Disconnect::Io)
    }

    /// Ends the connection. The socket is first removed from the poller: another process holds a
    /// copy, so closing ours would not remove it.
    pub fn close(self, poller: &Poller) {
        if let Err(error) = poller.unwatch(&self) {
            let name = poller.name(self.port);
            log::error!("{name}: cannot stop watching a socket: {error}");
        }
    }

    /// Tells the adapter its link's state, mode and rate.
    pub fn set_link(&mut self, up: bool, layer: Layer, rate: Option<u64>, now: Time) {
        let nic = self.nic_mut();
        nic.set_time(now);
        nic.set_layer(layer);
        nic.set_rate(rate);
        nic.set_link(up);
    }

    pub fn nic(&self) -> &Nic<GuestBus> {
        &self.nic
    }

    pub fn nic_mut(&mut self) -> &mut Nic<GuestBus> {
        &mut self.nic
    }

    pub fn payload_route(&self) -> PayloadRoute {
        let guest = self.nic.bus();
        guest.payloads.route(&guest.memory)
    }

    pub fn has_private_ram(&self) -> bool {
        self.nic.bus().memory.is_private()
    }
}

impl AsFd for Vm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}
