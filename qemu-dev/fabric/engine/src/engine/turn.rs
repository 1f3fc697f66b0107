// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The turn loop.
//!
//! A turn has three steps, and time stands still throughout:
//!
//! 1. Look at the nodes that were woken or whose deadline has come, and pass on their announcements.
//! 2. Move frames. In each round, every ready sender moves one batch, which the switches deliver
//!    before the next sender starts. A node that becomes ready meanwhile, say with an ACK, joins the
//!    same round.
//! 3. Service each node that was involved. Timers run last, so that an acknowledgement which only
//!    waited for this thread is not taken for lost.
//!
//! The private methods that return `Option<()>` do so only to give up on a node or channel that has
//! been removed.

use std::mem;

use cnuas_switch::PortId;
use cnuas_wire::Time;

use super::{Channel, ChannelId, ChannelKind, ChannelState, Engine, NodeId, NodePort};
use crate::batch::Batch;

impl Engine {
    /// Moves frames until none is left or the [rounds](Self::rounds) are used up, and then runs the
    /// timers. Returns how many frames the senders have sent, not counting those of switches.
    pub fn turn(&mut self, now: Time) -> usize {
        self.wake_due_nodes(now);
        self.review_woken(now);

        let mut frames = 0;
        self.deliver(now);
        for _ in 0..self.rounds {
            if self.senders.is_empty() {
                break;
            }
            while let Some(id) = self.senders.pop_front() {
                frames += self.send_batch(id, now).unwrap_or(0);
            }
            mem::swap(&mut self.senders, &mut self.next_senders);
            self.round += 1;
        }

        // A node that hears of a link change in this step is serviced again, for its interrupt.
        while let Some(id) = self.involved.pop_front() {
            self.service(id, now);
            self.review_woken(now);
        }
        frames
    }

    /// Whether another turn should follow at once.
    pub fn has_work(&self) -> bool {
        !(self.senders.is_empty() && self.deliveries.is_empty() && self.woken.is_empty())
    }

    /// When a turn is due, even if nothing happens.
    pub fn deadline(&self) -> Option<Time> {
        self.timers.earliest()
    }

    /// Takes in the changes of woken nodes without a turn: handshakes run, but no frame moves and no
    /// timer runs. Afterwards [`Self::has_work`] is true only if a frame can move.
    pub fn refresh(&mut self, now: Time) {
        while let Some(id) = self.woken.pop_front() {
            self.review(id, now);
            self.update_timer(id);
        }
    }

    /// For tests: checks every node and link, and describes any work that the ready lists or the
    /// timers have missed. The caller is about to sleep, so [`Self::has_work`] must be false.
    pub fn find_missed_work(&self) -> Option<String> {
        let mut channels = self.channels.iter().map(|(_, channel)| channel);
        let frame = channels.find_map(|it| {
            let is_stale = self.node(it.from.node)?.announcement(it.from.port) != *it.announced;
            (is_stale || self.state_of(it)? == ChannelState::Ready)
                .then(|| format!("{:?} has something for {:?}", it.from, it.to))
        });
        frame.or_else(|| {
            let mut nodes = self.nodes.iter();
            let (id, _) = nodes.find(|(_, entry)| entry.has_wrong_deadline())?;
            Some(format!("the deadline of node {id} has changed"))
        })
    }

    /// Looks at each node whose deadline has come. If such a node has frames for a full port, that
    /// port gets a last chance to find room.
    fn wake_due_nodes(&mut self, now: Time) {
        let mut next = self.next_to_run(0, now);
        while let Some(id) = next {
            next = self.next_to_run(id.0 + 1, now);
            if self.run_timed_node(id, next, now).is_some() {
                continue;
            }
            self.wake(id);
            if let Some(node) = self.node_mut(id) {
                node.set_time(now);
            }
            self.for_ready_ports(id, |engine, end| {
                engine.look_for_room(end);
                engine.schedule_port(end)
            });
        }
    }

    pub(super) fn look_for_room(&mut self, sender: NodePort) -> Option<()> {
        let channel = self.channels.get(self.output(sender)?)?;
        let to = (channel.state == ChannelState::Blocked).then_some(channel.to)?;
        self.node_mut(to.node)?.look_for_room(to.port);
        self.wake(to.node);
        Some(())
    }

    /// Reviews the woken nodes, and those that their announcements wake in turn.
    #[inline]
    fn review_woken(&mut self, now: Time) {
        while let Some(id) = self.woken.pop_front() {
            self.review(id, now);
        }
    }

    /// Finds out what a woken node announces and can do.
    fn review(&mut self, id: NodeId, now: Time) -> Option<()> {
        let entry = self.nodes.get_mut(id.0)?;
        entry.is_woken = false;
        entry.node.set_time(now);
        self.involve(id);
        self.announce_changes(id, now);
        self.for_ready_ports(id, Self::schedule_port)
    }

    /// Gives a sender its batch, and delivers the frames. Returns their number, or zero for a trunk.
    fn send_batch(&mut self, id: ChannelId, now: Time) -> Option<usize> {
        let channel = self.channels.get_mut(id)?;
        channel.last_round = self.round;
        let is_source = channel.kind == ChannelKind::Source;
        self.batches += 1;
        let frames = self.move_frames(id, now)?;
        self.deliver(now);
        // Whether the sender can go on is known only now, when the deliveries have made room.
        self.reschedule(id);
        Some(if is_source { frames } else { 0 })
    }

    #[inline]
    fn deliver(&mut self, now: Time) {
        while let Some(id) = self.deliveries.pop_front() {
            self.move_frames(id, now);
            self.reschedule(id);
        }
    }

    /// Moves as many frames along a channel as its kind and its receiver allow, and returns their
    /// number. Then schedules the channels that this has made ready.
    fn move_frames(&mut self, id: ChannelId, now: Time) -> Option<usize> {
        let &Channel {
            from,
            to,
            kind,
            reverse,
            ..
        } = self.channels.get(id)?;
        if self.channels.get(reverse)?.may_be_timed
            && let Some(frames) = self.hand_over(from, to, now)
        {
            self.follow_up(from.node);
            return Some(frames);
        }
        let (mut batch, mut frames, mut has_run_dry) = (Batch::default(), 0, false);
        // A cable may join two ports of one switch. There is then no separate receiver.
        let (sender, mut receiver) = if from.node == to.node {
            (self.node_mut(from.node)?, None)
        } else {
            let (sender, receiver) = self.nodes.get2_mut(from.node.0, to.node.0)?;
            (&mut *sender.node, Some(&mut *receiver.node))
        };
        while batch.has_room() && receiver.as_deref().unwrap_or(sender).can_receive(to.port) {
            let Some(frame) = sender.transmit(from.port, now) else {
                has_run_dry = true;
                break;
            };
            if kind != ChannelKind::Delivery {
                batch.add(frame.len());
            }
            let receiver = receiver.as_deref_mut().unwrap_or(sender);
            receiver.receive(to.port, frame, now);
            frames += 1;
        }
        if frames > 0 || has_run_dry {
            self.channels.get_mut(id)?.last_batch = self.batches;
        }
        if has_run_dry && kind == ChannelKind::Source {
            // A socket stops at an announcement.
            self.announce(id, now);
            self.review_woken(now);
        }
        self.follow_up(to.node);
        self.follow_up(from.node);
        Some(frames)
    }

    /// Schedules what a node can do after it has sent or received, and has it serviced.
    #[inline]
    pub(super) fn follow_up(&mut self, node: NodeId) {
        self.involve(node);
        self.for_ready_ports(node, Self::schedule_port);
    }

    pub(super) fn service(&mut self, id: NodeId, now: Time) -> Option<()> {
        let entry = self.nodes.get_mut(id.0)?;
        entry.is_involved = false;
        entry.node.service(now);
        self.pass_on_losses(id);
        self.announce_changes(id, now);
        self.for_ready_ports(id, Self::schedule_port);
        self.update_timer(id)
    }

    /// Has a node serviced at the end of the turn.
    #[inline]
    fn involve(&mut self, id: NodeId) {
        if let Some(entry) = self.nodes.get_mut(id.0)
            && !mem::replace(&mut entry.is_involved, true)
        {
            self.involved.push_back(id);
        }
    }

    fn update_timer(&mut self, id: NodeId) -> Option<()> {
        let entry = self.nodes.get_mut(id.0)?;
        entry.deadline = entry.node.deadline();
        self.timers.set(id.0, entry.deadline);
        Some(())
    }

    /// Calls `visit` for the ports that a switch reports as ready, or for all ports of another node.
    #[inline]
    pub(super) fn for_ready_ports(
        &mut self,
        node: NodeId,
        visit: impl Fn(&mut Self, NodePort) -> Option<()>,
    ) -> Option<()> {
        if self.nodes.get(node.0)?.is_switch {
            while let Some(port) = self.node_mut(node)?.next_ready_port() {
                visit(self, NodePort { node, port });
            }
        } else {
            for port in self.ports(node) {
                visit(self, NodePort { node, port });
            }
        }
        Some(())
    }

    #[inline]
    fn ports(&self, node: NodeId) -> impl Iterator<Item = PortId> + use<> {
        (0..self.port_count(node)).map_while(|number| number.try_into().ok().map(PortId))
    }

    /// Schedules the channel that leaves a port, and the one that waits for room at it.
    #[inline]
    pub(super) fn schedule_port(&mut self, end: NodePort) -> Option<()> {
        let output = self.output(end)?;
        self.schedule(output);
        let input = self.channels.get(output)?.reverse;
        if self.channels.get(input)?.state == ChannelState::Blocked {
            self.schedule(input);
        }
        Some(())
    }

    /// Puts a channel in a ready list if it can move a frame, and is not there already.
    #[inline]
    pub(super) fn schedule(&mut self, id: ChannelId) -> Option<()> {
        match self.channels.get(id)?.state {
            ChannelState::Ready => Some(()),
            ChannelState::Idle | ChannelState::Blocked => self.reschedule(id),
        }
    }

    /// Does the same for a channel that is in no list.
    fn reschedule(&mut self, id: ChannelId) -> Option<()> {
        let state = self.state_of(self.channels.get(id)?)?;
        let channel = self.channels.get_mut(id)?;
        channel.state = state;
        if state == ChannelState::Ready {
            let list = match channel.kind {
                ChannelKind::Delivery => &mut self.deliveries,
                ChannelKind::Trunk if channel.last_batch != self.batches => &mut self.deliveries,
                _ if channel.last_round == self.round => &mut self.next_senders,
                _ => &mut self.senders,
            };
            list.push_back(id);
        }
        Some(())
    }

    /// Asks both ends what a channel can do.
    #[inline]
    fn state_of(&self, Channel { from, to, .. }: &Channel) -> Option<ChannelState> {
        Some(if !self.node(from.node)?.has_frames(from.port) {
            ChannelState::Idle
        } else if self.node(to.node)?.can_receive(to.port) {
            ChannelState::Ready
        } else {
            ChannelState::Blocked
        })
    }

    /// Passes on each announcement of a node that has changed.
    fn announce_changes(&mut self, node: NodeId, now: Time) -> Option<()> {
        let announce =
            |engine: &mut Self, port| engine.announce(engine.output(NodePort { node, port })?, now);
        if self.nodes.get(node.0)?.is_switch {
            while let Some(port) = self.node_mut(node)?.next_changed_port() {
                announce(self, port);
            }
        } else {
            for port in self.ports(node) {
                announce(self, port);
            }
        }
        Some(())
    }

    /// Tells a channel's receiver what its sender announces, unless the receiver knows.
    pub(super) fn announce(&mut self, id: ChannelId, now: Time) -> Option<()> {
        let channel = self.channels.get_mut(id)?;
        let (from, to) = (channel.from, channel.to);
        let announcement = self.nodes.get(from.node.0)?.node.announcement(from.port);
        if announcement != *channel.announced {
            *channel.announced = announcement;
            channel.may_be_timed = announcement.is_some_and(|it| it.shaping.is_some());
            self.link_changes += 1;
            self.node_mut(to.node)?.hear(to.port, announcement, now);
            self.wake(to.node);
        }
        Some(())
    }

    /// Has the other end of each link count the frames that a node has lost.
    pub(super) fn pass_on_losses(&mut self, node: NodeId) -> Option<()> {
        if self.nodes.get(node.0)?.is_switch {
            return Some(());
        }
        for port in self.ports(node) {
            while let Some(reason) = self.node_mut(node)?.take_loss(port) {
                let to = self.channels.get(self.output(NodePort { node, port })?)?.to;
                self.node_mut(to.node)?.count_loss(to.port, reason);
            }
        }
        Some(())
    }
}
