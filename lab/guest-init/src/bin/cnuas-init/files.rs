// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The guest's end of `cnuas vm cp`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cnuas_guest_init::copy;
use cnuas_guest_init::protocol::CHUNK_BYTES;

use crate::complain;

/// `send SOURCE…`: writes the sources to standard output.
pub fn send(sources: &[OsString]) -> Result<ExitCode> {
    // `io::stdout` would flush at each line end.
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let stream = BufWriter::with_capacity(CHUNK_BYTES, stdout);
    Ok(report(copy::send(&paths(sources), stream, &mut complain)))
}

/// `receive SOURCE… DESTINATION`: reads the sources from standard input.
pub fn receive(sources: &[OsString], destination: &OsString) -> ExitCode {
    report(copy::receive(
        io::stdin(),
        &paths(sources),
        destination.as_ref(),
    ))
}

fn paths(words: &[OsString]) -> Vec<PathBuf> {
    words.iter().map(PathBuf::from).collect()
}

/// The host makes the last line of standard error a part of its own message, so the line does not
/// name this program.
fn report(result: Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    complain(format_args!("{error:#}"));
    ExitCode::FAILURE
}
