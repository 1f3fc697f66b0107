// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kernel-log`: prints the kernel's messages, as `dmesg` does. A root need not have that program.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::fs::{open, Mode, OFlags};

/// No record of `/dev/kmsg` is longer.
const RECORD_BYTES: usize = 8192;

pub fn print() -> Result<ExitCode> {
    let log = open(
        "/dev/kmsg",
        OFlags::RDONLY | OFlags::NONBLOCK,
        Mode::empty(),
    );
    let mut log = File::from(log.context("cannot open /dev/kmsg")?);
    let (mut out, mut record) = (BufWriter::new(io::stdout()), [0; RECORD_BYTES]);
    loop {
        match log.read(&mut record) {
            Ok(length) => {
                let record = String::from_utf8_lossy(record.get(..length).unwrap_or_default());
                if let Some(line) = line_of(&record) {
                    writeln!(out, "{line}")?;
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            // Newer messages have overwritten the next one. The next read gives the oldest left.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error).context("cannot read /dev/kmsg"),
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// A record is `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;MESSAGE`, and then lines of properties.
fn line_of(record: &str) -> Option<String> {
    let (header, message) = record.lines().next()?.split_once(';')?;
    let time: u64 = header.split(',').nth(2)?.parse().ok()?;
    let (seconds, microseconds) = (time / 1_000_000, time % 1_000_000);
    Some(format!("[{seconds:5}.{microseconds:06}] {message}"))
}
