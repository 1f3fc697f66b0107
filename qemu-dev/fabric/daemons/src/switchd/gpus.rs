// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPUs that have been attached through a switch's management socket.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{ensure, Context, Result};
use cnuas_gpu::{limits, GpuSpec};
use cnuas_management_protocol::{GpuProcess, GpuReport, GPU_MEMORY_MIB, MAX_GPUS};

use super::gpu_thread::GpuThread;

/// By their numbers.
#[derive(Default)]
pub struct Gpus(BTreeMap<u32, GpuThread>);

impl Gpus {
    /// Makes a GPU that listens at `socket`. If this fails, nothing changes.
    pub fn attach(
        &mut self,
        gpu_id: u32,
        memory_mib: u64,
        socket: &Path,
        log_prefix: &str,
    ) -> Result<()> {
        let (least, most) = GPU_MEMORY_MIB.into_inner();
        ensure!(
            GPU_MEMORY_MIB.contains(&memory_mib),
            "a GPU has from {least} to {most} MiB of memory, and not {memory_mib}"
        );
        ensure!(
            !self.0.contains_key(&gpu_id),
            "there is a GPU {gpu_id} already"
        );
        ensure!(
            self.0.len() < MAX_GPUS,
            "a switch holds at most {MAX_GPUS} GPUs"
        );
        let spec = GpuSpec {
            gpu_id,
            memory_size: memory_mib << 20,
        };
        let name = format!("{log_prefix}GPU {gpu_id}");
        self.0
            .insert(gpu_id, GpuThread::start(spec, socket, &name)?);
        log::info!("{name}: attached, with {memory_mib} MiB");
        Ok(())
    }

    /// Removes a GPU. When this returns, no function can reach its memory any more.
    pub fn detach(&mut self, gpu_id: u32) -> Result<()> {
        let gpu = self.0.remove(&gpu_id).map(drop);
        gpu.with_context(|| format!("there is no GPU {gpu_id}"))
    }

    pub fn reports(&self) -> Vec<GpuReport> {
        self.0.values().map(report).collect()
    }
}

fn report(gpu: &GpuThread) -> GpuReport {
    let status = gpu.status();
    let connected = status.is_some();
    let status = status.unwrap_or_default();
    let usage = status.usage(gpu.now());
    let processes = status.processes.iter().map(|process| GpuProcess {
        pid: process.pid,
        name: printable(&process.name),
        memory_used_bytes: process.memory_used,
    });
    GpuReport {
        gpu_id: gpu.spec().gpu_id,
        connected,
        sm_count: limits::SM_COUNT,
        memory_bytes: gpu.spec().memory_size,
        memory_used_bytes: usage.memory_used,
        utilization_percent: usage.utilization,
        launches: usage.launches,
        bytes_to_device: usage.bytes_to_device,
        bytes_to_host: usage.bytes_to_host,
        processes: processes.collect(),
    }
}

/// A name from a guest, up to its first zero byte, as text that cannot control a terminal.
fn printable(name: &[u8]) -> String {
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).replace(char::is_control, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_protocol_states_the_devices_own_sizes() {
        let (least, most) = GPU_MEMORY_MIB.into_inner();
        assert_eq!(least << 20..=most << 20, limits::MEMORY);
    }

    #[test]
    fn a_name_is_only_text() {
        assert_eq!(printable(b"a\x1b[2J\xff\0old"), "a\u{fffd}[2J\u{fffd}");
    }
}
