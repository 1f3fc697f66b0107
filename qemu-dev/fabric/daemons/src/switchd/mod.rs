// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas-vswitchd`: one or more switches and their built-in adapters, in one engine, and GPUs.

mod adapter_thread;
mod attachment;
mod capture;
mod fabric;
mod gpu_port;
mod gpu_thread;
mod gpus;
mod link_switch;
mod options;
mod reports;
mod requests;
mod scenario;
mod thread_link;

use std::fs;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::CommandFactory;
use cnuas_engine::DEFAULT_ROUNDS;
use cnuas_management_protocol::{RunDir, DEFAULT_LINK_PORTS};
use cnuas_switch::{SwitchIdentity, TICK};
use cnuas_wire::Time;

use self::attachment::PortAddress;
use self::fabric::{Fabric, SwitchConfig};
use self::options::Options;
use self::requests::RequestContext;
use crate::event_loop::{EventLoop, LoopSettings};
use crate::keeper::SocketKeeper;
use crate::management::ManagementServer;
use crate::poller::{Event, Source};
use crate::run_dir::LockedDir;
use crate::VERSION;

const NAME: &str = "cnuas-vswitchd";

/// The command line, for the manual page and the shells' completions.
pub fn command() -> clap::Command {
    Options::command()
}

/// Runs the program.
pub fn main() -> ExitCode {
    crate::run_as(NAME, run)
}

fn run(options: &Options) -> Result<()> {
    let switches = options.switches()?;
    let settings = LoopSettings::new(options.poll);

    // The order matters. Signals are caught before there is a socket to remove. The daemon is made
    // last and so dropped first, which removes the sockets while the folders are still locked.
    let event_loop = EventLoop::new(settings)?.catching_signals()?;
    let (mut locks, mut configs) = (Vec::new(), Vec::new());
    for (index, (path, ports, identity)) in switches.into_iter().enumerate() {
        let lock = LockedDir::claim(&path)?;
        configs.push(SwitchConfig {
            dir: lock.dir().clone(),
            ports,
            link_ports: options.link_ports(index),
            identity,
        });
        locks.push(lock);
    }
    let _keeper = SocketKeeper::start()?;
    let thread_settings = options.adapter_threads.then_some(settings);
    let mut daemon = SwitchDaemon::start(event_loop, configs, thread_settings)?;
    if let Some(path) = &options.scenario {
        let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        daemon.fabric.run_scenario(serde_json::from_slice(&text)?)?;
    }
    for hosted in &daemon.fabric.switches {
        let SwitchIdentity { guid, name } = daemon.fabric.engine[hosted.switch()].identity();
        let (ports, folder) = (hosted.ports().len(), hosted.dir.path().display());
        log::info!("version {VERSION}: {name} ({guid}) has {ports} ports in {folder}");
    }

    let (mut now, mut pace) = (Time::ZERO, TimerPace::default());
    loop {
        let event_loop = &mut daemon.event_loop;
        if daemon.fabric.engine.has_work() {
            event_loop.peek()?;
        } else {
            let deadline = daemon
                .fabric
                .deadline()
                .map(|time| pace.wake_time(time, now));
            event_loop.sleep(deadline.into_iter().chain(daemon.management_deadline).min())?;
        }
        now = event_loop.now();
        for event in event_loop.events() {
            match event.source {
                Source::Signal => {
                    log::info!("stopping on a signal");
                    return Ok(());
                }
                // The request may start a capture. The time of day is read anew for each, since it
                // jumps when the host is suspended or its clock is set.
                Source::Client(_) => {
                    let time_of_day = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                    daemon.epoch = time_of_day.saturating_sub(event_loop.now() - Time::ZERO);
                }
                Source::Peer(_) => pace = TimerPace::default(),
                _ => {}
            }
        }
        daemon.turn(now);
    }
}

/// Keeps timers that follow each other closely from taking a whole core.
///
/// A single frame crosses its links on time. Once the timers keep coming, the daemon wakes once in
/// each [`TICK`], and the links replay what has happened meanwhile.
#[derive(Default)]
struct TimerPace {
    /// How many deadlines in a row were less than a tick away.
    close_deadlines: u8,
}

impl TimerPace {
    /// Enough for a request and its answer across a fat tree.
    const ON_TIME: u8 = 24;

    fn wake_time(&mut self, deadline: Time, now: Time) -> Time {
        let is_close = deadline < now + TICK;
        self.close_deadlines = if is_close {
            self.close_deadlines.saturating_add(1)
        } else {
            0
        };
        if self.close_deadlines > Self::ON_TIME {
            now + TICK
        } else {
            deadline
        }
    }
}

/// The switches with all their sockets. Only the caller reads a clock.
pub struct SwitchDaemon {
    /// One for each switch, in the same order.
    management: Vec<ManagementServer>,
    fabric: Fabric,
    event_loop: EventLoop,
    /// When the first management client will have stalled.
    management_deadline: Option<Time>,
    /// The time of day at [`Time::ZERO`], for the timestamps of captures.
    epoch: Duration,
    /// Whether any switch has a capture that is not over.
    is_capturing: bool,
}

impl SwitchDaemon {
    /// Runs one switch that listens in `dir`, as a part of the caller's process. It takes no lock,
    /// catches no signal and starts no keeper. Its captures count time from [`Time::ZERO`].
    pub fn new(dir: &RunDir, ports: u8) -> Result<Self> {
        let config = SwitchConfig {
            dir: dir.clone(),
            ports,
            link_ports: DEFAULT_LINK_PORTS,
            identity: SwitchIdentity::default(),
        };
        let event_loop = EventLoop::new(LoopSettings::new(false))?;
        Self::start(event_loop, vec![config], None)
    }

    /// Takes a turn at the time `now`, without waiting. Returns whether there was anything to do.
    pub fn poll(&mut self, now: Time) -> Result<bool> {
        self.event_loop.peek()?;
        self.turn(now);
        Ok(!self.event_loop.events().is_empty() || self.fabric.engine.has_work())
    }

    fn start(
        event_loop: EventLoop,
        configs: Vec<SwitchConfig>,
        thread_settings: Option<LoopSettings>,
    ) -> Result<Self> {
        // Whoever reaches one management socket must find the ports of all switches ready.
        let fabric = Fabric::new(event_loop.poller(), configs, thread_settings)?;
        let management = fabric.switches.iter();
        let management = management.map(|it| ManagementServer::new(&it.poller, &it.dir));
        Ok(Self {
            management: management.collect::<Result<_>>()?,
            fabric,
            event_loop,
            management_deadline: None,
            epoch: Duration::ZERO,
            is_capturing: false,
        })
    }

    /// Handles the sockets that are ready, and moves frames.
    fn turn(&mut self, now: Time) {
        let mut has_managed = false;
        for &Event { switch, source } in self.event_loop.events() {
            let (fabric, switch) = (&mut self.fabric, switch as usize);
            match source {
                Source::Peer(port) => fabric.serve(PortAddress { switch, port }, now),
                Source::PortListener(port) => fabric.accept(PortAddress { switch, port }, now),
                Source::Capture(slot) => {
                    if let Some(hosted) = fabric.switches.get_mut(switch) {
                        hosted.captures.serve(&hosted.poller, slot, now);
                    }
                }
                Source::Gpu(_) | Source::LinkCapture(_) => {
                    let hosted = fabric.switches.get_mut(switch);
                    if let Some(link) = hosted.and_then(|it| it.gpus.link.as_mut()) {
                        link.serve(&mut fabric.engine, source, now);
                    }
                }
                Source::Client(_) | Source::ManagementListener => {
                    has_managed = true;
                    let (epoch, clock) = (self.epoch, self.event_loop.settings());
                    let context = RequestContext {
                        switch,
                        now,
                        epoch,
                        clock,
                    };
                    if let Some(server) = self.management.get_mut(switch) {
                        server.serve(source, now, |request, client| {
                            requests::execute(request, client, fabric, context)
                        });
                    }
                }
                Source::Switch | Source::Timer | Source::Signal => {}
            }
        }
        if has_managed {
            // A new cable must have its place in the spanning tree before a frame can take it.
            self.fabric.update_routes(now);
        }
        self.fabric.turn(now);
        if has_managed || self.is_capturing {
            self.flush_captures();
        }
        if has_managed || self.management_deadline.is_some_and(|time| time <= now) {
            self.management.iter_mut().for_each(|it| it.expire(now));
            let deadlines = self.management.iter().filter_map(|it| it.deadline());
            self.management_deadline = deadlines.min();
        }
    }

    fn flush_captures(&mut self) {
        let Fabric {
            engine, switches, ..
        } = &mut self.fabric;
        self.is_capturing = false;
        for hosted in switches {
            if hosted.captures.end_turn(&hosted.poller) {
                engine[hosted.switch()].set_tap(None);
            }
            self.is_capturing |= hosted.captures.is_watching();
            self.is_capturing |=
                (hosted.gpus.link.as_mut()).is_some_and(|it| it.flush_captures(engine));
        }
        // All frames of a turn get the same timestamp. With a single round, that is one batch from
        // each sender, so the capture still shows how a long message is spread over time.
        engine.rounds = if self.is_capturing { 1 } else { DEFAULT_ROUNDS };
    }
}
