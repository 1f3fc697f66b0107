// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running skopeo and mke2fs, whose messages matter only when they fail.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::error::{Context, WithKind};
use crate::start::Startup;
use crate::{ErrorKind, Result};

/// The most that is kept of each output. An image's configuration is the longest.
const MAX_OUTPUT_BYTES: u64 = 4 << 20;

/// Runs `command`, which messages call `name`, and returns its standard output. `watch` is called
/// while it runs, and can end it with an error.
pub fn run(
    startup: &Startup,
    name: &str,
    mut command: Command,
    watch: impl Fn() -> Result<()>,
) -> Result<Vec<u8>> {
    let capture = || tempfile::tempfile_in(startup.lab.folder());
    let (stdout, stderr) = (capture()?, capture()?);
    startup.lab.id()?.mark(&mut command).process_group(0);
    command.stdin(Stdio::null());
    command.stdout(stdout.try_clone()?);
    command.stderr(stderr.try_clone()?);
    let child = command.spawn().with_kind(ErrorKind::Installation);
    let mut child = child.context(format_args!("cannot run {name}"))?;

    let has_ended = || watch().and_then(|()| Ok(child.try_wait()?.is_some()));
    if let Err(error) = startup.wait_until(Duration::MAX, has_ended) {
        let _ = child.kill().and_then(|()| child.wait());
        return Err(error);
    }
    let status = child.wait()?;
    if status.success() {
        return read(stdout);
    }
    let said = read(stderr)?;
    let said = String::from_utf8_lossy(&said);
    // skopeo ends with a line like: time="…" level=fatal msg="the reason"
    let reason = match said.trim().rsplit_once("level=fatal msg=") {
        Some((_, quoted)) => serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned()),
        None if said.trim().is_empty() => status.to_string(),
        None => said.trim().to_owned(),
    };
    let error = match reason.to_lowercase().contains("no space left") {
        true => error!(OutOfResources, "{reason}"),
        false => error!(InvalidInput, "{reason}"),
    };
    Err(error.context(format_args!("{name} failed")))
}

fn read(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
