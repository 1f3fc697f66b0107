// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `cnuas` command. It parses arguments, calls the `cnuas-lab` library, and prints the results.
//! `docs/lab.md` is its manual.

mod api;
mod check;
mod cli;
mod exec;
mod explain;
mod gpu;
mod graph;
mod inject;
mod interrupt;
mod link;
mod listing;
mod record;
mod roster;
mod run;
mod sim;
mod switch;
mod system;
mod trace;
mod vm;
mod workload;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use cnuas_lab::{helpers, CancelToken, ErrorKind, Host, LabName, Options, Progress};

use cli::{Cli, CommandGroup, LabCommand, SystemCommand};

/// The command line, for the manual pages and the shells' completions.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs the program.
pub fn main() -> ExitCode {
    // A lab's processes outlive this one. If they inherited a pipe or a lock from our caller, that
    // caller would wait until the lab is taken down.
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    let result = dispatch(Cli::parse());
    interrupt::die_if_signalled();
    result.unwrap_or_else(|error| report(&error))
}

/// Prints an error, and returns the exit status for it.
fn report(error: &anyhow::Error) -> ExitCode {
    // A broken pipe means that a reader such as `head` has seen enough. A signal needs no
    // message either.
    let mut io_errors = error
        .chain()
        .filter_map(|it| it.downcast_ref::<io::Error>());
    if !io_errors.any(|it| it.kind() == io::ErrorKind::BrokenPipe) && !interrupt::was_caught() {
        listing::note(format_args!("error: {error:#}"));
    }
    match error.downcast_ref().map(cnuas_lab::Error::kind) {
        Some(ErrorKind::JobLost) => exec::STATUS_UNKNOWN.into(),
        _ => ExitCode::FAILURE,
    }
}

/// The installation that this program is a part of.
fn host() -> Result<Host> {
    let prefix = cnuas_management_protocol::own_prefix();
    let host = Host::from_environment(prefix.context("cannot find this program's own path")?)?;
    // This path leads to the running program even while a build replaces its file.
    let helper_program = "/proc/self/exe".into();
    Ok(Host {
        helper_program,
        ..host
    })
}

fn dispatch(Cli { lab, json, group }: Cli) -> Result<ExitCode> {
    let (name, only) = (&lab.clone().unwrap_or_default(), lab.as_ref());
    match group {
        CommandGroup::Lab(LabCommand::Up(options)) => up(name, &options, json)?,
        CommandGroup::Lab(LabCommand::Run(arguments)) => return run::run(name, &arguments),
        CommandGroup::Lab(LabCommand::Check { file }) => check::run(file, json)?,
        CommandGroup::Lab(LabCommand::Generate { shape, options }) => {
            listing::line(cnuas_lab_file::generate::generate(shape, &options)?.trim_end())?;
        }
        CommandGroup::Lab(LabCommand::Graph(arguments)) => graph::run(name, &arguments, json)?,
        CommandGroup::Lab(LabCommand::Record(arguments)) => {
            record::run(&host()?.lab(name)?, &arguments)?
        }
        CommandGroup::Lab(LabCommand::Events { counters }) => {
            let events = host()?.lab(name)?.events(&CancelToken::default())?;
            for event in events.with_counters(counters) {
                listing::line(serde_json::to_string(&event)?)?;
            }
        }
        CommandGroup::Lab(LabCommand::Artifacts { dir }) => {
            run::save_artifacts(&host()?.lab(name)?, &dir)?;
        }
        CommandGroup::Lab(LabCommand::Down) => {
            if !host()?.down(name)? {
                listing::note(format_args!("There is no lab named {name}."));
            }
        }
        CommandGroup::Lab(LabCommand::List) => roster::labs(&host()?, json)?,
        CommandGroup::Vm(command) => return vm::run(&host()?.lab(name)?, command, json),
        CommandGroup::Explain(arguments) => explain::run(name, &arguments, json)?,
        CommandGroup::Trace(arguments) => trace::run(&host()?.lab(name)?, &arguments)?,
        CommandGroup::Inject(arguments) => inject::run(&host()?.lab(name)?, *arguments, json)?,
        CommandGroup::Gpu(command) => gpu::run(&host()?.lab(name)?, &command, json)?,
        CommandGroup::Link(arguments) => link::run(&host()?, name, arguments, json)?,
        CommandGroup::Switch(arguments) => switch::run(&host()?, name, arguments, json)?,
        CommandGroup::Workload(command) => workload::run(&host()?.lab(name)?, command, json)?,
        CommandGroup::Sim(command) => sim::run(&host()?, command, json)?,
        CommandGroup::Api(arguments) => api::run(&host()?, only, arguments, json)?,
        CommandGroup::System(SystemCommand::Health) => return system::health(&host()?, only, json),
        CommandGroup::System(SystemCommand::Inventory) => system::inventory(&host()?, only, json)?,
        CommandGroup::System(SystemCommand::Versions) => system::versions(&host()?, only, json)?,
        CommandGroup::Relay => helpers::run_relay(host()?.lab(name)?)?,
        CommandGroup::GuestCall { words } => switch::guest::answer(&host()?, name, words)?,
        CommandGroup::Confine {
            confinement,
            command,
        } => helpers::run_confined(&confinement, &command)?,
        CommandGroup::Logger { path } => helpers::run_log_writer(&path)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// `lab up`.
fn up(name: &LabName, options: &Options, json: bool) -> Result<()> {
    let plan = cnuas_lab::plan(options)?;
    let cancel = interrupt::catch()?;
    let progress = |progress| print_start_progress(name, progress);
    let owned = host()?.start(name, plan, &cancel, &progress)?;
    cancel.check()?;
    roster::guests(&owned.keep()?, json)
}

fn print_start_progress(name: &LabName, progress: Progress) {
    match progress {
        Progress::LabReady { elapsed, accel } => {
            let seconds = elapsed.as_secs_f32();
            listing::note(format_args!(
                "Lab {name} is up after {seconds:.1} s ({accel})."
            ));
        }
        other => print_progress(other),
    }
}

fn print_progress(progress: Progress) {
    match progress {
        Progress::Warning(text) => listing::warn(&[text]),
        Progress::Note(text) => listing::note(text),
        Progress::BuilderOutput(bytes) => _ = io::stderr().write_all(&bytes),
        Progress::SwitchesReady
        | Progress::GuestReady(_)
        | Progress::StartFailed
        | Progress::LabReady { .. } => {}
    }
}
