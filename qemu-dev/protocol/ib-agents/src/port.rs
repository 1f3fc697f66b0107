// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The managed state of one port: its link state, partitions, virtual lanes and counters.

use std::time::Duration;

use bitflags::bitflags;
use cnuas_flow_control::Shares;
use cnuas_ib_mad::{PhysicalState, PkeyTable, PortInfo, PortState};
use cnuas_wire::{Mtu, Pkey};

use crate::lanes::VirtualLanes;
use crate::port_info::duration;
use crate::{Counter, Counters};

bitflags! {
    /// What has changed on a port since the last
    /// [`Agent::take_changes`](crate::Agent::take_changes).
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PortChanges: u16 {
        /// [`ManagedPort::state`] has changed.
        const STATE = 1 << 0;
        /// [`ManagedPort::is_enabled`] has changed. The node must tell the other end of the link.
        const ENABLED = 1 << 1;
        /// A manager has reset the link, which is in Init again. The node must make the other end
        /// see the link go down and come up.
        const RETRAINED = 1 << 2;
        /// The LID or the LMC has changed.
        const LID = 1 << 3;
        /// The subnet prefix has changed, and with it the GID.
        const GID = 1 << 4;
        /// The master subnet manager's LID or service level has changed, or the subnet timeout has.
        const MANAGER = 1 << 5;
        /// [`ManagedPort::pkeys`] has changed.
        const PKEYS = 1 << 6;
        /// The manager asks the port's software to join its multicast groups again.
        const REREGISTER = 1 << 7;
        /// [`ManagedPort::shares`], [`ManagedPort::mtu`] or [`Agent::lane`](crate::Agent::lane) may
        /// have changed.
        const LANES = 1 << 8;
    }
}

/// A port of an adapter or a switch, as InfiniBand management sees it.
#[derive(Clone, Debug)]
pub struct ManagedPort {
    /// The totals since the node started. They never go back: when a management packet resets a
    /// counter, the agent records a baseline instead.
    pub counters: Counters,
    /// Each counter's total when it was last reset through PortCounters.
    pub(crate) basic_baseline: Counters,
    /// Each counter's total when it was last reset through PortCountersExtended.
    pub(crate) extended_baseline: Counters,
    pub(crate) changes: PortChanges,
    pub(crate) pkeys: PkeyTable,
    pub(crate) enforces_inbound: bool,
    pub(crate) enforces_outbound: bool,
    pub(crate) lanes: VirtualLanes,
    pub(crate) mtu: Mtu,
    /// The PortInfo that a manager last set. Fields that accept any value are read from here.
    pub(crate) written: PortInfo,
    /// The link state. It is Down exactly when the port has no peer or is disabled.
    state: PortState,
    has_peer: bool,
    is_enabled: bool,
}

impl ManagedPort {
    /// Returns a port in the Down state, with an SL-to-VL table for each of `inputs` input ports.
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

    /// The link state: Down, Init, Armed or Active.
    #[inline]
    pub fn state(&self) -> PortState {
        self.state
    }

    /// The physical state: Disabled, Polling or LinkUp.
    pub fn physical_state(&self) -> PhysicalState {
        match (self.is_enabled, self.has_peer) {
            (false, _) => PhysicalState::DISABLED,
            (true, false) => PhysicalState::POLLING,
            (true, true) => PhysicalState::LINK_UP,
        }
    }

    /// Whether the port is enabled, as it is until a manager disables it.
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    /// Whether the link is up, so that subnet management packets can pass on VL15.
    #[inline]
    pub fn is_up(&self) -> bool {
        self.state != PortState::DOWN
    }

    /// Whether the port may receive on the data lanes: it is Armed or Active.
    #[inline]
    pub fn receives_data(&self) -> bool {
        self.state >= PortState::ARMED
    }

    /// Whether the port may send on the data lanes: it is Active.
    #[inline]
    pub fn sends_data(&self) -> bool {
        self.state == PortState::ACTIVE
    }

    /// The link's MTU (NeighborMTU): the largest payload that the port may send.
    #[inline]
    pub fn mtu(&self) -> Mtu {
        self.mtu
    }

    /// How long a packet may wait at the head of a switch's queue before it is discarded (HOQLife).
    /// `None` means no limit.
    #[inline]
    pub fn hoq_life(&self) -> Option<Duration> {
        let code = self.written.hoq_life;
        (code < 20).then(|| duration(code))
    }

    /// The port's VL arbitration tables, converted to shares of the link. The result changes only
    /// with [`PortChanges::LANES`], so the caller can keep it until then.
    pub fn shares(&self) -> Shares {
        self.lanes.shares()
    }

    /// The P_Key table.
    #[inline]
    pub fn pkeys(&self) -> &[Pkey; 32] {
        &self.pkeys.pkeys
    }

    /// Returns the index and value of the first P_Key in the table that [matches](Pkey::matches)
    /// `pkey`.
    #[inline]
    pub fn matching_pkey(&self, pkey: Pkey) -> Option<(u16, Pkey)> {
        let mut entries = (0..).zip(self.pkeys.pkeys);
        entries.find(|(_, entry)| entry.matches(pkey))
    }

    /// Inbound partition enforcement: whether a switch accepts a data packet that arrived by this
    /// port. A refusal is counted.
    ///
    /// The packet's P_Key must be in the port's table. A full member may send a limited key, but a
    /// limited member may not send a full one. `pkey` returns the packet's P_Key, and is called
    /// only if enforcement is on.
    #[inline]
    pub fn admit_inbound(&mut self, pkey: impl FnOnce() -> Pkey) -> bool {
        let is_held = |pkey: Pkey| {
            let covers = |entry: &Pkey| *entry == pkey || entry.is_full() && entry.matches(pkey);
            pkey.partition() != 0 && self.pkeys().iter().any(covers)
        };
        let is_admitted = !self.enforces_inbound || is_held(pkey());
        self.count_unless(is_admitted, Counter::RcvConstraintErrors)
    }

    /// Outbound partition enforcement: whether a switch may send a data packet by this port. A
    /// refusal is counted.
    ///
    /// `pkey` returns the packet's P_Key, and is called only if enforcement is on.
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

    /// Records whether a peer is present. Returns whether the link has gone up or down as a result.
    pub(crate) fn set_peer(&mut self, has_peer: bool) -> bool {
        self.has_peer = has_peer;
        self.train()
    }

    /// Whether a Set of PortInfo may ask for this link state and physical state. Armed must come
    /// from Init or Armed, and Active from Armed or Active. Neither can be combined with a change
    /// of the physical state.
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

    /// Applies a link state and a physical state that [`Self::can_enter`] has allowed. Returns
    /// whether the link has gone up or down.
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

    /// Brings the link up to Init if the port is enabled and has a peer, and otherwise takes it
    /// down. Returns whether the state changed.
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
