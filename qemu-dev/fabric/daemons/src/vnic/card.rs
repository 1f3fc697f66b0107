// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter between its two sockets. Either end may come and go at any time.

use std::mem;
use std::num::NonZeroU64;

use anyhow::Result;
use cnuas_management_protocol::{Adapter, Problem, RunDir};
use cnuas_switch::PortId;
use cnuas_vfio_user::Disconnect;
use cnuas_wire::{Layer, MacAddr, Time};

use crate::adapter;
use crate::link::{self, Announcement, Dialer, Framing, Link, Message};
use crate::listener::Listener;
use crate::poller::{has_hung_up, Poller, Source};
use crate::vm::Vm;

/// The adapter's number in its socket's name, and in requests.
pub const PORT: PortId = PortId(0);

/// The most frames that a turn moves each way. Doorbells and interrupts wait for its end.
const TURN: usize = 64;

pub struct Card {
    mac: MacAddr,
    listener: Listener,
    vm: Option<Box<Vm>>,
    dialer: Dialer,
    link: Option<Link>,
    /// Our side of the link, which is enabled while there is a virtual machine.
    ours: Announcement,
    /// The switch's side, once it has told us.
    theirs: Option<Announcement>,
    /// Outlasts the link, because a change makes the guest's driver replace its device.
    layer: Layer,
}

impl Card {
    pub fn new(
        poller: &Poller,
        dir: &RunDir,
        mac: MacAddr,
        layer: Option<Layer>,
        dialer: Dialer,
    ) -> Result<Self> {
        let (source, path) = (Source::PortListener(PORT), dir.nic_socket(PORT.0));
        Ok(Self {
            mac,
            listener: Listener::for_adapter(poller, source, &path)?,
            vm: None,
            dialer,
            link: None,
            ours: Announcement {
                layer,
                ..Announcement::default()
            },
            theirs: None,
            layer: layer.unwrap_or_default(),
        })
    }

    pub fn vm(&self) -> Option<&Vm> {
        self.vm.as_deref()
    }

    pub fn describe(&self) -> Adapter {
        adapter::describe(PORT.0, self.mac, self.layer, self.vm())
    }

    pub fn problems(&self) -> Vec<Problem> {
        let link = match self.theirs {
            None => Some(self.dialer.problem(PORT.0)),
            Some(theirs) => (!self.suits(theirs)).then(|| link::mismatch(PORT.0)),
        };
        let vm = self.vm().and_then(|vm| adapter::problem(PORT.0, vm));
        link.into_iter().chain(vm).collect()
    }

    /// Takes a waiting virtual machine, and turns away the others.
    pub fn accept(&mut self, poller: &Poller, now: Time) {
        while !self.vm().is_some_and(has_hung_up) {
            let Some(socket) = self.listener.accept() else {
                return;
            };
            if self.vm.is_some() {
                log::warn!("refused a second virtual machine");
                continue;
            }
            match Vm::new(poller, PORT, socket, self.mac, self.listener.mailbox()) {
                Ok(vm) => self.set_vm(poller, Some(vm), now),
                Err(error) => log::error!("cannot take a virtual machine: {error}"),
            }
        }
    }

    pub fn serve_vm(&mut self, poller: &Poller, now: Time) {
        self.with_vm(poller, now, Vm::serve);
    }

    /// Runs `step` on the virtual machine, and lets that go if its connection has ended.
    fn with_vm(
        &mut self,
        poller: &Poller,
        now: Time,
        step: impl FnOnce(&mut Vm, &Poller, Time) -> Result<(), Disconnect>,
    ) {
        if let Some(Err(reason)) = self.vm.as_mut().map(|vm| step(vm, poller, now)) {
            log::info!("the virtual machine has gone: {reason}");
            self.set_vm(poller, None, now);
            self.accept(poller, now);
        }
    }

    pub fn serve_link(&mut self, poller: &Poller) {
        if let Some(link) = &mut self.link {
            link.serve(poller);
        }
    }

    /// Input comes first and timers last, so that an acknowledgement which only waited for this
    /// thread is not taken for lost.
    pub fn turn(&mut self, poller: &Poller, now: Time) {
        if self.link.is_none() {
            self.dial(poller, now);
        }
        for _ in 0..TURN {
            if !(self.receive(now) | self.transmit(poller, now)) {
                break;
            }
        }
        self.with_vm(poller, now, Vm::end_turn);
    }

    /// Whether another turn should follow at once.
    pub fn has_work(&self) -> bool {
        self.can_receive() || self.can_transmit()
    }

    /// When a turn is due even if nothing happens.
    pub fn deadline(&self) -> Option<Time> {
        let dialing = self.link.is_none().then(|| self.dialer.deadline());
        let adapter = self.vm().and_then(|vm| vm.nic().deadline());
        dialing.into_iter().chain(adapter).min()
    }

    fn dial(&mut self, poller: &Poller, now: Time) {
        let Some(socket) = self.dialer.dial(now) else {
            return;
        };
        match Link::new(poller, Source::Switch, socket, Framing::Header) {
            Ok(link) => self.link.insert(link).announce(poller, self.ours),
            Err(error) => log::error!("cannot use the switch's socket: {error}"),
        }
    }

    /// Returns whether there was a message.
    fn receive(&mut self, now: Time) -> bool {
        let can_receive = self.can_receive();
        let Some(link) = self.link.as_mut().filter(|_| can_receive) else {
            return false;
        };
        match link.receive() {
            Ok(Some(Message::Frame(frame))) => {
                let is_wanted = self.is_up() && frame.kind().layer() == self.layer;
                if let Some(vm) = self.vm.as_mut().filter(|_| is_wanted) {
                    vm.nic_mut().receive(&frame, now);
                }
            }
            Ok(Some(Message::Announcement(theirs))) => {
                if self.theirs.is_some_and(|it| it.restarts != theirs.restarts) {
                    self.hear(None, now);
                } else if self.theirs.is_none() {
                    log::info!("connected to {}", self.dialer.path().display());
                }
                self.hear(Some(theirs), now);
            }
            Ok(Some(Message::Malformed | Message::TooLong) | None) => {}
            Err(reason) => {
                if self.theirs.is_some() {
                    log::info!("the switch has gone: {reason}");
                }
                self.link = None;
                self.hear(None, now);
            }
        }
        true
    }

    /// Returns whether the adapter had something to do. With the link down, it loses its frames.
    fn transmit(&mut self, poller: &Poller, now: Time) -> bool {
        let can_transmit = self.can_transmit();
        let vm = self.vm.as_mut().filter(|_| can_transmit);
        let frame = vm.and_then(|vm| vm.nic_mut().transmit(now));
        if let Some((link, frame)) = self.link.as_mut().zip(frame) {
            link.send(poller, frame);
        }
        can_transmit
    }

    fn can_receive(&self) -> bool {
        let has_room = self.vm().is_none_or(|vm| vm.nic().can_receive());
        has_room && self.link.as_ref().is_some_and(Link::is_readable)
    }

    fn can_transmit(&self) -> bool {
        let has_room = !self.is_up() || self.link.as_ref().is_some_and(Link::has_room);
        has_room && self.vm().is_some_and(|vm| vm.nic().has_frames())
    }

    fn suits(&self, theirs: Announcement) -> bool {
        theirs.layer.is_none_or(|layer| layer == self.layer)
    }

    fn is_up(&self) -> bool {
        let allows = |theirs: Announcement| theirs.enabled && self.suits(theirs);
        self.theirs.is_some_and(allows)
    }

    fn set_vm(&mut self, poller: &Poller, vm: Option<Vm>, now: Time) {
        if let Some(old) = mem::replace(&mut self.vm, vm.map(Box::new)) {
            old.close(poller);
        }
        self.ours.enabled = self.vm.is_some();
        self.ours.restarts = self.ours.restarts.wrapping_add(1);
        if let Some(link) = &mut self.link {
            link.announce(poller, self.ours);
        }
        self.hear(self.theirs, now);
    }

    fn hear(&mut self, theirs: Option<Announcement>, now: Time) {
        self.theirs = theirs;
        if let Some(theirs) = theirs {
            self.layer = self.ours.layer.or(theirs.layer).unwrap_or_default();
        }
        let rate = theirs.and_then(|it| it.rate).map(NonZeroU64::get);
        let is_up = self.is_up();
        if let Some(vm) = &mut self.vm {
            vm.set_link(is_up, self.layer, rate, now);
        }
    }
}
