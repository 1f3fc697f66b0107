// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A plain bridge, which knows nothing of loop probes and floods every frame.

use std::collections::VecDeque;

use cnuas_engine::{Announcement, Node};
use cnuas_switch::{PeerKind, PortId};
use cnuas_wire::{Frame, Time};

/// The most frames that wait at one of the bridge's ports.
const QUEUE_FRAMES: usize = 48;

/// The frames that wait at each port.
pub struct PlainBridge(Vec<VecDeque<Frame>>);

impl PlainBridge {
    pub fn new(ports: usize) -> Self {
        Self(vec![VecDeque::new(); ports])
    }
}

impl Node for PlainBridge {
    fn has_frames(&self, port: PortId) -> bool {
        !self.0[port.index()].is_empty()
    }

    fn transmit(&mut self, port: PortId, _: Time) -> Option<Frame> {
        self.0[port.index()].pop_front()
    }

    fn can_receive(&self, _: PortId) -> bool {
        self.0.iter().all(|queue| queue.len() < QUEUE_FRAMES)
    }

    fn receive(&mut self, ingress: PortId, frame: Frame, _: Time) {
        for (port, queue) in self.0.iter_mut().enumerate() {
            if port != ingress.index() {
                queue.push_back(frame.clone());
            }
        }
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        Some(Announcement::new(PeerKind::Bare))
    }
}
