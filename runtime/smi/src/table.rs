// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The output for people.

use std::io::{Result, Write};

use tabwriter::TabWriter;

use crate::gpu::{mebibytes, Gpu};

pub fn list(gpus: &[&Gpu], out: &mut impl Write) -> Result<()> {
    gpus.iter()
        .try_for_each(|gpu| writeln!(out, "GPU {}: {} (UUID: {})", gpu.index, gpu.name, gpu.uuid))
}

/// A table of the GPUs, and one of their processes.
pub fn overview(gpus: &[&Gpu], out: &mut impl Write) -> Result<()> {
    let mut table = TabWriter::new(out);
    writeln!(
        table,
        "GPU\tName\tBus-Id\tSMs\tMemory-Usage\tGPU-Util\tLink"
    )?;
    for gpu in gpus {
        let [used, total] = [gpu.memory_used_bytes, gpu.memory_bytes].map(mebibytes);
        writeln!(
            table,
            "{}\t{}\t{}\t{}\t{used}MiB / {total}MiB\t{}%\t{}",
            gpu.index,
            gpu.name,
            gpu.pci_bus_id,
            gpu.sm_count,
            gpu.utilization_percent,
            gpu.link.state()
        )?;
    }
    writeln!(table)?;
    if gpus.iter().all(|gpu| gpu.processes.is_empty()) {
        writeln!(table, "No running processes found")?;
        return table.flush();
    }
    writeln!(table, "GPU\tPID\tProcess name\tGPU Memory")?;
    for gpu in gpus {
        for process in &gpu.processes {
            let (pid, name) = (process.shown_pid(), process.shown_name());
            let used = mebibytes(process.memory_used_bytes);
            writeln!(table, "{}\t{pid}\t{name}\t{used}MiB", gpu.index)?;
        }
    }
    table.flush()
}

/// A table of the GPUs' CnuasLink ports.
pub fn links(gpus: &[&Gpu], out: &mut impl Write) -> Result<()> {
    let mut table = TabWriter::new(out);
    writeln!(
        table,
        "GPU\tID\tLink\tSent\tReceived\tRetransmissions\tCRC errors\tPeers"
    )?;
    for Gpu {
        index,
        gpu_id,
        link,
        ..
    } in gpus
    {
        write!(table, "{index}\t{gpu_id}\t{}\t", link.state())?;
        write!(
            table,
            "{}\t{}\t",
            link.link_bytes_sent, link.link_bytes_received
        )?;
        write!(
            table,
            "{}\t{}\t",
            link.link_retransmissions, link.link_crc_errors
        )?;
        writeln!(table, "{}", link.peers())?;
    }
    table.flush()
}
