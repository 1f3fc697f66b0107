// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Event queues and interrupts, by which a function gets its driver's attention.

use crate::bus::Bus;
use crate::config::Msix;
use crate::pages::LoadedPageLists;
use crate::ring::OutboundRing;
use crate::status::{require, CommandError, Result};
use cnuas_uapi::abi::{self, cnuas_create_eq, cnuas_eqe};
use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

/// An MSI-X vector number that has been checked.
#[derive(Clone, Copy)]
pub struct MsixVector(u32);

impl MsixVector {
    /// The vector that announces the completion of a command.
    pub const COMMAND: Self = Self(abi::CNUAS_VECTOR_COMMAND);

    /// Checks a vector number that a command names against the function's `msix` capability.
    pub fn new(number: u32, msix: &Msix) -> Result<Self> {
        require(number < u32::BITS.min(msix.vectors.into())).map(|()| Self(number))
    }
}

/// How many event queues a driver may create, and how large.
#[derive(Clone, Copy, Debug)]
pub struct EventLimits {
    /// Event queue numbers are below this.
    pub queues: u32,
    /// The most entries in one queue's ring.
    pub entries: u32,
}

struct EventQueue {
    ring: OutboundRing<cnuas_eqe>,
    vector: MsixVector,
    /// The events that wait for room in the ring, as pairs of event kind and object number, oldest
    /// first.
    held: VecDeque<(u32, u32)>,
    /// The cookie of each held event. A second event of the same kind for the same object number
    /// only replaces the cookie: if the cookies differ, the first object has been destroyed. So at
    /// most one event of each kind is held for each object.
    cookies: BTreeMap<(u32, u32), u64>,
}

impl EventQueue {
    /// Moves held events to the ring while it has room. Returns whether it moved any.
    fn deliver(&mut self, bus: &impl Bus) -> bool {
        let waiting = self.held.len();
        while let Some(&(event, object)) = self.held.front() {
            let cookie = self
                .cookies
                .get(&(event, object))
                .copied()
                .unwrap_or_default();
            if self.ring.push_or_ask(
                bus,
                &cnuas_eqe {
                    event,
                    object,
                    cookie,
                },
            ) != Ok(true)
            {
                break;
            }
            self.cookies.remove(&(event, object));
            self.held.pop_front();
        }
        if self.held.is_empty() {
            self.held.shrink_to_fit();
        }
        self.held.len() != waiting
    }
}

/// A function's event queues, and the interrupts that it has yet to raise.
pub struct EventQueues {
    /// Indexed by queue number.
    queues: Vec<Option<EventQueue>>,
    max_entries: u32,
    msix: Msix,
    /// A bit for each vector to raise when the turn ends.
    due: u32,
    /// A doorbell has announced room for held events.
    has_room: bool,
}

impl EventQueues {
    /// Starts with no queue.
    pub fn new(limits: EventLimits, msix: Msix) -> Self {
        Self {
            queues: (0..limits.queues).map(|_| None).collect(),
            max_entries: limits.entries,
            msix,
            due: 0,
            has_room: false,
        }
    }

    /// Destroys all queues, and forgets the interrupts that were due.
    pub fn reset(&mut self) {
        self.queues.fill_with(|| None);
        (self.due, self.has_room) = (0, false);
    }

    /// The number of queues that exist.
    pub fn queue_count(&self) -> usize {
        self.queues.iter().flatten().count()
    }

    /// Runs `CREATE_EQ`.
    pub fn create_queue(
        &mut self,
        lists: &mut LoadedPageLists,
        request: &cnuas_create_eq,
    ) -> Result {
        let queue = EventQueue {
            ring: OutboundRing::new(lists, &request.ring, self.max_entries)?,
            vector: MsixVector::new(request.vector, &self.msix)?,
            held: VecDeque::new(),
            cookies: BTreeMap::new(),
        };
        match self.queues.get_mut(request.eqn as usize) {
            None => return Err(CommandError::Invalid),
            Some(Some(_)) => return Err(CommandError::InUse),
            Some(slot) => *slot = Some(queue),
        }
        Ok(())
    }

    /// Runs `DESTROY_EQ`. The caller checks that none of its objects still uses the queue.
    pub fn destroy_queue(&mut self, eqn: u32) -> Result {
        let queue = self.queues.get_mut(eqn as usize).and_then(Option::take);
        queue.map(drop).ok_or(CommandError::NoObject)
    }

    /// Fails unless the queue `eqn` exists.
    pub fn check_queue(&mut self, eqn: u32) -> Result {
        self.queue(eqn).map(drop)
    }

    #[inline]
    fn queue(&mut self, eqn: u32) -> Result<&mut EventQueue> {
        let queue = self.queues.get_mut(eqn as usize).and_then(Option::as_mut);
        queue.ok_or(CommandError::NoObject)
    }

    /// Adds an event to the queue `eqn`, or holds the event back while that queue is full. Does
    /// nothing if the queue does not exist.
    pub fn report(&mut self, bus: &impl Bus, eqn: u32, eqe: cnuas_eqe) {
        let Ok(queue) = self.queue(eqn) else {
            return;
        };
        let vector = queue.vector;
        if queue.held.is_empty() && queue.ring.push_or_ask(bus, &eqe) == Ok(true) {
            self.raise(vector);
        } else if queue
            .cookies
            .insert((eqe.event, eqe.object), eqe.cookie)
            .is_none()
        {
            queue.held.push_back((eqe.event, eqe.object));
        }
    }

    /// Notes that the driver has made room in the queue `eqn`.
    pub fn doorbell(&mut self, eqn: u32) {
        if let Ok(queue) = self.queue(eqn) {
            queue.ring.doorbell();
            self.has_room = true;
        }
    }

    /// Marks `vector` to be raised by [`Self::end_turn`]. All the events of one turn share one
    /// interrupt.
    #[inline]
    pub fn raise(&mut self, vector: MsixVector) {
        self.due |= 1 << vector.0;
    }

    /// Delivers the held events that have room now, and raises the vectors that are due.
    #[inline]
    pub fn end_turn(&mut self, bus: &impl Bus) {
        let mut due = take(&mut self.due);
        if take(&mut self.has_room) {
            for queue in self.queues.iter_mut().flatten() {
                due |= u32::from(queue.deliver(bus)) << queue.vector.0;
            }
        }
        let mut vector = 0;
        while due != 0 {
            if due & 1 != 0 {
                bus.interrupt(vector);
            }
            (due, vector) = (due >> 1, vector + 1);
        }
    }
}
