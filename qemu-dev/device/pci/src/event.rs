// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How the adapter gets its driver's attention: event queues and interrupts.

use crate::bus::Bus;
use crate::config::VECTORS;
use crate::limits;
use crate::pages::LooseLists;
use crate::ring::Outbound;
use crate::status::{Refusal, Result};
use crate::table::Table;
use cnuas_uapi::abi::{self, cnuas_create_eq, cnuas_eqe};
use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

/// An MSI-X vector that exists.
#[derive(Clone, Copy)]
pub struct Vector(u32);

impl Vector {
    pub const COMMAND: Self = Self(abi::CNUAS_VECTOR_COMMAND);

    pub fn new(number: u32) -> Result<Self> {
        (number < VECTORS.into())
            .then_some(Self(number))
            .ok_or(Refusal::Invalid)
    }
}

struct EventQueue {
    ring: Outbound<cnuas_eqe>,
    vector: Vector,
    /// The events and objects that wait for room in the ring, oldest first.
    held: VecDeque<(u32, u32)>,
    /// The cookie of each. A newer one replaces it, since its own object is gone then, and so no
    /// more can wait than there are objects and kinds of event.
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

#[derive(Default)]
pub struct Events {
    queues: Table<EventQueue, { limits::EQS }>,
    /// A bit for each vector to raise when the turn ends.
    due: u32,
    /// A doorbell has announced room for held events.
    has_room: bool,
    /// A reset has destroyed queues, and no driver has made one since.
    pub were_abandoned: bool,
}

impl Events {
    /// Destroys all queues.
    pub fn reset(&mut self) {
        *self = Self {
            were_abandoned: self.were_abandoned || self.queue_count() != 0,
            ..Self::default()
        };
    }

    pub fn queue_count(&self) -> usize {
        self.queues.iter().count()
    }

    pub fn create_queue(&mut self, lists: &mut LooseLists, request: &cnuas_create_eq) -> Result {
        let queue = EventQueue {
            ring: Outbound::new(lists, &request.ring, limits::CQES)?,
            vector: Vector::new(request.vector)?,
            held: VecDeque::new(),
            cookies: BTreeMap::new(),
        };
        self.queues.insert(request.eqn, queue)?;
        self.were_abandoned = false;
        Ok(())
    }

    pub fn destroy_queue(&mut self, eqn: u32) -> Result {
        self.queues.remove(eqn).map(drop)
    }

    pub fn check_queue(&mut self, eqn: u32) -> Result {
        self.queues.get(eqn).map(drop)
    }

    /// Reports an event, if the driver has made the queue `eqn`.
    pub fn report(&mut self, bus: &impl Bus, eqn: u32, eqe: cnuas_eqe) {
        let Ok(queue) = self.queues.get(eqn) else {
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

    /// The driver has made room in the queue `eqn`.
    pub fn doorbell(&mut self, eqn: u32) {
        if let Ok(queue) = self.queues.get(eqn) {
            queue.ring.doorbell();
            self.has_room = true;
        }
    }

    /// Raises `vector` when the turn ends, once for all that happened in it.
    #[inline]
    pub fn raise(&mut self, vector: Vector) {
        self.due |= 1 << vector.0;
    }

    /// Delivers the held events that have room now, and raises the vectors that are due.
    #[inline]
    pub fn end_turn(&mut self, bus: &impl Bus) {
        let mut due = take(&mut self.due);
        if take(&mut self.has_room) {
            for queue in self.queues.iter_mut() {
                due |= u32::from(queue.deliver(bus)) << queue.vector.0;
            }
        }
        for vector in (0..VECTORS).filter(|vector| due & (1 << vector) != 0) {
            bus.interrupt(vector);
        }
    }
}
