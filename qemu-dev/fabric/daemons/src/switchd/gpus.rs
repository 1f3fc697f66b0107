// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPUs that have been attached through a switch's management socket, and their CnuasLink switch.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{ensure, Context, Result};
use cnuas_engine::Engine;
use cnuas_gpu::{limits, GpuSpec};
use cnuas_management_protocol::{GpuLink, GpuProcess, GpuReport, GPU_MEMORY_MIB, MAX_GPUS};
use cnuas_switch::{PortId, SwitchIdentity};
use cnuas_wire::Time;

use super::gpu_thread::GpuThread;
use super::link_switch::LinkSwitch;
use crate::event_loop::LoopSettings;
use crate::poller::Poller;

/// What a request says about a new GPU.
pub struct NewGpu<'a> {
    pub gpu_id: u32,
    pub memory_mib: u64,
    pub link_port: Option<u8>,
    /// Where it is to listen.
    pub socket: &'a Path,
}

pub struct Gpus {
    /// By their numbers, each with its port on the CnuasLink switch.
    threads: BTreeMap<u32, (GpuThread, Option<PortId>)>,
    /// It is made when it is first needed, since most switches never get a GPU.
    pub link: Option<LinkSwitch>,
    link_ports: u8,
    poller: Poller,
    rack: SwitchIdentity,
}

impl Gpus {
    pub fn new(poller: Poller, rack: SwitchIdentity, link_ports: u8) -> Self {
        Self {
            threads: BTreeMap::new(),
            link: None,
            link_ports,
            poller,
            rack,
        }
    }

    pub fn link_switch(&mut self, engine: &mut Engine) -> &mut LinkSwitch {
        let new = || LinkSwitch::new(engine, &self.poller, &self.rack, self.link_ports);
        self.link.get_or_insert_with(new)
    }

    /// Makes a GPU. If this fails, nothing changes.
    pub fn attach(
        &mut self,
        engine: &mut Engine,
        gpu: NewGpu,
        clock: LoopSettings,
        now: Time,
    ) -> Result<()> {
        let (gpu_id, memory_mib) = (gpu.gpu_id, gpu.memory_mib);
        let (least, most) = GPU_MEMORY_MIB.into_inner();
        ensure!(
            GPU_MEMORY_MIB.contains(&memory_mib),
            "a GPU has from {least} to {most} MiB of memory, and not {memory_mib}"
        );
        ensure!(
            !self.threads.contains_key(&gpu_id),
            "there is a GPU {gpu_id} already"
        );
        ensure!(
            self.threads.len() < MAX_GPUS,
            "a switch holds at most {MAX_GPUS} GPUs"
        );
        let spec = GpuSpec {
            gpu_id,
            memory_size: memory_mib << 20,
        };
        let name = format!("{}GPU {gpu_id}", self.poller.log_prefix());
        let link = self.link_switch(engine);
        let (port, cable) = link.plug_in(engine, gpu.link_port, now)?.unzip();
        let thread = GpuThread::start(spec, gpu.socket, &name, cable, clock).inspect_err(|_| {
            port.into_iter()
                .for_each(|port| link.unplug(engine, port, now))
        })?;
        self.threads.insert(gpu_id, (thread, port));
        match port {
            Some(port) => {
                log::info!("{name}: attached, with {memory_mib} MiB, on CnuasLink {port}")
            }
            None => {
                log::warn!("{name}: attached, with {memory_mib} MiB; the CnuasLink switch is full")
            }
        }
        Ok(())
    }

    /// Removes a GPU. When this returns, no function can reach its memory any more.
    pub fn detach(&mut self, engine: &mut Engine, gpu_id: u32, now: Time) -> Result<()> {
        let gpu = self.threads.remove(&gpu_id);
        let (_thread, port) = gpu.with_context(|| format!("there is no GPU {gpu_id}"))?;
        if let Some((link, port)) = self.link.as_mut().zip(port) {
            link.unplug(engine, port, now);
        }
        Ok(())
    }

    pub fn reports(&self, now: Time) -> Vec<GpuReport> {
        (self
            .threads
            .values()
            .map(|(gpu, port)| report(gpu, *port, now)))
        .collect()
    }
}

fn report(gpu: &GpuThread, port: Option<PortId>, now: Time) -> GpuReport {
    let status = gpu.status();
    let connected = status.is_some();
    let status = status.unwrap_or_default();
    let (usage, link) = (status.usage(now - Time::ZERO), status.link);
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
        link: GpuLink {
            link_port: port.map(|port| port.0),
            link_up: link.is_up != 0,
            link_peers: Vec::from_iter(link.peers.into_iter().take(link.peer_count as usize)),
            link_bytes_sent: link.bytes_sent,
            link_bytes_received: link.bytes_received,
            link_retransmissions: link.retransmissions,
            link_crc_errors: link.crc_errors,
        },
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
