// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Sends the manager's SMP requests, and matches their responses.
//!
//! SMPs travel on VL15, which has no flow control and may drop them. So only a few are outstanding
//! at a time, and each is retried until it is answered or runs out of tries.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_ib_mad::{Datagram, Smp};
use cnuas_wire::{Guid, Time};

use crate::topology::Node;
use crate::ManagerCounters;

/// The most requests that may be outstanding at once.
const WINDOW: usize = 4;
const TIMEOUT: Duration = Duration::from_millis(200);
const TRIES: u8 = 8;

/// Why the manager sent a request, which decides where the answer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SmpPurpose {
    /// To discover part of the subnet.
    Discover,
    /// To configure a node.
    Configure,
    /// To find out whether a sweep is needed.
    Check,
    /// To find out, in standby, whether the master is alive.
    Poll,
    /// To ask another manager to take over as master.
    HandOver,
    /// To acknowledge a handover. The answer is ignored.
    Acknowledge,
}

#[derive(Clone, Copy)]
pub struct SmpRequest {
    pub purpose: SmpPurpose,
    /// The node that the request is for. When discovery probes an unknown node, this is the last
    /// known node on the route.
    pub node: Guid,
    pub smp: Smp,
}

impl SmpRequest {
    /// Whether both requests address the same attribute of the same node, so that their order
    /// matters.
    fn overlaps(&self, other: &Self) -> bool {
        let target = |Self { node, smp, .. }: &Self| (*node, smp.attribute, smp.modifier);
        target(self) == target(other) && self.smp.path() == other.smp.path()
    }
}

/// A request that has a transaction ID, and awaits its response.
struct OutstandingSmp {
    request: SmpRequest,
    tries: u8,
    deadline: Time,
    is_unsent: bool,
}

/// The requests that wait to be sent, and those that await a response. The queue needs no limit of
/// its own, because the size of the subnet bounds the number of requests.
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

    /// Queues `smp` for the node at the end of the directed route `path`. Does nothing if `path` is
    /// too long for a directed route.
    pub fn push_along(&mut self, purpose: SmpPurpose, node: Guid, path: &[u8], smp: Smp) {
        let request = smp.along(path).map(|smp| SmpRequest { purpose, node, smp });
        self.waiting.extend(request);
    }

    /// Drops the waiting Sets whose value `smp` would overwrite.
    pub fn supersede(&mut self, node: Guid, smp: &Smp) {
        let target = (node, smp.attribute, smp.modifier);
        self.waiting
            .retain(|SmpRequest { node, smp, .. }| (*node, smp.attribute, smp.modifier) != target);
    }

    /// Drops the requests for which `is_void` is true, whether or not they have been sent.
    pub fn cancel(&mut self, is_void: impl Fn(&SmpRequest) -> bool) {
        self.waiting.retain(|request| !is_void(request));
        self.outstanding.retain(|sent| !is_void(&sent.request));
    }

    pub fn has(&self, purpose: SmpPurpose) -> bool {
        let sent = self.outstanding.iter().map(|sent| &sent.request);
        sent.chain(&self.waiting)
            .any(|request| request.purpose == purpose)
    }

    /// Starts waiting requests until [`WINDOW`] of them are outstanding.
    pub fn launch(&mut self, now: Time, counters: &mut ManagerCounters) {
        while self.outstanding.len() < WINDOW {
            // Hold back a request while another for the same attribute is outstanding. Otherwise a
            // retry of the older Set could undo the newer one.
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

    /// Removes and returns the outstanding request that `response` answers. Retries keep their
    /// transaction ID, so a late answer to an earlier try counts too.
    pub fn answer(&mut self, response: &Smp) -> Option<SmpRequest> {
        let name = |smp: &Smp| (smp.transaction, smp.attribute);
        let mut sent = self.outstanding.iter();
        let index = sent.position(|sent| name(&sent.request.smp) == name(response))?;
        Some(self.outstanding.remove(index).request)
    }

    /// Schedules a retry of each overdue request. Removes and returns one request whose last try
    /// has timed out, if there is one. Call this until it returns `None`.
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
