// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Makes, removes and lists GPUs.
//!
//! Only the daemon knows which GPUs there are now. A GPU's number tells which machine has it.

use cnuas_guest_init::GPU_MODULE;
use cnuas_lab_file::gpu::{GpuIds, GpuPlan};
use cnuas_management_protocol::{Attached, Client, GpuReport};
use serde::Serialize;

use crate::{Name, Plan, Result};

/// A GPU at one moment.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GpuSummary {
    /// The guest that has the GPU. A GPU for a user's own VM has none.
    pub guest: Option<Name>,
    /// The GPU's index in that guest.
    pub index: Option<usize>,
    /// The name of its device file there, such as `cnuasgpu1`.
    pub device: Option<String>,
    /// What the daemon reported.
    #[serde(flatten)]
    pub report: GpuReport,
}

impl GpuSummary {
    /// Adds the names that `plan` has for a GPU.
    pub(crate) fn new(plan: &Plan, report: GpuReport) -> Self {
        let owner = plan.guests.iter().find_map(|guest| {
            let index = GpuIds::of_guest(guest.index).index_of(report.gpu_id)?;
            Some((guest.name.clone(), index))
        });
        let (guest, index) = owner.unzip();
        Self {
            guest,
            index,
            device: index.map(device_name),
            report,
        }
    }
}

/// The name of a guest's GPU, such as `cnuasgpu1`.
pub fn device_name(index: usize) -> String {
    format!("{GPU_MODULE}{index}")
}

/// Makes a machine's GPUs, the first of them on `link_ports`. If that fails, the caller must
/// [`detach`] those that were made.
pub fn attach(
    switch: &Client,
    ids: GpuIds,
    gpus: &GpuPlan,
    link_ports: &[u8],
) -> Result<Vec<Attached>> {
    let mut link_ports = link_ports.iter().copied();
    let attach = |gpu_id| Ok(switch.attach_gpu(gpu_id, gpus.memory_mib, link_ports.next())?);
    ids.first(gpus.count).map(attach).collect()
}

/// Removes all of a machine's GPUs.
pub fn detach(switch: &Client, ids: GpuIds) -> Result<()> {
    for (_, gpu) in of_machine(switch, ids)? {
        switch.detach_gpu(gpu.gpu_id)?;
    }
    Ok(())
}

/// A machine's GPUs, each with its index there.
pub fn of_machine(switch: &Client, ids: GpuIds) -> Result<Vec<(usize, GpuReport)>> {
    let with_index = |gpu: GpuReport| Some((ids.index_of(gpu.gpu_id)?, gpu));
    Ok(on_switch(switch)?
        .into_iter()
        .filter_map(with_index)
        .collect())
}

/// All of a switch's GPUs.
pub fn on_switch(switch: &Client) -> Result<Vec<GpuReport>> {
    match switch.gpus() {
        // A daemon of a release without GPUs refuses the request.
        Err(cnuas_management_protocol::Error::Refused(_)) => Ok(Vec::new()),
        reports => Ok(reports?),
    }
}
