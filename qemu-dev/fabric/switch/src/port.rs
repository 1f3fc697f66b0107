// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All that the switch keeps for one port, and the choice of the next frame to leave by it.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_flow_control::{Arbiter, Credits, Pauses};
use cnuas_switch_settings::{Dcqcn, Ecn, Ets, Faults, Mode, Shaping, Vlans, Watchdog};
use cnuas_wire::dcb::{self, Pause};
use cnuas_wire::{Frame, Guid, Kind, Layer, MacAddr, Priorities, Priority, Time};
use fastrand::Rng;

use crate::cable::Cable;
use crate::link::LinkChanges;
use crate::loops::LoopProbe;
use crate::pfc::Pfc;
use crate::queues::{EgressQueues, Lane, QueuedFrame};
use crate::switch::{PortEvents, TrunkMember};
use crate::vlan::VlanMembership;
use crate::watchdog::LaneWatchdog;
use crate::{ecn, DropReason, LinkPeer, LinkState, PeerKind, PortCounters, PortId};

/// The switch takes no more frames from a port while this many of that port's frames, or copies of
/// them, are queued. The port is then *held back*.
pub const INGRESS_FRAMES: usize = 64;

/// How long a peer may refuse frames before its port counts as stalled, and loses its queue. The
/// senders that the queue holds back cannot send acknowledgements either, and common RDMA programs
/// give up after half a second.
pub const STALL_TIMEOUT: Duration = Duration::from_millis(250);

/// The most probes that wait at a port.
const PROBES: usize = 512;

/// What the user has set.
#[derive(Default)]
pub struct StoredSettings {
    pub mode: Mode,
    pub shaping: Shaping,
    pub vlans: Vlans,
    pub ets: Ets,
    pub ecn: Ecn,
    pub dcqcn: Dcqcn,
    pub watchdog: Watchdog,
    pub fault: Faults,
}

pub struct SwitchPort {
    pub id: PortId,
    /// The source address of the port's pause frames and probes.
    mac: MacAddr,
    pub settings: StoredSettings,
    pub peer: Option<LinkPeer>,
    pub link: LinkState,
    pub changes: LinkChanges,
    pub cable: Option<Cable>,
    /// Whether the link is [timed](crate::switch::timed). The port then has a cable.
    pub is_timed: bool,
    pub events: PortEvents,
    pub counters: PortCounters,

    /// Empty while the link is down or the port is stalled.
    pub queues: EgressQueues,
    pub arbiter: Arbiter,
    pub watchdog: LaneWatchdog,
    /// When the link last had room, or the port last had nothing that it could send.
    pub waiting_since: Time,
    /// When a lane that was paused or out of credit last opened. Shaping starts no frame before
    /// this time, and the stall timeout starts no earlier.
    pub opened: Time,
    /// While this is set, frames for the port are dropped. The next call of `transmit` clears it.
    pub is_stalled: bool,
    /// How many of the port's frames wait at other ports, and count towards [`INGRESS_FRAMES`].
    pub held: usize,

    /// Present while the link carries InfiniBand, except on a bare port.
    pub credits: Option<Credits>,

    pub vlans: VlanMembership,
    pub pfc: Pfc,
    pub pauses: Pauses,
    pub marking: Rng,
    /// Set if a controller has planned the link.
    pub trunk: Option<TrunkMember>,
    /// The MAC address that the adapter on this port was last seen to use for its IP address.
    pub neighbour: Option<MacAddr>,
    pub probes: VecDeque<LoopProbe>,
    /// While this is set, the port forwards nothing, to break a loop.
    pub blocked_until: Option<Time>,
}

impl SwitchPort {
    pub fn new(id: PortId, switch: Guid) -> Self {
        let [.., a, b, c, d] = (switch.0 ^ (switch.0 >> 32)).to_be_bytes();
        Self {
            id,
            mac: MacAddr([0x0e, a, b, c, d, id.0]),
            settings: StoredSettings::default(),
            peer: None,
            link: LinkState::default(),
            changes: LinkChanges::default(),
            cable: None,
            is_timed: false,
            events: PortEvents::default(),
            counters: PortCounters::default(),
            queues: EgressQueues::default(),
            arbiter: Arbiter::default(),
            watchdog: LaneWatchdog::default(),
            waiting_since: Time::ZERO,
            opened: Time::ZERO,
            is_stalled: false,
            held: 0,
            credits: None,
            vlans: VlanMembership::default(),
            pfc: Pfc::default(),
            pauses: Pauses::default(),
            marking: Rng::with_seed(id.0.into()),
            trunk: None,
            neighbour: None,
            probes: VecDeque::new(),
            blocked_until: None,
        }
    }

    #[inline]
    pub fn peer_kind(&self) -> Option<PeerKind> {
        self.peer.map(|peer| peer.kind)
    }

    #[inline]
    pub fn is_held_back(&self) -> bool {
        self.held >= INGRESS_FRAMES
    }

    /// The port that stands for this one in the bridge: itself, or the first of its trunk. It is
    /// `None` if a plan keeps bridged frames off this link.
    #[inline]
    pub fn bridge_port(&self) -> Option<PortId> {
        self.trunk.map_or(Some(self.id), |member| member.lead)
    }

    /// Whether flooded frames of `vlan` leave by this port.
    #[inline]
    pub fn forwards(&self, vlan: u16) -> bool {
        self.link.carries(Layer::Ethernet)
            && self.bridge_port() == Some(self.id)
            && self.blocked_until.is_none()
            && self.vlans.carries(vlan)
    }

    /// Whether an Ethernet frame that leaves by this port could come back by another.
    pub fn may_loop(&self) -> bool {
        let is_bridge = matches!(self.peer_kind(), Some(PeerKind::Switch | PeerKind::Bare));
        is_bridge && self.link.carries(Layer::Ethernet) && self.bridge_port() == Some(self.id)
    }

    pub fn send_probe(&mut self, probe: LoopProbe) {
        if self.probes.len() == PROBES {
            self.probes.pop_front();
        }
        self.probes.push_back(probe);
    }

    /// Takes a pause frame that arrived at `time`. Its length counts from `now`.
    pub fn hear_pause(&mut self, pause: &Pause, time: Time, now: Time) {
        for priority in paused_by(pause) {
            self.counters.priorities[priority].rx_pauses += 1;
        }
        self.change_lanes(time, |port| port.pauses.hear(pause, port.pfc.enabled, now));
    }

    /// Gives the cable the shaping of this port and of a timed peer, and makes a cable if need be.
    ///
    /// A link between two switches is timed only if it has a rate or a delay. Otherwise its frames
    /// take no time, and pass more quickly without a cable.
    pub fn shape_cable(&mut self) {
        let own = &self.settings.shaping;
        let takes_time = |it: &Shaping| it.rate.is_some() || it.delay.is_some();
        let is_adapter = self.peer_kind() != Some(PeerKind::Switch);
        let peer = self.peer.and_then(|peer| peer.shaping);
        let peer = peer.filter(|theirs| is_adapter || takes_time(own) || takes_time(theirs));
        if peer.is_some() != self.is_timed {
            (self.is_timed, self.events) = (peer.is_some(), PortEvents::default());
        }
        self.cable.get_or_insert_default().shape(own, peer.as_ref());
    }

    /// Makes a `change` to the pauses or credits, and notes the time if that opens a lane.
    #[inline]
    pub fn change_lanes(&mut self, now: Time, change: impl FnOnce(&mut Self)) {
        let shut = !self.open();
        change(self);
        if !(shut & self.open()).is_empty() {
            self.opened = now;
        }
    }

    /// The data lanes that are open: neither paused nor out of credit.
    #[inline]
    pub fn open(&self) -> Priorities {
        self.credits
            .as_ref()
            .map_or(self.pauses.open(), Credits::open)
    }

    /// Whether [`Self::next_control`] has a frame.
    #[inline]
    pub fn has_control(&self, now: Time) -> bool {
        match &self.credits {
            Some(credits) => credits.has_packet(),
            None => self.pfc.has_pause(now) || !self.probes.is_empty(),
        }
    }

    /// The next credit, pause or probe. These go before all data.
    pub fn next_control(&mut self, now: Time) -> Option<Frame> {
        if let Some(credits) = &mut self.credits {
            return credits.next_packet();
        }
        let Some(pause) = self.pfc.next_pause(now) else {
            return self.probes.pop_front()?.frame(self.mac);
        };
        for priority in paused_by(&pause) {
            self.counters.priorities[priority].tx_pauses += 1;
        }
        pause.frame(self.mac)
    }

    /// Whether [`Self::next_data`] has a frame.
    #[inline]
    pub fn has_data(&self) -> bool {
        let ready = || self.queues.occupied() & self.open();
        !self.queues.is_empty() && (self.queues.has_management() || !ready().is_empty())
    }

    /// Takes the next data frame from the queues, as the arbiter chooses. Counts it, spends its
    /// credit, and marks it if the queue is congested.
    #[inline]
    pub fn next_data(&mut self) -> Option<QueuedFrame> {
        let lane = if self.queues.has_management() {
            Lane::Management
        } else {
            Lane::Data(self.arbiter.choose(self.queues.occupied() & self.open())?)
        };
        let mut waiting = self.queues.pop(lane)?;
        let frame = &mut waiting.frame;
        self.counters.count_sent(lane, frame.len());
        if let Lane::Data(priority) = lane {
            // A lane is charged only while other lanes wait. Using an idle link costs it no share.
            if !(self.queues.occupied() & !Priorities::from(priority)).is_empty() {
                self.arbiter.charge(priority, frame.len());
            }
            self.watchdog.progress(priority);
            if let Some(credits) = &mut self.credits {
                credits.sent(priority, frame.len());
            }
            let ecn = &self.settings.ecn;
            if ecn.priorities.0.contains(priority)
                && frame.kind() == Kind::Ethernet
                && ecn::should_mark(ecn, self.queues.get(lane).bytes, &mut self.marking)
                && dcb::mark_congestion(frame)
            {
                self.counters.priorities[priority].marks += 1;
            }
        }
        Some(waiting)
    }

    /// Why frames are dropped when their lane has been shut for too long.
    pub fn timeout_reason(&self) -> DropReason {
        match self.link.layer {
            Layer::Ethernet => DropReason::Stalled,
            Layer::InfiniBand => DropReason::Lifetime,
        }
    }

    /// When the port will count as stalled. Time that frames spend waiting for the cable or for a
    /// lane to open does not count, since the peer is not refusing them.
    #[inline]
    pub fn stall_deadline(&self) -> Option<Time> {
        let since = match self.cable.as_ref().and_then(|it| it.outbound.arrival()) {
            Some(arrival) => arrival.max(self.waiting_since),
            None => self
                .has_data()
                .then(|| self.waiting_since.max(self.opened))?,
        };
        (!self.is_stalled).then(|| since + STALL_TIMEOUT)
    }

    /// When the port's next timer is due.
    #[inline]
    pub fn deadline(&self, now: Time) -> Option<Time> {
        let mut deadline = earlier(self.stall_deadline(), self.watchdog.deadline());
        if !self.pfc.enabled.is_empty() {
            deadline = earlier(deadline, self.pfc.deadline().filter(|&time| time > now));
            deadline = earlier(deadline, self.pauses.deadline());
        }
        if let (Some(cable), true) = (&self.cable, self.is_timed) {
            deadline = earlier(
                deadline,
                cable.outbound.yields_until().filter(|&time| time > now),
            );
        } else if let Some(cable) = &self.cable {
            deadline = earlier(deadline, cable.inbound.deadline(now));
            deadline = earlier(deadline, cable.outbound.deadline(now));
            deadline = earlier(deadline, self.arrival().filter(|&time| time <= now));
        }
        deadline
    }

    /// Whether no frame and no timer waits at this port, so that the switch need not visit it.
    #[inline]
    pub fn is_idle(&self, now: Time) -> bool {
        self.queues.is_empty()
            && (self.is_timed || self.cable.as_ref().is_none_or(|cable| cable.is_empty()))
            && self.pfc.deadline().is_none()
            && self.deadline(now).is_none()
    }

    /// When the next frame comes off the inbound cable. `None` while the port is held back, since
    /// the frame then stays on the cable.
    pub fn arrival(&self) -> Option<Time> {
        let cable = self.cable.as_ref().filter(|_| !self.is_held_back())?;
        cable.inbound.arrival()
    }
}

fn paused_by(pause: &Pause) -> impl Iterator<Item = Priority> + use<'_> {
    pause.priorities.iter().filter(|&it| pause.quanta[it] != 0)
}

/// The earlier of two deadlines, where `None` is never.
#[inline]
pub fn earlier(a: Option<Time>, b: Option<Time>) -> Option<Time> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
