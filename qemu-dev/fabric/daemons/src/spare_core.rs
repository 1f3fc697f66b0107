// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tells whether the host has a core that nothing else wants.
//!
//! Waking a thread on an idle core takes several times as long as handling a short request. So a
//! thread polls for a moment before it sleeps, but only while that keeps no other from running.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;
use std::{io, thread};

use cnuas_wire::Time;

/// How long a host that was found busy is taken to stay so. Asking costs a system call.
const BUSY_TIME: Duration = Duration::from_micros(500);

pub struct SpareCore {
    load: File,
    cores: usize,
    busy_until: Time,
}

impl SpareCore {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            load: File::open("/proc/loadavg")?,
            cores: thread::available_parallelism()?.get(),
            busy_until: Time::ZERO,
        })
    }

    /// Whether each runnable thread of the host, the caller's included, can have a core.
    pub fn exists(&mut self, now: Time) -> bool {
        if now < self.busy_until {
            return false;
        }
        let exists = self.runnable_threads().is_some_and(|it| it <= self.cores);
        if !exists {
            self.busy_until = now + BUSY_TIME;
        }
        exists
    }

    fn runnable_threads(&self) -> Option<usize> {
        let mut line = [0; 128];
        self.load.read_at(&mut line, 0).ok()?;
        let (before, _) = str::from_utf8(&line).ok()?.split_once('/')?;
        before.rsplit(' ').next()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_host_is_asked_again_only_later() {
        let mut spare = SpareCore {
            cores: 0,
            ..SpareCore::new().unwrap()
        };
        assert!(spare.runnable_threads() >= Some(1));
        assert!(!spare.exists(Time::ZERO));
        spare.cores = usize::MAX;
        assert!(!spare.exists(Time::ZERO + BUSY_TIME / 2));
        assert!(spare.exists(Time::ZERO + BUSY_TIME));
    }
}
