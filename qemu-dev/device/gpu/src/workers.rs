// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The threads that run a GPU's kernels.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use cnuas_pci::bus::Bus;

use crate::limits::SM_COUNT;
use crate::{Gpu, Job};

/// A thread for each kernel that can run at once. Dropping this lets them end after their steps.
pub struct Workers(Sender<Job>);

impl Workers {
    /// Starts the threads. Each passes the jobs that it has run to `done`, which must bring them to
    /// [`Gpu::finish_job`].
    pub fn start(done: impl Fn(Job) + Clone + Send + 'static) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let jobs = Arc::new(Mutex::new(jobs));
        for number in 0..SM_COUNT {
            let (jobs, done) = (jobs.clone(), done.clone());
            let thread = thread::Builder::new().name(format!("gpu-sm-{number}"));
            thread.spawn(move || {
                while let Some(mut job) = next_job(&jobs) {
                    job.run();
                    done(job);
                }
            })?;
        }
        Ok(Self(sender))
    }

    /// Hands out all the jobs that `gpu` has ready. Call this after each [`Gpu::service`].
    pub fn dispatch(&self, gpu: &mut Gpu<impl Bus>) {
        while let Some(job) = gpu.take_job() {
            // The threads keep the receiver for as long as this sender exists.
            let _ = self.0.send(job);
        }
    }
}

fn next_job(jobs: &Mutex<Receiver<Job>>) -> Option<Job> {
    jobs.lock().ok()?.recv().ok()
}
