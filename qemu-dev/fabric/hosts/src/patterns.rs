// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns a workload into flows.

use std::time::Duration;

use cnuas_scenario::{FlowSizes, Pattern, Rail, Workload};
use cnuas_wire::forwarding::mix;
use cnuas_wire::Time;
use fastrand::Rng;

use crate::ledger::{Flow, FlowId, FlowState};

/// RoCE's UDP source ports start here.
const FIRST_SOURCE_PORT: u16 = 0xc000;

struct Planner<'a> {
    flows: &'a mut Vec<Flow>,
    workload: &'a Workload,
    index: u16,
    start: Time,
    random: Rng,
}

/// Appends the flows of the workload with the number `index`, whose times count from `origin`.
///
/// Each workload has its own random numbers, so a change to one leaves the others as they were.
pub fn add_flows(flows: &mut Vec<Flow>, workload: &Workload, index: u16, seed: u64, origin: Time) {
    let mut planner = Planner {
        flows,
        workload,
        index,
        start: origin + workload.start.get(),
        random: Rng::with_seed(mix(mix(seed) ^ u64::from(index))),
    };
    for rail in &workload.rails {
        match workload.pattern {
            Pattern::Flow | Pattern::Incast => planner.pairs(&rail.senders, &rail.receivers),
            Pattern::Permutation => planner.permutation(&rail.senders),
            Pattern::AllToAll => planner.all_to_all(&rail.senders),
            Pattern::RingAllreduce => planner.allreduce(&rail.senders),
            Pattern::PingPong => planner.ping_pong(&rail.senders),
            Pattern::Random => planner.poisson(rail),
        }
    }
}

impl Planner<'_> {
    fn next_id(&self) -> FlowId {
        self.flows.len().try_into().unwrap_or(FlowId::MAX)
    }

    fn draw_size(&mut self) -> u64 {
        match &self.workload.sizes {
            FlowSizes::Fixed(size) => size.bytes(),
            FlowSizes::Drawn(distribution) => distribution.quantile(self.random.f64()),
        }
    }

    /// A flow of one step, which starts with the workload.
    fn flow(&mut self, sender: usize, receiver: usize) -> Flow {
        let [sender, receiver] = [sender, receiver].map(|it| it.try_into().unwrap_or(u16::MAX));
        Flow {
            workload: self.index,
            sender,
            receiver,
            source_port: self.random.u16(FIRST_SOURCE_PORT..),
            step_bytes: self.draw_size(),
            steps: 1,
            released_steps: 1,
            feeds: None,
            successor: None,
            start: Some(self.start),
            delivered: None,
            acknowledged: 0,
            state: FlowState::Unfinished,
        }
    }

    /// The shorter list repeats.
    fn pairs(&mut self, senders: &[usize], receivers: &[usize]) {
        let pairs = senders.iter().cycle().zip(receivers.iter().cycle());
        for (&sender, &receiver) in pairs.take(senders.len().max(receivers.len())) {
            for _ in 0..self.workload.parallel {
                let flow = self.flow(sender, receiver);
                self.flows.push(flow);
            }
        }
    }

    /// Shuffles until no host is its own receiver, which takes 2.7 tries on average.
    fn permutation(&mut self, hosts: &[usize]) {
        let mut receivers = hosts.to_vec();
        while hosts.len() > 1
            && hosts
                .iter()
                .zip(&receivers)
                .any(|(sender, receiver)| sender == receiver)
        {
            self.random.shuffle(&mut receivers);
        }
        self.pairs(hosts, &receivers);
    }

    /// Each host sends to the host after it, then to the one after that, and so on.
    fn all_to_all(&mut self, hosts: &[usize]) {
        let parallel = self.workload.parallel;
        for (place, &sender) in hosts.iter().enumerate() {
            let receivers = hosts.iter().cycle().skip(place + 1).take(hosts.len() - 1);
            for (turn, &receiver) in receivers.enumerate() {
                let has_successor = turn + usize::from(parallel) < hosts.len() - 1;
                let flow = Flow {
                    start: (turn < parallel.into()).then_some(self.start),
                    successor: has_successor.then(|| self.next_id() + u32::from(parallel)),
                    ..self.flow(sender, receiver)
                };
                self.flows.push(flow);
            }
        }
    }

    /// Each of the parallel rings takes an equal part of the vector.
    fn allreduce(&mut self, hosts: &[usize]) {
        let (count, rings) = (hosts.len() as u64, self.workload.parallel);
        let step_bytes = self.draw_size().div_ceil(count.max(1) * u64::from(rings));
        let steps = (2 * count.saturating_sub(1)).try_into().unwrap_or(u32::MAX);
        (0..rings).for_each(|_| self.ring(hosts, step_bytes, steps, hosts.len()));
    }

    fn ping_pong(&mut self, hosts: &[usize]) {
        let step_bytes = self.draw_size();
        (0..self.workload.parallel)
            .for_each(|_| self.ring(hosts, step_bytes, self.workload.rounds, 1));
    }

    /// Each host sends a step to the next whenever it has received one. The first `starters` hosts
    /// also send one at the start.
    fn ring(&mut self, hosts: &[usize], step_bytes: u64, steps: u32, starters: usize) {
        let first = self.next_id();
        for (place, (&sender, &receiver)) in
            hosts.iter().zip(hosts.iter().cycle().skip(1)).enumerate()
        {
            let flow = Flow {
                step_bytes,
                steps,
                released_steps: (place < starters).into(),
                feeds: Some(if place + 1 == hosts.len() {
                    first
                } else {
                    self.next_id() + 1
                }),
                ..self.flow(sender, receiver)
            };
            self.flows.push(flow);
        }
    }

    fn poisson(&mut self, rail: &Rail) {
        let seconds = self
            .workload
            .duration
            .unwrap_or_default()
            .get()
            .as_secs_f64();
        for (&sender, arrivals) in rail.senders.iter().zip(&rail.arrivals) {
            let others = Vec::from_iter(rail.receivers.iter().filter(|&&it| it != sender));
            let mut time = 0.0;
            while let Some(&&receiver) = self.random.choice(&others) {
                time -= libm::log(1.0 - self.random.f64()) / arrivals.per_second;
                let Some(offset) = Duration::try_from_secs_f64(time)
                    .ok()
                    .filter(|_| time < seconds)
                else {
                    break;
                };
                let flow = Flow {
                    start: Some(self.start + offset),
                    ..self.flow(sender, receiver)
                };
                self.flows.push(flow);
            }
        }
    }
}
