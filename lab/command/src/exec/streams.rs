// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Carrying a job's streams to and from this process's own.
//!
//! Other processes share our standard descriptors and their flags, so we never change the flags.
//! Reads and writes block, or wait in `poll` if somebody else has made a descriptor non-blocking.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use cnuas_lab::{CancelToken, JobEvent, JobInput, RunningJob};
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::{retry_on_intr, Errno};

use super::{terminal, STATUS_UNKNOWN};
use crate::listing;

/// The most that one read of standard input takes.
const CHUNK_BYTES: usize = 32 * 1024;
/// What a shell reports for a program that wrote to a pipe with no reader: 128 + SIGPIPE.
const OUTPUT_CLOSED: u8 = 141;

/// Carries the streams until `job` ends, and returns its status.
pub fn carry(mut job: RunningJob) -> Result<ExitCode> {
    let (input, never) = (job.input(), CancelToken::default());
    thread::Builder::new().spawn(move || send_input(&input))?;
    loop {
        let written = match job.next_event(&never)? {
            JobEvent::Stdout(data) => write_all(io::stdout().as_fd(), &data),
            JobEvent::Stderr(data) => write_all(io::stderr().as_fd(), &data),
            JobEvent::Exit(status) => return Ok(status.into()),
        };
        match written {
            Ok(()) => {}
            Err(Errno::PIPE) => return Ok(OUTPUT_CLOSED.into()),
            Err(errno) => {
                listing::note(format_args!(
                    "error: cannot write the command's output: {errno}"
                ));
                return Ok(STATUS_UNKNOWN.into());
            }
        }
    }
}

fn send_input(input: &JobInput) {
    while let Ok(chunk) = read_input()
        && !chunk.is_empty()
        && input.write(&chunk).is_ok()
    {}
    input.close();
}

/// The next chunk of standard input; empty at its end.
fn read_input() -> rustix::io::Result<Vec<u8>> {
    let (stdin, mut chunk) = (io::stdin(), vec![0; CHUNK_BYTES]);
    loop {
        wait_for(stdin.as_fd(), PollFlags::IN)?;
        // In the background, do not read the terminal: that would suspend us with SIGTTIN, and what
        // the user types is meant for another program.
        if terminal::is_in_background() {
            thread::sleep(Duration::from_millis(100));
            continue;
        }
        match rustix::io::read(&stdin, chunk.as_mut_slice()) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            count => {
                chunk.truncate(count?);
                return Ok(chunk);
            }
        }
    }
}

fn write_all(fd: BorrowedFd, mut data: &[u8]) -> rustix::io::Result<()> {
    while !data.is_empty() {
        match rustix::io::write(fd, data) {
            Err(Errno::AGAIN | Errno::INTR) => wait_for(fd, PollFlags::OUT)?,
            count => data = data.get(count?..).unwrap_or_default(),
        }
    }
    Ok(())
}

fn wait_for(fd: BorrowedFd, readiness: PollFlags) -> rustix::io::Result<()> {
    retry_on_intr(|| poll(&mut [PollFd::new(&fd, readiness)], None)).map(drop)
}
