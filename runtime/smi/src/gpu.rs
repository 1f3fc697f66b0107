// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One sample of a GPU. The JSON keys are those of `cnuas gpu list`, where both have the field.

use anyhow::{Context, Result};
use serde::Serialize;

const MIB: u64 = 1 << 20;

#[derive(Serialize)]
pub struct Gpu {
    pub index: i32,
    pub name: String,
    pub uuid: String,
    pub pci_bus_id: String,
    pub gpu_id: u32,
    pub sm_count: u32,
    pub memory_bytes: u64,
    pub memory_used_bytes: u64,
    pub utilization_percent: u32,
    pub launches: u64,
    pub bytes_to_device: u64,
    pub bytes_to_host: u64,
    #[serde(flatten)]
    pub link: Link,
    pub processes: Vec<Process>,
}

/// A GPU's CnuasLink port.
#[derive(Default, Serialize)]
pub struct Link {
    pub link_up: bool,
    /// The `gpu_id` of each GPU that it hears.
    pub link_peers: Vec<u32>,
    pub link_bytes_sent: u64,
    pub link_bytes_received: u64,
    pub link_retransmissions: u64,
    pub link_crc_errors: u64,
}

impl Link {
    pub fn state(&self) -> &'static str {
        match self.link_up {
            true => "up",
            false => "down",
        }
    }

    /// The peers' numbers, with spaces between them.
    pub fn peers(&self) -> String {
        Vec::from_iter(self.link_peers.iter().map(u32::to_string)).join(" ")
    }
}

#[derive(Serialize)]
pub struct Process {
    /// `None` for a process in another PID namespace, whose name is then empty.
    pub pid: Option<u32>,
    /// As [`crate::name::printable`] gives it.
    pub name: String,
    pub memory_used_bytes: u64,
}

/// What nvidia-smi prints for a value that it cannot know.
const UNKNOWN: &str = "[N/A]";

impl Process {
    pub fn shown_pid(&self) -> String {
        self.pid.map_or(UNKNOWN.into(), |pid| pid.to_string())
    }

    pub fn shown_name(&self) -> &str {
        self.pid.map_or(UNKNOWN, |_| &self.name)
    }
}

/// Rounds up, so that a small allocation does not show as none.
pub fn mebibytes(bytes: u64) -> u64 {
    bytes.div_ceil(MIB)
}

/// The GPUs that `ids` name, in that order, or all of them if there are no ids.
pub fn select<'a>(gpus: &'a [Gpu], ids: &[String]) -> Result<Vec<&'a Gpu>> {
    if ids.is_empty() {
        return Ok(gpus.iter().collect());
    }
    let find = |id: &String| {
        let gpu = gpus.iter().find(|gpu| {
            let names = [&gpu.index.to_string(), &gpu.uuid, &gpu.pci_bus_id];
            names.iter().any(|name| name.eq_ignore_ascii_case(id))
        });
        gpu.with_context(|| format!("there is no GPU {id:?}; `cnuassmi -L` lists them"))
    };
    ids.iter().map(find).collect()
}
