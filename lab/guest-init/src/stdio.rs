// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The standard streams of an agent's client: `cnuas` on the host, or `ssh` in a guest.
//!
//! Other processes share these descriptors and their flags, so we never change the flags. Reads and
//! writes block, or wait in `poll` if somebody else has made a descriptor non-blocking.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::Duration;

use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::{retry_on_intr, Errno};

use crate::protocol::CHUNK_BYTES;
use crate::terminal;

/// A client's exit status when the job's own is unknown, as with OpenSSH.
pub const STATUS_UNKNOWN: u8 = 255;
/// What a shell reports for a program that wrote to a pipe with no reader: 128 + SIGPIPE.
pub const OUTPUT_CLOSED: u8 = 141;

/// The next chunk of standard input; empty at its end.
pub fn read_input() -> rustix::io::Result<Vec<u8>> {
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

/// Writes all of `data`, with no buffer between.
pub fn write_all(stream: impl AsFd, mut data: &[u8]) -> rustix::io::Result<()> {
    let fd = stream.as_fd();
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
