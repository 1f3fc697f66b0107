// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The queries, in nvidia-smi's form of CSV: a space follows each comma, and values have units.

use std::io::{Result, Write};

use clap::ValueEnum;

use crate::gpu::{mebibytes, Gpu, Process};
use crate::name;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Format {
    Csv,
    NoHeader,
    NoUnits,
}

#[derive(Clone, Copy)]
pub struct Style {
    has_header: bool,
    has_units: bool,
}

impl Style {
    pub fn new(format: &[Format], is_first: bool) -> Self {
        Self {
            has_header: is_first && !format.contains(&Format::NoHeader),
            has_units: !format.contains(&Format::NoUnits),
        }
    }
}

trait Field: ValueEnum + Copy {
    fn unit(self) -> Option<&'static str>;
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum GpuField {
    Index,
    #[value(alias = "gpu_name")]
    Name,
    #[value(alias = "gpu_uuid")]
    Uuid,
    #[value(name = "pci.bus_id", alias = "gpu_bus_id")]
    PciBusId,
    #[value(name = "memory.total")]
    MemoryTotal,
    #[value(name = "memory.used")]
    MemoryUsed,
    #[value(name = "memory.free")]
    MemoryFree,
    #[value(name = "utilization.gpu")]
    Utilization,
    GpuId,
    SmCount,
    Launches,
    BytesToDevice,
    BytesToHost,
    #[value(name = "link.state")]
    LinkState,
    #[value(name = "link.peers")]
    LinkPeers,
    #[value(name = "link.bytes_sent")]
    LinkBytesSent,
    #[value(name = "link.bytes_received")]
    LinkBytesReceived,
}

impl Field for GpuField {
    fn unit(self) -> Option<&'static str> {
        match self {
            Self::MemoryTotal | Self::MemoryUsed | Self::MemoryFree => Some("MiB"),
            Self::Utilization => Some("%"),
            _ => None,
        }
    }
}

impl GpuField {
    fn value(self, gpu: &Gpu) -> String {
        let [used, total] = [gpu.memory_used_bytes, gpu.memory_bytes].map(mebibytes);
        match self {
            Self::Index => gpu.index.to_string(),
            Self::Name => gpu.name.clone(),
            Self::Uuid => gpu.uuid.clone(),
            Self::PciBusId => gpu.pci_bus_id.clone(),
            Self::MemoryTotal => total.to_string(),
            Self::MemoryUsed => used.to_string(),
            Self::MemoryFree => total.saturating_sub(used).to_string(),
            Self::Utilization => gpu.utilization_percent.to_string(),
            Self::GpuId => gpu.gpu_id.to_string(),
            Self::SmCount => gpu.sm_count.to_string(),
            Self::Launches => gpu.launches.to_string(),
            Self::BytesToDevice => gpu.bytes_to_device.to_string(),
            Self::BytesToHost => gpu.bytes_to_host.to_string(),
            Self::LinkState => gpu.link.state().into(),
            Self::LinkPeers => gpu.link.peers(),
            Self::LinkBytesSent => gpu.link.link_bytes_sent.to_string(),
            Self::LinkBytesReceived => gpu.link.link_bytes_received.to_string(),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum ProcessField {
    Pid,
    #[value(alias = "name")]
    ProcessName,
    #[value(alias = "used_memory")]
    UsedGpuMemory,
    GpuName,
    GpuUuid,
    GpuBusId,
}

impl Field for ProcessField {
    fn unit(self) -> Option<&'static str> {
        matches!(self, Self::UsedGpuMemory).then_some("MiB")
    }
}

impl ProcessField {
    fn value(self, (gpu, process): (&Gpu, &Process)) -> String {
        match self {
            Self::Pid => process.shown_pid(),
            Self::ProcessName => name::for_csv(process.shown_name()),
            Self::UsedGpuMemory => mebibytes(process.memory_used_bytes).to_string(),
            Self::GpuName => GpuField::Name.value(gpu),
            Self::GpuUuid => GpuField::Uuid.value(gpu),
            Self::GpuBusId => GpuField::PciBusId.value(gpu),
        }
    }
}

pub fn gpus(gpus: &[&Gpu], fields: &[GpuField], style: Style, out: &mut impl Write) -> Result<()> {
    print(gpus.iter().copied(), fields, GpuField::value, style, out)
}

pub fn processes(
    gpus: &[&Gpu],
    fields: &[ProcessField],
    style: Style,
    out: &mut impl Write,
) -> Result<()> {
    let rows = gpus
        .iter()
        .flat_map(|&gpu| gpu.processes.iter().map(move |process| (gpu, process)));
    print(rows, fields, ProcessField::value, style, out)
}

fn print<F: Field, Row: Copy>(
    rows: impl Iterator<Item = Row>,
    fields: &[F],
    value: impl Fn(F, Row) -> String,
    style: Style,
    out: &mut impl Write,
) -> Result<()> {
    let mut line = |cell: &dyn Fn(F) -> String| {
        let cells: Vec<_> = fields.iter().copied().map(cell).collect();
        writeln!(out, "{}", cells.join(", "))
    };
    if style.has_header {
        line(&heading)?;
    }
    for row in rows {
        line(&|field| match field.unit() {
            Some(unit) if style.has_units => format!("{} {unit}", value(field, row)),
            _ => value(field, row),
        })?;
    }
    Ok(())
}

fn heading(field: impl Field) -> String {
    let spelling = field.to_possible_value().unwrap_or_else(|| "".into());
    match field.unit() {
        Some(unit) => format!("{} [{unit}]", spelling.get_name()),
        None => spelling.get_name().into(),
    }
}
