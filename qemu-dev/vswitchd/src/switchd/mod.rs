// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas-vswitchd`: the switch and its built-in adapters.

mod capture;
mod fabric;
mod holding;
mod port;
mod remote;
mod reports;
mod requests;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{ensure, Result};
use clap::{value_parser, Parser};
use cnuas_switch::Identity;
use cnuas_wire::Guid;

use self::fabric::Fabric;
use crate::keeper::Keeper;
use crate::management::Management;
use crate::poller::{Poller, Source};
use crate::run_dir::LockedDir;
use crate::{MAX_PORTS, VERSION};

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

    let identity = Identity {
        guid,
        name: name.clone(),
    };

    // In this order, signals are caught before there is a socket to remove, the sockets go before
    // the lock does, and whoever reaches the management socket finds the ports ready.
    let mut poller = Poller::new()?;
    let locked = LockedDir::claim(&options.run_dir)?;
    let _keeper = Keeper::start()?;
    let mut fabric = Fabric::new(&poller, locked.dir(), *ports, identity)?;
    let mut management = Management::new(&poller, locked.dir())?;
    let folder = locked.dir().path().display();
    log::info!("version {VERSION}: {name} ({guid}) has {ports} ports in {folder}");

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
                Source::PortListener(port) => fabric.accept(&poller, port, now),
                Source::Capture(slot) => fabric.captures.serve(&poller, slot),
                Source::Signal => {
                    log::info!("stopping on a signal");
                    return Ok(());
                }
                _ => management.serve(&poller, source, now, |request, client| {
                    requests::execute(request, client, &poller, &mut fabric, now)
                }),
            }
        }
        fabric.turn(&poller, now);
        management.expire(now);
    }
}
