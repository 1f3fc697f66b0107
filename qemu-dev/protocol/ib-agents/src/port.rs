// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What each port has: its state, partitions, lanes and counters.

use std::time::Duration;

use bitflags::bitflags;
use cnuas_flow_control::Shares;
use cnuas_ib_mad::{PhysicalState, PkeyTable, PortInfo, PortState};
use cnuas_wire::{Mtu, Pkey};

use crate::lanes::VirtualLanes;
use crate::port_info::duration;
use crate::{Counter, Counters};

bitflags! {
    /// What has happened to a port since its owner last asked.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PortChanges: u16 {
        /// [`ManagedPort::state`].
        const STATE = 1 << 0;
        /// [`ManagedPort::is_enabled`]. The link's other end is to learn of it.
        const ENABLED = 1 << 1;
        /// A manager has reset the link, which is in Init again. Its other end is to see a flap.
        const RETRAINED = 1 << 2;
        /// The LID or the LMC.
        const LID = 1 << 3;
        /// The subnet prefix, and with it the GID.
        const GID = 1 << 4;
        /// The master's LID or service level, or the subnet timeout.
        const MANAGER = 1 << 5;
        /// [`ManagedPort::pkeys`].
        const PKEYS = 1 << 6;
        /// The manager wants the port's software to join its groups again.
        const REREGISTER = 1 << 7;
        /// [`ManagedPort::shares`], [`ManagedPort::mtu`] or [`Agent::lane`](crate::Agent::lane).
        const LANES = 1 << 8;
    }
}

/// A port of either kind of node.
#[derive(Clone, Debug)]
pub struct ManagedPort {
    /// The totals since the node started. A reset by a management packet leaves them as they are.
    pub counters: Counters,
    /// The totals when PortCounters was last reset.
    pub(crate) basic_baseline: Counters,
    /// The totals when PortCountersExtended was last reset.
    pub(crate) extended_baseline: Counters,
    pub(crate) changes: PortChanges,
    pub(crate) pkeys: PkeyTable,
    pub(crate) enforces_inbound: bool,
    pub(crate) enforces_outbound: bool,
    pub(crate) lanes: VirtualLanes,
    pub(crate) mtu: Mtu,
    /// The last Set, for the fields that need no checking.
    pub(crate) written: PortInfo,
    /// Down exactly when the port lacks a peer or is disabled.
    state: PortState,
    has_peer: bool,
    is_enabled: bool,
}

impl ManagedPort {
    /// Returns a port that is down, and can send packets from `inputs` ports.
    pub(crate) fn new(inputs: usize) -> Self {
        let mut pkeys = PkeyTable::default();
        pkeys.pkeys[0] = Pkey::DEFAULT;
        Self {
            counters: Counters::default(),
            basic_baseline: Counters::default(),
            extended_baseline: Counters::default(),
            changes: PortChanges::empty(),
            pkeys,
            enforces_inbound: false,
            enforces_outbound: false,
            lanes: VirtualLanes::new(inputs),
            mtu: Mtu::B4096,
            written: PortInfo {
                hoq_life: 31,
                ..PortInfo::default()
            },
            state: PortState::DOWN,
            has_peer: false,
            is_enabled: true,
        }
    }

    /// Down, Init, Armed or Active.
    #[inline]
    pub fn state(&self) -> PortState {
        self.state
    }

    /// Disabled, Polling or LinkUp.
    pub fn physical_state(&self) -> PhysicalState {
        match (self.is_enabled, self.has_peer) {
            (false, _) => PhysicalState::DISABLED,
            (true, false) => PhysicalState::POLLING,
            (true, true) => PhysicalState::LINK_UP,
        }
    }

    /// Whether no manager has disabled the port.
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    /// Whether packets may come and go on VL15.
    #[inline]
    pub fn is_up(&self) -> bool {
        self.state != PortState::DOWN
    }

    /// Whether packets may come on the data lanes.
    #[inline]
    pub fn receives_data(&self) -> bool {
        self.state >= PortState::ARMED
    }

    /// Whether packets may leave on the data lanes.
    #[inline]
    pub fn sends_data(&self) -> bool {
        self.state == PortState::ACTIVE
    }

    /// NeighborMTU: the most payload that a packet may leave with.
    #[inline]
    pub fn mtu(&self) -> Mtu {
        self.mtu
    }

    /// HOQLife: how long a packet may wait at the head of a switch's queue, if not for ever.
    #[inline]
    pub fn hoq_life(&self) -> Option<Duration> {
        let code = self.written.hoq_life;
        (code < 20).then(|| duration(code))
    }

    /// What the arbitration tables amount to. Ask again only after [`PortChanges::LANES`].
    pub fn shares(&self) -> Shares {
        self.lanes.shares()
    }

    /// The P_Key table.
    #[inline]
    pub fn pkeys(&self) -> &[Pkey; 32] {
        &self.pkeys.pkeys
    }

    /// The index and the value of the first entry that may talk to a holder of `pkey`.
    #[inline]
    pub fn matching_pkey(&self, pkey: Pkey) -> Option<(u16, Pkey)> {
        let mut entries = (0..).zip(self.pkeys.pkeys);
        entries.find(|(_, entry)| entry.matches(pkey))
    }

    /// Whether a switch takes a data packet that came by this port: a limited member may not pose as
    /// a full one. `pkey` is asked only if the port enforces partitions. A refusal is counted.
    #[inline]
    pub fn admit_inbound(&mut self, pkey: impl FnOnce() -> Pkey) -> bool {
        let is_held = |pkey: Pkey| {
            let covers = |entry: &Pkey| *entry == pkey || entry.is_full() && entry.matches(pkey);
            pkey.partition() != 0 && self.pkeys().iter().any(covers)
        };
        let is_admitted = !self.enforces_inbound || is_held(pkey());
        self.count_unless(is_admitted, Counter::RcvConstraintErrors)
    }

    /// Whether a switch sends a data packet by this port. `pkey` is asked only if the port enforces
    /// partitions. A refusal is counted.
    #[inline]
    pub fn admit_outbound(&mut self, pkey: impl FnOnce() -> Pkey) -> bool {
        let is_admitted = !self.enforces_outbound || self.matching_pkey(pkey()).is_some();
        self.count_unless(is_admitted, Counter::XmitConstraintErrors)
    }

    #[inline]
    fn count_unless(&mut self, is_admitted: bool, counter: Counter) -> bool {
        if !is_admitted {
            self.counters.count(counter);
        }
        is_admitted
    }

    /// Returns whether the link has come or gone.
    pub(crate) fn set_peer(&mut self, has_peer: bool) -> bool {
        self.has_peer = has_peer;
        self.train()
    }

    /// Whether a manager may ask for these states.
    pub(crate) fn can_enter(&self, state: PortState, physical: PhysicalState) -> bool {
        let stays_up = match physical {
            PhysicalState::NO_CHANGE => true,
            PhysicalState::POLLING | PhysicalState::DISABLED => false,
            _ => return false,
        };
        match (self.state, state) {
            (_, PortState::NO_CHANGE | PortState::DOWN) => true,
            (PortState::INIT | PortState::ARMED, PortState::ARMED)
            | (PortState::ARMED | PortState::ACTIVE, PortState::ACTIVE) => stays_up,
            _ => false,
        }
    }

    /// Enters states that [`Self::can_enter`] allows. Returns whether the link has come or gone.
    pub(crate) fn enter(&mut self, state: PortState, physical: PhysicalState) -> bool {
        let is_enabled = match physical {
            PhysicalState::NO_CHANGE => self.is_enabled,
            other => other == PhysicalState::POLLING,
        };
        if is_enabled != self.is_enabled {
            self.is_enabled = is_enabled;
            self.changes |= PortChanges::ENABLED;
            return self.train();
        }
        if self.is_up() && (state == PortState::DOWN || physical == PhysicalState::POLLING) {
            self.changes |= PortChanges::RETRAINED;
            self.set_state(PortState::DOWN);
            return self.train();
        }
        if state >= PortState::ARMED {
            self.set_state(state);
        }
        false
    }

    /// Brings the link up or down, as its two ends allow. Returns whether that changed anything.
    fn train(&mut self) -> bool {
        match (self.is_up(), self.has_peer && self.is_enabled) {
            (false, true) => self.set_state(PortState::INIT),
            (true, false) => self.set_state(PortState::DOWN),
            _ => return false,
        }
        true
    }

    fn set_state(&mut self, state: PortState) {
        if state != self.state {
            self.state = state;
            self.changes |= PortChanges::STATE;
            self.count_unless(self.is_up(), Counter::LinkDowned);
        }
    }
}
