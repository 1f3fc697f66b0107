// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An adapter as a node of the engine. Virtual machines connect to its socket, one after another.
//!
//! The same node serves in `cnuas-vswitchd`, on an adapter thread and in `cnuas-vnic`.

use std::fmt::Display;
use std::mem;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cnuas_engine::{AdapterHandshake, Announcement, Node};
use cnuas_hosts::set_link;
use cnuas_nic::{Debugger, Nic, PayloadBytes};
use cnuas_switch::PortId;
use cnuas_switch_settings::AdapterProfile;
use cnuas_wire::{Frame, Layer, MacAddr, Time};

use crate::listener::Listener;
use crate::poller::{Poller, PortName, Source};
use crate::vm::{new_bus, Vm};

/// The time between two looks for stalls. An idle adapter is not looked at.
const STALL_CHECK: Duration = Duration::from_millis(500);

/// What tells one adapter from another.
#[derive(Clone, Copy)]
pub struct AdapterIdentity {
    pub mac: MacAddr,
    pub profile: AdapterProfile,
}

pub struct AdapterNode {
    poller: Poller,
    name: PortName,
    identity: AdapterIdentity,
    listener: Listener,
    vm: Option<Vm>,
    /// The adapter's end of the link is enabled while there is a virtual machine.
    handshake: AdapterHandshake,
    /// The data that the earlier virtual machines have moved.
    earlier_payload: PayloadBytes,
    /// The adapter's debugger, while there is no virtual machine to hold it.
    debugger: Debugger,
    next_stall_check: Option<Time>,
    /// An injection has disabled the adapter's end of the link.
    is_cut: bool,
}

impl AdapterNode {
    /// Listens at `path` for the virtual machines of the adapter on `port`.
    pub fn listen(poller: &Poller, port: PortId, path: &Path) -> Result<Listener> {
        Listener::for_vm(poller, Source::PortListener(port), path)
    }

    /// `listener` comes from [`Self::listen`]. `layer` is the link layer to insist on, if any.
    pub fn new(
        poller: &Poller,
        port: PortId,
        listener: Listener,
        identity: AdapterIdentity,
        layer: Option<Layer>,
    ) -> Self {
        let mut handshake = AdapterHandshake::new(layer);
        handshake.restart(false);
        Self {
            poller: poller.clone(),
            name: poller.name(port),
            identity,
            listener,
            vm: None,
            handshake,
            earlier_payload: PayloadBytes::default(),
            debugger: Debugger::default(),
            next_stall_check: None,
            is_cut: false,
        }
    }

    pub fn vm(&self) -> Option<&Vm> {
        self.vm.as_ref()
    }

    /// The data that all of the adapter's virtual machines have moved. A guest that has crashed or
    /// powered off still counts.
    pub fn payload(&self) -> PayloadBytes {
        self.earlier_payload + self.vm().map(|vm| vm.nic().payload()).unwrap_or_default()
    }

    pub fn mac(&self) -> MacAddr {
        self.identity.mac
    }

    pub fn handshake(&self) -> &AdapterHandshake {
        &self.handshake
    }

    /// Takes a waiting virtual machine, and turns away any others.
    pub fn accept(&mut self, now: Time) {
        while let Some(socket) = self.listener.accept_vm(self.vm.as_ref(), &self.name) {
            let bus = new_bus(self.listener.mailbox(), &self.name);
            let nic = Nic::new(bus, self.identity.mac)
                .with_profile(self.identity.profile)
                .with_moderation();
            match Vm::new(&self.poller, Source::Peer(self.name.port), socket, nic) {
                Ok(vm) => self.start(vm, now),
                Err(error) => log::error!("{}: cannot take a connection: {error}", self.name),
            }
        }
    }

    /// Handles the messages from the virtual machine's QEMU.
    pub fn serve(&mut self, now: Time) {
        let Some(vm) = &mut self.vm else { return };
        vm.function_mut().set_time(now);
        if let Err(reason) = vm.serve(&self.poller) {
            self.disconnect(reason);
            self.accept(now);
        }
    }

    /// Lets go of the virtual machine, if there is one.
    pub fn disconnect(&mut self, reason: impl Display) {
        self.earlier_payload = self.payload();
        if let Some(mut vm) = self.vm.take() {
            self.debugger = vm.function_mut().take_debugger();
            vm.close(&self.poller, &self.name, reason);
            self.handshake.restart(false);
        }
    }

    /// Changes the adapter's debugger, whether or not there is a virtual machine.
    pub fn debug<T>(&mut self, now: Time, change: impl FnOnce(&mut Debugger) -> T) -> T {
        let Some(vm) = &mut self.vm else {
            return change(&mut self.debugger);
        };
        vm.function_mut().set_time(now);
        let outcome = vm.function_mut().debug(change);
        self.follow_cut(now);
        outcome
    }

    /// Brings the journal's stalls up to date. Returns whether some are still undecided.
    pub fn look_for_stalls(&mut self, now: Time) -> bool {
        self.debug(now, |debugger| debugger.expire_trace(now));
        self.vm
            .as_mut()
            .is_some_and(|vm| vm.function_mut().look_for_stalls(now))
    }

    fn start(&mut self, vm: Vm, now: Time) {
        let (nic, kept) = (
            self.vm.insert(vm).function_mut(),
            mem::take(&mut self.debugger),
        );
        self.is_cut = kept.cuts_link();
        nic.debug(|debugger| *debugger = kept);
        self.handshake.restart(!self.is_cut);
        set_link(nic, self.handshake.link(), now);
    }

    /// Disables the adapter's end of the link while an injection wants the link down.
    #[inline]
    fn follow_cut(&mut self, now: Time) {
        if let Some(nic) = self.vm.as_mut().map(Vm::function_mut)
            && nic.debugger().cuts_link() != self.is_cut
        {
            self.is_cut = !self.is_cut;
            self.handshake.restart(!self.is_cut);
            set_link(nic, self.handshake.link(), now);
        }
    }
}

impl Node for AdapterNode {
    fn has_frames(&self, _: PortId) -> bool {
        self.vm().is_some_and(|vm| vm.nic().has_frames())
    }

    fn transmit(&mut self, _: PortId, now: Time) -> Option<Frame> {
        let nic = self.vm.as_mut()?.function_mut();
        nic.has_frames().then(|| nic.transmit(now))?
    }

    fn can_receive(&self, _: PortId) -> bool {
        self.vm().is_none_or(|vm| vm.nic().can_receive())
    }

    fn receive(&mut self, _: PortId, frame: Frame, now: Time) {
        if let Some(vm) = self.vm.as_mut().filter(|_| self.handshake.admits(&frame)) {
            vm.function_mut().receive(&frame, now);
        }
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        Some(self.handshake.ours())
    }

    fn hear(&mut self, _: PortId, theirs: Option<Announcement>, now: Time) {
        self.handshake.hear(theirs, |link| {
            if let Some(vm) = &mut self.vm {
                set_link(vm.function_mut(), link, now);
            }
        });
    }

    fn service(&mut self, now: Time) {
        let Some(vm) = &mut self.vm else { return };
        vm.function_mut().service(now);
        if let Err(reason) = vm.send_writes(&self.poller) {
            self.disconnect(reason);
            self.accept(now);
        }
        self.follow_cut(now);
        // One look follows any activity, and more follow while a queue may be about to stall.
        self.next_stall_check = match self.next_stall_check {
            Some(time) if time > now => Some(time),
            Some(_) => self.look_for_stalls(now).then_some(now + STALL_CHECK),
            None => Some(now + STALL_CHECK),
        };
    }

    fn deadline(&self) -> Option<Time> {
        let timers = self.vm()?.nic().deadline();
        timers.into_iter().chain(self.next_stall_check).min()
    }
}
