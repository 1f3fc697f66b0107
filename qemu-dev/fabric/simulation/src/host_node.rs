// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A simulated host as a node of the engine.

use cnuas_engine::{AdapterHandshake, Announcement, Node};
use cnuas_hosts::set_link;
use cnuas_switch::PortId;
use cnuas_wire::{Frame, Time};

use crate::verbs::Verbs;

/// Changes each frame that a host's adapter sends, before the switch gets it.
pub type FrameFilter = Box<dyn FnMut(Frame) -> Frame>;

pub(crate) struct HostNode {
    pub verbs: Verbs,
    pub filter: Option<FrameFilter>,
    handshake: AdapterHandshake,
}

impl HostNode {
    pub fn new(verbs: Verbs) -> Self {
        Self {
            verbs,
            filter: None,
            handshake: AdapterHandshake::new(None),
        }
    }
}

impl Node for HostNode {
    fn has_frames(&self, _: PortId) -> bool {
        self.verbs.driver.nic.has_frames()
    }

    fn transmit(&mut self, _: PortId, now: Time) -> Option<Frame> {
        let nic = &mut self.verbs.driver.nic;
        let frame = nic.has_frames().then(|| nic.transmit(now))??;
        Some(match &mut self.filter {
            Some(filter) => filter(frame),
            None => frame,
        })
    }

    fn can_receive(&self, _: PortId) -> bool {
        self.verbs.driver.nic.can_receive()
    }

    fn receive(&mut self, _: PortId, frame: Frame, now: Time) {
        if self.handshake.admits(&frame) {
            self.verbs.driver.nic.receive(&frame, now);
        }
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        Some(self.handshake.ours())
    }

    fn hear(&mut self, _: PortId, theirs: Option<Announcement>, now: Time) {
        let nic = &mut self.verbs.driver.nic;
        self.handshake.hear(theirs, |link| set_link(nic, link, now));
    }

    fn service(&mut self, now: Time) {
        self.verbs.driver.nic.service(now);
    }

    fn deadline(&self) -> Option<Time> {
        self.verbs.driver.nic.deadline()
    }
}
