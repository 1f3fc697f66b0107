// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shares the worker threads among the kernels that have been launched.
//!
//! A kernel runs in steps of some milliseconds, and goes to the back of the queue after each. So a
//! long kernel cannot hold up the others, and one that is abandoned ends within a step.

use std::collections::VecDeque;
use std::time::Duration;

use crate::activity::Activity;
use crate::kernels::Kernel;
use crate::limits::SM_COUNT;

/// One step of a kernel, for any thread to run.
pub struct Job {
    id: u64,
    stream: u32,
    kernel: Box<dyn Kernel>,
    /// The kernel's result, once it has ended.
    result: Option<u64>,
}

impl Job {
    /// Runs the step. It touches nothing but device memory.
    pub fn run(&mut self) {
        self.result = self.result.or_else(|| self.kernel.step());
    }
}

/// A job that is with a worker.
struct RunningJob {
    id: u64,
    /// `None` once the job has been abandoned.
    stream: Option<u32>,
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
    /// Queues the kernel of `stream`, which has no other.
    pub fn launch(&mut self, stream: u32, kernel: Box<dyn Kernel>) {
        self.last_id += 1;
        self.queue.push_back(Job {
            id: self.last_id,
            stream,
            kernel,
            result: None,
        });
    }

    pub fn take(&mut self, now: Duration) -> Option<Job> {
        let has_room = self.running.len() < SM_COUNT as usize;
        let job = self.queue.pop_front_if(|_| has_room)?;
        let (id, stream) = (job.id, Some(job.stream));
        self.running.push(RunningJob { id, stream });
        self.activity.set_busy(true, now);
        Some(job)
    }

    /// Takes back a job. If its kernel has ended, returns the stream and the kernel's result.
    pub fn finish(&mut self, job: Job, now: Duration) -> Option<(u32, u64)> {
        let index = self.running.iter().position(|it| it.id == job.id)?;
        let running = self.running.swap_remove(index);
        self.activity.set_busy(!self.running.is_empty(), now);
        let stream = running.stream?;
        let result = job.result;
        match result {
            Some(_) => self.launches += 1,
            None => self.queue.push_back(job),
        }
        Some((stream, result?))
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

    pub fn has_abandoned_jobs(&self) -> bool {
        self.running.iter().any(|job| job.stream.is_none())
    }
}
