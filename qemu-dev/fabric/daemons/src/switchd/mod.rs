// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas-vswitchd`: the switch and its built-in adapters.

mod capture;
mod exchange;
mod fabric;
mod holding;
mod port;
mod remote;
mod reports;
mod requests;
mod threaded;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{ensure, Result};
use clap::{value_parser, CommandFactory, Parser};
use cnuas_management_protocol::RunDir;
use cnuas_switch::Identity;
use cnuas_wire::{Guid, Time, MAX_PORTS};

use self::fabric::{Build, Fabric};
use crate::keeper::Keeper;
use crate::management::Management;
use crate::poller::{Poller, Source};
use crate::run_dir::LockedDir;
use crate::VERSION;

const NAME: &str = "cnuas-vswitchd";

/// The CnuasNIC switch, with its built-in adapters.
#[derive(Parser)]
#[command(name = NAME, version)]
struct Options {
    /// The folder for the sockets; made if missing, and for its owner only
    #[arg(long, value_name = "DIR")]
    run_dir: PathBuf,
    /// The number of ports, at most 254
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u8).range(1..=i64::from(MAX_PORTS)))]
    ports: u8,
    /// The switch's name, in captures and as its node description
    #[arg(long, default_value = "switch", value_parser = name)]
    name: String,
    /// Its node GUID, in hexadecimal, which no other switch may have [default: a random one]
    #[arg(long, value_parser = guid)]
    guid: Option<Guid>,
    /// Give each built-in adapter a thread, for hosts with cores to spare
    #[arg(long)]
    adapter_threads: bool,
    /// Poll for 5 ms before each sleep, for hosts with cores to spare
    #[arg(long)]
    poll: bool,
}

fn name(text: &str) -> Result<String> {
    let fits = (1..64).contains(&text.len()) && !text.contains(char::is_control);
    ensure!(fits, "a name has 1 to 63 bytes, and no control character");
    Ok(text.into())
}

fn guid(text: &str) -> Result<Guid> {
    let guid: Guid = text.parse()?;
    ensure!(guid.0 != 0, "zero is not a GUID");
    Ok(guid)
}

/// The command line, for the manual page and the shells' completions.
pub fn command() -> clap::Command {
    Options::command()
}

/// Runs the program.
pub fn main() -> ExitCode {
    crate::run_as(NAME, run)
}

fn run(options: &Options) -> Result<()> {
    let Options { ports, name, .. } = options;
    // The top byte marks it as assigned locally.
    let guid = options
        .guid
        .unwrap_or(Guid((2 << 56) | fastrand::u64(..1 << 56)));

    let build = Build {
        ports: *ports,
        identity: Identity {
            guid,
            name: name.clone(),
        },
        adapter_threads: options.adapter_threads,
    };

    // In this order, signals are caught before there is a socket to remove, the sockets go before
    // the lock does, and whoever reaches the management socket finds the ports ready.
    let poller = Poller::new()?.polling(options.poll).catching_signals()?;
    let locked = LockedDir::claim(&options.run_dir)?;
    let _keeper = Keeper::start()?;
    let mut daemon = Daemon::with_poller(poller, locked.dir(), build)?;
    let folder = locked.dir().path().display();
    log::info!("version {VERSION}: {name} ({guid}) has {ports} ports in {folder}");

    loop {
        daemon.wait()?;
        if daemon.ready.contains(&Source::Signal) {
            log::info!("stopping on a signal");
            return Ok(());
        }
        daemon.turn(daemon.poller.now());
    }
}

/// The switch with all its sockets.
pub struct Daemon {
    management: Management,
    fabric: Fabric,
    poller: Poller,
    ready: Vec<Source>,
}

impl Daemon {
    /// Listens in `dir`, as a part of the caller's process: it takes no lock, catches no signal and
    /// starts no keeper.
    pub fn new(dir: &RunDir, ports: u8) -> Result<Self> {
        Self::with_poller(Poller::new()?, dir, Build::with_ports(ports))
    }

    /// Takes a turn at the time `now`, without waiting. Returns whether there was anything to do.
    pub fn poll(&mut self, now: Time) -> Result<bool> {
        self.poller.peek(&mut self.ready)?;
        self.turn(now);
        Ok(!self.ready.is_empty() || self.fabric.has_work())
    }

    fn with_poller(poller: Poller, dir: &RunDir, build: Build) -> Result<Self> {
        Ok(Self {
            fabric: Fabric::new(&poller, dir, build)?,
            management: Management::new(&poller, dir)?,
            poller,
            ready: Vec::new(),
        })
    }

    /// Sleeps until a turn is due.
    fn wait(&mut self) -> io::Result<()> {
        if self.fabric.has_work() {
            return self.poller.peek(&mut self.ready);
        }
        let deadlines = [self.fabric.deadline(), self.management.deadline()];
        let deadline = deadlines.into_iter().flatten().min();
        self.poller.sleep(deadline, &mut self.ready)
    }

    /// Attends to the sockets that are ready, and moves frames.
    fn turn(&mut self, now: Time) {
        let (poller, fabric, management) = (&self.poller, &mut self.fabric, &mut self.management);
        for &source in &self.ready {
            match source {
                Source::Peer(port) => fabric.serve(poller, port, now),
                Source::PortListener(port) => fabric.accept(poller, port, now),
                Source::Capture(slot) => fabric.captures.serve(poller, slot),
                _ => management.serve(poller, source, now, |request, client| {
                    requests::execute(request, client, poller, fabric, now)
                }),
            }
        }
        fabric.turn(poller, now);
        management.expire(now);
    }
}
