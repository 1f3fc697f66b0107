// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The terminal on standard input.

use std::io::stdin;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use cnuas_lab::{Job, JobInput, WindowSize};
use rustix::process::getpgrp;
use rustix::termios::{tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr, OptionalActions, Termios};

/// Passes every key on as it is typed, Ctrl-C included, until this is dropped.
pub struct RawMode {
    before: Termios,
}

impl RawMode {
    pub fn enter() -> Result<Self> {
        let before = tcgetattr(stdin()).context("cannot read the terminal's mode")?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).context("cannot set the terminal's mode")?;
        Ok(Self { before })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.before);
    }
}

/// A login shell on a terminal like this one.
pub fn login_shell(size: WindowSize) -> Job {
    Job::Terminal(size, env::var_os("TERM").unwrap_or("dumb".into()))
}

pub fn size() -> WindowSize {
    let (rows, columns) = tcgetwinsize(stdin()).map_or((0, 0), |it| (it.ws_row, it.ws_col));
    WindowSize { rows, columns }
}

/// Tells the job whenever the window's size changes. `known` is the size that the job started with.
pub fn report_resizes(mut known: WindowSize, job: &JobInput) {
    loop {
        thread::sleep(Duration::from_millis(100));
        let current = size();
        if current != known {
            job.resize(current);
            known = current;
        }
    }
}

/// Whether standard input is this process's terminal, and another job has the foreground.
pub fn is_in_background() -> bool {
    tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != getpgrp())
}
