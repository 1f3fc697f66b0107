// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A plan's switches and hosts in one engine, and the loop that drives it in virtual time.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use cnuas_controller::Controller;
use cnuas_engine::{Engine, Handle, ManagedSwitch, Side, SwitchNode};
use cnuas_hosts::{Guests, HostNode, Traffic};
use cnuas_lab_file::plan::Plan;
use cnuas_nic::PortState;
use cnuas_scenario::{Profile, Scenario, SwitchPort};
use cnuas_switch::{PortId, Switch};
use cnuas_switch_settings::Delay;
use cnuas_wire::Time;

use crate::settings::{add_switches, with_standard_dcqcn};

/// The most that a turn may be late. A simulated host replays no more than twice this at the highest
/// rate.
const MAX_LOOKAHEAD: Duration = Duration::from_micros(1);
/// A fabric has settled once no timer is due for this long. Only periodic timers take longer.
const QUIET: Duration = Duration::from_millis(200);
/// How long subnet managers may take to activate every port.
const BRING_UP_LIMIT: Duration = Duration::from_secs(120);

pub struct VirtualFabric {
    pub engine: Engine,
    pub scenario: Rc<Scenario>,
    pub controller: Controller,
    pub traffic: Traffic,
    switches: Vec<ManagedSwitch>,
    /// How late a turn may be without changing any result: just under the shortest delay of a
    /// cable.
    lookahead: Duration,
    max_lookahead: Duration,
    /// The side that takes the next turn, if the fabric has two.
    side: Option<Side>,
    now: Time,
    /// When the workloads started.
    origin: Time,
}

fn handles(switches: &[ManagedSwitch]) -> Vec<&Handle<SwitchNode>> {
    switches.iter().map(|it| &it.switch).collect()
}

impl VirtualFabric {
    /// Builds the fabric, lets its ports become active, and starts the workloads.
    pub fn start(plan: &Plan, profile: Profile) -> Result<Self> {
        let (mut engine, scenario) = (
            Engine::default(),
            Rc::new(with_standard_dcqcn(&plan.scenario)),
        );
        let switches = add_switches(&mut engine, plan, &profile)?;
        let mut controller = Controller::new(scenario.clone());
        controller.expect_cables(&mut engine, &handles(&switches), Time::ZERO);
        for &[near, far] in &plan.uplinks {
            let end = |it: SwitchPort| Some(switches.get(it.switch)?.switch.port(PortId(it.port)));
            end(near)
                .zip(end(far))
                .into_iter()
                .for_each(|(near, far)| engine.connect(near, far, Time::ZERO));
        }
        let traffic = Traffic::new(
            &mut engine,
            &handles(&switches),
            scenario.clone(),
            profile,
            Guests::Simulated,
        );
        let mut fabric = Self {
            side: engine.divide_into_sides(),
            engine,
            controller,
            scenario,
            traffic,
            switches,
            lookahead: Duration::ZERO,
            max_lookahead: MAX_LOOKAHEAD,
            now: Time::ZERO,
            origin: Time::ZERO,
        };
        fabric.bring_up();
        fabric.catch_up();
        fabric.origin = fabric.now;
        fabric
            .traffic
            .start(&mut fabric.engine, |_| true, fabric.origin, fabric.now);
        fabric.controller.start_schedule(fabric.origin);
        Ok(fabric)
    }

    /// Makes every event a turn of its own, which is slow and must give the same results.
    #[cfg(test)]
    pub fn forbid_lookahead(&mut self) {
        (self.lookahead, self.max_lookahead) = (Duration::ZERO, Duration::ZERO);
    }

    pub fn switches(&self) -> Vec<&Handle<SwitchNode>> {
        handles(&self.switches)
    }

    pub fn switch(&self, index: usize) -> Option<&Switch> {
        Some(&self.engine[&self.switches.get(index)?.switch])
    }

    pub fn switch_mut(&mut self, index: usize) -> Option<&mut Switch> {
        Some(&mut self.engine[&self.switches.get(index)?.switch])
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// When the workloads started.
    pub fn origin(&self) -> Time {
        self.origin
    }

    /// Takes one turn, no later than `limit`. Returns `false` if nothing will ever happen again.
    #[inline]
    pub fn step(&mut self, limit: Time) -> bool {
        // A turn that comes late replays all that is due. Nothing that it sends can arrive by then.
        let due = self
            .engine
            .deadline()
            .map(|time| time.max(self.now) + self.lookahead);
        let next = match self.engine.has_work() {
            true => Some(self.now),
            false => due.into_iter().chain(self.controller.deadline()).min(),
        };
        let before = self.now;
        self.now = next.unwrap_or(before).min(limit).max(before);
        let side = self.side.filter(|_| !self.lookahead.is_zero());
        if let Some(side) = side {
            self.engine.turn_of(side, self.now, self.lookahead);
            self.side = Some(side.other());
        }
        let is_due = |it: &Self| it.controller.is_due(&it.engine, it.now);
        if side.is_none() || self.now == before || self.now == limit || is_due(self) {
            self.catch_up();
        }
        if is_due(self) {
            self.update_controller();
        }
        next.is_some()
    }

    /// Brings both sides to the present.
    #[inline]
    pub fn catch_up(&mut self) {
        self.engine.turn(self.now);
    }

    fn update_controller(&mut self) {
        self.controller
            .update(&mut self.engine, &handles(&self.switches), self.now);
        let delay = |port: SwitchPort| {
            let delay = self
                .switch(port.switch)
                .and_then(|it| it.link(PortId(port.port)).shaping.delay);
            delay.map_or(Duration::ZERO, Delay::get)
        };
        let topology = &self.scenario.topology;
        let to_adapters = topology.endpoints.iter().map(|it| delay(it.port));
        let delays = to_adapters.chain(
            topology
                .cable_ends()
                .map(|[near, far]| delay(near) + delay(far)),
        );
        let shortest = delays.fold(self.max_lookahead, Duration::min);
        self.lookahead = shortest.saturating_sub(Duration::from_nanos(1));
    }

    fn bring_up(&mut self) {
        let limit = Time::ZERO + BRING_UP_LIMIT;
        self.update_controller();
        self.traffic.announce_addresses(&mut self.engine);
        while self.now < limit {
            let is_quiet = !self.engine.has_work()
                && self
                    .engine
                    .deadline()
                    .is_none_or(|time| time > self.now + QUIET);
            let is_waiting = |host: &Handle<HostNode>| {
                matches!(
                    self.engine[host].summary().state,
                    PortState::Init | PortState::Armed
                )
            };
            if (is_quiet && !self.traffic.hosts().iter().flatten().any(is_waiting))
                || !self.step(limit)
            {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use cnuas_lab_file::lab_file;
    use cnuas_lab_file::options::Options;

    use super::*;

    const CONGESTED: &str = r#"
        cable = { rate = "25Gbit", delay = "1500ns", buffer = "48KiB" }
        switch = [{ name = "leaf[1-2]" }, { name = "spine[1-2]" }]
        uplink = [{ between = ["leaf[1-2]", "spine[1-2]"], delay = "3us" }]
        host = [{ name = "a[1-3]", switch = "leaf1" }, { name = "b[1-3]", switch = "leaf2" }]
        workload = [
            { pattern = "incast", size = "96KiB", mtu = 1024 },
            { pattern = "ring-allreduce", size = "48KiB", start = "7us" },
            { pattern = "random", size = "6KiB", duration = "40us" },
        ]
    "#;

    fn outcome(text: &str, looks_ahead: bool) -> (String, usize) {
        let plan = lab_file::parse(text, Path::new(""), &Options::default()).unwrap();
        let mut fabric = VirtualFabric::start(&plan, Profile::default()).unwrap();
        if !looks_ahead {
            fabric.forbid_lookahead();
        }
        let mut turns = 0;
        while !fabric.traffic.is_done() {
            assert!(fabric.step(Time::from_nanos(u64::MAX)));
            assert!(fabric.engine.has_work() || fabric.engine.find_missed_work().is_none());
            turns += 1;
        }
        let ends = Vec::from_iter(
            fabric
                .traffic
                .flows()
                .iter()
                .map(|it| (it.delivered, it.state)),
        );
        (format!("{ends:?}"), turns)
    }

    #[test]
    fn looking_ahead_changes_no_time_by_a_nanosecond() {
        let lossless = "port.all = { pfc = [0], ecn = { priorities = [0], min = '4KiB' } }";
        for more in ["", lossless, "link = 'ib'"] {
            let [(quick, few), (exact, many)] =
                [true, false].map(|it| outcome(&format!("{more}\n{CONGESTED}"), it));
            assert_eq!(quick, exact, "{more}");
            assert!(
                4 * few < many && !quick.contains("Failed"),
                "{few} and {many} turns: {quick}"
            );
        }
    }
}
