// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas vm`. Scripts depend on these spellings.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use cnuas_lab::{CancelToken, Lab, Name};

use crate::{exec, interrupt, print_progress, roster};

#[derive(Subcommand)]
pub enum VmCommand {
    /// Run a command as root, and exit as it did
    Exec {
        /// The guest's name, such as vm-a
        vm: Name,
        /// The command and its arguments
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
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
    /// Start a guest that is down
    Up {
        /// The guest's name, such as vm-a
        vm: Name,
    },
    /// Cut a guest's power
    Down {
        /// The guest's name, such as vm-a
        vm: Name,
    },
    /// List the guests
    List,
}

pub fn run(lab: &Lab, command: VmCommand, json: bool) -> Result<ExitCode> {
    match command {
        VmCommand::Exec { vm, command } => {
            return exec::run(&lab.guest(&vm)?, cnuas_lab::command_job(command)?)
        }
        VmCommand::Shell { vm } => return exec::shell(&lab.guest(&vm)?),
        VmCommand::Console { vm, follow } => {
            let (guest, never) = (lab.guest(&vm)?, CancelToken::default());
            guest.copy_console(&mut io::stdout(), follow, &never, &print_progress)?;
        }
        VmCommand::Up { vm } => lab.guest(&vm)?.up(&interrupt::catch()?, &print_progress)?,
        VmCommand::Down { vm } => lab.guest(&vm)?.down()?,
        VmCommand::List => roster::guests(lab, json)?,
    }
    Ok(ExitCode::SUCCESS)
}
