// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A live lab's workloads, and recordings of its ports.

use std::str::FromStr;
use std::time::{Duration, Instant};

use cnuas_management_protocol::Client;
use cnuas_results::Series;
use cnuas_scenario::WorkloadReport;
use cnuas_switch_settings::Period;

use super::Fabric;
use crate::error::WithKind;
use crate::{CancelToken, Error, ErrorKind, Name, Result};

/// The time between two samples of a recording, unless the caller chooses one.
const DEFAULT_INTERVAL: Duration = Duration::from_millis(50);
/// A recording checks its cancel token at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

/// The time between two samples of a lab's ports. It is at least 1 ms, because each sample takes the
/// daemon's time from the fabric.
#[derive(Clone, Copy, Debug)]
pub struct SampleInterval(Duration);

impl SampleInterval {
    /// The time.
    pub fn get(self) -> Duration {
        self.0
    }
}

impl FromStr for SampleInterval {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = text
            .parse::<Period>()
            .with_kind(ErrorKind::InvalidInput)?
            .get();
        ensure!(
            time >= Duration::from_millis(1),
            InvalidInput,
            "the interval must be at least 1ms"
        );
        Ok(Self(time))
    }
}

impl Fabric {
    /// Any switch's socket reaches what the daemon has only once.
    pub(crate) fn daemon(&self) -> Result<Client> {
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

    /// Waits until no workload runs, and returns how far each has come.
    pub fn await_workloads(&self, cancel: &CancelToken) -> Result<Vec<WorkloadReport>> {
        cancel.poll(|| Ok(Some(self.workloads()?).filter(|all| all.iter().all(|it| !it.running))))
    }

    /// Ends all flows, and the lab file's events.
    pub fn stop_workloads(&self) -> Result<()> {
        Ok(self.daemon()?.stop_workloads()?)
    }

    /// Samples every port in use until `stop` is cancelled or its time is up. If the daemon stops
    /// answering, the result has the samples so far and then the error.
    pub fn record(
        &self,
        interval: Option<SampleInterval>,
        stop: &CancelToken,
    ) -> (Series, Result<()>) {
        let interval = interval.map(SampleInterval::get);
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
            series.record(time, |it| sample.port(it).copied().unwrap_or_default());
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
