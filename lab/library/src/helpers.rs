// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The helper processes of a lab: a relay for each guest, and a writer for each log.
//!
//! They must outlive the process that starts the lab, so they cannot be its threads. The library
//! runs [`crate::Host::helper_program`] as `cnuas relay` or `cnuas logger PATH`, and that program
//! calls the functions here. A relay in turn runs `cnuas guest-call` for each of its guest's calls.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

pub use crate::confinement::run_confined;
use crate::exec::relay;
use crate::log::Log;
use crate::{Host, Lab, Result};

/// The body of `cnuas relay`.
pub fn run_relay(lab: Lab) -> Result<()> {
    set_process_name("cnuas-relay");
    relay::run(lab)
}

/// The body of `cnuas logger PATH`.
pub fn run_log_writer(path: &Path) -> Result<()> {
    set_process_name("cnuas-logger");
    Log::at(path).run_writer()
}

/// The command that starts a helper, with `input` as its standard input and no output.
pub(crate) fn command(host: &Host, subcommand: &str, input: impl Into<Stdio>) -> Command {
    let mut command = Command::new(&host.helper_program);
    command
        .arg0("cnuas")
        .arg(subcommand)
        .env_remove("CNUAS_LAB");
    command
        .stdin(input)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

/// Like [`command`], for a helper that works on `lab`.
pub(crate) fn command_for(lab: &Lab, subcommand: &str, input: impl Into<Stdio>) -> Command {
    let mut command = command(lab.host(), subcommand, input);
    command
        .args(["--lab", &lab.name().to_string()])
        .env("CNUAS_RUN_DIR", &lab.host().run_dir);
    command
}

/// Sets the name that `top` shows. A helper that was started as `/proc/self/exe` is called `exe`.
fn set_process_name(name: &str) {
    let _ = fs_err::write("/proc/self/comm", name);
}
