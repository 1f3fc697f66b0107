// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running skopeo and mke2fs, whose messages matter only when they fail.

use std::process::Command;

use crate::child::{read_output, IfAbandoned};
use crate::start::Startup;
use crate::Result;

/// Runs `command`, which messages call `name`, and returns its standard output. `watch` is called
/// while it runs, and can end it with an error.
pub fn run(
    startup: &Startup,
    name: &str,
    command: Command,
    watch: impl Fn() -> Result<()>,
) -> Result<Vec<u8>> {
    let stderr = tempfile::tempfile_in(startup.lab.folder())?;
    let (status, stdout) =
        startup.run_child(name, command, stderr.try_clone()?, IfAbandoned::Kill, watch)?;
    if status.success() {
        return Ok(stdout);
    }
    let said = read_output(stderr)?;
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
