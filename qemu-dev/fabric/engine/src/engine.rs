// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The graph: adding, reaching and removing nodes, and linking their ports.

mod sides;
mod timed;
mod timers;
mod turn;

use std::any::Any;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use cnuas_switch::{FrameInFlight, PortId};
use cnuas_wire::Time;
use slab::Slab;

use self::sides::Rest;
pub use self::sides::Side;
use self::timers::Timers;
use crate::{Announcement, Node};

/// The most batches that a sender gets in one turn, unless [`Engine::rounds`] says otherwise.
pub const DEFAULT_ROUNDS: usize = 16;

/// The number of a node. The engine gives it to a new node once this one has been removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(usize);

/// One port of one node, which can be the end of one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodePort {
    node: NodeId,
    port: PortId,
}

/// The key to a node of type `T`: `engine[&handle]` is the node.
///
/// A handle cannot be copied, and [`Engine::remove`] consumes it. So in the engine that made it, a
/// handle always finds its node.
pub struct Handle<T>(NodeId, PhantomData<fn() -> T>);

impl<T> Handle<T> {
    /// The node's number, for [`Engine::wake`].
    pub fn id(&self) -> NodeId {
        self.0
    }

    /// One of the node's ports.
    pub fn port(&self, port: PortId) -> NodePort {
        NodePort { node: self.0, port }
    }

    /// The port of a node that has only one.
    pub fn sole_port(&self) -> NodePort {
        self.port(PortId(0))
    }
}

/// A node, and what the engine knows about it.
struct NodeEntry {
    node: Box<dyn Node>,
    is_switch: bool,
    /// The channel that leaves each port, by the port's number.
    outputs: Vec<Option<ChannelId>>,
    /// The node's deadline in [`Engine::timers`].
    deadline: Option<Time>,
    /// Whether the node is in [`Engine::woken`].
    is_woken: bool,
    /// Whether the node is in [`Engine::involved`].
    is_involved: bool,
    /// Set by [`Engine::divide_into_sides`].
    side: Option<Side>,
}

type ChannelId = usize;

/// One direction of a link. A channel holds no frames: they wait in the sender until the receiver
/// has room.
struct Channel {
    from: NodePort,
    to: NodePort,
    /// The link's other direction.
    reverse: ChannelId,
    kind: ChannelKind,
    state: ChannelState,
    /// What the receiver last heard from the sender. It is large and seldom read, hence the box.
    announced: Box<Option<Announcement>>,
    /// Whether that announcement allows a timed link.
    may_be_timed: bool,
    /// The value of [`Engine::batches`] when the channel last moved a frame.
    last_batch: u64,
    /// The value of [`Engine::round`] when the channel last had its place in a round.
    last_round: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ChannelKind {
    /// From a node that is no switch. It moves one batch in each round.
    Source,
    /// From a switch to a node that is no switch. It moves all that it can, after each batch.
    Delivery,
    /// From a switch to a switch. It moves one batch after each batch of a source, and what is left
    /// in later rounds. That limit ends the turn even while frames circle in a loop of switches.
    Trunk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ChannelState {
    /// The sender has no frame.
    Idle,
    /// The sender has a frame, and the receiver has no room.
    Blocked,
    /// The channel is in one of the ready lists, or is moving frames.
    Ready,
}

/// Nodes, the links between them, and the lists of what is to be done.
pub struct Engine {
    /// The most batches that a sender gets in one turn. Outside events and interrupts wait for the
    /// turn's end, so more rounds favour throughput, and fewer favour latency.
    pub rounds: usize,
    nodes: Slab<NodeEntry>,
    channels: Slab<Channel>,
    /// The ready channels that get a batch in this round, or between turns in the coming one.
    senders: VecDeque<ChannelId>,
    /// The ready channels that have had their batch in this round. Empty between rounds.
    next_senders: VecDeque<ChannelId>,
    /// The ready channels from switches, which go before the next batch of any sender.
    deliveries: VecDeque<ChannelId>,
    /// The nodes that may have changed in any way since the engine last looked.
    woken: VecDeque<NodeId>,
    /// The nodes to service at the end of the turn.
    involved: VecDeque<NodeId>,
    timers: Timers,
    /// A count of the senders' batches, which only rises.
    batches: u64,
    /// The number of this round, or between turns of the coming one. It only rises.
    round: u64,
    /// The frames on their way from one end of a timed link to the other. Empty between calls.
    handed_over: Vec<FrameInFlight>,
    /// The ready ports of the timed node that is being run. Empty between calls.
    ready_ports: Vec<NodePort>,
    /// Present during a turn of only one side.
    rest: Option<Rest>,
    link_changes: u64,
}

impl Default for Engine {
    fn default() -> Self {
        Self {
            rounds: DEFAULT_ROUNDS,
            nodes: Slab::new(),
            channels: Slab::new(),
            senders: VecDeque::new(),
            next_senders: VecDeque::new(),
            deliveries: VecDeque::new(),
            woken: VecDeque::new(),
            involved: VecDeque::new(),
            timers: Timers::default(),
            batches: 0,
            round: 1,
            handed_over: Vec::new(),
            ready_ports: Vec::new(),
            rest: None,
            link_changes: 0,
        }
    }
}

impl Engine {
    /// Adds a node that has no link yet. The next turn services it.
    pub fn add<T: Node>(&mut self, node: T) -> Handle<T> {
        let id = NodeId(self.nodes.insert(NodeEntry {
            is_switch: node.is_switch(),
            node: Box::new(node),
            outputs: Vec::new(),
            deadline: None,
            is_woken: false,
            is_involved: false,
            side: None,
        }));
        self.wake(id);
        Handle(id, PhantomData)
    }

    /// Removes a node's links, and drops the node.
    pub fn remove<T>(&mut self, handle: Handle<T>, now: Time) {
        let id = handle.id();
        self.pass_on_losses(id);
        for number in (0..=u8::MAX).take(self.port_count(id)) {
            self.disconnect(handle.port(PortId(number)), now);
        }
        self.woken.retain(|&other| other != id);
        self.involved.retain(|&other| other != id);
        self.nodes.try_remove(id.0);
        self.timers.set(id.0, None);
    }

    /// Links two different ports, in place of any links that they had, and runs their handshake.
    pub fn connect(&mut self, one: NodePort, other: NodePort, now: Time) {
        self.disconnect(one, now);
        self.disconnect(other, now);
        let (Some(there), Some(back)) = (self.open(one, other), self.open(other, one)) else {
            return;
        };
        for (id, reverse) in [(there, back), (back, there)] {
            if let Some(channel) = self.channels.get_mut(id) {
                channel.reverse = reverse;
            }
        }
        for id in [there, back] {
            self.announce(id, now);
        }
        self.refresh(now);
        for id in [there, back] {
            self.schedule(id);
        }
    }

    /// Removes the link at `end`, if there is one. Both ends hear that the other has gone.
    pub fn disconnect(&mut self, end: NodePort, now: Time) {
        let Some(channel) = self.output(end).and_then(|id| self.channels.get(id)) else {
            return;
        };
        for end in [channel.from, channel.to] {
            self.close(end, now);
        }
    }

    /// The port that `end` is linked to.
    pub fn peer(&self, end: NodePort) -> Option<NodePort> {
        Some(self.channels.get(self.output(end)?)?.to)
    }

    /// A count that rises whenever a link may have come, gone or changed.
    pub fn link_changes(&self) -> u64 {
        self.link_changes
    }

    /// Makes the next turn look at a node and service it, because something outside the engine has
    /// changed what the node can do. Borrowing a node mutably, as `engine[&handle]`, does this too.
    pub fn wake(&mut self, id: NodeId) {
        if let Some(entry) = self.nodes.get_mut(id.0).filter(|entry| !entry.is_woken) {
            entry.is_woken = true;
            self.woken.push_back(id);
        }
    }

    /// Makes a channel, whose `reverse` the caller must set.
    fn open(&mut self, from: NodePort, to: NodePort) -> Option<ChannelId> {
        let is_to_switch = self.nodes.get(to.node.0)?.is_switch;
        let sender = self.nodes.get_mut(from.node.0)?;
        let id = self.channels.insert(Channel {
            from,
            to,
            reverse: 0,
            kind: match (sender.is_switch, is_to_switch) {
                (false, _) => ChannelKind::Source,
                (true, false) => ChannelKind::Delivery,
                (true, true) => ChannelKind::Trunk,
            },
            state: ChannelState::Idle,
            announced: Box::default(),
            may_be_timed: false,
            last_batch: 0,
            last_round: 0,
        });
        let index = from.port.index();
        sender
            .outputs
            .resize(sender.outputs.len().max(index + 1), None);
        *sender.outputs.get_mut(index)? = Some(id);
        Some(id)
    }

    /// Removes the channel that leaves `end`, and tells that end that its link has gone.
    fn close(&mut self, end: NodePort, now: Time) -> Option<()> {
        let entry = self.nodes.get_mut(end.node.0)?;
        let id = entry.outputs.get_mut(end.port.index())?.take()?;
        entry.node.hear(end.port, None, now);
        self.channels.try_remove(id);
        self.link_changes += 1;
        self.senders.retain(|&other| other != id);
        self.deliveries.retain(|&other| other != id);
        self.wake(end.node);
        Some(())
    }

    /// The channel that leaves `end`.
    #[inline]
    fn output(&self, end: NodePort) -> Option<ChannelId> {
        *self.nodes.get(end.node.0)?.outputs.get(end.port.index())?
    }

    /// One more than the highest port of the node that ever had a link.
    #[inline]
    fn port_count(&self, id: NodeId) -> usize {
        self.nodes.get(id.0).map_or(0, |entry| entry.outputs.len())
    }

    #[inline]
    fn node(&self, id: NodeId) -> Option<&dyn Node> {
        Some(&*self.nodes.get(id.0)?.node)
    }

    #[inline]
    fn node_mut(&mut self, id: NodeId) -> Option<&mut dyn Node> {
        Some(&mut *self.nodes.get_mut(id.0)?.node)
    }
}

#[expect(clippy::expect_used, reason = "a handle lives no longer than its node")]
impl<T: Node> Index<&Handle<T>> for Engine {
    type Output = T;

    fn index(&self, handle: &Handle<T>) -> &T {
        let node = self.node(handle.id());
        let node = node.and_then(|node| (node as &dyn Any).downcast_ref());
        node.expect("the handle is of another engine")
    }
}

#[expect(clippy::expect_used, reason = "a handle lives no longer than its node")]
impl<T: Node> IndexMut<&Handle<T>> for Engine {
    /// Borrows a node, and [wakes](Engine::wake) it.
    fn index_mut(&mut self, handle: &Handle<T>) -> &mut T {
        self.wake(handle.id());
        let node = self.node_mut(handle.id());
        let node = node.and_then(|node| (node as &mut dyn Any).downcast_mut());
        node.expect("the handle is of another engine")
    }
}
