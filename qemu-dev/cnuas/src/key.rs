// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The SSH key with which a lab's guests reach each other.

use anyhow::{ensure, Context, Result};

use crate::lab::Lab;
use crate::manifest::Manifest;

/// Makes the lab's key.
pub fn make(manifest: &Manifest, lab: &Lab) -> Result<()> {
    let mut keygen = manifest.ssh_keygen.command();
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "cnuas", "-f"]);
    let output = lab.mark()?.put_on(&mut keygen).arg(lab.key()).output();
    let output = output.context("cannot run ssh-keygen")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.trim_end();
    ensure!(output.status.success(), "ssh-keygen failed: {complaint}");
    Ok(())
}
