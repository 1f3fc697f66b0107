// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shares the worker threads among the kernels that have been launched.
//!
//! A kernel runs in steps of some milliseconds, and goes to the back of the queue after each. So a
//! long kernel cannot hold up the others, and one that is abandoned ends within a step.

use std::collections::VecDeque;
use std::time::Duration;

use crate::activity::Activity;
use crate::failure::Outcome;
use crate::kernels::Kernel;
use crate::limits::SM_COUNT;
use crate::modules::{GridLaunch, ModuleLoad};

/// What workers do for a stream.
pub enum Task {
    Fixed(Box<dyn Kernel>),
    Load(ModuleLoad),
    Grid(Box<GridLaunch>),
}

/// One step of a kernel, for any thread to run.
pub struct Job {
    id: u64,
    stream: u32,
    task: Task,
    /// Set once the task has ended.
    outcome: Option<Outcome>,
}

impl Job {
    /// Runs the step. It touches nothing but device memory, and the runner of its module.
    pub fn run(&mut self) {
        self.outcome = self.outcome.or_else(|| match &mut self.task {
            Task::Fixed(kernel) => kernel.step().map(Ok),
            Task::Load(load) => load.step().transpose(),
            Task::Grid(launch) => launch.step().transpose(),
        });
    }
}

/// A job that is with a worker.
struct RunningJob {
    id: u64,
    /// `None` once the job has been abandoned.
    stream: Option<u32>,
    is_grid: bool,
    /// Whether the step may use memory that its context no longer has.
    is_fenced: bool,
}

#[derive(Default)]
pub struct Scheduler {
    queue: VecDeque<Job>,
    running: Vec<RunningJob>,
    last_id: u64,
    /// How many kernels have ended.
    pub launches: u64,
    pub activity: Activity,
}

impl Scheduler {
    /// Queues the task of `stream`, which has no other.
    pub fn launch(&mut self, stream: u32, task: Task) {
        self.last_id += 1;
        self.queue.push_back(Job {
            id: self.last_id,
            stream,
            task,
            outcome: None,
        });
    }

    pub fn take(&mut self, now: Duration) -> Option<Job> {
        let has_room = self.running.len() < SM_COUNT as usize;
        let job = self.queue.pop_front_if(|_| has_room)?;
        self.running.push(RunningJob {
            id: job.id,
            stream: Some(job.stream),
            is_grid: matches!(job.task, Task::Grid(_)),
            is_fenced: false,
        });
        self.activity.set_busy(true, now);
        Some(job)
    }

    /// Takes back a job. If its task has ended, returns the stream and the outcome.
    pub fn finish(&mut self, job: Job, now: Duration) -> Option<(u32, Outcome)> {
        let index = self.running.iter().position(|it| it.id == job.id)?;
        let running = self.running.swap_remove(index);
        self.activity.set_busy(!self.running.is_empty(), now);
        let stream = running.stream?;
        let outcome = job.outcome;
        match outcome {
            Some(_) => self.launches += u64::from(!matches!(job.task, Task::Load(_))),
            None => self.queue.push_back(job),
        }
        Some((stream, outcome?))
    }

    /// Gives up the kernel of `stream`, if it has one. A step that is running still runs to its end.
    pub fn abandon(&mut self, stream: u32) {
        self.queue.retain(|job| job.stream != stream);
        for job in &mut self.running {
            job.stream.take_if(|owner| *owner == stream);
        }
    }

    /// Gives up all kernels, and clears the count.
    pub fn reset(&mut self) {
        self.queue.clear();
        self.running.iter_mut().for_each(|job| job.stream = None);
        self.launches = 0;
    }

    /// Notes that the context of `stream` has lost a mapping. If a step of a loadable kernel is
    /// running for the stream, that step still has the mapping.
    pub fn fence_grid(&mut self, stream: u32) {
        for job in &mut self.running {
            job.is_fenced |= job.is_grid && job.stream == Some(stream);
        }
    }

    /// Whether a step that is running may use an object that has been destroyed.
    pub fn has_stale_jobs(&self) -> bool {
        (self.running.iter()).any(|job| job.stream.is_none() || job.is_fenced)
    }
}
