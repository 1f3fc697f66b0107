// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds out why a program in this guest would see no RDMA device.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{bail, Result};

pub fn command(arguments: &[OsString]) -> Result<ExitCode> {
    bail!("TODO {arguments:?}")
}
