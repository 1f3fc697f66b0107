// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which root file system the guests get: `--root`, and the key `root`.

use std::path::Path;

use anyhow::{bail, Result};
use serde::{Deserialize, Serialize};

/// The guests' root file system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Root {
    /// The lab's own Debian image.
    #[default]
    Standard,
}

impl Root {
    /// Reads a root as users write it. A relative path starts at `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        bail!("TODO {text} {}", folder.display())
    }
}

impl std::fmt::Display for Root {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard")
    }
}
