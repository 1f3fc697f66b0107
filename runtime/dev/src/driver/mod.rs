// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the library needs from a GPU's driver, and the search for the machine's GPUs.

mod in_process;
#[allow(unsafe_code)]
mod kernel;
#[allow(unsafe_code)]
mod process_bus;
#[allow(unsafe_code)]
mod runner_path;
mod service;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};

use cnuas_gpu::{limits, GpuSpec};
use cnuasgpu_uapi::abi::{self, cnuasgpu_info, cnuasgpu_link, cnuasgpu_process, cnuasgpu_usage};

use crate::error::{Error, Result};
use crate::pages::{HostMemory, Pages};
use in_process::InProcessDriver;
use kernel::KernelDriver;
use service::GpuService;

const MAX_IN_PROCESS_GPUS: u32 = 8;
const DEFAULT_IN_PROCESS_MEMORY: u64 = 256 << 20;

/// An open file of a GPU. The methods are the ioctls of `cnuasgpu-abi.h`, which documents them.
pub trait Driver: Send + Sync {
    fn info(&self) -> Result<cnuasgpu_info>;
    fn usage(&self) -> Result<cnuasgpu_usage>;
    fn link(&self) -> Result<cnuasgpu_link>;
    fn process(&self, lowest_context: u32) -> Result<Option<cnuasgpu_process>>;
    fn create_context(&self) -> Result;
    fn allocate(&self, address: u64, length: u64) -> Result;
    fn map_host(&self, address: u64, memory: HostMemory, flags: u32) -> Result;
    fn unmap(&self, address: u64) -> Result;
    fn export(&self, address: u64, length: u64) -> Result<OwnedFd>;
    fn map_for_cpu(&self, address: u64, length: usize) -> Result<CpuMapping>;
    fn create_stream(&self, work: &Pages, completions: &Pages, entries: u32) -> Result<u32>;
    fn destroy_stream(&self, stream: u32) -> Result;
    fn ring_doorbell(&self, stream: u32) -> Result;
    fn wait(&self, interrupts: u32, flags: u32) -> Result<u32>;
}

/// Device memory that the CPU can reach.
pub struct CpuMapping {
    pub pages: Pages,
    /// Keeps the memory allocated, where no kernel does that.
    _buffer: Option<Arc<dyn Send + Sync>>,
}

/// A GPU that the process could open.
pub enum Device {
    Node(PathBuf),
    InProcess(Arc<GpuService>),
}

impl Device {
    pub fn open(&self) -> Result<Arc<dyn Driver>> {
        Ok(match self {
            Self::Node(path) => Arc::new(KernelDriver::open(path)?),
            Self::InProcess(gpu) => Arc::new(InProcessDriver::new(gpu.clone())),
        })
    }

    /// The machine's GPUs in the order of their nodes, or else new in-process ones.
    pub fn find_all() -> Result<Vec<Self>> {
        let mut nodes: Vec<(u32, _)> = entries("/dev")
            .filter_map(|path| {
                let number = path.file_name()?.to_str()?.strip_prefix("cnuasgpu")?;
                Some((number.parse().ok()?, path))
            })
            .collect();
        nodes.sort();
        if !nodes.is_empty() {
            return Ok(nodes.into_iter().map(|it| Self::Node(it.1)).collect());
        }
        // Falling back here would hide from the user that the real GPU is not being used.
        if entries("/sys/bus/pci/devices").any(is_gpu) {
            return Err(Error::NoDriver);
        }
        let count = setting("CNUASGPU_IN_PROCESS_COUNT", 1, parse_count)?;
        let memory_size = setting(
            "CNUASGPU_IN_PROCESS_MEMORY",
            DEFAULT_IN_PROCESS_MEMORY,
            parse_memory,
        )?;
        let start = |gpu_id| {
            GpuService::start(GpuSpec {
                gpu_id,
                memory_size,
            })
        };
        (0..count)
            .map(|id| Ok(Self::InProcess(start(id)?)))
            .collect()
    }
}

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn is_gpu(function: PathBuf) -> bool {
    let has = |file, id: u32| {
        fs::read_to_string(function.join(file)).is_ok_and(|text| text == format!("{id:#06x}\n"))
    };
    has("device", abi::CNUASGPU_PCI_DEVICE) && has("vendor", abi::CNUASGPU_PCI_VENDOR)
}

/// The value of an environment variable. One that is empty counts as not set.
fn setting<T>(name: &str, default: T, parse: fn(&str) -> Option<T>) -> Result<T> {
    let value = env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(default),
        text => parse(text).ok_or(Error::BadEnvironment),
    }
}

fn parse_count(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&it| it <= MAX_IN_PROCESS_GPUS)
}

/// Reads a size as `cnuas` does: all units are binary, and a bare number counts MiB.
fn parse_memory(text: &str) -> Option<u64> {
    let units = parse_size::Config::new().with_binary();
    let size = units.with_default_factor(1 << 20).parse_size(text).ok();
    size.filter(|size| limits::MEMORY.contains(size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["1024", "1G", "1g", "1 GiB", "1GB", "1024M", "1.0G"] {
            assert_eq!(parse_memory(text), Some(1 << 30), "{text}");
        }
        for text in ["63", "65G", "-1", "lots", "1e30"] {
            assert_eq!(parse_memory(text), None, "{text}");
        }
    }
}
