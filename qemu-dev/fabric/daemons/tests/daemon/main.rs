// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The real programs, over their sockets.

#![cfg(test)]

mod adapter;
mod capture;
mod frames;
mod gpu;
mod life_cycle;
mod links;
mod management;
mod several_switches;
mod tap;
mod vnic;

use std::io::Write;
use std::ops::Deref;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cnuas_management_protocol::{Client, Layer, LinkState, PortReport, RunDir};
use cnuas_wire::MAX_FRAME;
use procfs::process::Process;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{kill_process, Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

/// How long a test waits for what must happen.
const PATIENCE: Duration = Duration::from_secs(60);
const LINK_HEADER: [u8; 4] = [1, 1, 0, 0];
const BROADCAST: u8 = 0xff;

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain");
        sleep(Duration::from_millis(2));
    }
}

fn command(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cnuas-vswitchd"));
    command.arg("--run-dir").arg(dir);
    command
}

/// A frame between two of the stations `02:00:00:00:00:NN`.
fn frame(from: u8, to: u8, payload: &[u8]) -> Vec<u8> {
    let mac = |station| match station {
        BROADCAST => [0xff; 6],
        _ => [2, 0, 0, 0, 0, station],
    };
    [&mac(to)[..], &mac(from), &[0x88, 0xb5], payload].concat()
}

/// A run folder, and a client of the management socket in it.
struct SwitchClient {
    dir: RunDir,
    client: Client,
    folder: TempDir,
}

/// A running daemon. It derefs to its first switch.
struct Daemon {
    process: Child,
    switch: SwitchClient,
}

impl Deref for Daemon {
    type Target = SwitchClient;

    fn deref(&self) -> &SwitchClient {
        &self.switch
    }
}

impl Daemon {
    fn start() -> Self {
        Self::start_with(|dir| Self::spawn(dir, &[]))
    }

    fn start_with(spawn: impl FnOnce(&RunDir) -> Child) -> Self {
        let switch = SwitchClient::new();
        let process = spawn(&switch.dir);
        let daemon = Self { process, switch };
        wait_until(|| daemon.client.status().is_ok());
        daemon
    }

    fn spawn(dir: &RunDir, options: &[&str]) -> Child {
        let log = tempfile::tempfile().unwrap();
        command(dir.path())
            .args(options)
            .stderr(log)
            .spawn()
            .unwrap()
    }

    /// Kills the switch, and starts a new one in its folder.
    fn restart(&mut self, options: &[&str]) {
        self.signal(Signal::KILL);
        self.process.wait().unwrap();
        self.process = Self::spawn(&self.dir, options);
        wait_until(|| self.client.status().is_ok());
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Waits for a state as `ps` shows it. A process that spins never shows `S`.
    fn wait_for_state(&self, state: char) {
        let process = Process::new(self.process.id().try_into().unwrap()).unwrap();
        wait_until(|| process.stat().unwrap().state == state);
    }
}

impl SwitchClient {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let dir = RunDir::new(folder.path());
        Self {
            client: Client::new(&dir, PATIENCE),
            dir,
            folder,
        }
    }

    fn configure(&self, port: u8, settings: Value) {
        let settings = serde_json::from_value(settings).unwrap();
        self.client.configure(port, &settings).unwrap();
    }

    #[track_caller]
    fn wait_for_link(&self, port: u8, link: LinkState, layer: Layer) {
        wait_until(|| {
            let port = self.port(port);
            (port.link, port.layer) == (link, layer)
        });
    }

    #[track_caller]
    fn wait_for_problem(&self, text: &str) {
        wait_until(|| {
            let problems = self.client.status().unwrap().problems;
            problems.iter().any(|it| it.message.contains(text))
        });
    }

    fn port(&self, port: u8) -> PortReport {
        self.client.ports().unwrap().swap_remove(port.into())
    }

    fn drops(&self, port: u8, reason: &str) -> u64 {
        self.port(port).counters.drops[reason]
    }

    fn plug(&self, port: u8) -> Cable {
        let cable = self.dial(port);
        wait_until(|| self.port(port).link == LinkState::Up);
        cable
    }

    fn dial(&self, port: u8) -> Cable {
        let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
        let socket = net::socket_with(AddressFamily::UNIX, kind, flags, None).unwrap();
        let address = SocketAddrUnix::new(self.dir.port_socket(port)).unwrap();
        net::connect(&socket, &address).unwrap();
        Cable(patient(socket.into()))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn patient(socket: UnixStream) -> UnixStream {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// A connection to a port's socket.
struct Cable(UnixStream);

impl Cable {
    fn send_message(&self, message: &[u8]) {
        assert_eq!((&self.0).write(message).unwrap(), message.len());
    }

    fn send(&self, frame: &[u8]) {
        self.send_message(&[&LINK_HEADER, frame].concat());
    }

    /// The next message, or `None` once the daemon has hung up.
    fn receive_message(&self) -> Option<Vec<u8>> {
        let mut message = [0; 10_000];
        let len = rustix::io::read(&self.0, &mut message).unwrap();
        (len > 0).then(|| message[..len].to_vec())
    }

    fn receive(&self) -> Option<Vec<u8>> {
        let message = self.receive_message()?;
        Some(message.strip_prefix(&LINK_HEADER).unwrap().to_vec())
    }

    /// Waits for `frame`, and skips any others.
    fn expect(&self, frame: &[u8]) {
        while self.receive().unwrap() != frame {}
    }
}

/// Checks that a frame gets from `a` to `b`, and an answer back.
fn assert_joined(a: &Cable, b: &Cable) {
    let longest = frame(0, BROADCAST, &[7; MAX_FRAME - 14]);
    a.send(&longest);
    b.expect(&longest);
    b.send(&frame(1, 0, &[8; 46]));
    a.expect(&frame(1, 0, &[8; 46]));
}

#[track_caller]
fn assert_refuses(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && message.contains(cause),
        "{message}"
    );
}
