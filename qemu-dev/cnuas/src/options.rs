// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a user can ask of a lab.

use std::path::PathBuf;

use anyhow::{ensure, Context, Result};
use clap::{value_parser, Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::accel::Accel;
use crate::names::Vm;

/// The guest kernel's `CONFIG_NR_CPUS`.
const MAX_CPUS: i64 = 8;

#[derive(Args, Clone, Serialize, Deserialize)]
pub struct Options {
    /// The number of guests
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = value_parser!(u8).range(1..=i64::from(Vm::MAX)))]
    pub nodes: u8,
    /// The link layer
    #[arg(long, default_value = "roce", ignore_case = true)]
    pub link: Link,
    /// A folder to mount, writable, at /share in each guest
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub share: Option<PathBuf>,
    /// More Debian packages for the guests' image
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = package)]
    pub packages: Vec<String>,
    /// The CPUs of each guest
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u8).range(1..=MAX_CPUS))]
    pub cpus: u8,
    /// The RAM of each guest
    #[arg(long = "memory", value_name = "SIZE", default_value = "1G", value_parser = mebibytes)]
    pub memory_mib: u64,
    /// How QEMU runs the guests; auto takes KVM if a trial boot works
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub accel: AccelChoice,
    /// Attach the adapters, but load no module and wait for no port
    #[arg(long)]
    pub no_driver: bool,
    /// Also join two guests by a direct virtio-net link, virtio0
    #[arg(long)]
    pub virtio_link: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Link {
    Roce,
    Ib,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub enum AccelChoice {
    Auto,
    Kvm,
    Tcg,
}

impl Options {
    /// Refuses what no single option's parser can.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.link == Link::Roce,
            "this release has no InfiniBand link layer; use --link roce"
        );
        ensure!(
            !self.virtio_link || self.nodes == 2,
            "--virtio-link joins exactly two guests, and --nodes is {}",
            self.nodes
        );
        Ok(())
    }
}

/// A lab's options and what was made of them, kept so that `vm up` starts a guest the same way.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub options: Options,
    pub accel: Accel,
    pub image: PathBuf,
}

fn folder(text: &str) -> Result<PathBuf> {
    let path = std::fs::canonicalize(text)?;
    ensure!(path.is_dir(), "it is not a folder");
    ensure!(path.to_str().is_some(), "its full path is not UTF-8");
    Ok(path)
}

/// Reads one item of a list. An empty one, as after a last comma, stays empty.
fn package(text: &str) -> Result<String> {
    let name = text.trim().to_ascii_lowercase();
    let first = |c: char| c.is_ascii_alphanumeric();
    let valid = name.len() >= 2
        && name.starts_with(first)
        && name.chars().all(|c| first(c) || "+.-".contains(c));
    ensure!(
        valid || name.is_empty(),
        "it is not the name of a Debian package"
    );
    Ok(name)
}

fn mebibytes(text: &str) -> Result<u64> {
    const MIB: u64 = 1 << 20;
    let parser = parse_size::Config::new().with_binary();
    let bytes = parser.parse_size(text.trim()).ok();
    bytes
        .filter(|bytes| bytes % MIB == 0)
        .map(|bytes| bytes / MIB)
        .filter(|mib| (256..=1 << 20).contains(mib))
        .context("give a whole number of MiB from 256M to 1T, such as 512M or 2G")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_in_any_spelling() {
        for (text, mib) in [
            ("256M", 256),
            ("2g", 2048),
            ("1.5GiB", 1536),
            (" 1 GB\r", 1024),
            ("1T", 1 << 20),
        ] {
            assert_eq!(mebibytes(text).unwrap(), mib, "{text}");
        }
    }

    #[test]
    fn a_size_that_no_guest_can_have_is_refused() {
        for text in ["", "512", "255M", "1025G", "300.5M", "-1G", "big", "99999E"] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_package_names_reach_the_image_builder() {
        assert_eq!(package(" G++\r").unwrap(), "g++");
        assert_eq!(package("libfoo1.2-dev").unwrap(), "libfoo1.2-dev");
        for text in ["x", "--help", "a b", "a;b", "./x.deb", "?essential", "a=1"] {
            assert!(package(text).is_err(), "{text}");
        }
    }
}
