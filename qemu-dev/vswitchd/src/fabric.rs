// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The switch with its ports, and the turn in which frames move between them.

use std::mem;
use std::path::PathBuf;

use anyhow::{bail, ensure, Context, Result};
use cnuas_management::RunDir;
use cnuas_switch::{PortId, Switch};
use cnuas_wire::{MacAddr, Time};

use crate::poller::Poller;
use crate::port::Port;

/// The most batches that a port sends in a turn. Sockets and interrupts wait for the turn's end.
const ROUNDS: usize = 16;

pub struct Fabric {
    dir: RunDir,
    switch: Switch,
    /// In the order of their numbers.
    ports: Vec<Port>,
}

impl Fabric {
    pub fn new(poller: &Poller, dir: &RunDir, count: u8) -> Result<Self> {
        let ports = (0..count).map(|port| Port::new(poller, dir, PortId(port), None));
        Ok(Self {
            dir: dir.clone(),
            switch: Switch::new(count),
            ports: ports.collect::<Result<_>>()?,
        })
    }

    pub fn switch(&self) -> &Switch {
        &self.switch
    }

    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    pub fn accept(&mut self, poller: &Poller, id: PortId) {
        if let Some(port) = self.ports.get_mut(id.index()) {
            port.accept(poller, &mut self.switch);
        }
    }

    pub fn serve(&mut self, poller: &Poller, id: PortId, now: Time) {
        if let Some(port) = self.ports.get_mut(id.index()) {
            port.serve(poller, &mut self.switch, now);
        }
    }

    /// Moves frames until none is left or the turn is used up. Timers run last, so that an
    /// acknowledgement which only waited for this thread is not taken for lost.
    pub fn turn(&mut self, poller: &Poller, now: Time) {
        // Linux reports room only once a socket is three quarters empty. Look for ourselves before
        // a peer that is merely slow is taken for stalled.
        if self.switch.deadline().is_some_and(|time| time <= now) {
            for port in self.ports.iter_mut().filter(|port| port.mac().is_none()) {
                port.serve(poller, &mut self.switch, now);
            }
        }
        self.deliver(poller, now);
        for _ in 0..ROUNDS {
            if !self.round(poller, now) {
                break;
            }
        }
        for port in &mut self.ports {
            port.end_turn(now);
        }
        self.switch.service(now);
    }

    /// Whether another turn should follow at once.
    pub fn has_work(&self) -> bool {
        self.ports.iter().any(|port| port.can_send(&self.switch))
    }

    /// When a turn is due even if nothing happens.
    pub fn deadline(&self) -> Option<Time> {
        let adapters = self
            .ports
            .iter()
            .filter_map(|port| port.vm()?.nic().deadline());
        adapters.chain(self.switch.deadline()).min()
    }

    /// Puts an adapter on a free port, and returns the path of its socket.
    pub fn attach(&mut self, poller: &Poller, id: PortId, mac: MacAddr) -> Result<PathBuf> {
        let port = self.port(id)?;
        ensure!(port.mac().is_none(), "{id} already holds an adapter");
        ensure!(!port.is_up(), "a peer is connected to the socket of {id}");
        ensure!(mac.is_unicast(), "{mac} is not a unicast address");
        if let Some(other) = self.ports.iter().find(|port| port.mac() == Some(mac)) {
            bail!(
                "the adapter on {} already has the address {mac}",
                other.id()
            );
        }
        self.replace(Port::new(poller, &self.dir, id, Some(mac))?);
        log::info!("{id}: attached the adapter {mac}");
        Ok(self.dir.nic_socket(id.0))
    }

    /// Removes a port's adapter.
    pub fn detach(&mut self, poller: &Poller, id: PortId) -> Result<()> {
        let mac = self.port(id)?.mac();
        let mac = mac.with_context(|| format!("{id} holds no adapter"))?;
        self.replace(Port::new(poller, &self.dir, id, None)?);
        log::info!("{id}: detached the adapter {mac}");
        Ok(())
    }

    /// Lets each port send a batch. Returns whether any had something to do.
    fn round(&mut self, poller: &Poller, now: Time) -> bool {
        let mut worked = false;
        for index in 0..self.ports.len() {
            let port = self.ports.get_mut(index);
            if let Some(port) = port.filter(|port| port.can_send(&self.switch)) {
                port.send_batch(poller, &mut self.switch, now);
                self.deliver(poller, now);
                worked = true;
            }
        }
        worked
    }

    fn deliver(&mut self, poller: &Poller, now: Time) {
        for port in &mut self.ports {
            port.deliver(poller, &mut self.switch, now);
        }
    }

    fn port(&self, id: PortId) -> Result<&Port> {
        let last = self.ports.len() - 1;
        let port = self.ports.get(id.index());
        port.with_context(|| format!("there is no {id}: the ports are 0 to {last}"))
    }

    fn replace(&mut self, new: Port) {
        if let Some(port) = self.ports.get_mut(new.id().index()) {
            mem::replace(port, new).disconnect(&mut self.switch, "the adapter was detached");
        }
    }
}

#[cfg(test)]
mod tests {
    use cnuas_switch::{DropReason, STALL_TIMEOUT};
    use rustix::io::{read, write};
    use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

    use super::*;

    #[test]
    fn a_peer_that_reads_one_frame_in_time_has_not_stalled() {
        let folder = tempfile::tempdir().unwrap();
        let dir = RunDir::new(folder.path());
        let poller = Poller::new().unwrap();
        let mut fabric = Fabric::new(&poller, &dir, 2).unwrap();
        let [sender, reader] = [0, 1].map(|port| {
            let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
            let address = SocketAddrUnix::new(dir.port_socket(port)).unwrap();
            net::connect(&socket, &address).unwrap();
            fabric.accept(&poller, PortId(port));
            socket
        });
        let message = [&[1, 1, 0, 0][..], &[0xff; 6], &[2; 54]].concat();
        let mut now = Time::ZERO;
        while fabric.switch.can_receive(PortId(0)) {
            write(&sender, &message).unwrap();
            fabric.serve(&poller, PortId(0), now);
            fabric.turn(&poller, now);
        }
        assert!(!fabric.has_work());

        for reads in [true, true, true, false] {
            if reads {
                read(&reader, &mut [0; 64]).unwrap();
            }
            now += STALL_TIMEOUT;
            assert_eq!(fabric.deadline(), Some(now));
            fabric.turn(&poller, now);
            let lost = fabric.switch.counters(PortId(1)).drops(DropReason::Stalled);
            assert_eq!(lost == 0, reads);
        }
    }
}
