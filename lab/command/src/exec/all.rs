// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `vm exec --all`: one command on every guest at once.

use std::process::ExitCode;
use std::sync::OnceLock;
use std::{io, mem, thread};

use anyhow::{ensure, Result};
use cnuas_guest_init::stdio::{write_all, STATUS_UNKNOWN};
use cnuas_lab::{CancelToken, ErrorKind, Guest, Job, JobEvent, Name};
use rustix::io::Errno;

use super::streams::status_after_failed_write;
use crate::listing;

/// A longer line is broken, so that a guest cannot fill the host's memory with one.
const MAX_LINE_BYTES: usize = 1 << 20;

/// Runs `job` on all `guests`, and waits for them all. Returns the status of the first guest, in the
/// lab's order, on which the job failed.
pub fn run_on_all(guests: &[Guest], job: &Job) -> Result<ExitCode> {
    ensure!(!guests.is_empty(), "the lab has no guest");
    let output = &SharedOutput::default();
    let statuses = thread::scope(|scope| {
        let start =
            |guest| thread::Builder::new().spawn_scoped(scope, move || run(guest, job, output));
        let threads: io::Result<Vec<_>> = guests.iter().map(start).collect();
        let threads = threads.inspect_err(|_| output.cancel.cancel())?.into_iter();
        let statuses = threads.map(|thread| thread.join().unwrap_or(STATUS_UNKNOWN));
        anyhow::Ok(statuses.collect::<Vec<_>>())
    })?;
    Ok(match output.failure.get() {
        Some(&errno) => status_after_failed_write(errno),
        None => statuses
            .into_iter()
            .find(|&status| status != 0)
            .unwrap_or(0)
            .into(),
    })
}

/// Runs `job` on one guest, reports a failure, and returns the status.
fn run(guest: &Guest, job: &Job, output: &SharedOutput) -> u8 {
    let name = guest.name();
    let (mut stdout, mut stderr) = (PrefixedLines::new(name), PrefixedLines::new(name));
    let mut follow = || -> cnuas_lab::Result<u8> {
        let mut job = guest.start_job(job.clone(), &output.cancel)?;
        job.input().close();
        loop {
            match job.next_event(&output.cancel)? {
                JobEvent::Stdout(data) => output.write(&stdout.push(&data), &[]),
                JobEvent::Stderr(data) => output.write(&[], &stderr.push(&data)),
                JobEvent::Exit(status) => return Ok(status),
            }
        }
    };
    let result = follow();
    output.write(&stdout.finish(), &stderr.finish());
    match &result {
        Ok(0) => {}
        Ok(status) => listing::note(format_args!(
            "error: the command exited with {status} on {name}"
        )),
        Err(error) if error.kind() == ErrorKind::Cancelled => {}
        Err(error) => listing::note(format_args!("error: {name}: {error:#}")),
    }
    result.unwrap_or(STATUS_UNKNOWN)
}

/// This process's two outputs. The first write that fails ends the job on every guest.
#[derive(Default)]
struct SharedOutput {
    failure: OnceLock<Errno>,
    cancel: CancelToken,
}

impl SharedOutput {
    fn write(&self, stdout: &[u8], stderr: &[u8]) {
        // Both outputs may be one pipe, so one lock covers both. `listing::note` takes it too.
        let locked = io::stderr().lock();
        if let Err(errno) =
            write_all(io::stdout(), stdout).and_then(|()| write_all(&locked, stderr))
        {
            let _ = self.failure.set(errno);
            self.cancel.cancel();
        }
    }
}

/// Cuts one of a guest's streams into whole lines, and puts the guest's name before each.
struct PrefixedLines {
    prefix: String,
    /// The line that has not ended yet.
    line: Vec<u8>,
}

impl PrefixedLines {
    fn new(guest: &Name) -> Self {
        Self {
            prefix: format!("{guest}: "),
            line: Vec::new(),
        }
    }

    /// Takes more of the stream, and returns the lines that are now whole.
    fn push(&mut self, data: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        for &byte in data {
            if byte == b'\n' || self.line.len() == MAX_LINE_BYTES {
                lines.extend(self.end_line());
            }
            if byte != b'\n' {
                self.line.push(byte);
            }
        }
        lines
    }

    /// Returns the last line, if the stream has ended in the middle of one.
    fn finish(mut self) -> Vec<u8> {
        match self.line.is_empty() {
            true => Vec::new(),
            false => self.end_line(),
        }
    }

    fn end_line(&mut self) -> Vec<u8> {
        [self.prefix.as_bytes(), &mem::take(&mut self.line), b"\n"].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prefixed(text: &str, piece_bytes: usize) -> String {
        let mut lines = PrefixedLines::new(&"a".parse().unwrap());
        let pieces = text.as_bytes().chunks(piece_bytes);
        let whole: Vec<u8> = pieces.flat_map(|piece| lines.push(piece)).collect();
        String::from_utf8([whole, lines.finish()].concat()).unwrap()
    }

    #[test]
    fn lines_are_whole_however_the_stream_is_cut() {
        for size in 1..12 {
            assert_eq!(prefixed("one\n\nlast", size), "a: one\na: \na: last\n");
            assert_eq!(prefixed("one\n", size), "a: one\n");
        }
    }

    #[test]
    fn only_a_line_past_the_limit_is_broken() {
        let longest = "x".repeat(MAX_LINE_BYTES);
        let lines = prefixed(&format!("{longest}\n{longest}y\n"), 1000);
        assert!(lines == format!("a: {longest}\na: {longest}\na: y\n"));
    }
}
