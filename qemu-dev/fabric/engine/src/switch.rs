// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A switch as a node.

use std::ops::{Deref, DerefMut};

use cnuas_switch::{DropReason, FrameInFlight, PeerKind, PortId, Switch};
use cnuas_wire::{Frame, Time};

use crate::handshake::PortHandshake;
use crate::{Announcement, Engine, Handle, ManagerNode, Node};

/// A switch and the subnet manager on its management port, both in one engine.
pub struct ManagedSwitch {
    /// The switch.
    pub switch: Handle<SwitchNode>,
    /// Its subnet manager.
    pub manager: Handle<ManagerNode>,
}

impl ManagedSwitch {
    /// Adds `switch` and a new manager to `engine`, and links them. Each line that the switch logs
    /// starts with `log_prefix`.
    pub fn add(engine: &mut Engine, switch: Switch, log_prefix: &str, now: Time) -> Self {
        let switch = engine.add(SwitchNode::new(switch, log_prefix));
        let manager = engine.add(ManagerNode::default());
        engine.connect(switch.port(PortId::MANAGEMENT), manager.sole_port(), now);
        Self { switch, manager }
    }
}

/// A [`Switch`] with the handshakes of its ports.
pub struct SwitchNode {
    switch: Switch,
    ports: Vec<NodePortState>,
    /// How often an InfiniBand link has come or gone. The management port announces this number as
    /// its restarts, and each change of it makes the manager sweep.
    subnet_changes: u32,
    log_prefix: String,
}

#[derive(Clone, Default)]
struct NodePortState {
    handshake: PortHandshake,
    /// Whether the log last said that the link is up.
    is_logged_up: bool,
}

impl SwitchNode {
    /// A switch without a subnet manager. Each line that it logs starts with `log_prefix`.
    pub fn new(switch: Switch, log_prefix: &str) -> Self {
        Self {
            ports: vec![NodePortState::default(); switch.port_count()],
            switch,
            subnet_changes: 0,
            log_prefix: log_prefix.into(),
        }
    }

    /// What the other end of `port` last announced, even if the link is down.
    pub fn peer(&self, port: PortId) -> Option<Announcement> {
        self.ports.get(port.index())?.handshake.theirs
    }
}

impl Deref for SwitchNode {
    type Target = Switch;

    fn deref(&self) -> &Switch {
        &self.switch
    }
}

impl DerefMut for SwitchNode {
    fn deref_mut(&mut self) -> &mut Switch {
        &mut self.switch
    }
}

impl Node for SwitchNode {
    fn has_frames(&self, port: PortId) -> bool {
        self.switch.has_frames(port)
    }

    fn transmit(&mut self, port: PortId, now: Time) -> Option<Frame> {
        self.switch.transmit(port, now)
    }

    fn hand_over(&mut self, port: PortId, frames: &mut Vec<FrameInFlight>, now: Time) -> bool {
        self.switch.hand_over(port, frames, now)
    }

    fn take_over(&mut self, port: PortId, frames: &mut Vec<FrameInFlight>, now: Time) {
        self.switch.take_over(port, frames, now);
    }

    fn is_timed(&self) -> bool {
        self.switch.is_timed()
    }

    fn prefetch(&self, port: PortId) {
        self.switch.prefetch_ingress(port);
    }

    fn can_receive(&self, port: PortId) -> bool {
        // A link that is down must be read too. In a socket, the announcement that will bring the
        // link up may wait behind frames.
        self.switch.can_receive(port) || !self.switch.link(port).up
    }

    fn receive(&mut self, port: PortId, frame: Frame, now: Time) {
        self.switch.receive(port, frame, now);
    }

    fn announcement(&self, port: PortId) -> Option<Announcement> {
        if port == PortId::MANAGEMENT {
            return Some(Announcement {
                restarts: self.subnet_changes,
                ..Announcement::new(PeerKind::Switch)
            });
        }
        let handshake = &self.ports.get(port.index())?.handshake;
        Some(handshake.ours(self.switch.link(port)))
    }

    fn hear(&mut self, port: PortId, theirs: Option<Announcement>, now: Time) {
        if port == PortId::MANAGEMENT {
            let is_running = theirs.is_some_and(|manager| manager.enabled);
            self.switch.set_manager_running(is_running);
        } else if let Some(state) = self.ports.get_mut(port.index()) {
            state.handshake.hear(&mut self.switch, port, theirs, now);
        }
    }

    fn set_time(&mut self, now: Time) {
        self.switch.advance(now);
    }

    fn service(&mut self, now: Time) {
        self.switch.service(now);
    }

    fn deadline(&self) -> Option<Time> {
        self.switch.deadline()
    }

    fn count_loss(&mut self, port: PortId, reason: DropReason) {
        self.switch.count_drop(port, reason);
    }

    fn is_switch(&self) -> bool {
        true
    }

    fn next_ready_port(&mut self) -> Option<PortId> {
        self.switch.next_ready_port()
    }

    fn next_changed_port(&mut self) -> Option<PortId> {
        if self.switch.take_subnet_change() {
            self.subnet_changes = self.subnet_changes.wrapping_add(1);
            return Some(PortId::MANAGEMENT);
        }
        let (port, link) = self.switch.next_link_change()?;
        let (state, prefix) = (self.ports.get_mut(port.index())?, &self.log_prefix);
        state.handshake.note_change(link);
        match (state.is_logged_up, link.up) {
            (false, true) => log::info!("{prefix}{port}: link up, {:?}", link.layer),
            (true, false) => log::info!("{prefix}{port}: link down"),
            _ => {}
        }
        state.is_logged_up = link.up;
        Some(port)
    }
}
