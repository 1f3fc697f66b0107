// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas sim run`: from a lab file to a folder of results.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use cnuas_lab_file::graph::Graph;
use cnuas_lab_file::lab_file;
use cnuas_lab_file::options::Options;
use cnuas_lab_file::plan::Plan;
use cnuas_results::job::{DeadlockReport, Message, Outcome, Simulation, Summary};
use cnuas_results::{ResultFolder, Series};
use cnuas_switch::PortId;
use cnuas_switch_settings::Period;
use cnuas_wire::Time;

use crate::capture::Captures;
use crate::fabric::VirtualFabric;
use crate::flows::{self, microseconds, Paths};
use crate::{overrides, profiles, Reporter};

/// The first interval between samples, unless the file chooses one.
const FIRST_INTERVAL: Duration = Duration::from_micros(10);
/// The real time between two reports of progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// How many turns pass between two looks at the real clock.
const TURNS_PER_LOOK: u32 = 64;
const MAX_DEADLOCK_REPORTS: usize = 100;

pub fn simulate(job: &Simulation, report: Reporter) -> Result<Outcome> {
    let text = overrides::apply(
        &lab_file::read(job.content.as_ref().unwrap_or(&job.file))?,
        &job.set,
    )?;
    let plan = lab_file::parse_file(&job.file, &text, &Options::default())?;
    plan.warnings
        .iter()
        .try_for_each(|it| report(Message::Warning(it.clone())))?;
    ensure!(
        !plan.scenario.workloads.is_empty(),
        "{} has no [[workload]], so nothing would happen",
        job.file.display()
    );
    let profile = profiles::find(
        plan.simulation.profile.as_deref(),
        job.file.parent().unwrap_or(Path::new("")),
    )?;
    let captured = Captures::choose_ports(&plan, &job.capture)?;

    let mut fabric = VirtualFabric::start(&plan, profile)?;
    let folder = ResultFolder::create(&job.output)?;
    let (paths, captures) = (
        Paths::of(&fabric),
        Captures::start(&mut fabric, captured, &folder)?,
    );
    let mut run = Run::new(fabric, &plan);
    let start = Instant::now();
    run.finish(report)?;
    let seconds = start.elapsed().as_secs_f64();

    let summary = Summary {
        set: job.set.clone(),
        ..run.summary()
    };
    let chosen = plan
        .simulation
        .interval
        .filter(|it| it.get() != run.series.interval());
    let coarser = chosen.map(|it| {
        format!(
            "the run was too long for a sample every {it}, so they are {:?} apart",
            run.series.interval()
        )
    });
    for warning in coarser.into_iter().chain(captures.finish(&mut run.fabric)?) {
        report(Message::Warning(warning))?;
    }
    flows::write(&run.fabric, &paths, &folder)?;
    run.series.write(&folder)?;
    folder.write(
        "graph.json",
        &(serde_json::to_string(&Graph::of(&plan))? + "\n"),
    )?;
    folder.write(
        "summary.json",
        &(serde_json::to_string_pretty(&summary)? + "\n"),
    )?;
    Ok(Outcome { summary, seconds })
}

struct Run {
    fabric: VirtualFabric,
    series: Series,
    duration: Option<Duration>,
    /// The bytes of all flows.
    total_bytes: f64,
    /// The counts from before the workloads started.
    baseline: Summary,
    deadlocks: Vec<DeadlockReport>,
}

impl Run {
    fn new(fabric: VirtualFabric, plan: &Plan) -> Self {
        let interval = plan.simulation.interval.map(Period::get);
        let total_bytes = fabric
            .traffic
            .flows()
            .iter()
            .map(|it| it.step_bytes as f64 * f64::from(it.steps))
            .sum();
        Self {
            series: Series::new(&plan.scenario.topology, interval, FIRST_INTERVAL),
            duration: plan.simulation.duration.map(Period::get),
            total_bytes,
            baseline: counts(&fabric),
            deadlocks: Vec::new(),
            fabric,
        }
    }

    fn elapsed(&self) -> Duration {
        self.fabric.now() - self.fabric.origin()
    }

    /// Runs until all flows have ended, or the file's `duration` is over.
    fn finish(&mut self, report: Reporter) -> Result<()> {
        let origin = self.fabric.origin();
        let end = self
            .duration
            .map_or(Time::from_nanos(u64::MAX), |it| origin + it);
        let (mut turns, mut last_report) = (0_u32, Instant::now());
        self.sample();
        while self.fabric.now() < end && !self.fabric.traffic.is_done() {
            let next_sample = origin + self.series.next_time();
            ensure!(
                self.fabric.step(next_sample.min(end)),
                "the simulation has stalled with flows left"
            );
            if self.fabric.now() == next_sample && !self.fabric.engine.has_work() {
                self.sample();
            }
            turns = turns.wrapping_add(1);
            if turns.is_multiple_of(TURNS_PER_LOOK) && last_report.elapsed() >= PROGRESS_INTERVAL {
                last_report = Instant::now();
                report(Message::Progress {
                    fraction: self.fraction_done(),
                    time_us: microseconds(self.elapsed()),
                })?;
            }
        }
        self.fabric.catch_up();
        self.sample();
        Ok(())
    }

    /// The share of the data that has been delivered, or that of the time, whichever is larger.
    fn fraction_done(&self) -> f64 {
        let ends = self
            .fabric
            .scenario
            .workloads
            .iter()
            .map(|it| Some(it.start.get() + it.duration?.get()));
        let last_end = ends
            .collect::<Option<Vec<_>>>()
            .and_then(|ends| ends.into_iter().max());
        let of_time = self
            .duration
            .into_iter()
            .chain(last_end)
            .min()
            .map_or(0.0, |it| self.elapsed().div_duration_f64(it));
        (self.fabric.traffic.acknowledged() as f64 / self.total_bytes)
            .max(of_time)
            .min(1.0)
    }

    fn sample(&mut self) {
        let (fabric, time, mut is_any_paused) = (&self.fabric, self.elapsed(), false);
        self.series.record(time, |port| {
            let sample = fabric
                .switch(port.switch)
                .map(|it| cnuas_controller::sample(it, port.port))
                .unwrap_or_default();
            is_any_paused |= sample.is_paused;
            sample
        });
        let deadlock = is_any_paused.then(|| {
            fabric
                .controller
                .find_deadlock(&fabric.engine, &fabric.switches())
        });
        let seen = deadlock.flatten().map(|it| DeadlockReport {
            priority: it.priority.get(),
            cycle: it
                .cycle
                .iter()
                .map(|&port| fabric.scenario.topology.spell(port))
                .collect(),
            seen_us: microseconds(time),
            broken_us: None,
        });
        if let Some(last) = self
            .deadlocks
            .last_mut()
            .filter(|it| it.broken_us.is_none())
        {
            if seen
                .as_ref()
                .is_some_and(|it| (it.priority, &it.cycle) == (last.priority, &last.cycle))
            {
                return;
            }
            last.broken_us = Some(microseconds(time));
        }
        self.deadlocks
            .extend(seen.filter(|_| self.deadlocks.len() < MAX_DEADLOCK_REPORTS));
    }

    fn summary(&self) -> Summary {
        let (fabric, counts) = (&self.fabric, counts(&self.fabric));
        Summary {
            seed: fabric.scenario.seed,
            end_us: microseconds(self.elapsed()),
            workloads: fabric.traffic.reports(fabric.now()),
            deadlocks: self.deadlocks.clone(),
            packets_forwarded: counts.packets_forwarded - self.baseline.packets_forwarded,
            drops: counts.drops - self.baseline.drops,
            ..counts
        }
    }
}

/// The sums of the switches' and the adapters' counters.
fn counts(fabric: &VirtualFabric) -> Summary {
    let mut sum = Summary::default();
    for switch in (0..).map_while(|index| fabric.switch(index)) {
        for port in (0..=u8::MAX)
            .take(switch.port_count())
            .map(|it| switch.totals(PortId(it)))
        {
            sum.packets_forwarded += port.tx_frames;
            sum.drops += port.drops;
            sum.pauses += port.tx_pauses;
            sum.marks += port.marks;
            sum.watchdog_timeouts += port.watchdog_timeouts;
            sum.peak_queue_bytes = sum.peak_queue_bytes.max(port.peak_queue_bytes);
        }
    }
    for host in fabric.traffic.hosts().iter().flatten() {
        let counters = fabric.engine[host].summary().counters;
        sum.cnps += counters.cnps_received;
        sum.retransmissions += counters.retransmissions;
    }
    sum
}
