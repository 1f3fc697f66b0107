// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The server of the management socket.
//!
//! A client gets at most one answer between two turns, and the daemon never waits for a client. So
//! no client can hold up the frames.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::process;

use anyhow::{Context, Result};
use cnuas_management_protocol::{
    Problem, Reply, Request, RunDir, Status, MAX_CLIENTS, MAX_REQUEST_BYTES, STALL_TIMEOUT,
};
use cnuas_wire::Time;
use rustix::event::epoll::EventFlags;
use rustix::net::SocketType;
use serde::Serialize;

use crate::listener::Listener;
use crate::poller::{Poller, Source};
use crate::VERSION;

pub enum Answer {
    Line(Vec<u8>),
    /// A capture has taken over the connection.
    Taken,
}

pub fn success(value: impl Serialize) -> Result<Answer> {
    to_line(&Reply::Ok(value)).map(Answer::Line)
}

pub fn to_line(reply: &Reply<impl Serialize>) -> Result<Vec<u8>> {
    Ok((serde_json::to_string(reply)? + "\n").into_bytes())
}

fn refusal(reason: String) -> Vec<u8> {
    to_line(&Reply::<()>::Error(reason)).unwrap_or_default()
}

pub fn status(name: &str, problems: Vec<Problem>, now: Time) -> Status {
    Status {
        name: name.into(),
        version: VERSION.into(),
        pid: process::id(),
        uptime_seconds: (now - Time::ZERO).as_secs(),
        problems,
        captures: Vec::new(),
    }
}

pub struct ManagementServer {
    poller: Poller,
    listener: Listener,
    clients: BTreeMap<u8, ClientConnection>,
}

impl ManagementServer {
    pub fn new(poller: &Poller, dir: &RunDir) -> Result<Self> {
        let (source, path) = (Source::ManagementListener, dir.management_socket());
        Ok(Self {
            poller: poller.clone(),
            listener: Listener::new(poller, source, &path, SocketType::STREAM)?,
            clients: BTreeMap::new(),
        })
    }

    /// Handles an event of the management socket or of a client, and ignores other sources.
    /// `execute` gets a request and the connection that it came by.
    pub fn serve(
        &mut self,
        source: Source,
        now: Time,
        execute: impl FnOnce(Request, &UnixStream) -> Result<Answer>,
    ) {
        match source {
            Source::ManagementListener => self.accept(),
            Source::Client(id) => self.serve_client(id, now, execute),
            _ => {}
        }
    }

    fn accept(&mut self) {
        while let Some(socket) = self.listener.accept() {
            let client = ClientConnection::new(socket.into());
            let mut ids = (0..=u8::MAX).take(MAX_CLIENTS);
            let Some(id) = ids.find(|id| !self.clients.contains_key(id)) else {
                client.dismiss(format!("the switch already has {MAX_CLIENTS} clients"));
                continue;
            };
            match self
                .poller
                .watch(&client.socket, Source::Client(id), EventFlags::IN)
            {
                Ok(()) => drop(self.clients.insert(id, client)),
                Err(error) => client.dismiss(format!("cannot take a client: {error}")),
            }
        }
    }

    fn serve_client(
        &mut self,
        id: u8,
        now: Time,
        execute: impl FnOnce(Request, &UnixStream) -> Result<Answer>,
    ) {
        let Some(client) = self.clients.get_mut(&id) else {
            return;
        };
        let answer = |line: &[u8], socket: &UnixStream| {
            let request = serde_json::from_slice(line).context("malformed request");
            let answer = request.and_then(|request| execute(request, socket));
            answer.unwrap_or_else(|error| Answer::Line(refusal(format!("{error:#}"))))
        };
        let outcome = client.step(now, answer).and_then(|()| {
            self.poller
                .rewatch(&client.socket, Source::Client(id), client.events())
        });
        if outcome.is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            let _ = self.poller.unwatch(&client.socket);
            self.clients.remove(&id);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.clients
            .values()
            .filter_map(|client| client.deadline)
            .min()
    }

    /// Ends the connections that have stalled.
    pub fn expire(&mut self, now: Time) {
        self.clients.retain(|_, client| {
            let stalled = client.deadline.is_some_and(|deadline| deadline <= now);
            if stalled {
                client.dismiss(format!(
                    "the request was not finished within {STALL_TIMEOUT:?}"
                ));
            }
            !stalled
        });
    }
}

struct ClientConnection {
    socket: UnixStream,
    /// What has been read and not yet handled: at most `MAX_REQUEST_BYTES`.
    input: Vec<u8>,
    /// Whether the rest of a request that was too long is being skipped.
    skipping: bool,
    /// What is left to send of an answer.
    output: Vec<u8>,
    /// When the request or answer that is under way must be finished. The next one gets the full
    /// time again.
    deadline: Option<Time>,
}

impl ClientConnection {
    fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            input: Vec::new(),
            skipping: false,
            output: Vec::new(),
            deadline: None,
        }
    }

    /// What to watch the socket for. If a whole request is already in `input`, no more input may
    /// come. So the socket is watched for room to answer, which brings the next event.
    fn events(&self) -> EventFlags {
        if self.output.is_empty() && !self.input.contains(&b'\n') {
            EventFlags::IN
        } else {
            EventFlags::OUT
        }
    }

    /// Takes one step: writes part of an answer, executes one request, or reads. Any error but
    /// `WouldBlock` ends the connection.
    fn step(
        &mut self,
        now: Time,
        answer: impl FnOnce(&[u8], &UnixStream) -> Answer,
    ) -> io::Result<()> {
        let has_ended = if !self.output.is_empty() {
            let sent = self.socket.write(&self.output)?;
            self.output.drain(..sent);
            self.output.is_empty()
        } else if let Some(end) = self.input.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.input.drain(..=end).collect();
            if !self.skipping && !line.trim_ascii().is_empty() {
                match answer(&line, &self.socket) {
                    Answer::Line(line) => self.output = line,
                    Answer::Taken => return Err(ErrorKind::NotConnected.into()),
                }
            }
            self.skipping = false;
            true
        } else {
            self.read()?;
            self.input.contains(&b'\n')
        };

        let is_idle = self.input.is_empty() && self.output.is_empty() && !self.skipping;
        let running = self.deadline.filter(|_| !has_ended);
        self.deadline = (!is_idle).then(|| running.unwrap_or(now + STALL_TIMEOUT));
        Ok(())
    }

    fn read(&mut self) -> io::Result<()> {
        let mut chunk = vec![0; MAX_REQUEST_BYTES - self.input.len()];
        match self.socket.read(&mut chunk)? {
            0 if self.input.is_empty() => return Err(ErrorKind::UnexpectedEof.into()),
            // The last request may lack its line feed.
            0 => self.input.push(b'\n'),
            len => self.input.extend(chunk.iter().take(len)),
        }
        if self.input.len() == MAX_REQUEST_BYTES && !self.input.contains(&b'\n') {
            if !self.skipping {
                let reason = format!("the request is longer than {MAX_REQUEST_BYTES} bytes");
                self.output = refusal(reason);
            }
            self.input.clear();
            self.skipping = true;
        }
        Ok(())
    }

    /// Tells the client why its connection is about to end, unless an answer is half sent.
    fn dismiss(&self, reason: String) {
        if self.output.is_empty() {
            let _ = (&self.socket).write(&refusal(reason));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_of_the_daemon_is_not_blamed_on_a_client() {
        let (mut script, socket) = UnixStream::pair().unwrap();
        let mut client = ClientConnection::new(socket);
        let mut now = Time::ZERO;
        let echo = |line: &[u8], _: &UnixStream| Answer::Line(line.to_vec());
        script.write_all(b"fir").unwrap();
        client.step(now, echo).unwrap();
        assert_eq!(client.deadline, Some(now + STALL_TIMEOUT));

        script.write_all(b"st\nsecond\n").unwrap();
        while let Some(deadline) = client.deadline {
            assert!(deadline > now);
            now = deadline;
            client.step(now, echo).unwrap();
        }
        drop(client);
        assert_eq!(io::read_to_string(script).unwrap(), "first\nsecond\n");
    }
}
