// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The terminal on standard input of an agent's client: `cnuas` on the host, or `ssh` in a guest.

use std::io::stdin;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use rustix::process::getpgrp;
use rustix::termios::{tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr, OptionalActions, Termios};

use crate::job::{Job, JobEnvironment, Program, WindowSize};

/// Passes every key on as it is typed, Ctrl-C included, until this is dropped.
pub struct RawMode {
    before: Termios,
}

impl RawMode {
    /// Puts the terminal into raw mode.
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

/// A job on a terminal of this one's type. When its client goes, the job gets SIGHUP and is not
/// killed, so `nohup` works.
pub fn job(program: Program, size: WindowSize) -> Job {
    let name = env::var_os("TERM").unwrap_or("dumb".into());
    Job {
        program,
        environment: JobEnvironment {
            variables: vec![("TERM".into(), name)],
            ..JobEnvironment::default()
        },
        terminal: Some(size),
        outlives_client: true,
    }
}

/// The window's size now.
pub fn size() -> WindowSize {
    let (rows, columns) = tcgetwinsize(stdin()).map_or((0, 0), |it| (it.ws_row, it.ws_col));
    WindowSize { rows, columns }
}

/// Calls `resize` whenever the window's size changes. `known` is the size that the job started with.
pub fn report_resizes(mut known: WindowSize, resize: impl Fn(WindowSize)) {
    loop {
        thread::sleep(Duration::from_millis(100));
        let current = size();
        if current != known {
            resize(current);
            known = current;
        }
    }
}

/// Whether standard input is this process's terminal, and another job has the foreground.
pub fn is_in_background() -> bool {
    tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != getpgrp())
}
