// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A subnet manager as a node: the peer on a switch's management port.

use cnuas_ib_mad::Datagram;
use cnuas_ib_subnet_manager::SubnetManager;
use cnuas_switch::{PeerKind, PortId};
use cnuas_switch_settings::{Invalid, ManagerChange, ManagerSettings};
use cnuas_wire::{Frame, Time};

use crate::{Announcement, Node};

/// A [`SubnetManager`] that trades datagrams with its switch as frames.
pub struct ManagerNode(SubnetManager);

impl Default for ManagerNode {
    fn default() -> Self {
        Self(SubnetManager::new(ManagerSettings::default()))
    }
}

impl ManagerNode {
    /// The manager, for its settings and its report.
    pub fn manager(&self) -> &SubnetManager {
        &self.0
    }

    /// Replaces the manager's settings. If this fails, nothing changes.
    pub fn configure(&mut self, settings: ManagerSettings) -> Result<(), Invalid> {
        settings.check()?;
        self.0.configure(settings);
        Ok(())
    }

    /// Sets single values, and leaves the others. If this fails, nothing changes.
    pub fn change(&mut self, change: &ManagerChange) -> Result<(), Invalid> {
        let settings = change.apply(self.0.settings())?;
        if settings != *self.0.settings() {
            self.configure(settings)?;
        }
        if change.sweep {
            self.sweep();
        }
        Ok(())
    }

    /// Has the manager, if it is master, discover the subnet again and write every table.
    pub fn sweep(&mut self) {
        self.0.sweep();
    }
}

impl Node for ManagerNode {
    fn has_frames(&self, _: PortId) -> bool {
        self.0.has_datagrams()
    }

    fn transmit(&mut self, _: PortId, _: Time) -> Option<Frame> {
        self.0.transmit()?.frame()
    }

    fn receive(&mut self, _: PortId, frame: Frame, now: Time) {
        if let Some(datagram) = Datagram::parse(&frame) {
            self.0.receive(&datagram, now);
        }
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        Some(Announcement {
            enabled: self.0.is_running(),
            ..Announcement::new(PeerKind::BuiltIn)
        })
    }

    /// The switch announces anew whenever one of its InfiniBand links has come or gone.
    fn hear(&mut self, _: PortId, _: Option<Announcement>, _: Time) {
        self.0.link_changed();
    }

    fn service(&mut self, now: Time) {
        self.0.service(now);
    }

    fn deadline(&self) -> Option<Time> {
        self.0.deadline()
    }
}
