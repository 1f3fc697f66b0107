// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which kernel the guests boot: `--kernel` and `--kernel-config`, and their keys.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{bail, Result};
use serde::{Deserialize, Serialize};

/// The guests' kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum KernelChoice {
    /// The one that every installation has.
    #[default]
    Standard,
}

impl KernelChoice {
    /// Reads a kernel as users write it. A relative path starts at `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        bail!("TODO {text} {}", folder.display())
    }
}

impl fmt::Display for KernelChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard")
    }
}

/// The full path of a file of Kconfig options. A relative path starts at `folder`.
pub fn config_file(text: &str, folder: &Path) -> Result<PathBuf> {
    bail!("TODO {text} {}", folder.display())
}
