// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The SSH server through which guests reach each other on the standard root. On a user's own root
//! they use [`crate::ssh`].

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result};
use cnuas_guest_init::agent::login::common_variables;
use cnuas_guest_init::rotation;
use cnuas_guest_init::settings::GuestSettings;

use crate::read_value;

const PROGRAM: &str = "/usr/sbin/sshd";
const LOG: &str = "/var/log/sshd.log";
/// The size of each of the log's two files, which take the guest's RAM.
const LOG_PART_BYTES: usize = 256 * 1024;

/// An sshd that may not be listening yet.
pub struct StartingSshd(Receiver<()>);

pub fn start(settings: &GuestSettings) -> Result<StartingSshd> {
    let (sender, receiver) = mpsc::channel();
    if !settings.standard_root {
        return Ok(StartingSshd(receiver));
    }
    ["/run/sshd", "/var/log"]
        .iter()
        .try_for_each(fs::create_dir_all)?;
    let mut command = Command::new(PROGRAM);
    command.args(["-o", &environment_option(settings)]);
    // These options keep sshd in the foreground, and make it log to its standard error.
    command
        .args(["-D", "-e", "-o", "LogLevel=INFO"])
        .process_group(0);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let output = command.spawn().context("cannot run sshd")?.stderr;
    let mut output = BufReader::new(output.context("sshd has no pipe")?);
    thread::Builder::new().spawn(move || {
        let (mut sender, mut line) = (Some(sender), Vec::new());
        while output
            .read_until(b'\n', &mut line)
            .is_ok_and(|count| count > 0)
        {
            if line.starts_with(b"Server listening") {
                drop(sender.take());
            }
            // If the root file system is full, the line is lost and sshd goes on.
            let _ = rotation::append(Path::new(LOG), &line, LOG_PART_BYTES);
            line.clear();
        }
    })?;
    Ok(StartingSshd(receiver))
}

/// Turns `/etc/environment` and the variables of `--gpu-compat` into a `SetEnv` option. sshd itself
/// reads that file only through PAM, which is slow under emulation.
fn environment_option(settings: &GuestSettings) -> String {
    let environment = read_value("/etc/environment");
    let mut variables = common_variables(&environment);
    let for_gpus = settings.variables(|name| variables.get(name).map(OsString::from));
    variables.extend(
        for_gpus
            .iter()
            .filter_map(|(name, value)| Some((*name, value.to_str()?))),
    );
    let variables = variables.into_iter();
    variables.fold("SetEnv".into(), |option, (name, value)| {
        let value = value.replace('\\', r"\\").replace('"', "\\\"");
        format!("{option} \"{name}={value}\"")
    })
}

impl StartingSshd {
    /// Waits until sshd listens or has ended. In both cases the log's thread drops the sender.
    pub fn wait(self) {
        let _ = self.0.recv();
    }
}
