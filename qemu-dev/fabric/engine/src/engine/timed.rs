// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Timed links, whose frames are handed over before they arrive.
//!
//! In a large simulation, most of the time goes on bringing nodes back into the cache. So a node
//! whose links are all timed does its whole turn in one visit, and a node that is handed frames for
//! later is not run until they arrive.

use std::mem;

use cnuas_wire::cache::prefetch;
use cnuas_wire::Time;

use super::{ChannelState, Engine, NodeEntry, NodeId, NodePort};

impl Engine {
    /// Runs a node whose deadline has come, hands over its frames and services it. Returns `None`
    /// if the node has an untimed link. The node `next` is the one that will run after it.
    #[inline]
    pub(super) fn run_timed_node(
        &mut self,
        id: NodeId,
        next: Option<NodeId>,
        now: Time,
    ) -> Option<()> {
        self.node(id).filter(|node| node.is_timed())?;
        next.and_then(|next| self.node(next))
            .into_iter()
            .for_each(prefetch);
        self.node_mut(id)?.set_time(now);
        self.for_ready_ports(id, Self::note_ready_port);
        let mut ports = mem::take(&mut self.ready_ports);
        for end in ports.drain(..) {
            if self.hand_over_at_once(end, now).is_none() {
                self.look_for_room(end);
            }
            self.schedule_port(end);
        }
        self.ready_ports = ports;
        self.service(id, now);
        Some(())
    }

    #[inline]
    fn note_ready_port(&mut self, end: NodePort) -> Option<()> {
        self.ready_ports.push(end);
        let to = self.channels.get(self.output(end)?)?.to;
        self.node(to.node)?.prefetch(to.port);
        Some(())
    }

    #[inline]
    fn hand_over_at_once(&mut self, from: NodePort, now: Time) -> Option<usize> {
        let channel = self.channels.get(self.output(from)?)?;
        let is_timed = self.channels.get(channel.reverse)?.may_be_timed;
        let is_ready =
            channel.state == ChannelState::Idle && self.node(from.node)?.has_frames(from.port);
        (is_timed && is_ready)
            .then_some(channel.to)
            .and_then(|to| self.hand_over(from, to, now))
    }

    /// Moves all frames that have started on a timed link, and returns their number. Returns `None`
    /// if the link is not timed, or its receiver has no room.
    #[inline]
    pub(super) fn hand_over(&mut self, from: NodePort, to: NodePort, now: Time) -> Option<usize> {
        self.node(to.node)?.can_receive(to.port).then_some(())?;
        let sender = &mut self.nodes.get_mut(from.node.0)?.node;
        sender
            .hand_over(from.port, &mut self.handed_over, now)
            .then_some(())?;
        let (frames, arrival) = (
            self.handed_over.len(),
            self.handed_over.first().map(|it| it.arrival),
        );
        let now = self.rest.map_or(now, |rest| rest.until);
        let receiver = self.nodes.get_mut(to.node.0)?;
        receiver.node.take_over(to.port, &mut self.handed_over, now);
        match arrival.filter(|&time| time > now && receiver.node.is_timed()) {
            Some(time) if receiver.deadline.is_some_and(|it| it <= time) => {}
            Some(time) => {
                receiver.deadline = Some(time);
                self.timers.set(to.node.0, Some(time));
            }
            None => self.follow_up(to.node),
        }
        Some(frames)
    }
}

impl NodeEntry {
    /// Whether the engine's copy of the deadline is wrong. That of a timed node may be early, since
    /// a frame that it has been handed may have to wait after its arrival.
    pub(super) fn has_wrong_deadline(&self) -> bool {
        let (real, known) = (self.node.deadline(), self.deadline);
        let is_early = known.is_some_and(|known| real.is_none_or(|real| known < real));
        real != known && !(is_early && self.node.is_timed())
    }
}
