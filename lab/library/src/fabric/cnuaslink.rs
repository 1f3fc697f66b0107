// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The CnuasLink switches, of which each rack has one for its GPUs.

use cnuas_lab_file::cnuaslink::LinkSettings;
use cnuas_lab_file::plan::PortSelection;
use cnuas_management_protocol::{Counters, LinkState};
use serde::Serialize;

use super::Fabric;
use crate::{gpu, GpuSummary, GuestPlan, Name, PortName, Result};

/// A GPU, with the index of its switch.
pub type LinkedGpu = (usize, GpuSummary);

/// One port of a CnuasLink switch.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LinkPort {
    /// The name of the rack's switch; `None` outside a lab.
    pub switch: Option<Name>,
    /// The port's number, from 0.
    pub port: u8,
    /// The guest that has the port's GPU.
    pub guest: Option<Name>,
    /// That GPU's index in its guest.
    pub index: Option<usize>,
    /// That GPU's number in the lab.
    pub gpu_id: Option<u32>,
    /// The state of the link.
    pub link: LinkState,
    /// The link's shaping and faults.
    pub settings: LinkSettings,
    /// The port's traffic since the lab started.
    pub counters: Counters,
}

impl Fabric {
    /// The CnuasLink switches, in place of the adapters'. In a port's name, the number after a
    /// guest's name then picks a GPU. Of this type's methods, those for ports and captures work.
    pub fn cnuaslink(self) -> Result<Self> {
        let mut gpus = Vec::new();
        for index in 0..self.dirs.len() {
            let reports = gpu::on_switch(&self.switch_at(index)?.client)?.into_iter();
            gpus.extend(reports.map(|it| (index, GpuSummary::new(&self.plan, it))));
        }
        let linked = Some(gpus);
        Ok(Self { linked, ..self })
    }

    /// The ports that `name` stands for, in a fabric from [`Self::cnuaslink`].
    pub fn link_ports(&self, name: &PortName) -> Result<Vec<LinkPort>> {
        let mut rows = Vec::new();
        for target in self.targets(name)? {
            for report in target.ports()? {
                let place = (target.switch.index, Some(report.port));
                let mut gpus = self.linked.iter().flatten();
                let gpu = gpus.find(|(switch, gpu)| (*switch, gpu.report.link.link_port) == place);
                rows.push(LinkPort {
                    switch: target.switch.name().cloned(),
                    port: report.port,
                    guest: gpu.and_then(|it| it.1.guest.clone()),
                    index: gpu.and_then(|it| it.1.index),
                    gpu_id: gpu.map(|it| it.1.report.gpu_id),
                    link: report.link,
                    settings: LinkSettings {
                        shaping: report.settings.shaping,
                        fault: report.settings.fault,
                    },
                    counters: report.counters,
                });
            }
        }
        Ok(rows)
    }

    pub(super) fn select_link(
        &self,
        name: &PortName,
        gpus: &[LinkedGpu],
    ) -> anyhow::Result<PortSelection> {
        self.plan.select_link(name, self.picked, |guest| {
            let own = gpus
                .iter()
                .filter(|it| it.1.guest.as_ref() == Some(&guest.name));
            own.map(|it| it.1.report.link.link_port).collect()
        })
    }

    /// The switches that `all` covers. For CnuasLink those are the racks that have GPUs, or will
    /// have them once their guests are up.
    pub(super) fn switches_in_use(&self) -> impl Iterator<Item = usize> {
        (0..self.dirs.len()).filter(|&index| {
            let is_planned = |it: &GuestPlan| it.gpus.count > 0 && it.gpu_switch() == index;
            self.linked.as_ref().is_none_or(|gpus| {
                gpus.iter().any(|it| it.0 == index) || self.plan.guests.iter().any(is_planned)
            })
        })
    }
}
