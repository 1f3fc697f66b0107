// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A live lab's workloads, and recordings of its ports.

use std::time::{Duration, Instant};

use cnuas_management_protocol::Client;
use cnuas_results::Series;
use cnuas_scenario::{SwitchPort, WorkloadReport};

use super::Fabric;
use crate::{CancelToken, Name, Result};

/// The time between two samples of a recording, unless the caller chooses one.
const DEFAULT_INTERVAL: Duration = Duration::from_millis(50);
/// A recording checks its cancel token at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

impl Fabric {
    /// Any switch's socket reaches what the daemon has only once.
    fn daemon(&self) -> Result<Client> {
        Ok(self.switch_at(0)?.client)
    }

    /// How far each workload has come.
    pub fn workloads(&self) -> Result<Vec<WorkloadReport>> {
        Ok(self.daemon()?.workloads()?)
    }

    /// Starts the workloads of these `names`, or all if there is none, in place of those that run.
    /// The lab file's events start again too.
    pub fn start_workloads(&self, names: &[Name]) -> Result<()> {
        Ok(self
            .daemon()?
            .start_workloads(names.iter().map(Name::to_string).collect())?)
    }

    /// Ends all flows, and the lab file's events.
    pub fn stop_workloads(&self) -> Result<()> {
        Ok(self.daemon()?.stop_workloads()?)
    }

    /// Samples every port in use until `stop` is cancelled or its time is up. If the daemon stops
    /// answering, the result has the samples so far and then the error.
    pub fn record(&self, interval: Option<Duration>, stop: &CancelToken) -> (Series, Result<()>) {
        let mut series = Series::new(&self.plan.scenario.topology, interval, DEFAULT_INTERVAL);
        let outcome = self.add_samples(&mut series, stop);
        (series, outcome)
    }

    fn add_samples(&self, series: &mut Series, stop: &CancelToken) -> Result<()> {
        let (daemon, mut origin) = (self.daemon()?, None);
        loop {
            let (is_last, asked) = (stop.check().is_err(), Instant::now());
            let sample = daemon.sample()?;
            let time = Duration::from_nanos(
                sample
                    .time_ns
                    .saturating_sub(*origin.get_or_insert(sample.time_ns)),
            );
            let port = |it: SwitchPort| {
                sample
                    .switches
                    .get(it.switch)?
                    .get(usize::from(it.port))
                    .copied()
            };
            series.record(time, |it| port(it).unwrap_or_default());
            if is_last {
                return Ok(());
            }
            while let (Some(left), Ok(())) =
                (series.interval().checked_sub(asked.elapsed()), stop.check())
            {
                std::thread::sleep(left.min(LONGEST_SLEEP));
            }
        }
    }
}
