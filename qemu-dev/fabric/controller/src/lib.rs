// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The controller of a fabric of several switches. It does no I/O and reads no clock.
//!
//! It stands in for a routing protocol: it knows the planned topology, sees at once which links are
//! up, and gives each switch its trunks and routes. It also makes a scenario's scheduled changes,
//! and reports on the fabric as a whole.

mod deadlock;
mod routes;

use std::rc::Rc;

use cnuas_engine::{Engine, Handle, SwitchNode};
use cnuas_scenario::{Forwarding, PortSample, Scenario, SwitchPort};
use cnuas_switch::{Addresses, Destinations, PortId, Switch};
use cnuas_switch_settings::PortChange;
use cnuas_wire::forwarding::IpPacket;
use cnuas_wire::{Layer, Lid, Time};

pub use deadlock::Deadlock;

/// The handles of a fabric's switches, in the order of its topology.
pub type Switches<'a> = [&'a Handle<SwitchNode>];

/// The state of a planned cable.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CableState {
    /// It carries Ethernet.
    Up,
    /// It is in place, but is down or carries InfiniBand.
    Idle,
    /// Its ports are not joined to each other, so they are ordinary ports.
    Absent,
}

/// What a flow's path depends on.
#[derive(Clone, Copy)]
pub enum FlowKey<'a> {
    /// The headers of a RoCE packet.
    Ethernet(IpPacket<'a>),
    /// The destination of an InfiniBand packet.
    InfiniBand(Lid),
}

/// The controller.
pub struct Controller {
    scenario: Rc<Scenario>,
    destinations: Rc<Destinations>,
    /// For each switch and port, the far end of its planned cable.
    far_ends: Vec<Vec<Option<SwitchPort>>>,
    /// The state of each link's cables when the routes were last computed.
    cables: Vec<Vec<CableState>>,
    /// The engine's count of link changes at that time.
    link_changes: Option<u64>,
    /// When the schedule started, and how many of its changes have been made.
    schedule: Option<(Time, usize)>,
}

/// The same addresses, as a switch takes them.
pub fn addresses(of: &cnuas_scenario::Addresses) -> Addresses {
    Addresses {
        mac: of.mac.0,
        ipv4: of.ipv4,
        ipv6: of.ipv6,
    }
}

impl Controller {
    /// Makes the controller of `scenario`'s fabric. Call [`Self::update`] next.
    pub fn new(scenario: Rc<Scenario>) -> Self {
        let (topology, mut destinations) = (&scenario.topology, Destinations::default());
        for (number, switch) in (0..=u16::MAX).zip(&topology.switches) {
            destinations.insert(&addresses(&switch.addresses), number, None);
        }
        for endpoint in &topology.endpoints {
            let SwitchPort { switch, port } = endpoint.port;
            let switch = switch.try_into().unwrap_or(u16::MAX);
            destinations.insert(&addresses(&endpoint.addresses), switch, Some(PortId(port)));
        }
        let mut far_ends = vec![vec![None; 256]; topology.switches.len()];
        for [near, far] in topology.cable_ends() {
            if let Some(end) = far_ends
                .get_mut(near.switch)
                .and_then(|it| it.get_mut(usize::from(near.port)))
            {
                *end = Some(far);
            }
        }
        Self {
            scenario,
            destinations: Rc::new(destinations),
            far_ends,
            cables: Vec::new(),
            link_changes: None,
            schedule: None,
        }
    }

    /// Starts the scheduled changes from their beginning. Their times count from `now`.
    pub fn start_schedule(&mut self, now: Time) {
        self.schedule = Some((now, 0));
    }

    /// Makes no more scheduled changes.
    pub fn stop_schedule(&mut self) {
        self.schedule = None;
    }

    /// When the next scheduled change is due.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        let (start, done) = self.schedule?;
        Some(start + self.scenario.changes.get(done)?.at.get())
    }

    /// Whether [`Self::update`] may have anything to do.
    #[inline]
    pub fn is_due(&self, engine: &Engine, now: Time) -> bool {
        self.link_changes != Some(engine.link_changes())
            || self.deadline().is_some_and(|time| time <= now)
    }

    /// Makes the changes that are due, and computes new routes if a link has come or gone.
    pub fn update(&mut self, engine: &mut Engine, switches: &Switches, now: Time) {
        while self.deadline().is_some_and(|time| time <= now) {
            self.make_next_change(engine, switches, now);
        }
        engine.refresh(now);
        self.link_changes = Some(engine.link_changes());
        let topology = &self.scenario.topology;
        let state = |ends: &[SwitchPort; 2]| cable_state(engine, switches, *ends);
        let cables = topology
            .links
            .iter()
            .map(|link| link.cables.iter().map(state).collect());
        self.plan(engine, switches, cables.collect(), now);
    }

    /// Tells the switches which cables are about to be connected. Each switch would otherwise probe
    /// its cables for loops, and in a large fabric those probes are millions of frames.
    pub fn expect_cables(&mut self, engine: &mut Engine, switches: &Switches, now: Time) {
        let links = self.scenario.topology.links.iter();
        let cables = links.map(|link| vec![CableState::Idle; link.cables.len()]);
        self.plan(engine, switches, cables.collect(), now);
    }

    fn plan(
        &mut self,
        engine: &mut Engine,
        switches: &Switches,
        cables: Vec<Vec<CableState>>,
        now: Time,
    ) {
        let topology = &self.scenario.topology;
        let has_changed = cables != self.cables || cables.is_empty();
        if has_changed && topology.forwarding != Forwarding::Bridged {
            let plans = routes::plan(topology, &cables, &self.destinations);
            for (&switch, plan) in switches.iter().zip(plans) {
                engine[switch].set_plan(plan, now);
            }
            self.cables = cables;
        }
    }

    fn make_next_change(
        &mut self,
        engine: &mut Engine,
        switches: &Switches,
        now: Time,
    ) -> Option<()> {
        let (_, done) = self.schedule.as_mut()?;
        let change = self.scenario.changes.get(*done)?;
        *done += 1;
        for port in &change.ports {
            let request = PortChange {
                port: Some(port.port),
                clear: change.clear,
                set: change.set.clone(),
            };
            // The lab file's reader has checked the change. It fails only if a user has since set
            // values that conflict with it, or if the port's link layer has no such setting.
            if let Err(cause) = engine[*switches.get(port.switch)?].change(&request, now) {
                log::warn!(
                    "{}: a scheduled change is refused: {cause}",
                    self.scenario.topology.spell(*port)
                );
            }
        }
        Some(())
    }

    /// Looks for a cycle of paused queues, each of which waits for the next.
    pub fn find_deadlock(&self, engine: &Engine, switches: &Switches) -> Option<Deadlock> {
        let cables = self.scenario.topology.cable_ends();
        deadlock::find(cables, |index| Some(&*engine[*switches.get(index)?]))
    }

    /// The switches that a flow crosses from `first` on. The list ends early where a switch has no
    /// route, and so has only `first` if the fabric is bridged.
    pub fn path<'a>(
        &'a self,
        engine: &'a Engine,
        switches: &'a Switches,
        first: usize,
        flow: FlowKey<'a>,
    ) -> impl Iterator<Item = usize> + 'a {
        let next = move |&index: &usize| {
            let switch = &engine[*switches.get(index)?];
            let port = match flow {
                FlowKey::Ethernet(packet) => switch.ip_egress(&packet)?,
                FlowKey::InfiniBand(lid) => {
                    PortId::from_infiniband(switch.agent().forwarding().port(lid)?)?
                }
            };
            Some((*self.far_ends.get(index)?.get(port.index())?)?.switch)
        };
        std::iter::successors(Some(first), next).take(switches.len())
    }
}

/// One port's counters and queue at this moment.
pub fn sample(switch: &Switch, port: u8) -> PortSample {
    let totals = switch.totals(PortId(port));
    PortSample {
        rx_bytes: totals.rx_bytes,
        tx_bytes: totals.tx_bytes,
        queued_bytes: totals.queue_bytes,
        pauses: totals.tx_pauses,
        marks: totals.marks,
        drops: totals.drops,
        is_paused: !totals.stuck.is_empty(),
        is_up: switch.link(PortId(port)).up,
        rate: switch.rate(PortId(port)).map(|it| it.bits_per_second()),
    }
}

fn cable_state(engine: &Engine, switches: &Switches, ends: [SwitchPort; 2]) -> CableState {
    let ends = ends.map(|end| switches.get(end.switch).map(|&it| (it, PortId(end.port))));
    let [Some((near, near_port)), Some((far, far_port))] = ends else {
        return CableState::Absent;
    };
    let is_up = |switch: &Handle<SwitchNode>, port| {
        let link = engine[switch].link(port);
        link.up && link.layer == Layer::Ethernet
    };
    if engine.peer(near.port(near_port)) != Some(far.port(far_port)) {
        CableState::Absent
    } else if is_up(near, near_port) && is_up(far, far_port) {
        CableState::Up
    } else {
        CableState::Idle
    }
}
