// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management socket's connections. Each gets at most one answer between two turns, and none is
//! ever waited for.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use cnuas_management::{RunDir, MAX_CLIENTS, MAX_REQUEST_BYTES, STALL_TIMEOUT};
use cnuas_wire::Time;
use rustix::event::epoll::EventFlags;
use rustix::net::SocketType;

use crate::fabric::Fabric;
use crate::listener::Listener;
use crate::poller::{Poller, Source};
use crate::requests::{answer, refusal};

pub struct Management {
    listener: Listener,
    clients: BTreeMap<u8, Client>,
}

impl Management {
    pub fn new(poller: &Poller, dir: &RunDir) -> Result<Self> {
        let (source, path) = (Source::ManagementListener, dir.management_socket());
        Ok(Self {
            listener: Listener::new(poller, source, &path, SocketType::STREAM)?,
            clients: BTreeMap::new(),
        })
    }

    pub fn accept(&mut self, poller: &Poller) {
        while let Some(socket) = self.listener.accept() {
            let client = Client::new(socket.into());
            let mut ids = (0..=u8::MAX).take(MAX_CLIENTS);
            let Some(id) = ids.find(|id| !self.clients.contains_key(id)) else {
                client.dismiss(format!("the switch already has {MAX_CLIENTS} clients"));
                continue;
            };
            match poller.watch(&client.socket, Source::Client(id), EventFlags::IN) {
                Ok(()) => drop(self.clients.insert(id, client)),
                Err(error) => client.dismiss(format!("cannot take a client: {error}")),
            }
        }
    }

    pub fn serve(&mut self, poller: &Poller, id: u8, fabric: &mut Fabric, now: Time) {
        let Some(client) = self.clients.get_mut(&id) else {
            return;
        };
        let outcome = client
            .step(now, |request| answer(request, poller, fabric, now))
            .and_then(|()| poller.rewatch(&client.socket, Source::Client(id), client.events()));
        if outcome.is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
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

struct Client {
    socket: UnixStream,
    /// At most `MAX_REQUEST_BYTES`.
    input: Vec<u8>,
    /// Whether `input` starts within a request that was refused for its length.
    skipping: bool,
    /// What is left to send of an answer.
    output: Vec<u8>,
    /// For the request or the answer that is under way. Each that ends starts the time afresh.
    deadline: Option<Time>,
}

impl Client {
    fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            input: Vec::new(),
            skipping: false,
            output: Vec::new(),
            deadline: None,
        }
    }

    /// A request that is already here waits for room for its answer, which brings the next event.
    fn events(&self) -> EventFlags {
        if self.output.is_empty() && !self.input.contains(&b'\n') {
            EventFlags::IN
        } else {
            EventFlags::OUT
        }
    }

    /// Reads, answers or writes a little. Any error but `WouldBlock` ends the connection.
    fn step(&mut self, now: Time, answer: impl FnOnce(&[u8]) -> Vec<u8>) -> io::Result<()> {
        let has_ended = if !self.output.is_empty() {
            let sent = self.socket.write(&self.output)?;
            self.output.drain(..sent);
            self.output.is_empty()
        } else if let Some(end) = self.input.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.input.drain(..=end).collect();
            if !self.skipping && !line.trim_ascii().is_empty() {
                self.output = answer(&line);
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

    /// Says why the connection is about to end, if the client is in a position to hear it.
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
        let mut client = Client::new(socket);
        let mut now = Time::ZERO;
        script.write_all(b"fir").unwrap();
        client.step(now, <[u8]>::to_vec).unwrap();
        assert_eq!(client.deadline, Some(now + STALL_TIMEOUT));

        script.write_all(b"st\nsecond\n").unwrap();
        while let Some(deadline) = client.deadline {
            assert!(deadline > now);
            now = deadline;
            client.step(now, <[u8]>::to_vec).unwrap();
        }
        drop(client);
        assert_eq!(io::read_to_string(script).unwrap(), "first\nsecond\n");
    }
}
