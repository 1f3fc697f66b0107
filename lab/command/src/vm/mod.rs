// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas vm`. Scripts depend on these spellings.

mod copy;
mod counters;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use cnuas_lab::{CancelToken, GpuOptions, Lab, Name};

use crate::{exec, interrupt, print_progress, roster};

#[derive(Subcommand)]
pub enum VmCommand {
    /// Run a command as root, and exit as it did
    Exec(ExecArguments),
    /// Copy files and folders into, out of or between guests
    Cp(copy::CopyArguments),
    /// Open a terminal
    Shell {
        /// The guest's name, such as vm-a
        vm: Name,
    },
    /// Print the serial log
    Console {
        /// The guest's name, such as vm-a
        vm: Name,
        /// Go on printing until the guest stops
        #[arg(short, long)]
        follow: bool,
    },
    /// Start a guest that is down; options hold for this start, in place of the lab's
    Up {
        /// The guest's name, such as vm-a
        vm: Name,
        #[command(flatten)]
        gpu: GpuOptions,
    },
    /// Cut a guest's power
    Down {
        /// The guest's name, such as vm-a
        vm: Name,
    },
    /// Print the counters of the guests' adapters
    Counters {
        /// A guest's name, such as vm-a [default: all guests]
        vm: Option<Name>,
    },
    /// List the guests
    List,
}

#[derive(Args)]
pub struct ExecArguments {
    /// The guest's name, such as vm-a
    #[arg(required_unless_present = "all")]
    vm: Option<Name>,
    /// Run on every guest at once, with no input, and start each line with the guest's name
    #[arg(long, conflicts_with = "vm")]
    all: bool,
    #[command(flatten)]
    command: exec::JobArguments,
}

pub fn run(lab: &Lab, command: VmCommand, json: bool) -> Result<ExitCode> {
    match command {
        VmCommand::Exec(arguments) => return execute(lab, arguments),
        VmCommand::Cp(arguments) => copy::run(lab, &arguments)?,
        VmCommand::Shell { vm } => return exec::shell(&lab.guest(&vm)?),
        VmCommand::Console { vm, follow } => {
            let (guest, never) = (lab.guest(&vm)?, CancelToken::default());
            guest.copy_console(&mut io::stdout(), follow, &never, &print_progress)?;
        }
        VmCommand::Up { vm, gpu } => {
            let guest = lab.guest(&vm)?;
            guest.up(&gpu, &interrupt::catch()?, &print_progress)?;
        }
        VmCommand::Down { vm } => lab.guest(&vm)?.down()?,
        VmCommand::Counters { vm } => counters::print(lab, vm.as_ref(), json)?,
        VmCommand::List => roster::guests(lab, json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn execute(lab: &Lab, arguments: ExecArguments) -> Result<ExitCode> {
    let job = arguments.command.job()?;
    match arguments.vm {
        Some(vm) => exec::run(&lab.guest(&vm)?, job),
        None => exec::run_on_all(&lab.guests(), &job),
    }
}
