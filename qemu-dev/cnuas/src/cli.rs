// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command line. Scripts depend on these spellings.

use std::ffi::OsString;

use clap::{Parser, Subcommand};

use crate::names::{LabName, Vm};
use crate::options::Options;

/// Starts and drives labs: guests with CnuasNIC adapters, joined by a switch
#[derive(Parser)]
#[command(name = "cnuas", version)]
pub struct Cli {
    /// Which of several labs [default: default]
    #[arg(long, global = true, env = "CNUAS_LAB", value_name = "NAME")]
    pub lab: Option<LabName>,
    /// Print listings as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub group: Group,
}

#[derive(Subcommand)]
pub enum Group {
    /// Start, stop and list labs
    #[command(subcommand)]
    Lab(LabCommand),
    /// Use a lab's guests
    #[command(subcommand)]
    Vm(VmCommand),
    /// Look at a lab's switch
    #[command(subcommand)]
    Switch(SwitchCommand),
    /// Check the installation and the labs
    #[command(subcommand)]
    System(SystemCommand),
    /// Serve as ssh's ProxyCommand
    #[command(hide = true)]
    Connect,
}

#[derive(Subcommand)]
pub enum LabCommand {
    /// Start the switch and the guests; return when every port is active
    Up(Options),
    /// Start a lab, run a command on vm-a, remove the lab, and exit as the command did
    Run {
        #[command(flatten)]
        options: Options,
        /// The command and its arguments
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
    /// Stop a lab and remove all that it made
    Down,
    /// List your labs
    List,
}

#[derive(Subcommand)]
pub enum VmCommand {
    /// Run a command as root, and exit as it did
    Exec {
        /// vm-a, vm-b, ...
        vm: Vm,
        /// The command and its arguments
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
    /// Open a terminal
    Shell {
        /// vm-a, vm-b, ...
        vm: Vm,
    },
    /// Print the serial log
    Console {
        /// vm-a, vm-b, ...
        vm: Vm,
        /// Go on printing until the guest stops
        #[arg(short, long)]
        follow: bool,
    },
    /// Start a guest that is down
    Up {
        /// vm-a, vm-b, ...
        vm: Vm,
    },
    /// Cut a guest's power
    Down {
        /// vm-a, vm-b, ...
        vm: Vm,
    },
    /// List the guests
    List,
}

#[derive(Subcommand)]
pub enum SwitchCommand {
    /// List the ports and their counters
    Ports,
    /// List the addresses that the switch has learned
    Fdb,
}

#[derive(Subcommand)]
pub enum SystemCommand {
    /// Say what runs, what is wrong and what to do about it
    Health,
}
