// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Carrying a job's streams to and from this process's own.
//!
//! Other processes share those descriptors and their flags, so the flags are never changed. Reads
//! and writes block, or wait in `poll` if somebody else has made a descriptor non-blocking.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use cnuas_guest_init::protocol::{Job, Message, Reply, Request, CHUNK_BYTES, WINDOW};
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::{retry_on_intr, Errno};

use super::dialer::Connection;
use super::{terminal, Broken};

/// What a shell reports for a program that wrote to a pipe with no reader: 128 + SIGPIPE.
const OUTPUT_CLOSED: u8 = 141;

/// The writing end of the connection, for several threads.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<UnixStream>>);

impl Sender {
    /// A failure needs no report: the reading end sees that the connection has ended.
    pub fn send(&self, request: &Request) {
        if let Ok(mut socket) = self.0.lock() {
            let _ = socket.write_all(&request.frame(0));
        }
    }
}

/// Runs `job`, and returns its status. The job is killed if this process ends first.
pub fn carry(
    Connection {
        socket,
        mut decoder,
    }: Connection,
    job: Job,
) -> Result<ExitCode> {
    let sender = Sender(Arc::new(Mutex::new(socket.try_clone()?)));
    sender.send(&Request::Run(job.clone()));
    if let Job::Terminal(size, _) = job {
        let sender = sender.clone();
        thread::Builder::new().spawn(move || terminal::report_resizes(size, &sender))?;
    }
    // This channel holds an item for each chunk of input that is not acknowledged.
    let (window, in_flight) = mpsc::sync_channel(WINDOW);
    let input_sender = sender.clone();
    thread::Builder::new().spawn(move || send_input(&input_sender, &window))?;

    loop {
        let Some((_, reply)) = decoder.take()? else {
            let read = decoder.read_from(&socket);
            read.map_err(|_| Broken("the connection to the guest broke".into()))?;
            continue;
        };
        let written = match reply {
            Reply::Stdout(data) => write_all(io::stdout().as_fd(), &data),
            Reply::Stderr(data) => write_all(io::stderr().as_fd(), &data),
            Reply::InputTaken => {
                let _ = in_flight.try_recv();
                continue;
            }
            Reply::Pong => continue,
            Reply::Exit(status) => return Ok(status.into()),
            Reply::Failed(reason) => return Err(Broken(reason).into()),
        };
        match written {
            Ok(()) => sender.send(&Request::OutputTaken),
            Err(Errno::PIPE) => return Ok(OUTPUT_CLOSED.into()),
            Err(errno) => {
                return Err(Broken(format!("cannot write the command's output: {errno}")).into())
            }
        }
    }
}

fn send_input(sender: &Sender, window: &SyncSender<()>) {
    while window.send(()).is_ok() {
        match read_input() {
            Ok(chunk) if !chunk.is_empty() => sender.send(&Request::Input(chunk)),
            _ => return sender.send(&Request::InputEnd),
        }
    }
}

/// The next chunk of standard input; empty at its end.
fn read_input() -> rustix::io::Result<Vec<u8>> {
    let (stdin, mut chunk) = (io::stdin(), vec![0; CHUNK_BYTES]);
    loop {
        wait_for(stdin.as_fd(), PollFlags::IN)?;
        // A background job that reads its terminal is stopped, and what is typed is not meant for it.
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
