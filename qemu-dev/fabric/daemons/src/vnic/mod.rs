// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas-vnic`: an adapter alone, between a virtual machine and the socket of a switch's port.

mod card;

use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure, Context, Result};
use clap::{CommandFactory, Parser, ValueEnum};
use cnuas_management_protocol::{Attached, Client, Inventory, Request, RunDir, STALL_TIMEOUT};
use cnuas_wire::{Layer, MacAddr, Time};

use self::card::{Card, PORT};
use crate::keeper::Keeper;
use crate::link::{self, Dialer};
use crate::management::{self, success, Answer, Management};
use crate::poller::{Poller, Source};
use crate::run_dir::LockedDir;
use crate::{adapter, VERSION};

const NAME: &str = "cnuas-vnic";

/// A CnuasNIC adapter for a guest of your own. It prints QEMU's arguments once it is ready.
#[derive(Parser)]
#[command(name = NAME, version)]
struct Options {
    /// The folder for the sockets; made if missing, and for its owner only
    #[arg(long, value_name = "DIR")]
    run_dir: PathBuf,
    /// The socket of a free port of a switch, port_N.sock in its run folder
    #[arg(long, value_name = "SOCKET", required_unless_present = "queue_pairs")]
    switch: Option<PathBuf>,
    /// The adapter's permanent address [default: a random one]
    #[arg(long)]
    mac: Option<MacAddr>,
    /// The link layer to insist on [default: that of the switch's port]
    #[arg(long, ignore_case = true)]
    link: Option<LinkLayer>,
    /// The guest's RAM, for QEMU's arguments
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = mebibytes)]
    memory: u64,
    /// Poll for 5 ms before each sleep, for hosts with cores to spare
    #[arg(long)]
    poll: bool,
    /// Print the queue pairs of the adapter that runs in DIR, as a line of JSON each
    #[arg(long, conflicts_with_all = ["switch", "mac", "link", "memory", "poll"])]
    queue_pairs: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum LinkLayer {
    Roce,
    Ib,
}

fn mebibytes(text: &str) -> Result<u64> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text)?;
    ensure!(bytes >= 1 << 20, "give a size with its unit, like 2G");
    Ok(bytes >> 20)
}

/// The command line, for the manual page and the shells' completions.
pub fn command() -> clap::Command {
    Options::command()
}

/// Runs the program.
pub fn main() -> ExitCode {
    crate::run_as(NAME, |options: &Options| match &options.switch {
        Some(switch) => run(options, switch),
        None => print_queue_pairs(&RunDir::new(&options.run_dir)),
    })
}

fn run(options: &Options, switch: &Path) -> Result<()> {
    let [a, b, c, d, e, ..] = fastrand::u64(..).to_be_bytes();
    let mac = options.mac.unwrap_or(MacAddr([2, a, b, c, d, e]));
    ensure!(mac.is_unicast(), "{mac} is not a unicast address");
    let layer = options.link.map(|link| match link {
        LinkLayer::Roce => Layer::Ethernet,
        LinkLayer::Ib => Layer::InfiniBand,
    });
    let dialer = Dialer::new(&path::absolute(switch)?)?;

    let mut poller = Poller::new()?.polling(options.poll).catching_signals()?;
    let locked = LockedDir::claim(&options.run_dir)?;
    let _keeper = Keeper::start()?;
    let mut card = Card::new(&poller, locked.dir(), mac, layer, dialer)?;
    let mut management = Management::new(&poller, locked.dir())?;
    log::info!("version {VERSION}: the adapter {mac}");
    let socket = locked.dir().nic_socket(PORT.0);
    let arguments = Attached { socket }.qemu_arguments(options.memory)?;
    writeln!(io::stdout(), "{arguments}").context("cannot print QEMU's arguments")?;

    let mut ready = Vec::new();
    loop {
        if card.has_work() {
            poller.peek(&mut ready)?;
        } else {
            let deadlines = card.deadline().into_iter().chain(management.deadline());
            poller.sleep(deadlines.min(), &mut ready)?;
        }
        let now = poller.now();
        for &source in &ready {
            match source {
                Source::Peer(_) => card.serve_vm(&poller, now),
                Source::PortListener(_) => card.accept(&poller, now),
                Source::Switch => card.serve_link(&poller),
                Source::Signal => return Ok(()),
                _ => management.serve(&poller, source, now, |request, _| {
                    execute(request, &card, now)
                }),
            }
        }
        card.turn(&poller, now);
        management.expire(now);
    }
}

fn execute(request: Request, card: &Card, now: Time) -> Result<Answer> {
    match request {
        Request::Status {} => success(management::status(NAME, card.problems(), now)),
        Request::Inventory {} => {
            let adapter = card.describe();
            success(Inventory {
                name: NAME.into(),
                guid: adapter.guid.clone(),
                version: VERSION.into(),
                link_version: link::VERSION,
                ports: 1,
                adapters: vec![adapter],
            })
        }
        Request::QueuePairs { port, from } => {
            ensure!(port == PORT.0, "{NAME} has only {PORT}");
            success(adapter::queue_pairs(port, card.vm(), from))
        }
        _ => bail!("{NAME} answers only status, inventory and queue_pairs"),
    }
}

fn print_queue_pairs(dir: &RunDir) -> Result<()> {
    let queue_pairs = Client::new(dir, STALL_TIMEOUT).queue_pairs(PORT.0);
    let folder = dir.path().display();
    for queue_pair in queue_pairs.with_context(|| format!("no {NAME} answers in {folder}"))? {
        writeln!(io::stdout(), "{}", serde_json::to_string(&queue_pair)?)?;
    }
    Ok(())
}
