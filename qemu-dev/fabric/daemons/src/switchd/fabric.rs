// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The switch with its ports, and the turn in which frames move between them.

use anyhow::{ensure, Context, Result};
use cnuas_management_protocol::RunDir;
use cnuas_switch::{Identity, PortId, Switch};
use cnuas_wire::Time;

use super::capture::Captures;
use super::holding::{open_tap, Holding};
use super::port::Port;
use crate::poller::Poller;

/// The most batches that a port sends in a turn. Sockets and interrupts wait for the turn's end.
const ROUNDS: usize = 16;

/// What is settled when a switch starts.
#[derive(Default)]
pub struct Build {
    pub ports: u8,
    pub identity: Identity,
    /// Whether each built-in adapter gets a thread of its own.
    pub adapter_threads: bool,
}

impl Build {
    pub fn with_ports(ports: u8) -> Self {
        Self {
            ports,
            ..Self::default()
        }
    }
}

pub struct Fabric {
    dir: RunDir,
    pub switch: Switch,
    pub captures: Captures,
    /// In the order of their numbers.
    ports: Vec<Port>,
}

impl Fabric {
    pub fn new(poller: &Poller, dir: &RunDir, build: Build) -> Result<Self> {
        let port = |port| Port::new(poller, dir, PortId(port), build.adapter_threads);
        let ports = (0..build.ports).map(port);
        Ok(Self {
            dir: dir.clone(),
            switch: Switch::with_identity(build.ports, build.identity),
            captures: Captures::default(),
            ports: ports.collect::<Result<_>>()?,
        })
    }

    pub fn dir(&self) -> &RunDir {
        &self.dir
    }

    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    pub fn port(&self, id: PortId) -> Result<&Port> {
        let last = self.ports.len() - 1;
        let port = self.ports.get(id.index());
        port.with_context(|| format!("there is no {id}: the ports are 0 to {last}"))
    }

    pub fn accept(&mut self, poller: &Poller, id: PortId, now: Time) {
        if let Some(port) = self.ports.get_mut(id.index()) {
            port.accept(poller, &mut self.switch, now);
        }
    }

    pub fn serve(&mut self, poller: &Poller, id: PortId, now: Time) {
        if let Some(port) = self.ports.get_mut(id.index()) {
            port.serve(poller, &mut self.switch, now);
        }
    }

    /// Moves frames until none is left or the turn is used up. Timers run last, so that an
    /// acknowledgement which only waited for this thread is not taken for lost.
    pub fn turn(&mut self, poller: &Poller, mut now: Time) {
        // Linux reports room only once a socket is three quarters empty. Look for ourselves before
        // a peer that is merely slow is taken for stalled.
        if self.switch.deadline().is_some_and(|time| time <= now) {
            self.ports.iter_mut().for_each(|port| port.retry(poller));
        }
        self.deliver(poller, now);
        for _ in 0..ROUNDS {
            if !self.round(poller, &mut now) {
                break;
            }
        }
        for port in &mut self.ports {
            port.end_turn(poller, &mut self.switch, now);
        }
        self.switch.service(now);
        if self.pass_on_link_changes(poller, now) {
            // An adapter's port event wants its interrupt.
            for port in &mut self.ports {
                port.end_turn(poller, &mut self.switch, now);
            }
        }
        self.captures.end_turn(poller, &mut self.switch);
    }

    /// Whether another turn should follow at once.
    pub fn has_work(&self) -> bool {
        let has_work = |port: &Port| port.can_send(&self.switch) || port.can_deliver(&self.switch);
        self.ports.iter().any(has_work)
    }

    /// When a turn is due even if nothing happens.
    pub fn deadline(&self) -> Option<Time> {
        let ports = self.ports.iter().filter_map(Port::deadline);
        ports.chain(self.switch.deadline()).min()
    }

    /// Gives a free port something to hold.
    pub fn attach(&mut self, poller: &Poller, id: PortId, new: Holding, now: Time) -> Result<()> {
        let port = self.port(id)?;
        let old = port.holding();
        ensure!(old.is_nothing(), "{id} already holds {old}");
        ensure!(
            !port.has_peer(),
            "a peer is connected to the socket of {id}"
        );
        self.replace(poller, id, new, now)
    }

    /// Gives a port its socket back.
    pub fn detach(&mut self, poller: &Poller, id: PortId, now: Time) -> Result<()> {
        let is_free = self.port(id)?.holding().is_nothing();
        ensure!(!is_free, "{id} holds no adapter, nor anything else");
        self.replace(poller, id, Holding::NOTHING, now)
    }

    fn replace(&mut self, poller: &Poller, id: PortId, new: Holding, now: Time) -> Result<()> {
        let tap = match &new {
            Holding::Tap(name) => Some(open_tap(name)?),
            _ => None,
        };
        if let Some(port) = self.ports.get_mut(id.index()) {
            port.hold(poller, &self.dir, new)?;
            port.disconnect(poller, &mut self.switch, "it was detached", now);
            log::info!("{id}: now holds {}", port.holding());
            if let Some(tap) = tap {
                port.connect(poller, &mut self.switch, tap, now);
            }
        }
        Ok(())
    }

    /// Lets each port send a batch. Returns whether any had something to do.
    fn round(&mut self, poller: &Poller, now: &mut Time) -> bool {
        let mut worked = false;
        for index in 0..self.ports.len() {
            let port = self.ports.get_mut(index);
            if let Some(port) = port.filter(|port| port.can_send(&self.switch)) {
                // Only a capture is worth a look at the clock for each batch.
                if self.captures.is_watching() {
                    *now = poller.now();
                }
                port.send_batch(poller, &mut self.switch, *now);
                self.deliver(poller, *now);
                worked = true;
            }
        }
        worked
    }

    /// A peer hears that its link is up before it gets that link's first frame.
    fn deliver(&mut self, poller: &Poller, now: Time) {
        self.pass_on_link_changes(poller, now);
        for port in &mut self.ports {
            port.deliver(poller, &mut self.switch, now);
        }
    }

    /// Returns whether there were any.
    #[inline]
    fn pass_on_link_changes(&mut self, poller: &Poller, now: Time) -> bool {
        let mut changed = false;
        while let Some((id, link)) = self.switch.next_link_change() {
            if let Some(port) = self.ports.get_mut(id.index()) {
                port.tell(poller, link, now);
            }
            changed = true;
        }
        changed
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
        let mut fabric = Fabric::new(&poller, &dir, Build::with_ports(2)).unwrap();
        let [sender, reader] = [0, 1].map(|port| {
            let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
            let address = SocketAddrUnix::new(dir.port_socket(port)).unwrap();
            net::connect(&socket, &address).unwrap();
            fabric.accept(&poller, PortId(port), Time::ZERO);
            socket
        });
        let message = [&[1, 1, 0, 0][..], &[0xff; 6], &[2; 54]].concat();
        let mut now = Time::ZERO + STALL_TIMEOUT;
        fabric.turn(&poller, now);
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
