// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `startup PROGRAM…`: runs one of the lab file's start-up commands.
//!
//! A job lasts until all of its processes have closed their outputs, so `server &` would never end.
//! A start-up command therefore writes to a log, and the host gets that text only after a failure.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::process::{Command, ExitCode};

use anyhow::{bail, Context, Result};

const LOG_FOLDER: &str = "/var/log";
const LOG: &str = "/var/log/startup.log";
/// How much of a failed command's output is passed on.
const TAIL_BYTES: u64 = 4096;

pub fn run(words: &[OsString]) -> Result<ExitCode> {
    let [program, arguments @ ..] = words else {
        bail!("usage: startup PROGRAM [ARGUMENT...]");
    };
    fs::create_dir_all(LOG_FOLDER)?;
    let log = File::options().create(true).append(true).open(LOG);
    let log = log.with_context(|| format!("cannot open {LOG}"))?;
    let start = log.metadata()?.len();
    let mut command = Command::new(program);
    command.args(arguments).stdout(log.try_clone()?).stderr(log);
    let status = command.status();
    let status = status.with_context(|| format!("cannot run {}", program.display()))?;
    if status.success() {
        return Ok(ExitCode::SUCCESS);
    }

    let mut log = File::open(LOG)?;
    let tail = log.metadata()?.len().saturating_sub(TAIL_BYTES);
    log.seek(SeekFrom::Start(start.max(tail)))?;
    io::copy(&mut io::Read::take(log, TAIL_BYTES), &mut io::stderr())?;
    crate::complain(status);
    Ok(ExitCode::FAILURE)
}
