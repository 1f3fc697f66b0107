// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All simulated hosts of a fabric, and their workloads.

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use cnuas_engine::{Engine, Handle, SwitchNode};
use cnuas_scenario::{CompletionTimes, Forwarding, Profile, Scenario, Workload, WorkloadReport};
use cnuas_switch::PortId;
use cnuas_wire::Time;

use crate::ledger::{Contact, Flow, FlowState, Ledger};
use crate::node::HostNode;
use crate::patterns;
use crate::program::Program;

/// What stands at the ports of a scenario's guests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guests {
    /// The guests themselves. They receive flows with `cnuas-sink`, and send none.
    Real,
    /// Simulated hosts.
    Simulated,
}

/// The hosts.
pub struct Traffic {
    scenario: Rc<Scenario>,
    ledger: Rc<RefCell<Ledger>>,
    /// For each endpoint, its simulated host.
    hosts: Vec<Option<Handle<HostNode>>>,
    /// When the workloads were stopped, unless they run.
    stopped: Option<Time>,
}

impl Traffic {
    /// Adds the hosts to `engine`, and links each to its port of `switches`.
    pub fn new(
        engine: &mut Engine,
        switches: &[&Handle<SwitchNode>],
        scenario: Rc<Scenario>,
        profile: Profile,
        guests: Guests,
    ) -> Self {
        let (ledger, profile) = (Rc::new(RefCell::new(Ledger::default())), Rc::new(profile));
        let mut hosts = Vec::new();
        for (index, endpoint) in (0..=u16::MAX).zip(&scenario.topology.endpoints) {
            let is_simulated = !endpoint.is_guest || guests == Guests::Simulated;
            let host = switches
                .get(endpoint.port.switch)
                .filter(|_| is_simulated)
                .map(|switch| {
                    let program = Program::new(
                        index,
                        endpoint.addresses,
                        scenario.clone(),
                        profile.clone(),
                        ledger.clone(),
                    );
                    let host = engine.add(HostNode::new(program, profile.clone()));
                    engine.connect(
                        switch.port(PortId(endpoint.port.port)),
                        host.sole_port(),
                        Time::ZERO,
                    );
                    host
                });
            let mut contact = Contact::default();
            contact.is_simulated = host.is_some();
            ledger.borrow_mut().contacts.push(contact);
            hosts.push(host);
        }
        Self {
            scenario,
            ledger,
            hosts,
            stopped: None,
        }
    }

    /// For each endpoint, its simulated host if it has one.
    pub fn hosts(&self) -> &[Option<Handle<HostNode>>] {
        &self.hosts
    }

    /// Ends all flows, and gives every host a freshly started adapter. The flows' results stay.
    pub fn stop(&mut self, engine: &mut Engine, now: Time) {
        for host in self.hosts.iter().flatten() {
            engine[host].with_program(now, Program::restart);
        }
        let mut ledger = self.ledger.borrow_mut();
        ledger.contacts.iter_mut().for_each(Contact::reset);
        ledger.unfinished = 0;
        self.stopped.get_or_insert(now);
    }

    /// Ends all flows, and takes the workloads of `scenario`, which must have the same topology.
    pub fn replace_workloads(&mut self, engine: &mut Engine, scenario: Rc<Scenario>, now: Time) {
        if Rc::ptr_eq(&self.scenario, &scenario) {
            return;
        }
        self.stop(engine, now);
        for host in self.hosts.iter().flatten() {
            engine[host].program.scenario = scenario.clone();
        }
        self.scenario = scenario;
    }

    /// Has every host send one broadcast, unless the fabric is routed. Bridges would otherwise flood
    /// the first packets of each flow.
    pub fn announce_addresses(&self, engine: &mut Engine) {
        let is_bridged = self.scenario.topology.forwarding != Forwarding::Routed;
        for host in self.hosts.iter().flatten().filter(|_| is_bridged) {
            engine[host].announce_address();
        }
    }

    /// Starts the workloads that `is_chosen` picks, in place of any that run. Their times count from
    /// `origin`, which must not be before `now`.
    pub fn start(
        &mut self,
        engine: &mut Engine,
        is_chosen: impl Fn(&Workload) -> bool,
        origin: Time,
        now: Time,
    ) {
        self.stop(engine, now);
        self.stopped = None;
        let mut flows = Vec::new();
        for (index, workload) in (0..=u16::MAX).zip(&self.scenario.workloads) {
            if is_chosen(workload) {
                patterns::add_flows(&mut flows, workload, index, self.scenario.seed, origin);
            }
        }
        for (id, flow) in (0..).zip(&flows) {
            if let (Some(Some(host)), Some(start)) =
                (self.hosts.get(usize::from(flow.sender)), flow.start)
            {
                engine[host].with_program(now, |program| program.schedule(id, start));
            }
        }
        let mut ledger = self.ledger.borrow_mut();
        for (contact, host) in ledger.contacts.iter_mut().zip(&self.hosts) {
            contact.lid = host.as_ref().and_then(|host| engine[host].summary().lid);
        }
        (ledger.origin, ledger.unfinished, ledger.acknowledged) = (origin, flows.len(), 0);
        ledger.flows = flows;
    }

    /// Whether no flow runs or waits to start.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.ledger.borrow().unfinished == 0
    }

    /// The bytes of all flows that have been acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.ledger.borrow().acknowledged
    }

    /// The flows of the workloads that were started last.
    pub fn flows(&self) -> Ref<'_, [Flow]> {
        Ref::map(self.ledger.borrow(), |ledger| ledger.flows.as_slice())
    }

    /// How far each of the scenario's workloads has come.
    pub fn reports(&self, now: Time) -> Vec<WorkloadReport> {
        let (ledger, workloads) = (
            self.ledger.borrow(),
            (0..=u16::MAX).zip(&self.scenario.workloads),
        );
        let reports = workloads.map(|(index, workload)| {
            // The flows are in the order of their workloads.
            let first = ledger.flows.partition_point(|flow| flow.workload < index);
            let end = ledger.flows.partition_point(|flow| flow.workload <= index);
            let flows = ledger.flows.get(first..end).unwrap_or_default();
            self.report(workload, flows, ledger.origin + workload.start.get(), now)
        });
        reports.collect()
    }

    fn report(
        &self,
        workload: &Workload,
        flows: &[Flow],
        start: Time,
        now: Time,
    ) -> WorkloadReport {
        let mut report = WorkloadReport {
            name: workload.name.clone(),
            flows: flows.len() as u64,
            ..WorkloadReport::default()
        };
        let (mut times, mut last) = (Vec::new(), start);
        for flow in flows {
            report.bytes += flow.acknowledged;
            last = last.max(match flow.state {
                FlowState::Unfinished => self.stopped.unwrap_or(now),
                FlowState::Finished(end) => {
                    times.push(end - flow.start.unwrap_or(end));
                    end
                }
                FlowState::Failed(end, failure) => {
                    report.failed += 1;
                    report.failure.get_or_insert_with(|| failure.to_string());
                    end
                }
            });
        }
        report.finished = times.len() as u64;
        report.running = self.stopped.is_none() && report.finished + report.failed < report.flows;
        report.elapsed_us = microseconds(last - start);
        if report.bytes > 0 {
            report.goodput_gbps = (8.0 * report.bytes as f64 / report.elapsed_us).round() / 1000.0;
        }
        report.fct_us = completion_times(times);
        report
    }
}

fn microseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1000.0
}

fn completion_times(mut times: Vec<Duration>) -> Option<CompletionTimes> {
    times.sort_unstable();
    let percentile = |percent: usize| {
        times
            .get((times.len() * percent).div_ceil(100).max(1) - 1)
            .copied()
            .map(microseconds)
    };
    let mean = times
        .iter()
        .sum::<Duration>()
        .checked_div(times.len().try_into().ok()?)?;
    Some(CompletionTimes {
        min: percentile(0)?,
        mean: microseconds(mean),
        p50: percentile(50)?,
        p99: percentile(99)?,
        max: percentile(100)?,
    })
}
