// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Carrying a job's streams to and from this process's own.

use std::process::ExitCode;
use std::{io, thread};

use anyhow::Result;
use cnuas_guest_init::stdio::{read_input, write_all, OUTPUT_CLOSED, STATUS_UNKNOWN};
use cnuas_lab::{CancelToken, JobEvent, JobInput, RunningJob};
use rustix::io::Errno;

use crate::listing;

/// Carries the streams until `job` ends, and returns its status.
pub fn carry(mut job: RunningJob) -> Result<ExitCode> {
    let (input, never) = (job.input(), CancelToken::default());
    thread::Builder::new().spawn(move || send_input(&input))?;
    loop {
        let written = match job.next_event(&never)? {
            JobEvent::Stdout(data) => write_all(io::stdout(), &data),
            JobEvent::Stderr(data) => write_all(io::stderr(), &data),
            JobEvent::Exit(status) => return Ok(status.into()),
        };
        if let Err(errno) = written {
            return Ok(status_after_failed_write(errno));
        }
    }
}

/// Reports that a job's output could not be written, unless its reader has merely seen enough.
pub fn status_after_failed_write(errno: Errno) -> ExitCode {
    if errno == Errno::PIPE {
        return OUTPUT_CLOSED.into();
    }
    listing::note(format_args!(
        "error: cannot write the command's output: {errno}"
    ));
    STATUS_UNKNOWN.into()
}

fn send_input(input: &JobInput) {
    while let Ok(chunk) = read_input()
        && !chunk.is_empty()
        && input.write(&chunk).is_ok()
    {}
    input.close();
}
