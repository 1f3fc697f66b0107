// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A send queue or a receive queue, as a queue pair and its CQ share it.

use crate::errno::{Errno, Result};
use crate::ibverbs::Pages;
use cnuas_uapi::abi::{self, cnuas_cqe, cnuas_user_ring};
use cnuas_uapi::ring::{Geometry, Memory, PostError, WorkQueue};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A ring of work requests, and their `wr_id`s.
pub type Requests = WorkQueue<Pages, Vec<u64>>;

/// Takes a lock. None is ever poisoned, as nothing here panics.
///
/// Locks sleep when they are contended: on a guest's one CPU, spinning would keep the holder out.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Allocates a ring, and describes it for the kernel.
pub fn new_ring(geometry: Geometry) -> Result<(Pages, cnuas_user_ring)> {
    let pages = Pages::zeroed(geometry.bytes())?;
    let ring = cnuas_user_ring {
        address: pages.address(),
        entries: geometry.entries(),
        entry_size: geometry.entry_size(),
    };
    Ok((pages, ring))
}

/// Allocates a work queue's ring and its `wr_id`s, and describes the ring for the kernel.
pub fn new_requests(geometry: Geometry) -> Result<(Requests, cnuas_user_ring)> {
    let (pages, ring) = new_ring(geometry)?;
    let entries = geometry.entries() as usize;
    let mut wr_ids = Vec::new();
    wr_ids
        .try_reserve_exact(entries)
        .map_err(|_| Errno::NO_ROOM)?;
    wr_ids.resize(entries, 0);
    Ok((Requests::new(pages, geometry, wr_ids), ring))
}

/// Which of a queue pair's queues.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// The send queue.
    Send,
    /// The receive queue.
    Receive,
}

/// The name by which completions refer to a queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId {
    /// The queue pair's number.
    pub qpn: u32,
    /// Which of its queues.
    pub side: Side,
}

impl QueueId {
    /// The queue that `cqe` claims to come from.
    #[inline]
    pub fn of(cqe: &cnuas_cqe) -> Self {
        let side = match cqe.opcode & abi::CNUAS_WC_RECV {
            0 => Side::Send,
            _ => Side::Receive,
        };
        Self { qpn: cqe.qpn, side }
    }
}

/// The first request of a list that was not posted, and why. Those before it were.
pub struct Refused<R> {
    /// What `bad_wr` is to point at.
    pub request: R,
    /// What the verb is to return.
    pub errno: Errno,
}

/// One queue of a queue pair. Its lock is the last in the order that [`crate::qp`] gives.
pub struct Queue {
    id: QueueId,
    state: Mutex<State>,
}

struct State {
    requests: Requests,
    doorbell: Pages,
    /// Whether the queue pair's state permits posting.
    open: bool,
}

impl Queue {
    /// Makes a queue that takes no requests yet.
    pub fn new(id: QueueId, requests: Requests, doorbell: Pages) -> Self {
        let state = Mutex::new(State {
            requests,
            doorbell,
            open: false,
        });
        Self { id, state }
    }

    /// The queue's name.
    pub fn id(&self) -> QueueId {
        self.id
    }

    /// Has `add` write each request of `list` up to the first that fails, and shows the device all
    /// that were written at once.
    #[inline]
    pub fn post<R>(
        &self,
        mut list: impl Iterator<Item = R>,
        add: impl Fn(&mut Requests, &R) -> Result,
    ) -> Result<(), Refused<R>> {
        let state = &mut *lock(&self.state);
        if !state.open {
            let errno = Errno::INVALID;
            return list.try_for_each(|request| Err(Refused { request, errno }));
        }
        let outcome = list.try_for_each(|request| {
            add(&mut state.requests, &request).map_err(|errno| Refused { request, errno })
        });
        state.requests.publish(|| {
            let register = match self.id.side {
                Side::Send => abi::CNUAS_DOORBELL_SEND,
                Side::Receive => abi::CNUAS_DOORBELL_RECEIVE,
            };
            state.doorbell.store(register as usize, self.id.qpn);
        });
        outcome
    }

    /// Retires the request with this tag and gives its `wr_id`, if it is outstanding.
    #[inline]
    pub fn complete(&self, tag: u32) -> Option<u64> {
        lock(&self.state).requests.complete(tag)
    }

    /// Retires the oldest request in place of a dead device, and gives its `wr_id`.
    pub fn flush(&self) -> Option<u64> {
        lock(&self.state).requests.flush()
    }

    /// Permits or forbids posting.
    pub fn set_open(&self, open: bool) {
        lock(&self.state).open = open;
    }

    /// Forgets all requests, once the device has.
    pub fn reset(&self) {
        lock(&self.state).requests.reset();
    }
}

impl From<PostError> for Errno {
    #[inline]
    fn from(error: PostError) -> Self {
        match error {
            PostError::Full => Self::NO_ROOM,
            PostError::TooLarge => Self::INVALID,
        }
    }
}
