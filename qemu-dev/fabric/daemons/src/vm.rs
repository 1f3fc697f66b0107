// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A virtual machine's vfio-user connection, and the PCI function that it serves.

use std::fmt::Display;
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use cnuas_code_map::Mailbox;
use cnuas_nic::Nic;
use cnuas_pci::Function;
pub use cnuas_vfio_user::GuestBus;
use cnuas_vfio_user::{Connection, Disconnect, GuestMemory, PayloadRoute};
use rustix::event::epoll::EventFlags;

use crate::keeper;
use crate::poller::{Poller, Source};

/// One function of a virtual machine: an adapter or a GPU. The function lives only as long as the
/// connection, so the next virtual machine gets a new one.
pub struct Vm<F = Nic<GuestBus>> {
    source: Source,
    connection: Connection,
    function: F,
    /// The poller is waiting for the socket to become writable, rather than readable.
    awaits_room: bool,
}

/// Makes the bus for a new virtual machine's function, which the log calls `name`. `mailbox` holds
/// the code maps that the machine's QEMU has sent.
pub fn new_bus(mailbox: Option<&Mailbox>, name: &impl Display) -> GuestBus {
    let warn = |error: &_| log::warn!("{name}: cannot use a code map: {error}");
    let code_maps = mailbox.into_iter().flat_map(Mailbox::take);
    let code_maps = code_maps.filter_map(|map| map.inspect_err(warn).ok());
    GuestBus {
        memory: GuestMemory::with_code_maps(code_maps.collect()),
        ..GuestBus::default()
    }
}

impl<F: Function<Bus = GuestBus>> Vm<F> {
    /// Starts to watch `socket`, as `source`.
    pub fn new(poller: &Poller, source: Source, socket: OwnedFd, function: F) -> Result<Self> {
        poller.watch(&socket, source, EventFlags::IN)?;
        keeper::keep(socket.as_fd());
        Ok(Self {
            source,
            connection: Connection::new(socket.into()),
            function,
            awaits_room: false,
        })
    }

    pub fn function_mut(&mut self) -> &mut F {
        &mut self.function
    }

    /// Handles QEMU's messages. A doorbell only marks its queue; the next turn does the work.
    pub fn serve(&mut self, poller: &Poller) -> Result<(), Disconnect> {
        self.connection.serve(&mut self.function)?;
        self.rewatch(poller)
    }

    /// Asks QEMU for the writes that the function has left to it. Call this after each turn.
    #[inline]
    pub fn send_writes(&mut self, poller: &Poller) -> Result<(), Disconnect> {
        self.connection.send_writes(self.function.bus_mut())?;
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
        let outcome = poller.rewatch(&self.connection, self.source, events);
        outcome.map_err(Disconnect::Io)
    }

    /// Ends the connection. The socket is first removed from the poller: another process holds a
    /// copy, so closing ours would not remove it.
    pub fn close(self, poller: &Poller, name: &impl Display, reason: impl Display) {
        log::info!("{name}: disconnected: {reason}");
        if let Err(error) = poller.unwatch(&self) {
            log::error!("{name}: cannot stop watching a socket: {error}");
        }
    }
}

impl Vm {
    pub fn nic(&self) -> &Nic<GuestBus> {
        &self.function
    }

    pub fn payload_route(&self) -> PayloadRoute {
        let guest = self.function.bus();
        guest.payloads.route(&guest.memory)
    }

    pub fn has_private_ram(&self) -> bool {
        self.function.bus().memory.is_private()
    }
}

impl<F> AsFd for Vm<F> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}
