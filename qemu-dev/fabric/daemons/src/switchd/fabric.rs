// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The daemon's switches in one engine, and what is attached to their ports.

use std::mem;
use std::path::Path;

use anyhow::{bail, ensure, Context, Result};
use cnuas_engine::{Engine, Handle, ManagedSwitch, NodePort, SwitchNode};
use cnuas_management_protocol::RunDir;
use cnuas_scenario::Scenario;
use cnuas_switch::{PortId, Switch, SwitchIdentity};
use cnuas_wire::Time;
use rustix::net::SocketType;

use super::adapter_thread::AdapterThread;
use super::attachment::{open_tap, Attachment, PeerNode, PortAddress, DETACHED};
use super::capture::Captures;
use super::gpus::Gpus;
use super::scenario::LiveScenario;
use crate::adapter_node::AdapterNode;
use crate::event_loop::LoopSettings;
use crate::link::{Dialer, Framing, PeerOrigin, SocketNode};
use crate::listener::Listener;
use crate::poller::{Poller, Source};

/// What the command line says about one switch.
pub struct SwitchConfig {
    pub dir: RunDir,
    pub ports: u8,
    /// The ports of the CnuasLink switch that joins its GPUs.
    pub link_ports: u8,
    pub identity: SwitchIdentity,
}

/// A port's attachment, and the node that carries it out.
pub struct AttachedPort {
    pub attachment: Attachment,
    pub peer: PeerNode,
}

/// A switch with all that the daemon keeps for it.
pub struct HostedSwitch {
    pub dir: RunDir,
    pub poller: Poller,
    pub nodes: ManagedSwitch,
    pub captures: Captures,
    pub gpus: Gpus,
    /// In the order of their numbers.
    ports: Vec<AttachedPort>,
}

impl HostedSwitch {
    pub fn switch(&self) -> &Handle<SwitchNode> {
        &self.nodes.switch
    }

    pub fn ports(&self) -> impl ExactSizeIterator<Item = (PortId, &AttachedPort)> {
        (0..=u8::MAX).map(PortId).zip(&self.ports)
    }

    pub fn port(&self, id: PortId) -> Result<&AttachedPort> {
        let last = self.ports.len() - 1;
        let port = self.ports.get(id.index());
        port.with_context(|| format!("there is no {id}: the ports are 0 to {last}"))
    }

    fn socket_node(&self, id: PortId, origin: PeerOrigin) -> SocketNode {
        let name = self.poller.name(id).to_string();
        SocketNode::new(&self.poller, Source::Peer(id), name, origin)
    }

    /// Makes the node that listens at a port's own socket.
    fn listening_node(&self, id: PortId, framing: Framing) -> Result<SocketNode> {
        let (source, path) = (Source::PortListener(id), self.dir.port_socket(id.0));
        let listener = Listener::new(&self.poller, source, &path, SocketType::SEQPACKET)?;
        Ok(self.socket_node(id, PeerOrigin::Listener(listener, framing)))
    }
}

pub struct Fabric {
    /// This field comes first so that it is dropped first: that ends the adapters' threads, which
    /// dropping `switches` waits for.
    pub engine: Engine,
    pub switches: Vec<HostedSwitch>,
    /// Present in a lab that has routes, simulated hosts or scheduled changes.
    pub scenario: Option<LiveScenario>,
    /// The settings for the adapters' threads, if each built-in adapter gets one.
    thread_settings: Option<LoopSettings>,
    /// The near ends of the internal cables whose far ends are taken.
    waiting_cables: Vec<PortAddress>,
}

impl Fabric {
    /// Makes the switches, with a listening socket at each port.
    pub fn new(
        poller: &Poller,
        configs: Vec<SwitchConfig>,
        thread_settings: Option<LoopSettings>,
    ) -> Result<Self> {
        let (mut engine, mut switches, now) = (Engine::default(), Vec::new(), Time::ZERO);
        let is_alone = configs.len() == 1;
        for (number, config) in (0..).zip(configs) {
            let log_prefix = match is_alone {
                true => String::new(),
                false => format!("{}: ", config.identity.name),
            };
            let switch = Switch::with_identity(config.ports, config.identity.clone());
            let poller = poller.for_switch(number, &log_prefix);
            let mut hosted = HostedSwitch {
                dir: config.dir,
                nodes: ManagedSwitch::add(&mut engine, switch, &log_prefix, now),
                captures: Captures::new(Source::Capture),
                gpus: Gpus::new(poller.clone(), config.identity, config.link_ports),
                poller,
                ports: Vec::new(),
            };
            for id in (0..config.ports).map(PortId) {
                let socket = engine.add(hosted.listening_node(id, Framing::Header)?);
                engine.connect(hosted.switch().port(id), socket.sole_port(), now);
                hosted.ports.push(AttachedPort {
                    attachment: Attachment::DEFAULT,
                    peer: PeerNode::Socket(socket),
                });
            }
            switches.push(hosted);
        }
        Ok(Self {
            engine,
            switches,
            scenario: None,
            thread_settings,
            waiting_cables: Vec::new(),
        })
    }

    /// Gives a lab's switches their controller, and puts its simulated hosts on their ports.
    pub fn run_scenario(&mut self, scenario: Scenario) -> Result<()> {
        let endpoints = scenario.topology.endpoints.iter().enumerate();
        for (index, endpoint) in endpoints.filter(|(_, it)| !it.is_guest) {
            let at = PortAddress {
                switch: endpoint.port.switch,
                port: PortId(endpoint.port.port),
            };
            let (_, port) = find(&mut self.switches, at).context("a host's port is missing")?;
            port.attachment = Attachment::Host(index);
            mem::replace(&mut port.peer, PeerNode::Host).remove(&mut self.engine, Time::ZERO);
        }
        self.scenario = Some(LiveScenario::new(
            scenario,
            &mut self.engine,
            &self.switches,
        ));
        Ok(())
    }

    /// When a turn is due, even if nothing happens.
    pub fn deadline(&self) -> Option<Time> {
        let change = self.scenario.as_ref().and_then(LiveScenario::deadline);
        self.engine.deadline().into_iter().chain(change).min()
    }

    /// Handles a connection that waits at a port's listening socket.
    pub fn accept(&mut self, at: PortAddress, now: Time) {
        match find(&mut self.switches, at).map(|(_, port)| &port.peer) {
            Some(PeerNode::Socket(socket)) => self.engine[socket].accept(now),
            Some(PeerNode::Adapter(adapter)) => self.engine[adapter].accept(now),
            Some(PeerNode::Thread(_) | PeerNode::Host | PeerNode::InternalCable { .. }) | None => {}
        }
    }

    /// Handles an event on the connection of a port's peer.
    pub fn serve(&mut self, at: PortAddress, now: Time) {
        if let Some((poller, port)) = find(&mut self.switches, at) {
            match &mut port.peer {
                PeerNode::Socket(socket) => self.engine[&*socket].serve(),
                PeerNode::Adapter(adapter) => self.engine[&*adapter].serve(now),
                PeerNode::Thread(thread) => thread.serve(&mut self.engine, poller),
                PeerNode::Host | PeerNode::InternalCable { .. } => {}
            }
        }
    }

    /// Runs the engine's turn, which may have freed a port that an internal cable waits for.
    pub fn turn(&mut self, now: Time) {
        self.engine.turn(now);
        if !self.waiting_cables.is_empty() {
            self.plug_in_waiting_cables(now);
        }
        self.update_routes(now);
    }

    /// Lets the controller, if there is one, answer what has happened to the links.
    #[inline]
    pub fn update_routes(&mut self, now: Time) {
        if let Some(scenario) = &mut self.scenario {
            scenario.update(&mut self.engine, &self.switches, now);
        }
    }

    /// Gives a free port something to hold. If this fails, nothing changes.
    pub fn attach(&mut self, at: PortAddress, new: Attachment, now: Time) -> Result<()> {
        let (id, port) = (at.port, self.hosted(at.switch)?.port(at.port)?);
        let old = &port.attachment;
        ensure!(old.is_default(), "{id} already holds {old}");
        ensure!(
            self.free_socket(at).is_some(),
            "a peer is connected to the socket of {id}"
        );
        self.replace(at, new, now)
    }

    /// Gives a port its socket back. If this fails, nothing changes.
    pub fn detach(&mut self, at: PortAddress, now: Time) -> Result<()> {
        let (id, port) = (at.port, self.hosted(at.switch)?.port(at.port)?);
        let is_host = matches!(port.attachment, Attachment::Host(_));
        ensure!(
            !is_host,
            "{id} belongs to a simulated host, which stays as long as its lab"
        );
        let is_free = port.attachment.is_default();
        ensure!(!is_free, "{id} holds no adapter, nor anything else");
        self.replace(at, Attachment::DEFAULT, now)
    }

    pub fn hosted(&self, switch: usize) -> Result<&HostedSwitch> {
        self.switches.get(switch).context("there is no such switch")
    }

    fn replace(&mut self, at: PortAddress, new: Attachment, now: Time) -> Result<()> {
        let port = self.hosted(at.switch)?.port(at.port)?;
        // A change between the two framings keeps the listener, whose path stays the same.
        let peer = match (&port.attachment, &new) {
            (Attachment::Socket(_), Attachment::Socket(_)) => None,
            _ => Some(self.make_peer(at, &new, now)?),
        };
        let own_end = self.switch_port(at);
        let (poller, port) = find(&mut self.switches, at).context("there is no such port")?;
        log::info!("{}: now holds {new}", poller.name(at.port));
        port.attachment = new;

        let Some(peer) = peer else {
            if let (PeerNode::Socket(socket), &Attachment::Socket(framing)) =
                (&port.peer, &port.attachment)
            {
                self.engine[socket].disconnect(DETACHED);
                self.engine[socket].set_framing(framing);
            }
            return Ok(());
        };
        let peer_end = peer.port();
        match mem::replace(&mut port.peer, peer) {
            PeerNode::InternalCable {
                far_end,
                is_plugged_in: true,
            } => drop(self.restore_socket(far_end, now)),
            old => old.remove(&mut self.engine, now),
        }
        self.waiting_cables.retain(|&waiting| waiting != at);
        match own_end.zip(peer_end) {
            Some((own_end, peer_end)) => self.engine.connect(own_end, peer_end, now),
            None => self.waiting_cables.push(at),
        }
        self.plug_in_waiting_cables(now);
        Ok(())
    }

    /// Makes what carries out an attachment, and leaves the port as it is.
    fn make_peer(&mut self, at: PortAddress, new: &Attachment, now: Time) -> Result<PeerNode> {
        if let Attachment::Cable(socket) = new
            && let Some(far_end) = self.port_with_socket(socket)
        {
            let is_plugged_in = false;
            return Ok(PeerNode::InternalCable {
                far_end,
                is_plugged_in,
            });
        }
        let (engine, id) = (&mut self.engine, at.port);
        let hosted = self
            .switches
            .get(at.switch)
            .context("there is no such switch")?;
        let socket = match *new {
            Attachment::Nic(identity) => {
                let (poller, path) = (&hosted.poller, hosted.dir.nic_socket(id.0));
                if let Some(settings) = self.thread_settings {
                    let thread =
                        AdapterThread::start(engine, poller, settings, id, &path, identity)?;
                    return Ok(PeerNode::Thread(thread));
                }
                let listener = AdapterNode::listen(poller, id, &path)?;
                let adapter = AdapterNode::new(poller, id, listener, identity, None);
                return Ok(PeerNode::Adapter(engine.add(adapter)));
            }
            Attachment::Host(_) => bail!("only a lab file can add a simulated host"),
            Attachment::Socket(framing) => hosted.listening_node(id, framing)?,
            Attachment::Cable(ref path) => {
                hosted.socket_node(id, PeerOrigin::Dialer(Dialer::new(path)?))
            }
            Attachment::Tap(ref name) => {
                let mut node = hosted.socket_node(id, PeerOrigin::Tap);
                node.connect(open_tap(name)?, now);
                node
            }
        };
        Ok(PeerNode::Socket(engine.add(socket)))
    }

    /// The port of this daemon whose socket has the path `socket`.
    fn port_with_socket(&self, socket: &Path) -> Option<PortAddress> {
        let mut switches = self.switches.iter().enumerate();
        let (switch, hosted) = switches.find(|(_, it)| socket.parent() == Some(it.dir.path()))?;
        let mut ports = hosted.ports().map(|(port, _)| port);
        let port = ports.find(|port| hosted.dir.port_socket(port.0) == socket)?;
        Some(PortAddress { switch, port })
    }

    fn plug_in_waiting_cables(&mut self, now: Time) {
        let mut waiting = mem::take(&mut self.waiting_cables);
        waiting.retain(|&near_end| self.plug_in(near_end, now).is_none());
        self.waiting_cables = waiting;
    }

    /// Links the two ends of an internal cable, if the far end is free. The far end keeps its socket,
    /// which refuses connections meanwhile.
    fn plug_in(&mut self, near_end: PortAddress, now: Time) -> Option<()> {
        let PeerNode::InternalCable { far_end, .. } = find(&mut self.switches, near_end)?.1.peer
        else {
            return None;
        };
        self.free_socket(far_end)?;
        self.reserve_socket(far_end, true)?;
        let ends = (self.switch_port(near_end)?, self.switch_port(far_end)?);
        self.engine.connect(ends.0, ends.1, now);
        find(&mut self.switches, near_end)?.1.peer = PeerNode::InternalCable {
            far_end,
            is_plugged_in: true,
        };
        Some(())
    }

    /// Links the far end of an internal cable to its own socket again.
    fn restore_socket(&mut self, at: PortAddress, now: Time) -> Option<()> {
        let socket = self.reserve_socket(at, false)?;
        self.engine.connect(self.switch_port(at)?, socket, now);
        Some(())
    }

    /// Says whether an internal cable has taken a port, and returns the port of its socket's node.
    fn reserve_socket(&mut self, at: PortAddress, is_reserved: bool) -> Option<NodePort> {
        let PeerNode::Socket(socket) = &find(&mut self.switches, at)?.1.peer else {
            return None;
        };
        self.engine[socket].set_reserved(is_reserved);
        Some(socket.sole_port())
    }

    /// The node of a port that holds only its socket, and has no peer.
    fn free_socket(&self, at: PortAddress) -> Option<&SocketNode> {
        let port = self.switches.get(at.switch)?.ports.get(at.port.index())?;
        match &port.peer {
            PeerNode::Socket(socket) if port.attachment.is_default() => {
                Some(&self.engine[socket]).filter(|socket| !socket.is_taken())
            }
            _ => None,
        }
    }

    fn switch_port(&self, at: PortAddress) -> Option<NodePort> {
        Some(self.switches.get(at.switch)?.switch().port(at.port))
    }
}

/// A port and its switch's poller. This is no method, so that the caller can still use the engine.
fn find(switches: &mut [HostedSwitch], at: PortAddress) -> Option<(&Poller, &mut AttachedPort)> {
    let hosted = switches.get_mut(at.switch)?;
    Some((&hosted.poller, hosted.ports.get_mut(at.port.index())?))
}

#[cfg(test)]
mod tests {
    use cnuas_switch::{DropReason, STALL_TIMEOUT};
    use rustix::io::{read, write};
    use rustix::net::{self, AddressFamily, SocketAddrUnix};

    use super::*;

    #[test]
    fn a_peer_that_reads_one_frame_in_time_has_not_stalled() {
        let folder = tempfile::tempdir().unwrap();
        let dir = RunDir::new(folder.path());
        let config = SwitchConfig {
            dir: dir.clone(),
            ports: 2,
            link_ports: 2,
            identity: SwitchIdentity::default(),
        };
        let mut fabric = Fabric::new(&Poller::new().unwrap(), vec![config], None).unwrap();
        let address = |port| PortAddress {
            switch: 0,
            port: PortId(port),
        };
        let [sender, reader] = [0, 1].map(|port| {
            let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
            let path = SocketAddrUnix::new(dir.port_socket(port)).unwrap();
            net::connect(&socket, &path).unwrap();
            fabric.accept(address(port), Time::ZERO);
            socket
        });
        fn switch(fabric: &Fabric) -> &Switch {
            &fabric.engine[fabric.switches[0].switch()]
        }
        let message = [&[1, 1, 0, 0][..], &[0xff; 6], &[2; 54]].concat();
        let mut now = Time::ZERO + STALL_TIMEOUT;
        fabric.turn(now);
        while switch(&fabric).can_receive(PortId(0)) {
            write(&sender, &message).unwrap();
            fabric.serve(address(0), now);
            fabric.turn(now);
        }
        assert!(!fabric.engine.has_work());

        for reads in [true, true, true, false] {
            if reads {
                read(&reader, &mut [0; 64]).unwrap();
            }
            now += STALL_TIMEOUT;
            assert_eq!(fabric.engine.deadline(), Some(now));
            fabric.turn(now);
            let counters = switch(&fabric).counters(PortId(1));
            assert_eq!(counters.drops(DropReason::Stalled) == 0, reads);
        }
    }
}
