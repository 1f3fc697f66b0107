// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The second serial port, which the host reads to learn how far the guest is.

use anyhow::{Context, Result};
use rustix::fs::{open, Mode, OFlags};

const PORT: &str = "/dev/ttyS1";

/// Tells the host of a new state. Closing the port waits until the word has left.
pub fn report(state: &str) -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    let line = format!("{state}\n");
    let sent =
        open(PORT, flags, Mode::empty()).and_then(|port| rustix::io::write(port, line.as_bytes()));
    sent.map(drop)
        .with_context(|| format!("cannot write {PORT}"))
}
