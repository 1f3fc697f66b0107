// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which kernel the guests boot: `--kernel` and `--kernel-config`, and their keys.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use fs_err as fs;
use serde::{Deserialize, Serialize};

use crate::options;

/// The only release of Linux that the modules build against. Rust's interfaces change with each.
const LINUX_VERSION: &str = "6.19";

/// The largest file of options. A distribution's whole `.config` has about a third of this size.
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// The guests' kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum KernelChoice {
    /// The one that every installation has.
    #[default]
    Standard,
    /// The standard kernel with every upper layer of RDMA, netfilter and BPF.
    Full,
    /// The standard kernel with KASAN, lockdep and other run-time checks.
    Debug,
    /// One that is built from the source in this folder, with the full kernel's options.
    Source(PathBuf),
}

impl KernelChoice {
    /// Reads a kernel as users write it. A relative path starts at `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        const CHOICES: &str = "a kernel is standard, full, debug or the folder of Linux's source";
        Ok(match &*text.trim().to_ascii_lowercase() {
            "standard" => Self::Standard,
            "full" => Self::Full,
            "debug" => Self::Debug,
            name => {
                ensure!(!name.is_empty(), CHOICES);
                let tree = options::folder(&full_path(text, folder)).context(CHOICES)?;
                check_source(&tree)?;
                Self::Source(tree)
            }
        })
    }

    /// Fails if there is a file of more options, and this kernel's options are fixed.
    pub(crate) fn check_config(&self, config: Option<&Path>) -> Result<()> {
        ensure!(
            config.is_none() || matches!(self, Self::Source(_)),
            "the options of the {self} kernel are fixed; --kernel-config needs --kernel SOURCE_DIR"
        );
        Ok(())
    }
}

impl fmt::Display for KernelChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Standard => f.write_str("standard"),
            Self::Full => f.write_str("full"),
            Self::Debug => f.write_str("debug"),
            Self::Source(tree) => tree.display().fmt(f),
        }
    }
}

/// The full path of a file of Kconfig options. A relative path starts at `folder`.
pub fn config_file(text: &str, folder: &Path) -> Result<PathBuf> {
    let path = fs::canonicalize(full_path(text, folder))?;
    let metadata = fs::metadata(&path)?;
    // A pipe would be empty when `vm up` reads it again.
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(
        metadata.len() <= MAX_CONFIG_BYTES,
        "it is larger than 1 MiB"
    );
    ensure!(path.to_str().is_some(), "its full path is not UTF-8");
    Ok(path)
}

/// Expands a leading `~`, which no shell has done in a lab file or in `--kernel=~/linux`.
fn full_path(text: &str, folder: &Path) -> PathBuf {
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => folder.join(text),
    }
}

fn check_source(tree: &Path) -> Result<()> {
    let name = tree.display();
    let has = |file| tree.join(file).is_file();
    ensure!(
        has("Makefile") && has("Kconfig"),
        "{name} is not the top folder of Linux's source"
    );
    let mut start = Vec::new();
    let makefile = fs::File::open(tree.join("Makefile"))?;
    makefile.take(4096).read_to_end(&mut start)?;
    let version = version(&String::from_utf8_lossy(&start));
    let version =
        version.with_context(|| format!("{name} is not the top folder of Linux's source"))?;
    ensure!(
        version == LINUX_VERSION,
        "{name} holds Linux {version}, and the only supported version is {LINUX_VERSION}"
    );
    Ok(())
}

/// The version, such as `6.19`, that the first lines of Linux's Makefile state.
fn version(makefile: &str) -> Option<String> {
    let value = |variable| {
        let mut assignments = makefile.lines().filter_map(|line| line.split_once('='));
        let (_, value) = assignments.find(|(name, _)| name.trim() == variable)?;
        value.trim().parse::<u32>().ok()
    };
    Some(format!("{}.{}", value("VERSION")?, value("PATCHLEVEL")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_tree(makefile: &str) -> Result<KernelChoice> {
        let folder = tempfile::tempdir()?;
        let tree = folder.path().join("full");
        fs::create_dir(&tree)?;
        fs::write(tree.join("Makefile"), makefile)?;
        fs::write(tree.join("Kconfig"), "")?;
        let parse = |text| KernelChoice::parse(text, folder.path());
        assert_eq!(parse(" Full\r")?, KernelChoice::Full);
        parse("./full")
    }

    #[test]
    fn only_the_source_of_the_supported_version_is_a_kernel() {
        let choice = parse_tree("# GPL\nVERSION = 6\r\nPATCHLEVEL=19\nSUBLEVEL = 3\n").unwrap();
        assert!(matches!(choice, KernelChoice::Source(tree) if tree.is_absolute()));
        for (makefile, cause) in [
            ("VERSION = 6\nPATCHLEVEL = 1\n", "holds Linux 6.1, and"),
            ("VERSION = 7\nPATCHLEVEL = 19\n", "holds Linux 7.19, and"),
            ("obj-y := core/\n", "not the top folder"),
        ] {
            let error = parse_tree(makefile).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
