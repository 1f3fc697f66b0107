// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas switch fault`, when a program in a guest runs it.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use cnuas_guest_init::{CALL_SOCKET, PROGRAM};
use cnuas_lab::{Host, LabName, Name};
use cnuas_switch_settings::FaultChange;

use super::cli::{SwitchArguments, SwitchCommand};
use super::settings::ChangeArguments;

// A guest's words must never reach the host's whole parser, even to be refused afterwards. Some
// of its options look at the host's files and variables as they are parsed.
/// In a guest, cnuas sets the faults of the guest's own lab, and does nothing else
#[derive(Parser)]
#[command(name = "cnuas", version)]
struct GuestCli {
    /// Print listings as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    group: GuestGroup,
}

#[derive(Subcommand)]
enum GuestGroup {
    /// Break the lab's links
    Switch {
        /// Use only this switch [default: every switch for all; else the first]
        #[arg(long, global = true, value_name = "NAME")]
        switch: Option<Name>,
        #[command(subcommand)]
        command: GuestSwitchCommand,
    },
}

#[derive(Subcommand)]
enum GuestSwitchCommand {
    /// Show or set what goes wrong on a link
    Fault(ChangeArguments<FaultChange>),
}

/// On the host: does what a guest of `lab` has asked for with `words`.
pub fn answer(host: &Host, lab: &LabName, words: Vec<OsString>) -> Result<()> {
    let words = ["cnuas".into()].into_iter().chain(words);
    let GuestCli { json, group } = GuestCli::try_parse_from(words).unwrap_or_else(|error| {
        if error.kind() == clap::error::ErrorKind::InvalidSubcommand {
            crate::listing::note("In a guest, cnuas has only `switch fault`.");
        }
        error.exit()
    });
    let GuestGroup::Switch {
        switch,
        command: GuestSwitchCommand::Fault(change),
    } = group;
    let arguments = SwitchArguments {
        switch,
        run_dir: None,
        command: SwitchCommand::Fault(change),
    };
    super::run(host, lab, arguments, json)
}

/// With `--root host`, a script in a guest can run this very program by its path. If it asks for
/// a fault, and has started no lab of its own, this process becomes the guest's `cnuas`.
pub(super) fn pass_on_if_in_guest(
    host: &Host,
    lab: &LabName,
    arguments: &SwitchArguments,
) -> Result<()> {
    let is_for_lab =
        matches!(arguments.command, SwitchCommand::Fault(_)) && arguments.run_dir.is_none();
    if is_for_lab && Path::new(CALL_SOCKET).exists() && host.find(lab)?.is_none() {
        let error = Command::new(PROGRAM)
            .arg0("cnuas")
            .args(env::args_os().skip(1))
            .exec();
        return Err(error).context("cannot run the guest's cnuas");
    }
    Ok(())
}
