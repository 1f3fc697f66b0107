// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The SSH key with which a lab's guests reach each other.

use serde::{Deserialize, Serialize};
use ssh_key::rand_core::OsRng;
use ssh_key::{Algorithm, LineEnding, PrivateKey};

use crate::error::{Context, WithKind};
use crate::{ErrorKind, Result};

/// A key pair, in the text formats of OpenSSH's files.
#[derive(Serialize, Deserialize)]
pub struct SshKey {
    pub private: String,
    pub public: String,
}

impl SshKey {
    /// Makes a key without `ssh-keygen`, which refuses to run for a user who is not in `/etc/passwd`.
    pub fn random() -> Result<Self> {
        let make = || -> ssh_key::Result<Self> {
            let key = PrivateKey::random(&mut OsRng, Algorithm::Ed25519)?;
            Ok(Self {
                private: key.to_openssh(LineEnding::LF)?.to_string(),
                public: key.public_key().to_openssh()? + "\n",
            })
        };
        make()
            .with_kind(ErrorKind::Internal)
            .context("cannot make the lab's key")
    }
}
