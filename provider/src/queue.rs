// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A send queue or a receive queue, as a queue pair and its CQ share it.

use crate::allocation::{for_each_entry, shared, Arc};
use crate::context::{Context, StatusPage};
use crate::cq::Cq;
use crate::errno::{Errno, Result};
use crate::flush_event::FlushEvent;
use crate::ibverbs::{CreatorProcess, Pages, RingHeap};
use crate::lock::lock;
use cnuas_uapi::abi::{self, cnuas_user_ring};
use cnuas_uapi::ring::{Geometry, Memory, PostError, Side, WorkQueue};
use std::sync::Mutex;

/// A ring of work requests, and their `wr_id`s.
pub type Requests = WorkQueue<Pages, Vec<u64>>;

/// Describes a ring for the kernel.
pub fn describe(pages: &Pages, geometry: Geometry) -> cnuas_user_ring {
    cnuas_user_ring {
        address: pages.address(),
        entries: geometry.entries(),
        entry_size: geometry.entry_size(),
    }
}

/// The first request of a list that was not posted, and why. All earlier requests were posted.
pub struct Refused<R> {
    /// What `bad_wr` is to point at.
    pub request: R,
    /// What the verb is to return.
    pub errno: Errno,
}

/// Refuses a whole list.
#[inline]
pub fn refuse<R>(mut list: impl Iterator<Item = R>, errno: Errno) -> Result<(), Refused<R>> {
    list.try_for_each(|request| Err(Refused { request, errno }))
}

/// One queue of a queue pair. Its lock is the last in the order that [`crate::qp`] gives.
pub struct Queue {
    side: Side,
    creator: CreatorProcess,
    status: StatusPage,
    flush_event: Arc<FlushEvent>,
    state: Mutex<State>,
}

struct State {
    requests: Requests,
    doorbell: Pages,
    qpn: u32,
    /// Whether the queue pair's state permits posting.
    open: bool,
}

impl Queue {
    /// Makes a queue that takes no requests yet, and describes its ring for the kernel.
    pub fn new(
        context: &Context,
        side: Side,
        heap: &RingHeap,
        geometry: Geometry,
        cq: &Cq,
    ) -> Result<(Arc<Self>, cnuas_user_ring)> {
        let pages = heap.zeroed(geometry.bytes())?;
        let ring = describe(&pages, geometry);
        let state = Mutex::new(State {
            requests: Requests::new(pages, geometry, for_each_entry(geometry)?),
            doorbell: context.doorbell.clone(),
            qpn: 0,
            open: false,
        });
        let queue = Self {
            side,
            creator: CreatorProcess::current(),
            status: context.status.clone(),
            flush_event: cq.flush_event().clone(),
            state,
        };
        Ok((shared(queue)?, ring))
    }

    /// Sets the number that the kernel has given the queue pair.
    pub fn set_qpn(&self, qpn: u32) {
        lock(&self.state).qpn = qpn;
    }

    /// Calls `add` to write each request of `list`, until one fails. Then it shows the device all
    /// written requests at once.
    #[inline]
    pub fn post_list<R>(
        &self,
        mut list: impl Iterator<Item = R>,
        add: impl Fn(&mut Requests, &R) -> Result,
    ) -> Result<(), Refused<R>> {
        if let Err(errno) = self.creator.check() {
            return refuse(list, errno);
        }
        let state = &mut *lock(&self.state);
        if !state.open {
            return refuse(list, Errno::INVALID);
        }
        let outcome = list.try_for_each(|request| {
            add(&mut state.requests, &request).map_err(|errno| Refused { request, errno })
        });
        self.publish(state);
        outcome
    }

    /// Calls `add`, which writes either all its requests or none, and shows them to the device.
    #[inline]
    pub fn post(&self, add: impl FnOnce(&mut Requests) -> Result) -> Result {
        self.creator.check()?;
        let state = &mut *lock(&self.state);
        if !state.open {
            return Err(Errno::INVALID);
        }
        add(&mut state.requests).map(|()| self.publish(state))
    }

    #[inline(always)]
    fn publish(&self, state: &mut State) {
        state.requests.publish(|| {
            let register = match self.side {
                Side::Send => abi::CNUAS_DOORBELL_SEND,
                Side::Receive | Side::Shared => abi::CNUAS_DOORBELL_RECEIVE,
            };
            state.doorbell.store(register as usize, state.qpn);
        });
        // A dead device raises no event for the flush. If it dies after this check, the kernel
        // raises one.
        if !self.status.is_alive() {
            self.flush_event.raise();
        }
    }

    /// Retires the request with this tag and gives its `wr_id`, if it is outstanding.
    #[inline]
    pub fn complete(&self, tag: u32) -> Option<u64> {
        lock(&self.state).requests.complete(tag)
    }

    /// Retires the oldest request, which a dead device will never complete, and returns its
    /// `wr_id`.
    pub fn flush(&self) -> Option<u64> {
        lock(&self.state).requests.flush()
    }

    /// Whether any request awaits its completion.
    pub fn has_outstanding(&self) -> bool {
        lock(&self.state).requests.ring().outstanding() != 0
    }

    /// Permits or forbids posting.
    pub fn set_open(&self, open: bool) {
        lock(&self.state).open = open;
    }

    /// Forgets all requests. Call it only after the device has reset the queue pair.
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
