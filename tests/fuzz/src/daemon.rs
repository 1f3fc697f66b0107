// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The real daemon in this process, in virtual time and in a folder of its own.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use cnuas_daemons::switchd::SwitchDaemon;
use cnuas_management_protocol::{Reply, Request, RunDir};
use cnuas_wire::Time;
use serde_json::Value;
use tempfile::TempDir;

const PORTS: u8 = 3;
const MAX_TURNS: usize = 10_000;

pub struct Daemon {
    switchd: SwitchDaemon,
    now: Time,
    /// A management client that sends only valid requests.
    bystander: UnixStream,
    pub dir: RunDir,
    _folder: TempDir,
}

impl Daemon {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let dir = RunDir::new(folder.path());
        Self {
            switchd: SwitchDaemon::new(&dir, PORTS).unwrap(),
            now: Time::ZERO,
            bystander: connect(&dir.management_socket()),
            dir,
            _folder: folder,
        }
    }

    /// Lets `duration` pass, and runs until the daemon would sleep.
    pub fn settle(&mut self, duration: Duration) {
        self.now += duration;
        let rests = (0..MAX_TURNS).any(|_| !self.switchd.poll(self.now).unwrap());
        assert!(rests, "the daemon does not come to rest");
    }

    /// Returns what `client` is sent, and whether its connection is still open.
    pub fn hear(&mut self, mut client: &UnixStream) -> (Vec<u8>, bool) {
        self.settle(Duration::ZERO);
        let mut bytes = Vec::new();
        let end = client.read_to_end(&mut bytes);
        (
            bytes,
            end.is_err_and(|it| it.kind() == ErrorKind::WouldBlock),
        )
    }

    /// Makes a request that must succeed, and returns the line of its answer.
    pub fn ask(&mut self, request: &Request) -> Vec<u8> {
        let mut client = self.bystander.try_clone().unwrap();
        client.write_all(&line(request)).unwrap();
        let (answer, _) = self.hear(&client);
        assert!(answer.starts_with(b"{\"ok\":"), "{:?}", reply(&answer));
        answer
    }
}

/// Connects to one of the daemon's sockets, without ever blocking afterwards.
pub fn connect(socket: &Path) -> UnixStream {
    let client = UnixStream::connect(socket).unwrap();
    client.set_nonblocking(true).unwrap();
    client
}

pub fn line(request: &Request) -> Vec<u8> {
    (serde_json::to_string(request).unwrap() + "\n").into_bytes()
}

/// Reads exactly one answer.
pub fn reply(line: &[u8]) -> Reply<Value> {
    serde_json::from_slice(line).unwrap()
}
