// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reports the guest's state to the host, as one word per line on the second serial port.

use anyhow::{Context, Result};
use rustix::fs::{open, Mode, OFlags};

const PORT: &str = "/dev/ttyS1";

/// Tells the host of a new state. Returns once the word is sent, because closing the port drains
/// it.
pub fn report(state: &str) -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    let line = format!("{state}\n");
    let sent =
        open(PORT, flags, Mode::empty()).and_then(|port| rustix::io::write(port, line.as_bytes()));
    sent.map(drop)
        .with_context(|| format!("cannot write {PORT}"))
}
