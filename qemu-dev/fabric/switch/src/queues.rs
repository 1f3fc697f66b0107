// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The frames that wait to leave by one port.

use std::collections::VecDeque;
use std::rc::Rc;

use cnuas_wire::cache::prefetch;
use cnuas_wire::infiniband::Vl;
use cnuas_wire::{dcb, Frame, Kind, PerPriority, Priorities, Priority, Time};

use crate::PortId;

/// The most frames that wait at a port, however short they are: each takes a whole buffer.
pub const QUEUE_FRAMES: usize = 16_384;

/// The most packets that wait on VL15, which has no flow control.
const MANAGEMENT_FRAMES: usize = 256;

/// One of a port's nine queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// An Ethernet priority, or a data virtual lane.
    Data(Priority),
    /// VL15, which goes before all others.
    Management,
}

impl Lane {
    pub fn all() -> impl Iterator<Item = Self> {
        let data = Priorities::ALL.iter().map(Self::Data);
        data.chain([Self::Management])
    }

    /// The lane that a frame's headers name. Virtual lanes 8 to 14, which the switch lacks, count
    /// as lane 0.
    #[inline]
    pub fn of(frame: &Frame) -> Self {
        if frame.kind() == Kind::Ethernet {
            return Self::Data(dcb::priority_of(frame));
        }
        match Vl(frame.first().map_or(0, |byte| byte >> 4)) {
            Vl::MANAGEMENT => Self::Management,
            vl => Self::Data(vl.data().unwrap_or_default()),
        }
    }
}

/// How a waiting frame counts against the port that it came from.
pub enum IngressCharge {
    /// The frame does not count. Only the size of its queue limits such frames.
    None,
    /// The frame counts towards holding the port back.
    Hold(PortId),
    /// The frame counts towards pausing a priority at the port.
    Pause(PortId, Priority),
    /// The frame uses credit of a virtual lane at the port.
    Credit(PortId, Priority),
    /// The frame is one copy of a multicast packet. The packet's charge ends when its last copy
    /// leaves.
    Shared(Rc<IngressCharge>),
}

pub struct QueuedFrame {
    pub frame: Frame,
    pub since: Time,
    pub charge: IngressCharge,
}

#[derive(Default)]
pub struct LaneQueue {
    frames: VecDeque<QueuedFrame>,
    pub bytes: usize,
    pub peak_bytes: usize,
}

impl LaneQueue {
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// Whether a frame in this queue counts towards pausing the port `ingress`.
    pub fn holds_frames_from(&self, ingress: PortId) -> bool {
        let mut charges = self.frames.iter().map(|waiting| &waiting.charge);
        charges.any(|charge| matches!(charge, IngressCharge::Pause(id, _) if *id == ingress))
    }
}

#[derive(Default)]
pub struct EgressQueues {
    data: PerPriority<LaneQueue>,
    management: LaneQueue,
    /// The data lanes that are not empty.
    occupied: Priorities,
    /// The frames in all lanes.
    len: usize,
}

impl EgressQueues {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn occupied(&self) -> Priorities {
        self.occupied
    }

    #[inline]
    pub fn has_management(&self) -> bool {
        !self.management.frames.is_empty()
    }

    #[inline]
    pub fn is_full(&self, lane: Lane) -> bool {
        match lane {
            Lane::Data(_) => self.len >= QUEUE_FRAMES,
            Lane::Management => self.management.len() >= MANAGEMENT_FRAMES,
        }
    }

    #[inline]
    pub fn get(&self, lane: Lane) -> &LaneQueue {
        match lane {
            Lane::Data(priority) => &self.data[priority],
            Lane::Management => &self.management,
        }
    }

    /// Starts to fetch into the cache the fields that a frame of priority 0 touches.
    #[inline]
    pub fn prefetch(&self) {
        prefetch(&self.len);
        prefetch(&self.management);
        prefetch(&self.data[Priority::default()]);
    }

    /// The frames of the highest data lane that has any, or else the empty queue of lane 0.
    #[inline]
    pub fn highest(&self) -> &VecDeque<QueuedFrame> {
        &self.data[self.occupied.highest().unwrap_or_default()].frames
    }

    #[inline]
    pub fn push(&mut self, lane: Lane, waiting: QueuedFrame) {
        self.len += 1;
        if let Lane::Data(priority) = lane {
            self.occupied.set(priority, true);
        }
        let queue = self.get_mut(lane);
        queue.bytes += waiting.frame.len();
        queue.peak_bytes = queue.peak_bytes.max(queue.bytes);
        queue.frames.push_back(waiting);
    }

    #[inline]
    pub fn pop(&mut self, lane: Lane) -> Option<QueuedFrame> {
        let queue = self.get_mut(lane);
        let waiting = queue.frames.pop_front()?;
        queue.bytes -= waiting.frame.len();
        if let (Lane::Data(priority), true) = (lane, queue.frames.is_empty()) {
            self.occupied.set(priority, false);
        }
        self.len -= 1;
        Some(waiting)
    }

    #[inline]
    fn get_mut(&mut self, lane: Lane) -> &mut LaneQueue {
        match lane {
            Lane::Data(priority) => &mut self.data[priority],
            Lane::Management => &mut self.management,
        }
    }
}
