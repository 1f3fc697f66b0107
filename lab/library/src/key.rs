// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The SSH key with which a lab's guests reach each other.

use anyhow::{Context, Result};
use ssh_key::rand_core::OsRng;
use ssh_key::{Algorithm, LineEnding, PrivateKey};

use crate::lab::Lab;

/// Makes the lab's key. `ssh-keygen` would refuse to, for a user who is not in `/etc/passwd`.
pub fn make(lab: &Lab) -> Result<()> {
    let key = PrivateKey::random(&mut OsRng, Algorithm::Ed25519)?;
    let private = key.write_openssh_file(&lab.key(), LineEnding::LF);
    let public = key
        .public_key()
        .write_openssh_file(&lab.key().with_extension("pub"));
    private.and(public).context("cannot write the lab's key")
}
