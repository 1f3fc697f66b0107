// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The manager's own SMPs. VL15 has no flow control and no acknowledgements, so only a few are
//! under way at a time, and each is repeated until it is answered.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_ib_mad::{Datagram, Smp};
use cnuas_wire::{Guid, Time};

use crate::topology::Node;
use crate::ManagerCounters;

const WINDOW: usize = 4;
const TIMEOUT: Duration = Duration::from_millis(200);
const TRIES: u8 = 8;

/// What the manager does with the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SmpPurpose {
    /// It adds to the subnet that is being discovered.
    Discover,
    /// It confirms a step of the configuration.
    Configure,
    /// It shows whether a sweep is needed.
    Check,
    /// It shows whether the master lives.
    Poll,
    /// It says whether another manager takes over.
    HandOver,
    /// Nothing.
    Acknowledge,
}

#[derive(Clone, Copy)]
pub struct SmpRequest {
    pub purpose: SmpPurpose,
    /// The last node on the route that the manager knows.
    pub node: Guid,
    pub smp: Smp,
}

impl SmpRequest {
    /// Whether the order of the two matters.
    fn overlaps(&self, other: &Self) -> bool {
        let target = |Self { node, smp, .. }: &Self| (*node, smp.attribute, smp.modifier);
        target(self) == target(other) && self.smp.path() == other.smp.path()
    }
}

struct OutstandingSmp {
    request: SmpRequest,
    tries: u8,
    deadline: Time,
    is_unsent: bool,
}

/// The size of the subnet bounds how many can wait.
#[derive(Default)]
pub struct SmpQueue {
    waiting: VecDeque<SmpRequest>,
    outstanding: Vec<OutstandingSmp>,
    transaction: u32,
}

impl SmpQueue {
    /// Queues `smp` for `node`.
    pub fn push(&mut self, purpose: SmpPurpose, node: &Node, smp: Smp) {
        self.push_along(purpose, node.guid(), &node.path, smp);
    }

    /// Queues `smp` for the end of `path`, unless no directed route is that long.
    pub fn push_along(&mut self, purpose: SmpPurpose, node: Guid, path: &[u8], smp: Smp) {
        let request = smp.along(path).map(|smp| SmpRequest { purpose, node, smp });
        self.waiting.extend(request);
    }

    /// Forgets the waiting Sets that `smp` would overwrite.
    pub fn supersede(&mut self, node: Guid, smp: &Smp) {
        let target = (node, smp.attribute, smp.modifier);
        self.waiting
            .retain(|SmpRequest { node, smp, .. }| (*node, smp.attribute, smp.modifier) != target);
    }

    /// Forgets requests, whether they were sent or not.
    pub fn cancel(&mut self, is_void: impl Fn(&SmpRequest) -> bool) {
        self.waiting.retain(|request| !is_void(request));
        self.outstanding.retain(|sent| !is_void(&sent.request));
    }

    pub fn has(&self, purpose: SmpPurpose) -> bool {
        let sent = self.outstanding.iter().map(|sent| &sent.request);
        sent.chain(&self.waiting)
            .any(|request| request.purpose == purpose)
    }

    /// Fills the window.
    pub fn launch(&mut self, now: Time, counters: &mut ManagerCounters) {
        while self.outstanding.len() < WINDOW {
            // A repeat of an older Set must not undo a newer one.
            let is_free = |request: &SmpRequest| {
                let mut sent = self.outstanding.iter();
                !sent.any(|sent| sent.request.overlaps(request))
            };
            let next = self.waiting.iter().position(is_free);
            let Some(mut request) = next.and_then(|index| self.waiting.remove(index)) else {
                return;
            };
            self.transaction = self.transaction.wrapping_add(1);
            request.smp.transaction = self.transaction.into();
            counters.smps_sent += 1;
            self.outstanding.push(OutstandingSmp {
                request,
                tries: 1,
                deadline: now + TIMEOUT,
                is_unsent: true,
            });
        }
    }

    /// Takes the request that `response` answers. Repeats keep their transaction ID, so an answer
    /// counts however late it is.
    pub fn answer(&mut self, response: &Smp) -> Option<SmpRequest> {
        let name = |smp: &Smp| (smp.transaction, smp.attribute);
        let mut sent = self.outstanding.iter();
        let index = sent.position(|sent| name(&sent.request.smp) == name(response))?;
        Some(self.outstanding.remove(index).request)
    }

    /// Repeats what is overdue, and takes one request that has had all of its tries.
    pub fn expire(&mut self, now: Time, counters: &mut ManagerCounters) -> Option<SmpRequest> {
        for sent in &mut self.outstanding {
            if sent.deadline <= now && sent.tries < TRIES {
                sent.tries += 1;
                sent.deadline = now + TIMEOUT;
                sent.is_unsent = true;
                counters.smps_resent += 1;
            }
        }
        let mut sent = self.outstanding.iter();
        let index = sent.position(|sent| sent.deadline <= now)?;
        counters.smps_unanswered += 1;
        Some(self.outstanding.remove(index).request)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.outstanding.iter().map(|sent| sent.deadline).min()
    }

    pub fn has_datagrams(&self) -> bool {
        self.outstanding.iter().any(|sent| sent.is_unsent)
    }

    pub fn transmit(&mut self) -> Option<Datagram> {
        let sent = self.outstanding.iter_mut().find(|sent| sent.is_unsent)?;
        sent.is_unsent = false;
        Some(Datagram::directed(sent.request.smp))
    }
}
