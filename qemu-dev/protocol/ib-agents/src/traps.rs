// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Traps: the notices that a node sends to the master subnet manager without being asked. The node
//! repeats each trap until the master confirms it with a TrapRepress.

use std::time::Duration;

use cnuas_ib_mad::{
    CapabilityChange, Datagram, KeyViolation, Layout, MKeyViolation, Method, Notice, Smp,
    StateChange, Trap,
};
use cnuas_wire::infiniband::Route;
use cnuas_wire::packet::Headers;
use cnuas_wire::{Lid, Qpn, Time};

use crate::port_info::duration;
use crate::Agent;

/// A trap is repeated once in each subnet timeout, but with the interval kept between these bounds.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);

/// A trap that the master has not yet repressed.
#[derive(Clone, Copy, Debug)]
struct PendingTrap {
    notice: Notice,
    transaction: u64,
    due: Time,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Traps {
    /// The traps that are not yet repressed, with at most one for each trap number.
    pending: Vec<PendingTrap>,
    last_transaction: u64,
    /// The earliest time for the trap of a new key violation. Any port can cause violations at the
    /// speed of its link, so without this limit it could flood the master with traps.
    quiet_until: Time,
}

fn is_violation(trap: Trap) -> bool {
    matches!(trap, Trap::BAD_M_KEY | Trap::BAD_P_KEY | Trap::BAD_Q_KEY)
}

impl Traps {
    fn find(&self, trap: Trap) -> Option<&PendingTrap> {
        self.pending.iter().find(|it| it.notice.trap == trap)
    }

    /// Handles a TrapRepress: stops repeating the trap with this transaction ID. Returns whether
    /// there was one.
    pub fn repress(&mut self, transaction: u64) -> bool {
        let before = self.pending.len();
        self.pending.retain(|it| it.transaction != transaction);
        self.pending.len() < before
    }
}

impl Agent {
    /// When [`Self::next_trap`] will have a trap to send. The time may be in the past.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        let first = self.traps.pending.iter().map(|it| it.due).min();
        first.filter(|_| self.end.is_up())
    }

    /// Returns a trap that is due. The node sends it as it would an
    /// [`Outcome::Route`](crate::Outcome::Route).
    pub fn next_trap(&mut self, now: Time) -> Option<Datagram> {
        self.deadline().filter(|&due| due <= now)?;
        let timeout = duration(self.address.subnet_timeout);
        let trap = self.traps.pending.iter_mut().min_by_key(|it| it.due)?;
        trap.due = now + timeout.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        if is_violation(trap.notice.trap) {
            self.traps.quiet_until = trap.due;
        }
        let smp = Smp {
            transaction: trap.transaction,
            ..Smp::request(Method::TRAP, 0, &trap.notice)
        };
        let mut datagram = Datagram::new(self.address.lid, self.address.master, smp);
        datagram.route.sl = self.address.master_sl;
        Some(datagram)
    }

    /// Counts a packet that the end port has dropped because of its P_Key, and raises a trap.
    pub fn report_bad_pkey(&mut self, route: &Route, headers: &Headers) {
        let queue_pairs = (headers.deth.source, headers.bth.destination);
        self.report_bad_key(
            Trap::BAD_P_KEY,
            headers.bth.pkey.0.into(),
            route,
            queue_pairs,
        );
    }

    /// Counts a datagram that the end port has dropped because of its Q_Key, and raises a trap.
    pub fn report_bad_qkey(&mut self, route: &Route, headers: &Headers) {
        let queue_pairs = (headers.deth.source, headers.bth.destination);
        self.report_bad_key(Trap::BAD_Q_KEY, headers.deth.qkey.0, route, queue_pairs);
    }

    pub(crate) fn report_bad_key(&mut self, trap: Trap, key: u32, route: &Route, qps: (Qpn, Qpn)) {
        let violations = match trap {
            Trap::BAD_P_KEY => &mut self.p_key_violations,
            _ => &mut self.q_key_violations,
        };
        *violations = violations.saturating_add(1);
        let details = KeyViolation {
            source: route.source,
            destination: route.destination,
            key,
            sl: route.sl,
            source_qp: qps.0,
            destination_qp: qps.1,
            source_gid: route.global.map(|grh| grh.source).unwrap_or_default(),
            destination_gid: route.global.map(|grh| grh.destination).unwrap_or_default(),
        };
        self.raise(trap, &details);
    }

    pub(crate) fn report_bad_m_key(&mut self, source: Lid, request: &Smp) {
        let details = MKeyViolation {
            source,
            method: request.method,
            attribute: request.attribute,
            modifier: request.modifier,
            m_key: request.m_key,
        };
        self.raise(Trap::BAD_M_KEY, &details);
    }

    /// On a switch, raises the trap for a link that has gone up or down. An adapter raises none,
    /// because the switch at the other end of its link reports the change.
    pub(crate) fn report_link_change(&mut self) {
        if self.is_switch() {
            self.port_state_change = true;
            self.raise(Trap::LINK_STATE, &StateChange { switch: self.lid() });
        }
    }

    pub(crate) fn report_local_change(&mut self, description_changed: bool) {
        // The new trap replaces any pending one, which the master may not have seen. So carry over
        // that trap's flag for a changed description.
        let earlier = self.traps.find(Trap::LOCAL_CHANGE);
        let earlier = earlier.map(|it| CapabilityChange::read(&it.notice.details));
        let description_changed =
            description_changed || earlier.is_some_and(|it| it.description_changed);
        let details = CapabilityChange {
            lid: self.lid(),
            other_local_changes: description_changed,
            capabilities: self.capabilities(),
            description_changed,
        };
        self.raise(Trap::LOCAL_CHANGE, &details);
    }

    /// Queues a trap. A new link or capability trap replaces a pending trap of the same number,
    /// while a new key violation is not reported if one of its kind is pending.
    fn raise(&mut self, trap: Trap, details: &impl Layout) {
        // Without LIDs, the node cannot send a trap. None is needed either: the manager reads the
        // current state when it discovers the node.
        if !self.address.master.is_unicast() || !self.lid().is_unicast() {
            return;
        }
        let due = match (is_violation(trap), self.traps.find(trap)) {
            (true, Some(_)) => return,
            (true, None) => self.traps.quiet_until,
            (false, _) => Time::ZERO,
        };
        let notice = Notice::new(trap, self.node_type, self.lid(), details);
        let traps = &mut self.traps;
        // Use a new transaction ID, so that a late TrapRepress for the replaced trap cannot cancel
        // this one.
        traps.last_transaction += 1;
        traps.pending.retain(|it| it.notice.trap != trap);
        traps.pending.push(PendingTrap {
            notice,
            transaction: traps.last_transaction,
            due,
        });
    }
}
