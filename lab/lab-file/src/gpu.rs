// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A guest's GPUs: their options, their plan, and the numbers by which a daemon knows them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{bail, ensure, Context, Error, Result};
use clap::Args;
use cnuas_management_protocol::{DEFAULT_GPU_MEMORY_MIB, GPU_MEMORY_MIB};
use cnuas_switch_settings::is_none;
use serde::{Deserialize, Serialize};

use crate::names::GuestIndex;
use crate::options::whole_mib;
use crate::plan::SwitchPort;

/// The most GPUs in a guest.
pub const MAX_GPUS_PER_GUEST: u8 = 8;

/// The options about GPUs, which `lab up`, `lab run` and `vm up` share.
#[derive(Args, Clone, Default)]
pub struct GpuOptions {
    /// A guest's GPUs: /dev/cnuasgpu0, /dev/cnuasgpu1 and so on [a lab's default: 0]
    #[arg(long, value_name = "N")]
    pub gpus: Option<GpuCount>,
    /// The memory of each GPU [a lab's default: 256M]
    #[arg(long, value_name = "SIZE")]
    pub gpu_memory: Option<GpuMemory>,
    /// Let programs reach the GPUs' memory through CUDA's driver API, through ROCm's, or both
    #[arg(long, value_name = "cuda|rocm|cuda,rocm|none")]
    pub gpu_compat: Option<GpuCompat>,
}

/// A guest's GPUs, which are all alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuPlan {
    /// How many there are.
    pub count: u8,
    /// The memory of each.
    pub memory_mib: u64,
    /// The compatibility libraries that programs find while the guest has a GPU.
    pub compat: GpuCompat,
}

impl Default for GpuPlan {
    fn default() -> Self {
        Self {
            count: 0,
            memory_mib: DEFAULT_GPU_MEMORY_MIB,
            compat: GpuCompat::default(),
        }
    }
}

impl GpuPlan {
    /// This plan, with each value that `options` give in place of its own.
    pub fn with(self, options: &GpuOptions) -> Self {
        Self {
            count: options.gpus.map_or(self.count, |it| it.0),
            memory_mib: options.gpu_memory.map_or(self.memory_mib, |it| it.0),
            compat: options.gpu_compat.clone().unwrap_or(self.compat),
        }
    }

    /// The platforms whose libraries programs find. A guest without GPUs has none.
    pub fn platforms(&self) -> impl Iterator<Item = GpuPlatform> {
        self.compat.0.iter().copied().filter(|_| self.count > 0)
    }

    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl GpuOptions {
    /// Fails if these options ask for compatibility libraries although there is no GPU.
    pub fn check(&self, has_gpu: bool) -> Result<()> {
        ensure!(
            has_gpu || self.gpu_compat.as_ref().is_none_or(GpuCompat::is_empty),
            "--gpu-compat needs a GPU; add --gpus 1"
        );
        Ok(())
    }
}

/// How many GPUs a guest has.
#[derive(Clone, Copy)]
pub struct GpuCount(pub u8);

impl FromStr for GpuCount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.trim().parse().ok();
        let count = count.filter(|&it| it <= MAX_GPUS_PER_GUEST);
        count
            .map(Self)
            .with_context(|| format!("a guest has from 0 to {MAX_GPUS_PER_GUEST} GPUs"))
    }
}

/// A GPU's memory, in MiB.
#[derive(Clone, Copy)]
pub struct GpuMemory(pub u64);

impl FromStr for GpuMemory {
    type Err = Error;

    /// A bare number such as `512` is in MiB, as `cnuassmi` shows it. No number is within the
    /// limits both as MiB and as bytes.
    fn from_str(text: &str) -> Result<Self> {
        let readings = [text.trim().parse().ok(), whole_mib(text)];
        let mut readings = readings.into_iter().flatten();
        readings
            .find(|mib| GPU_MEMORY_MIB.contains(mib))
            .map(Self)
            .context("a GPU has a whole number of MiB from 64M to 64G, such as 512M or 2G")
    }
}

/// Another vendor's API, for which Cnuas has compatibility libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum GpuPlatform {
    /// CUDA's driver API.
    Cuda,
    /// ROCm's HSA and HIP.
    Rocm,
}

impl GpuPlatform {
    /// The folder of the platform's libraries in a guest.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Cuda => "/usr/lib/cnuas/cuda",
            Self::Rocm => "/usr/lib/cnuas/rocm",
        }
    }

    /// The variables that programs need with the platform's libraries.
    pub fn variables(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Cuda => &[],
            Self::Rocm => &[
                // ucx.conf cannot list `rocm_copy`: UCX warns of a transport that has no device.
                ("UCX_TLS", "rc_verbs,ud_verbs,rocm_copy"),
                // By itself, UCX never picks rendezvous for an MPI_Send from GPU memory, so the
                // receiver copies through RAM. In ucx.conf, this would change labs without GPUs.
                ("UCX_RNDV_THRESH", "16k"),
            ],
        }
    }
}

/// A set of platforms, written like `cuda`, `cuda,rocm` or `none`. A file may also give a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "TextOrList")]
pub struct GpuCompat(BTreeSet<GpuPlatform>);

impl GpuCompat {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for GpuCompat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if is_none(text) {
            return Ok(Self::default());
        }
        let platform = |word: &str| match word.to_ascii_lowercase().as_str() {
            "cuda" => Ok(GpuPlatform::Cuda),
            "rocm" => Ok(GpuPlatform::Rocm),
            _ => bail!("{word:?} is not cuda or rocm; give one of them, both, or just none"),
        };
        let words = text.split(|c: char| c == ',' || c.is_whitespace());
        let platforms = words.filter(|word| !word.is_empty()).map(platform);
        platforms.collect::<Result<_>>().map(Self)
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "give \"cuda\", \"rocm\", or a list of both")]
enum TextOrList {
    Text(String),
    List(Vec<String>),
}

impl TryFrom<TextOrList> for GpuCompat {
    type Error = Error;

    fn try_from(value: TextOrList) -> Result<Self> {
        match value {
            TextOrList::Text(text) => text.parse(),
            TextOrList::List(words) => words.join(",").parse(),
        }
    }
}

/// The values of `gpu_id` that are set aside for one machine's GPUs, from `cnuasgpu0` on.
///
/// The lab's first guest has 0 to 7, its second 8 to 15, and so on. A GPU thus keeps its number
/// however many GPUs other guests have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuIds {
    machine: u32,
}

impl GpuIds {
    /// The numbers of one of the lab's guests.
    pub fn of_guest(guest: GuestIndex) -> Self {
        let machine = u32::from(guest.host_number() - 1);
        Self { machine }
    }

    /// The numbers of a user's own VM, whose adapter is on `port`. They start at 2,048.
    pub fn of_outside_vm(port: SwitchPort) -> Self {
        let switch = u8::try_from(port.switch + 1).unwrap_or(u8::MAX);
        let machine = u16::from_be_bytes([switch, port.port]).into();
        Self { machine }
    }

    /// The numbers of the machine's first `count` GPUs.
    pub fn first(self, count: u8) -> Range<u32> {
        let start = self.machine * u32::from(MAX_GPUS_PER_GUEST);
        start..start + u32::from(count)
    }

    /// The N of the machine's `/dev/cnuasgpuN` that has this number, if it is one of the machine's.
    pub fn index_of(self, gpu_id: u32) -> Option<usize> {
        self.first(MAX_GPUS_PER_GUEST).position(|it| it == gpu_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::MAX_LIVE_SWITCHES;

    #[test]
    fn a_size_reads_as_people_type_it() {
        for (text, mib) in [
            ("64M", 64),
            ("1g", 1024),
            (" 1 GiB\r", 1024),
            ("1.5GB", 1536),
            ("512", 512),
            ("268435456", 256),
            ("64G", 65536),
        ] {
            assert_eq!(text.parse::<GpuMemory>().unwrap().0, mib, "{text}");
        }
        for text in ["", "0", "16", "63M", "65537", "65G", "64.5M", "-1G", "big"] {
            assert!(text.parse::<GpuMemory>().is_err(), "{text}");
        }
    }

    #[test]
    fn platforms_read_in_any_case_order_and_spacing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut text, mut expected) = (String::new(), BTreeSet::new());
            for _ in 0..random.usize(..4) {
                let choices = [("cuda", GpuPlatform::Cuda), ("rocm", GpuPlatform::Rocm)];
                let (name, platform) = random.choice(choices).unwrap();
                expected.insert(platform);
                text.extend(name.chars().map(|c| match random.bool() {
                    true => c.to_ascii_uppercase(),
                    false => c,
                }));
                text += random.choice([",", " ", " , ", "\r\n"]).unwrap();
            }
            assert_eq!(text.parse::<GpuCompat>().unwrap().0, expected, "{text:?}");
            text.push(random.char('!'..='+'));
            assert!(text.parse::<GpuCompat>().is_err(), "{text:?}");
        }
        assert!(" None".parse::<GpuCompat>().unwrap().is_empty());
        assert!("cuda,none".parse::<GpuCompat>().is_err());
    }

    #[test]
    fn no_two_machines_share_a_number() {
        let ports = (0..MAX_LIVE_SWITCHES.into())
            .flat_map(|switch| (0..=u8::MAX).map(move |port| SwitchPort { switch, port }));
        let guests = GuestIndex::all().map(GpuIds::of_guest);
        let machines = guests.chain(ports.map(GpuIds::of_outside_vm));
        let ids = Vec::from_iter(machines.flat_map(|it| it.first(MAX_GPUS_PER_GUEST)));
        assert!(ids.is_sorted_by(|a, b| a < b));

        let second = GpuIds::of_guest(GuestIndex::all().nth(1).unwrap());
        let indices = [7, 8, 15, 16].map(|id| second.index_of(id));
        assert_eq!(indices, [None, Some(0), Some(7), None]);
    }
}
