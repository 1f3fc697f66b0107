// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `cnuas` command: starts and drives labs. `docs/lab.md` is its manual.
//!
//! No supervisor runs behind a lab. A lab is a folder of sockets, logs and process records, from
//! which each run of the command learns what it needs.

#[path = "../../library/src/accel.rs"]
mod accel;
#[path = "../../library/src/archive.rs"]
mod archive;
mod cli;
mod exec;
#[path = "../../library/src/files.rs"]
mod files;
#[path = "../../library/src/guest.rs"]
mod guest;
#[path = "../../library/src/health.rs"]
mod health;
mod interrupt;
#[path = "../../library/src/inventory.rs"]
mod inventory;
#[path = "../../library/src/key.rs"]
mod key;
#[path = "../../library/src/lab.rs"]
mod lab;
mod listing;
#[path = "../../library/src/log.rs"]
mod log;
#[path = "../../library/src/manifest.rs"]
mod manifest;
#[path = "../../library/src/mark.rs"]
mod mark;
#[path = "../../library/src/memory.rs"]
mod memory;
#[path = "../../library/src/process.rs"]
mod process;
#[path = "../../library/src/qemu.rs"]
mod qemu;
#[path = "../../library/src/qemu_support.rs"]
mod qemu_support;
mod roster;
#[path = "../../library/src/share.rs"]
mod share;
#[path = "../../library/src/shortage.rs"]
mod shortage;
#[path = "../../library/src/start.rs"]
mod start;
mod switch;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use cnuas_lab_file::{lab_file, names, options, plan};

use cli::{Cli, Group, LabCommand, SystemCommand, VmCommand};
use guest::Guest;
use lab::Lab;
use log::Log;
use manifest::Manifest;
use names::LabName;
use options::Options;

/// The command line, for the manual pages and the shells' completions.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs the program.
pub fn main() -> ExitCode {
    let result = dispatch(Cli::parse());
    interrupt::die_if_signalled();
    result.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error.downcast_ref().map(io::Error::kind) != Some(ErrorKind::BrokenPipe) {
            listing::note(format_args!("error: {error:#}"));
        }
        if error.is::<exec::Broken>() {
            exec::Broken::STATUS.into()
        } else {
            ExitCode::FAILURE
        }
    })
}

fn dispatch(Cli { lab, json, group }: Cli) -> Result<ExitCode> {
    let name = lab.clone().unwrap_or_default();
    match group {
        Group::Lab(LabCommand::Up(options)) => {
            let lab = start::lab(&Manifest::load()?, &name, &options)?.keep()?;
            roster::guests(&lab, json)?;
        }
        Group::Lab(LabCommand::Run { options, command }) => return run(&name, &options, command),
        Group::Lab(LabCommand::Down) => {
            if !Lab::down(&name)? {
                listing::note(format_args!("There is no lab named {name}."));
            }
        }
        Group::Lab(LabCommand::List) => roster::labs(json)?,
        Group::Vm(command) => return vm(&Lab::open(&name)?, command, json),
        Group::Switch(arguments) => switch::run(&name, arguments, json)?,
        Group::System(SystemCommand::Health) => return health::report(lab.as_ref(), json),
        Group::System(SystemCommand::Inventory) => inventory::parts(lab.as_ref(), json)?,
        Group::System(SystemCommand::Versions) => inventory::versions(lab.as_ref(), json)?,
        Group::Relay => exec::relay::run()?,
        Group::Logger { path } => Log::at(path).keep()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn vm(lab: &Lab, command: VmCommand, json: bool) -> Result<ExitCode> {
    match command {
        VmCommand::Exec { vm, command } => {
            return exec::run(&Guest::open(lab, &vm)?, exec::job(command)?)
        }
        VmCommand::Shell { vm } => return exec::shell(&Guest::open(lab, &vm)?),
        VmCommand::Console { vm, follow } => Guest::open(lab, &vm)?.print_console(follow)?,
        VmCommand::Up { vm } => start::guest(&Manifest::load()?, lab, &vm)?,
        VmCommand::Down { vm } => Guest::open(lab, &vm)?.down()?,
        VmCommand::List => roster::guests(lab, json)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// `lab run`. The lab goes when `owned` is dropped.
fn run(name: &LabName, options: &Options, command: Vec<OsString>) -> Result<ExitCode> {
    let job = exec::job(command)?;
    let owned = start::lab(&Manifest::load()?, name, options)?;
    let guests = owned.lab().guests();
    exec::run_interruptibly(guests.first().context("the lab has no guest")?, job)
}
