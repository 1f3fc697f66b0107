// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab's controller and simulated hosts, in real time.

use std::rc::Rc;

use anyhow::{ensure, Context, Result};
use cnuas_controller::Controller;
use cnuas_engine::{Engine, Handle, SwitchNode};
use cnuas_hosts::{Guests, HostNode, Traffic};
use cnuas_management_protocol::{NextHop, Problem, Route};
use cnuas_scenario::{Profile, Scenario, Workload, WorkloadReport, ENDLESS_WORKLOAD};
use cnuas_switch::{PortId, Switch};
use cnuas_wire::Time;

use super::fabric::HostedSwitch;

pub const NO_WORKLOADS: &str = "there is no workload; a lab file's [[workload]] tables add them";

pub struct LiveScenario {
    scenario: Rc<Scenario>,
    controller: Controller,
    traffic: Traffic,
}

fn handles(switches: &[HostedSwitch]) -> Vec<&Handle<SwitchNode>> {
    switches.iter().map(HostedSwitch::switch).collect()
}

impl LiveScenario {
    pub fn new(scenario: Scenario, engine: &mut Engine, switches: &[HostedSwitch]) -> Self {
        let (scenario, switches) = (Rc::new(scenario), handles(switches));
        switches
            .iter()
            .for_each(|&switch| engine[switch].set_seed(scenario.seed));
        Self {
            controller: Controller::new(scenario.clone()),
            traffic: Traffic::new(
                engine,
                &switches,
                scenario.clone(),
                Profile::default(),
                Guests::Real,
            ),
            scenario,
        }
    }

    /// When the next scheduled change is due.
    pub fn deadline(&self) -> Option<Time> {
        self.controller.deadline()
    }

    #[inline]
    pub fn update(&mut self, engine: &mut Engine, switches: &[HostedSwitch], now: Time) {
        if self.controller.is_due(engine, now) {
            self.controller.update(engine, &handles(switches), now);
        }
    }

    /// The simulated host of the endpoint with this index.
    pub fn host(&self, index: usize) -> Option<&Handle<HostNode>> {
        self.traffic.hosts().get(index)?.as_ref()
    }

    /// Starts the workloads of these `names`, or all, and the schedule.
    pub fn start(&mut self, engine: &mut Engine, names: &[String], now: Time) -> Result<()> {
        let workloads = &self.scenario.workloads;
        ensure!(
            !workloads.is_empty() || (names.is_empty() && !self.scenario.changes.is_empty()),
            NO_WORKLOADS
        );
        for name in names {
            let known = Vec::from_iter(workloads.iter().map(|it| it.name.as_str())).join(", ");
            let workload = workloads.iter().find(|it| it.name == *name);
            let workload = workload
                .with_context(|| format!("the lab has no workload {name}, only {known}"))?;
            ensure!(
                !workload.rails.is_empty(),
                "the workload {name} runs only in `cnuas sim run`"
            );
        }
        let is_chosen = |workload: &Workload| names.is_empty() || names.contains(&workload.name);
        self.traffic
            .replace_workloads(engine, self.scenario.clone(), now);
        self.traffic.start(engine, is_chosen, now, now);
        self.traffic.announce_addresses(engine);
        self.controller.start_schedule(now);
        Ok(())
    }

    /// Starts endless `flows`, in place of the workloads and the schedule. Until the next start, they
    /// are reported as one more workload.
    pub fn start_flows(
        &mut self,
        engine: &mut Engine,
        flows: &[[usize; 2]],
        now: Time,
    ) -> Result<()> {
        ensure!(!flows.is_empty(), "there is no flow to start");
        for &[sender, receiver] in flows {
            ensure!(
                sender != receiver && self.host(sender).and(self.host(receiver)).is_some(),
                "the endpoints {sender} and {receiver} are not two simulated hosts"
            );
        }
        let mut scenario = Scenario::clone(&self.scenario);
        scenario.workloads.push(Workload::endless(flows));
        self.controller.stop_schedule();
        self.traffic
            .replace_workloads(engine, Rc::new(scenario), now);
        self.traffic
            .start(engine, |it| it.name == ENDLESS_WORKLOAD, now, now);
        self.traffic.announce_addresses(engine);
        Ok(())
    }

    pub fn stop(&mut self, engine: &mut Engine, now: Time) {
        self.traffic.stop(engine, now);
        self.controller.stop_schedule();
    }

    pub fn workloads(&self, now: Time) -> Vec<WorkloadReport> {
        self.traffic.reports(now)
    }

    /// The deadlock, if there is one and `switch` is a part of it.
    pub fn deadlock_at(
        &self,
        switch: usize,
        engine: &Engine,
        switches: &[HostedSwitch],
    ) -> Option<Problem> {
        let deadlock = self.controller.find_deadlock(engine, &handles(switches))?;
        Some(Problem {
            port: deadlock.cycle.iter().find(|it| it.switch == switch)?.port,
            message: deadlock.describe(&self.scenario.topology),
            remedy: "wait for the watchdog, or hasten it with `cnuas switch watchdog all \
             --timeout 100ms`"
                .into(),
        })
    }

    /// The routes of `switch` to each adapter, and then to each other switch.
    pub fn routes(&self, switch: &Switch) -> Vec<Route> {
        let (topology, plan) = (&self.scenario.topology, switch.plan());
        let Some(routes) = &plan.routes else {
            return Vec::new();
        };
        let next_hops =
            |target: u16, port: Option<PortId>| match port.filter(|_| target == routes.switch) {
                Some(port) => Vec::from_iter(switch.link(port).up.then(|| NextHop {
                    ports: vec![port.0],
                    weight: 1,
                })),
                None => {
                    let indices = routes
                        .next_hops(target)
                        .chunk_by(u8::eq)
                        .filter_map(<[u8]>::first);
                    let trunks = indices.filter_map(|&index| plan.trunks.get(usize::from(index)));
                    trunks
                        .map(|it| NextHop {
                            ports: it.ports.iter().map(|port| port.0).collect(),
                            weight: it.weight,
                        })
                        .collect()
                }
            };
        let adapters = topology.endpoints.iter().map(|it| (&it.name, it.addresses));
        let others = topology
            .switches
            .iter()
            .filter(|it| it.addresses.ipv4 != routes.addresses.ipv4);
        let listed = adapters
            .chain(others.map(|it| (&it.name, it.addresses)))
            .filter_map(|(name, addresses)| {
                let destination = routes.destinations.get(addresses.ipv4.into())?;
                Some(Route {
                    destination: name.clone(),
                    address: addresses.ipv4,
                    address6: addresses.ipv6,
                    next_hops: next_hops(destination.switch, destination.port),
                })
            });
        listed.collect()
    }
}
