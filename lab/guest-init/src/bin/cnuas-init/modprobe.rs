// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `modprobe`, for roots that have none.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{bail, Result};

pub fn command(arguments: &[OsString]) -> Result<ExitCode> {
    bail!("TODO {arguments:?}")
}
