// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the adapter does while [payload writes are pending](Bus::write_payload).
//!
//! Until those writes have landed, nobody may be told that the data has arrived, or that its memory
//! is free. So the adapter holds back completions and events, sends no packet (above all no ACK),
//! runs no command, and completes no reset and no fence.
//!
//! The adapter goes on receiving until the end of the turn, so that one wait covers many packets.
//! After that it takes no more frames, so that the wait comes to an end.

use std::mem::take;

use cnuas_diagnostics::Cause;
use cnuas_transport::Completion;
use cnuas_uapi::abi::{self, cnuas_eqe};

use crate::guest::GuestResources;
use crate::{Bus, Nic};

/// With this many writes pending, the adapter takes no more frames.
const MAX_PENDING_WRITES: usize = 128;

/// A completion or an event that must not overtake a pending write.
pub enum HeldNotice {
    Completion {
        cqn: u32,
        qp_cookie: u64,
        completion: Completion,
    },
    Event(cnuas_eqe),
}

impl<B: Bus> GuestResources<B> {
    /// Whether a new completion or event must be held, behind pending writes or behind earlier held
    /// ones.
    #[inline]
    pub fn must_hold(&self) -> bool {
        !self.is_settled() || !self.held.is_empty()
    }

    /// Whether the guest can see all that the adapter has written.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.bus.pending_writes() == 0 && !self.late.has_writes()
    }

    /// Whether another packet may be stored before the pending writes have landed.
    #[inline]
    pub fn has_room_for_writes(&self) -> bool {
        self.bus.pending_writes() < MAX_PENDING_WRITES && !self.late.has_writes()
    }

    /// Delivers the held completions and events.
    #[cold]
    fn release_held(&mut self) {
        for notice in take(&mut self.held) {
            self.deliver(notice);
        }
    }

    /// Delivers a notice that has waited. If a completion overruns its CQ, its queue pair fails now.
    pub fn deliver(&mut self, notice: HeldNotice) {
        match notice {
            HeldNotice::Event(eqe) => self.events.report(&self.bus, abi::CNUAS_EQ_ASYNC, eqe),
            HeldNotice::Completion {
                cqn,
                qp_cookie,
                completion,
            } => {
                let failure = (completion.qpn, Cause::CqOverrun);
                if self.add_completion(cqn, &completion).is_err() && !self.broken.contains(&failure)
                {
                    self.broken.push(failure);
                    self.deliver(HeldNotice::Event(cnuas_eqe {
                        event: abi::CNUAS_EVENT_QP_FATAL,
                        object: completion.qpn.get(),
                        cookie: qp_cookie,
                    }));
                }
            }
        }
    }
}

impl<B: Bus> Nic<B> {
    /// Whether [`Self::receive`] may be called. If not, the pending writes must land, and
    /// [`Self::service`] must then run.
    #[inline]
    pub fn can_receive(&self) -> bool {
        !self.is_draining && self.guest.has_room_for_writes()
    }

    /// Whether the guest can see all that the adapter has written.
    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.guest.is_settled()
    }

    /// If no write is pending, completes the resets and delivers the notices that have waited.
    /// Returns whether no write is pending.
    #[inline]
    pub(crate) fn settle(&mut self) -> bool {
        self.is_draining = !self.is_settled();
        if !self.is_draining {
            self.resets = self.resets.wrapping_add(take(&mut self.pending_resets));
            self.is_fencing = false;
            if !self.guest.held.is_empty() && self.config.is_bus_master() {
                self.guest.release_held();
            }
        }
        !self.is_draining
    }
}
