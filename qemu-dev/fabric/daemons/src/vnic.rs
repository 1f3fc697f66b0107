// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas-vnic`: an adapter alone, between a virtual machine and the socket of a switch's port.

use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure, Context, Result};
use clap::{CommandFactory, Parser, ValueEnum};
use cnuas_engine::Engine;
use cnuas_management_protocol::{Attached, Client, Inventory, Request, RunDir, STALL_TIMEOUT};
use cnuas_switch::PortId;
use cnuas_switch_settings::AdapterProfile;
use cnuas_wire::{Layer, MacAddr, Time};

use crate::adapter_node::{AdapterIdentity, AdapterNode};
use crate::event_loop::{EventLoop, LoopSettings};
use crate::keeper::SocketKeeper;
use crate::link::{self, Dialer, PeerOrigin, SocketNode};
use crate::management::{self, success, Answer, ManagementServer};
use crate::poller::Source;
use crate::run_dir::LockedDir;
use crate::{adapter_reports, debugging, VERSION};

const NAME: &str = "cnuas-vnic";

/// The adapter's number, in the name of its socket and in requests.
const PORT: PortId = PortId(0);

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
    /// Whose name, order of GIDs and limits the adapter has [default: standard]
    #[arg(long, value_name = "standard|connectx")]
    profile: Option<AdapterProfile>,
    /// The guest's RAM, for QEMU's arguments
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = mebibytes)]
    memory: u64,
    /// Poll for 5 ms before each sleep, for hosts with cores to spare
    #[arg(long)]
    poll: bool,
    /// Print the queue pairs of the adapter that runs in DIR, as a line of JSON each
    #[arg(long, conflicts_with_all = ["switch", "mac", "link", "profile", "memory", "poll"])]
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

    let mut event_loop = EventLoop::new(LoopSettings::new(options.poll))?.catching_signals()?;
    let locked = LockedDir::claim(&options.run_dir)?;
    let _keeper = SocketKeeper::start()?;
    let (poller, socket) = (event_loop.poller(), locked.dir().nic_socket(PORT.0));
    let listener = AdapterNode::listen(poller, PORT, &socket)?;
    let mut engine = Engine::default();
    let identity = AdapterIdentity {
        mac,
        profile: options.profile.unwrap_or_default(),
    };
    let adapter = engine.add(AdapterNode::new(poller, PORT, listener, identity, layer));
    let (name, origin) = ("the link to the switch".into(), PeerOrigin::Dialer(dialer));
    let uplink = engine.add(SocketNode::new(poller, Source::Switch, name, origin));
    engine.connect(adapter.sole_port(), uplink.sole_port(), Time::ZERO);
    let mut management = ManagementServer::new(poller, locked.dir())?;
    log::info!("version {VERSION}: the adapter {mac}");
    let arguments = Attached { socket }.qemu_arguments(options.memory)?;
    writeln!(io::stdout(), "{arguments}").context("cannot print QEMU's arguments")?;

    loop {
        event_loop.wait(&engine, management.deadline())?;
        let now = event_loop.now();
        for event in event_loop.events() {
            match event.source {
                Source::Peer(_) => engine[&adapter].serve(now),
                Source::PortListener(_) => engine[&adapter].accept(now),
                Source::Switch => engine[&uplink].serve(),
                Source::Signal => return Ok(()),
                source => management.serve(source, now, |request, _| {
                    match debugging::port_of(&request) {
                        Some(0) => debugging::execute(request, &mut engine[&adapter], now),
                        Some(_) => bail!("{NAME} has only {PORT}"),
                        None => execute(request, &engine[&adapter], &engine[&uplink], now),
                    }
                }),
            }
        }
        engine.turn(now);
        management.expire(now);
    }
}

fn execute(request: Request, node: &AdapterNode, uplink: &SocketNode, now: Time) -> Result<Answer> {
    match request {
        Request::Status {} => {
            let is_mismatched = node.handshake().is_mismatched();
            let problems = [
                uplink.dialing_problem(PORT.0),
                is_mismatched.then(|| link::mismatch(PORT.0)),
                (node.vm()).and_then(|vm| adapter_reports::problem(PORT.0, vm)),
            ];
            let problems = problems.into_iter().flatten().collect();
            success(management::status(NAME, problems, now))
        }
        Request::Inventory {} => {
            let layer = node.handshake().link().layer;
            let adapter = adapter_reports::describe(PORT.0, node.mac(), layer, Some(node));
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
            success(adapter_reports::queue_pairs(port, node.vm(), from))
        }
        _ => bail!("{NAME} answers only status, inventory and queue_pairs, and the requests for an adapter's debugger"),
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
