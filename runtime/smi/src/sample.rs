// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Samples the GPUs through libcnuasdev's queries. Those open no context, so cnuassmi is not among
//! the processes that it lists.

use std::ffi::c_char;

use anyhow::{anyhow, ensure, Context, Result};
// The crate is linked in for its C functions, which the client calls.
use cnuasdev as _;
use cnuasdev_client::{self as client, sys};

use crate::gpu::{Gpu, Link, Process};
use crate::name;

const NO_GPU: &str = "this machine has no CnuasGPU; `cnuas lab up --gpus 1` starts guests that do";
const ONLY_IN_PROCESS: &str =
    "Here, each program gets a GPU inside its own process, which cnuassmi cannot see.";

/// The text in a field that is padded with zeroes.
fn text(field: &[c_char]) -> String {
    let bytes = field.iter().map(|it| it.cast_unsigned());
    name::printable(&bytes.take_while(|&it| it != 0).collect::<Vec<_>>())
}

/// A UUID as nvidia-smi prints it.
fn uuid(bytes: [u8; 16]) -> String {
    let mut digits = format!("{:032x}", u128::from_be_bytes(bytes));
    for position in [20, 16, 12, 8] {
        digits.insert(position, '-');
    }
    format!("GPU-{digits}")
}

/// All the machine's GPUs. It is an error if there is none.
pub fn gpus() -> Result<Vec<Gpu>> {
    let all = client::Gpu::all().map_err(|failure| anyhow!("{failure}"))?;
    let sample = |gpu: client::Gpu| {
        let sample = sample(gpu).map_err(|it| anyhow!("cannot query GPU {}: {it}", gpu.index()))?;
        sample.with_context(|| format!("{NO_GPU}.\n{ONLY_IN_PROCESS}"))
    };
    let gpus = all.map(sample).collect::<Result<Vec<_>>>()?;
    ensure!(!gpus.is_empty(), NO_GPU);
    Ok(gpus)
}

/// `None` if the GPU exists only inside this process.
fn sample(gpu: client::Gpu) -> client::Result<Option<Gpu>> {
    let info = gpu.info()?;
    if info.in_process != 0 {
        return Ok(None);
    }
    let (usage, link) = (gpu.usage()?, gpu.link()?);
    Ok(Some(Gpu {
        index: gpu.index(),
        name: text(&info.name),
        uuid: uuid(info.uuid),
        pci_bus_id: text(&info.pci_bus_id),
        gpu_id: info.gpu_id,
        sm_count: info.sm_count,
        memory_bytes: info.memory_size,
        memory_used_bytes: usage.memory_used,
        utilization_percent: usage.utilization,
        launches: usage.launches,
        bytes_to_device: usage.bytes_to_device,
        bytes_to_host: usage.bytes_to_host,
        link: Link {
            link_up: link.is_up != 0,
            link_peers: Vec::from_iter(link.peers.into_iter().take(link.peer_count as usize)),
            link_bytes_sent: link.bytes_sent,
            link_bytes_received: link.bytes_received,
            link_retransmissions: link.retransmissions,
            link_crc_errors: link.crc_errors,
        },
        processes: gpu.processes()?.iter().map(process).collect(),
    }))
}

fn process(process: &sys::cnuasdev_process_t) -> Process {
    Process {
        pid: (process.pid != 0).then_some(process.pid),
        name: text(&process.name),
        memory_used_bytes: process.memory_used,
    }
}
