// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work that outlasts the request that starts it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use cnuas_lab::{CancelToken, ErrorKind, Progress};
use cnuas_results::job::Outcome;
use schemars::JsonSchema;
use serde::Serialize;
use tempfile::TempDir;

use crate::error::{ApiError, Kind, Refusal, Result};
use crate::limits::{ENDED_JOBS, JOB_LOG_BYTES, RUNNING_JOBS, STALL_TIMEOUT};

/// A job at one moment.
#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Job")]
pub struct JobReport {
    /// Its number, from 1.
    pub id: u32,
    pub kind: JobKind,
    /// The lab that it works on, or the file that it simulates.
    pub subject: String,
    pub state: JobState,
    /// How far it has come, from 0 to 1.
    pub progress: f64,
    /// The last step that it has taken.
    pub step: String,
    /// Its steps and warnings, and what builders have printed. Only the end is kept.
    pub log: String,
    /// Why it has failed.
    pub error: Option<ApiError>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    StartLab,
    StartGuest,
    Traffic,
    Simulation,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

/// What a simulation leaves. Its files go when its job is forgotten.
pub struct SimulationResults {
    pub outcome: Outcome,
    pub folder: TempDir,
}

pub struct Job {
    pub cancel: CancelToken,
    report: Mutex<JobReport>,
    pub results: std::sync::OnceLock<SimulationResults>,
}

/// A panic cannot leave these values half changed, so a poisoned lock is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Job {
    pub fn report(&self) -> JobReport {
        lock(&self.report).clone()
    }

    fn is_running(&self) -> bool {
        lock(&self.report).state == JobState::Running
    }

    /// Waits for the job's end, for at most `limit`, and reports how it is then.
    pub fn wait(&self, limit: Duration, cancel: &CancelToken) -> JobReport {
        let _ = cancel.wait_until(limit, || Ok(!self.is_running()));
        self.report()
    }

    /// Sets how far the job has come.
    pub fn advance(&self, progress: f64, step: impl Display) {
        let mut report = lock(&self.report);
        (report.progress, report.step) = (progress, step.to_string());
    }

    pub fn log(&self, text: impl Display) {
        let log = &mut lock(&self.report).log;
        *log += &text.to_string();
        log.drain(..log.ceil_char_boundary(log.len().saturating_sub(JOB_LOG_BYTES)));
    }

    /// Takes the library's progress. The switches and each guest are one of `steps` each.
    pub fn follow(&self, progress: Progress, steps: usize) {
        let step = |text: &dyn Display| {
            let done = lock(&self.report).progress;
            self.advance(done + 1.0 / (steps + 1) as f64, text);
            self.log(format_args!("{text}\n"));
        };
        match progress {
            Progress::Warning(text) => self.log(format_args!("warning: {text}\n")),
            Progress::Note(text) => self.log(format_args!("{text}\n")),
            Progress::BuilderOutput(bytes) => self.log(String::from_utf8_lossy(&bytes)),
            Progress::SwitchesReady => step(&"The switches are ready."),
            Progress::GuestReady(name) => step(&format_args!("{name} is ready.")),
            Progress::StartFailed | Progress::LabReady { .. } => {}
        }
    }

    fn end(&self, outcome: Result<()>) {
        let mut report = lock(&self.report);
        match outcome {
            Ok(()) => (report.state, report.progress) = (JobState::Succeeded, 1.0),
            Err(error) if error.kind == Kind::Lab(ErrorKind::Cancelled) => {
                report.state = JobState::Cancelled
            }
            Err(error) => (report.state, report.error) = (JobState::Failed, Some(error)),
        }
    }
}

/// The jobs that run, and the latest of those that have ended, by their numbers.
#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<u32, Arc<Job>>>);

impl Jobs {
    /// Runs `work` on a thread of its own.
    pub fn start(
        &self,
        kind: JobKind,
        subject: impl Display,
        work: impl FnOnce(&Job) -> Result<()> + Send + 'static,
    ) -> Result<JobReport> {
        let mut jobs = lock(&self.0);
        let ended = Vec::from_iter(
            jobs.iter()
                .filter(|(_, job)| !job.is_running())
                .map(|(&id, _)| id),
        );
        if jobs.len() - ended.len() >= RUNNING_JOBS {
            return Err(ApiError::new(
                Refusal::Busy,
                format_args!("{RUNNING_JOBS} jobs are running, which is the limit"),
            ));
        }
        let report = JobReport {
            id: jobs
                .last_key_value()
                .map_or(1, |(id, _)| id.saturating_add(1)),
            kind,
            subject: subject.to_string(),
            state: JobState::Running,
            progress: 0.0,
            step: "Starting.".into(),
            log: String::new(),
            error: None,
        };
        let job = Arc::new(Job {
            cancel: CancelToken::default(),
            report: Mutex::new(report.clone()),
            results: Default::default(),
        });
        let worker = job.clone();
        thread::Builder::new().spawn(move || worker.end(work(&worker)))?;
        jobs.insert(report.id, job);
        for id in ended.iter().rev().skip(ENDED_JOBS) {
            jobs.remove(id);
        }
        Ok(report)
    }

    pub fn get(&self, id: u32) -> Result<Arc<Job>> {
        let job = lock(&self.0).get(&id).cloned();
        job.ok_or_else(|| ApiError::not_found(format_args!("there is no job {id}")))
    }

    pub fn reports(&self) -> Vec<JobReport> {
        lock(&self.0).values().map(|job| job.report()).collect()
    }

    pub fn cancel_all(&self) {
        let jobs = lock(&self.0);
        jobs.values().for_each(|job| job.cancel.cancel());
        jobs.values()
            .for_each(|job| _ = job.wait(STALL_TIMEOUT, &CancelToken::default()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn until_cancelled(job: &Job) -> Result<()> {
        Ok(job.cancel.wait_until(Duration::MAX, || Ok(false))?)
    }

    #[test]
    fn only_so_many_jobs_run_and_a_cancelled_one_makes_room() {
        let jobs = Jobs::default();
        let start = || jobs.start(JobKind::Traffic, "lab", until_cancelled);
        (0..RUNNING_JOBS).for_each(|_| assert!(start().is_ok()));
        assert_eq!(start().err().unwrap().status(), 429);
        jobs.cancel_all();
        assert!(jobs
            .reports()
            .iter()
            .all(|it| it.state == JobState::Cancelled));
        assert!(start().is_ok());
        jobs.cancel_all();
    }

    #[test]
    fn old_jobs_and_the_start_of_a_long_log_are_forgotten() {
        let jobs = Jobs::default();
        for _ in 0..ENDED_JOBS + 2 {
            let work = |job: &Job| {
                job.log("€".repeat(JOB_LOG_BYTES) + "end");
                Ok(())
            };
            let id = jobs.start(JobKind::Traffic, "lab", work).unwrap().id;
            jobs.get(id)
                .unwrap()
                .wait(Duration::MAX, &CancelToken::default());
        }
        assert!(jobs.get(1).is_err());
        let log = jobs.get(2).unwrap().report().log;
        assert!(log.len() <= JOB_LOG_BYTES && log.ends_with("€end"));
    }
}
