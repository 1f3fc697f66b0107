// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The options of `lab up` and `lab run`, and the types of their values, which lab files use too.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{ensure, Context, Error, Result};
use clap::{value_parser, Args, ValueEnum};
use cnuas_switch_settings::{AdapterProfile, Mode};
use serde::{Deserialize, Serialize};

use crate::adapter::MAX_ADAPTERS;
use crate::gpu::GpuOptions;
use crate::kernel::{self, KernelChoice};
use crate::root::Root;

/// The options of `lab up` and `lab run`.
#[derive(Args, Default)]
pub struct Options {
    /// A lab file, which describes switches, links and guests
    #[arg(long, value_name = "FILE", conflicts_with = "nodes")]
    pub file: Option<PathBuf>,
    /// The number of guests [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=8))]
    pub nodes: Option<u8>,
    /// The adapters of each guest: cnuas0, cnuas1 and so on [default: 1]
    #[arg(long, value_name = "N")]
    pub adapters: Option<AdapterCount>,
    /// Whose name, order of GIDs and limits the guests' adapters have [default: standard]
    #[arg(long, value_name = "standard|connectx")]
    pub profile: Option<AdapterProfile>,
    /// The GPUs of each guest.
    #[command(flatten)]
    pub gpu: GpuOptions,
    /// The link layer [default: roce]
    #[arg(long, value_name = "roce|ib")]
    pub link: Option<LinkLayer>,
    /// Turn the switches' InfiniBand subnet managers off
    #[arg(long)]
    pub no_subnet_manager: bool,
    /// A folder to mount, writable, at /share in each guest
    #[arg(long, value_name = "DIR", value_parser = |text: &str| folder(Path::new(text)))]
    pub share: Option<PathBuf>,
    /// The guests' root: the host's own, a folder, or an OCI image as skopeo names one
    #[arg(long, value_name = "host|DIR|IMAGE", value_parser = here(Root::parse))]
    pub root: Option<Root>,
    /// The guests' kernel [default: standard]
    #[arg(long, value_name = "standard|full|debug|SOURCE_DIR", value_parser = here(KernelChoice::parse))]
    pub kernel: Option<KernelChoice>,
    /// More Kconfig options, for a kernel that is built from SOURCE_DIR
    #[arg(long, value_name = "FILE", value_parser = here(kernel::config_file))]
    pub kernel_config: Option<PathBuf>,
    /// Give each guest QEMU's gdb stub, on a socket in the lab's folder
    #[arg(long)]
    pub gdb: bool,
    /// Let commands in the guests set the lab's faults
    #[arg(long)]
    pub guest_faults: bool,
    /// Report misuse of the verbs, and make the adapters as late and unordered as they may be
    #[arg(long)]
    pub check: bool,
    /// The seed of --check's delays, and of the lab file's workloads [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// More Debian packages for the guests' image
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub packages: Vec<Package>,
    /// The CPUs of each guest [default: 1]
    #[arg(long, value_name = "N")]
    pub cpus: Option<Cpus>,
    /// The RAM of each guest [default: 1G]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Memory>,
    /// How QEMU runs the guests; auto takes KVM if a trial boot works [default: auto]
    #[arg(long, ignore_case = true)]
    pub accel: Option<AccelChoice>,
    /// More arguments for the guests' kernel, which override the lab's own
    #[arg(long, value_name = "TEXT", value_parser = kernel_arguments)]
    pub kernel_arguments: Option<String>,
    /// Attach the adapters, but load no module and wait for no port
    #[arg(long)]
    pub no_driver: bool,
    /// Also join two guests by a direct virtio-net link, virtio0
    #[arg(long)]
    pub virtio_link: bool,
    /// Give each adapter a thread, for hosts with cores to spare
    #[arg(long)]
    pub adapter_threads: bool,
    /// Let switches and adapters poll before they sleep, for hosts with cores to spare
    #[arg(long)]
    pub poll: bool,
}

/// Makes `parse` take relative paths from the working folder.
fn here<T>(parse: fn(&str, &Path) -> Result<T>) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse(text, Path::new(".")).map_err(|cause| format!("{cause:#}"))
}

/// The values of `--accel`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[expect(missing_docs, reason = "clap would list them in the help")]
pub enum AccelChoice {
    #[default]
    Auto,
    Kvm,
    Tcg,
}

impl FromStr for AccelChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let choice = ValueEnum::from_str(text.trim(), true).ok();
        choice.with_context(|| format!("{text:?} is not auto, kvm or tcg"))
    }
}

/// A link layer, as the mode of the ports that carry it.
#[derive(Clone, Copy)]
pub struct LinkLayer(pub Mode);

impl FromStr for LinkLayer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mode = text.parse::<Mode>().ok().filter(|it| it.layer().is_some());
        mode.map(Self)
            .with_context(|| format!("{text:?} is not a link layer: roce or ib"))
    }
}

/// A guest's CPUs, up to its kernel's `CONFIG_NR_CPUS`.
#[derive(Clone, Copy)]
pub struct Cpus(pub u8);

impl FromStr for Cpus {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.trim().parse().ok().filter(|it| (1..=8).contains(it));
        count.map(Self).context("a guest has from 1 to 8 CPUs")
    }
}

/// How many adapters a guest has.
#[derive(Clone, Copy)]
pub struct AdapterCount(pub u8);

impl FromStr for AdapterCount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.trim().parse().ok();
        let count = count.filter(|it| (1..=MAX_ADAPTERS).contains(it));
        count
            .map(Self)
            .with_context(|| format!("a guest has from 1 to {MAX_ADAPTERS} adapters"))
    }
}

/// A guest's RAM, in MiB.
#[derive(Clone, Copy)]
pub struct Memory(pub u64);

impl FromStr for Memory {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        whole_mib(text)
            .filter(|mib| (256..=1 << 20).contains(mib))
            .map(Self)
            .context("give a whole number of MiB from 256M to 1T, such as 512M or 2G")
    }
}

/// Reads a size such as `2G` or `1.5 GiB` as a number of MiB. All units are powers of 1,024.
pub(crate) fn whole_mib(text: &str) -> Option<u64> {
    const MIB: u64 = 1 << 20;
    let parser = parse_size::Config::new().with_binary();
    let bytes = parser.parse_size(text.trim()).ok()?;
    bytes.is_multiple_of(MIB).then_some(bytes / MIB)
}

/// The name of a Debian package. It may be empty, so that a list such as `gdb,` is accepted.
#[derive(Clone)]
pub struct Package(pub String);

impl FromStr for Package {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let first = |c: char| c.is_ascii_alphanumeric();
        let valid = name.len() >= 2
            && name.starts_with(first)
            && name.chars().all(|c| first(c) || "+.-".contains(c));
        ensure!(
            valid || name.is_empty(),
            "{text:?} is not the name of a Debian package"
        );
        Ok(Self(name))
    }
}

/// The full path of a folder to share.
pub fn folder(path: &Path) -> Result<PathBuf> {
    let path = std::fs::canonicalize(path)?;
    ensure!(path.is_dir(), "it is not a folder");
    ensure!(path.to_str().is_some(), "its full path is not UTF-8");
    Ok(path)
}

/// Checks the value of `--kernel-arguments`. The lab adds arguments before and after it, and the
/// kernel takes 2,048 bytes in all. An open quote or a `--` would swallow those that follow.
pub(crate) fn kernel_arguments(text: &str) -> Result<String> {
    let words: Vec<_> = text.split_whitespace().collect();
    let plain = |c: char| c.is_ascii_graphic() && c != '"' && c != '\'';
    ensure!(
        words.iter().all(|&it| it != "--" && it.chars().all(plain)),
        "give ASCII words, without quotes or a lone --"
    );
    ensure!(text.len() <= 1024, "the limit is 1024 bytes");
    Ok(words.join(" "))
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
            assert_eq!(text.parse::<Memory>().unwrap().0, mib, "{text}");
        }
    }

    #[test]
    fn a_size_that_no_guest_can_have_is_refused() {
        for text in ["", "512", "255M", "1025G", "300.5M", "-1G", "big", "99999E"] {
            assert!(text.parse::<Memory>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_package_names_reach_the_image_builder() {
        let package = str::parse::<Package>;
        assert_eq!(package(" G++\r").unwrap().0, "g++");
        assert_eq!(package("libfoo1.2-dev").unwrap().0, "libfoo1.2-dev");
        for text in ["x", "--help", "a b", "a;b", "./x.deb", "?essential", "a=1"] {
            assert!(package(text).is_err(), "{text}");
        }
    }

    #[test]
    fn kernel_arguments_cannot_reach_init() {
        assert_eq!(kernel_arguments(" a=1\r\n b--c ").unwrap(), "a=1 b--c");
        for text in ["a=\"b", "a='b'", "a -- b", "--", "é", &"x".repeat(1025)] {
            assert!(kernel_arguments(text).is_err(), "{text}");
        }
    }
}
