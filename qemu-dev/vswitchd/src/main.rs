// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas-vswitchd`: the switch and its built-in adapters, on one thread that sleeps in epoll.
//!
//! Guests spin on their completion queues, so on a small host each further thread on a packet's
//! path would wait for a time slice. Here a doorbell costs one wake-up and one read, and the frames
//! that it causes cross the switch and land in the other guest before the thread sleeps again.

mod fabric;
mod link;
mod listener;
mod management;
mod poller;
mod port;
mod requests;
mod run_dir;
mod vm;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Result;
use clap::{value_parser, Parser};
use log::LevelFilter;
use rustix::process::{getrlimit, setrlimit, Resource};

use crate::fabric::Fabric;
use crate::management::Management;
use crate::poller::{Poller, Source};
use crate::run_dir::LockedDir;

/// InfiniBand numbers a switch's ports from 1 to 254.
const MAX_PORTS: u8 = 254;

/// The CnuasNIC switch, with its built-in adapters.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The folder for the sockets; made if missing, and for its owner only
    #[arg(long, value_name = "DIR")]
    run_dir: PathBuf,
    /// The number of ports, at most 254
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u8).range(1..=i64::from(MAX_PORTS)))]
    ports: u8,
}

fn main() -> ExitCode {
    let options = Options::parse();
    env_logger::Builder::new()
        .filter_level(LevelFilter::Info)
        .format(|out, record| {
            let time = humantime::format_rfc3339_millis(SystemTime::now());
            writeln!(out, "{time} {} {}", record.level(), record.args())
        })
        .init();
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cnuas-vswitchd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    // Each guest lends us a descriptor for every memory map and interrupt vector.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    if let Err(errno) = setrlimit(Resource::Nofile, files) {
        log::warn!("cannot raise the limit on open files: {errno}");
    }

    // In this order, signals are caught before there is a socket to remove, the sockets go before
    // the lock does, and whoever reaches the management socket finds the ports ready.
    let mut poller = Poller::new()?;
    let locked = LockedDir::claim(&options.run_dir)?;
    let mut fabric = Fabric::new(&poller, locked.dir(), options.ports)?;
    let mut management = Management::new(&poller, locked.dir())?;
    log::info!(
        "version {}: {} ports in {}",
        env!("CARGO_PKG_VERSION"),
        options.ports,
        locked.dir().path().display()
    );

    let mut ready = Vec::new();
    loop {
        if fabric.has_work() {
            poller.peek(&mut ready)?;
        } else {
            let deadlines = fabric.deadline().into_iter().chain(management.deadline());
            poller.sleep(deadlines.min(), &mut ready)?;
        }
        let now = poller.now();
        for &source in &ready {
            match source {
                Source::Peer(port) => fabric.serve(&poller, port, now),
                Source::PortListener(port) => fabric.accept(&poller, port),
                Source::Client(client) => management.serve(&poller, client, &mut fabric, now),
                Source::ManagementListener => management.accept(&poller),
                Source::Timer => poller.timer_fired(),
                Source::Signal => {
                    log::info!("stopping on a signal");
                    return Ok(());
                }
            }
        }
        fabric.turn(&poller, now);
        management.expire(now);
    }
}
