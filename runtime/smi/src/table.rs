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
    writeln!(table, "GPU\tName\tBus-Id\tSMs\tMemory-Usage\tGPU-Util")?;
    for gpu in gpus {
        let [used, total] = [gpu.memory_used_bytes, gpu.memory_bytes].map(mebibytes);
        writeln!(
            table,
            "{}\t{}\t{}\t{}\t{used}MiB / {total}MiB\t{}%",
            gpu.index, gpu.name, gpu.pci_bus_id, gpu.sm_count, gpu.utilization_percent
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
