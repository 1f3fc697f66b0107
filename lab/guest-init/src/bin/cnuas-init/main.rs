// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A guest's init, its command agent, and the commands that a lab gives every guest, such as
//! `cnuas-load` and `reboot`. The name under which the program is run chooses among them.
//!
//! The program is linked statically, so it needs nothing from the guest's root file system. It
//! starts few processes, because each costs tens of milliseconds under emulation.

mod addresses;
mod boot;
mod call;
mod commands;
mod devices;
mod diagnosis;
mod files;
mod kernel_log;
mod load;
mod modprobe;
mod netlink;
mod peers;
mod power;
mod progress;
mod root;
mod server;
mod ssh;
mod sshd;
mod startup;
mod user_root;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::{self, ExitCode};
use std::{env, fs};

use anyhow::{anyhow, Context, Result};
use cnuas_guest_init::settings::{self, GuestSettings};

fn main() -> ExitCode {
    // Init ignores its arguments: they are the words of the kernel's command line that the kernel
    // did not recognise.
    if process::id() == 1 {
        boot::run();
    }
    let mut words = env::args_os();
    let path = words.next().unwrap_or_default();
    let name = Path::new(&path)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let arguments: Vec<OsString> = words.collect();
    let result = match (&*name, arguments.as_slice()) {
        ("cnuas", arguments) => call::command(arguments),
        ("cnuas-load", arguments) => load::command(arguments),
        ("modprobe", arguments) => modprobe::command(arguments),
        ("reboot", _) => power::request(power::PowerAction::Reboot),
        ("poweroff", _) => power::request(power::PowerAction::PowerOff),
        ("ssh", arguments) => Ok(ssh::command(arguments)),
        (_, [role]) if role == "agent" => server::run(),
        (_, [role]) if role == "ssh-background" => Ok(ssh::background()),
        (_, [role, sources @ ..]) if role == "send" => files::send(sources),
        (_, [role, sources @ .., to]) if role == "receive" => Ok(files::receive(sources, to)),
        (_, [role, arguments @ ..]) if role == "setsid" => server::setsid(arguments),
        (_, [role, arguments @ ..]) if role == "diagnose" => diagnosis::command(arguments),
        (_, [role]) if role == "kernel-log" => kernel_log::print(),
        (_, [role, words @ ..]) if role == "startup" => startup::run(words),
        _ => Err(anyhow!("this program must be process 1")),
    };
    result.unwrap_or_else(|error| {
        complain(format_args!("{name}: {error:#}"));
        ExitCode::FAILURE
    })
}

/// Writes a line to standard error. Unlike `eprintln!`, it cannot panic.
fn complain(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

fn read_settings() -> Result<GuestSettings> {
    let read = || fs::read_to_string(settings::PATH)?.parse();
    read().with_context(|| format!("cannot read {}", settings::PATH))
}

/// The text of one of the kernel's files, without its line end; empty if it cannot be read.
fn read_value(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path)
        .unwrap_or_default()
        .trim_end()
        .into()
}

fn write_value(path: &str, value: &str) -> Result<()> {
    fs::write(path, value).with_context(|| format!("cannot write {path}"))
}
