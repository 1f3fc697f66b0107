// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the labs are made of, and the release of each part.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use cnuas_lab_file::lab_file;
use cnuas_management_protocol::{Inventory, Layer, PortState};
use fs_err as fs;
use serde::Serialize;

use crate::manifest::{Manifest, Program};
use crate::{gpu, GpuSummary, Host, Lab, LabName, LabState};
use crate::{Progress, ProgressSink, Result, SwitchPort};

/// What an [`InventoryItem`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum PartKind {
    /// A switch.
    #[default]
    Switch,
    /// A built-in adapter.
    Adapter,
    /// A GPU.
    Gpu,
}

/// A switch, an adapter or a GPU. The fields that its kind does not have are `None`.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct InventoryItem {
    /// The lab's name.
    pub lab: String,
    /// Whether this is a switch, an adapter or a GPU.
    pub kind: PartKind,
    /// The name of the switch, or of the device's guest. A device for a user's own VM has none.
    pub name: Option<String>,
    /// The device's name in its guest, such as `cnuas1` or `cnuasgpu0`.
    pub device: Option<String>,
    /// The name of the switch, or of the switch that holds the device.
    pub switch: String,
    /// The port that holds the adapter.
    pub port: Option<u8>,
    /// The node GUID.
    pub guid: Option<String>,
    /// The adapter's node description. The guest chooses it, so it may hold any character.
    pub description: Option<String>,
    /// The adapter's permanent MAC address.
    pub mac: Option<String>,
    /// The adapter's link layer.
    pub layer: Option<Layer>,
    /// The state of the adapter's port.
    pub state: Option<PortState>,
    /// The LID, once a subnet manager has assigned one.
    pub lid: Option<u16>,
    /// How many queue pairs the adapter has.
    pub queue_pairs: Option<usize>,
    /// How many objects of each other kind the adapter has.
    pub objects: Option<BTreeMap<String, usize>>,
    /// The GPU's number.
    pub gpu_id: Option<u32>,
    /// The size of the GPU's memory.
    pub memory_bytes: Option<u64>,
    /// The name for a table: like `name`, but `vm-a:1` if the guest has several adapters, and
    /// `vm-a:cnuasgpu0` for a GPU.
    #[serde(skip)]
    pub label: Option<String>,
}

/// The release of one part.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PartVersion {
    /// The part, such as `QEMU`.
    pub part: String,
    /// `None` if the part is missing, or does not tell its release.
    pub version: Option<String>,
}

impl Host {
    /// The switches, adapters and GPUs of the lab `only`, or of all labs if that is `None`. A switch
    /// that does not answer is left out, with a note to `progress`.
    pub fn inventory(
        &self,
        only: Option<&LabName>,
        progress: ProgressSink,
    ) -> Result<Vec<InventoryItem>> {
        let mut items = Vec::new();
        for (lab, index, inventory) in self.ask_switches(only, progress)? {
            let plan = lab.plan()?;
            let switch = InventoryItem {
                lab: lab.name().to_string(),
                name: Some(inventory.name.clone()),
                label: Some(inventory.name.clone()),
                switch: inventory.name,
                guid: Some(inventory.guid),
                lid: lab.switch(index).lft()?.lid,
                ..InventoryItem::default()
            };
            items.push(switch.clone());
            for adapter in inventory.adapters {
                let planned = plan.adapter_on(SwitchPort {
                    switch: index,
                    port: adapter.port,
                });
                items.push(InventoryItem {
                    kind: PartKind::Adapter,
                    name: planned.map(|(guest, _)| guest.name.to_string()),
                    device: planned.map(|(_, it)| it.device()),
                    label: planned.map(|(guest, it)| guest.spell(it)),
                    port: Some(adapter.port),
                    guid: Some(adapter.guid),
                    description: Some(adapter.description),
                    mac: Some(adapter.mac),
                    layer: Some(adapter.layer),
                    state: Some(adapter.state),
                    lid: adapter.lid,
                    queue_pairs: Some(adapter.queue_pairs),
                    objects: Some(adapter.objects),
                    ..switch.clone()
                });
            }
            for report in gpu::on_switch(&lab.switch(index))? {
                items.push(gpu_item(&switch, GpuSummary::new(&plan, report)));
            }
        }
        Ok(items)
    }

    /// The releases of the installed parts, and then of each running switch. A lab may have been
    /// started by another release.
    pub fn versions(
        &self,
        only: Option<&LabName>,
        progress: ProgressSink,
    ) -> Result<Vec<PartVersion>> {
        let manifest = Manifest::load(self)?;
        let installed = [
            ("cnuas", Some(env!("CARGO_PKG_VERSION").to_owned())),
            ("lab file format", Some(lab_file::FORMAT.to_string())),
            ("cnuas-vswitchd", program_version(&manifest.switch)),
            ("QEMU", program_version(&manifest.qemu)),
            ("guest kernel", kernel_version(&manifest.kernel)),
        ];
        let installed = installed.map(|(part, version)| (part.to_owned(), version));
        let running = self
            .ask_switches(only, progress)?
            .into_iter()
            .map(|(lab, _, switch)| {
                (
                    format!("lab {}, {}", lab.name(), switch.name),
                    Some(switch.version),
                )
            });
        let parts = installed.into_iter().chain(running);
        Ok(parts
            .map(|(part, version)| PartVersion { part, version })
            .collect())
    }

    /// The lab, the index and the inventory of each switch that answers.
    fn ask_switches(
        &self,
        only: Option<&LabName>,
        progress: ProgressSink,
    ) -> Result<Vec<(Lab, usize, Inventory)>> {
        let mut found = Vec::new();
        for lab in self.chosen_labs(only)? {
            if lab.state() == LabState::Starting {
                continue;
            }
            for (index, name) in lab.switch_names().iter().enumerate() {
                match lab.switch(index).inventory() {
                    Ok(inventory) => found.push((lab.clone(), index, inventory)),
                    Err(error) => progress(Progress::Note(format!(
                        "Lab {}, {name}: {error}.",
                        lab.name()
                    ))),
                }
            }
        }
        Ok(found)
    }
}

fn gpu_item(switch: &InventoryItem, gpu: GpuSummary) -> InventoryItem {
    let names = gpu.guest.as_ref().zip(gpu.device.as_ref());
    InventoryItem {
        lab: switch.lab.clone(),
        kind: PartKind::Gpu,
        label: names.map(|(guest, device)| format!("{guest}:{device}")),
        name: gpu.guest.map(|name| name.to_string()),
        device: gpu.device,
        switch: switch.switch.clone(),
        gpu_id: Some(gpu.report.gpu_id),
        memory_bytes: Some(gpu.report.memory_bytes),
        ..InventoryItem::default()
    }
}

fn program_version(program: &Program) -> Option<String> {
    let output = program.command().arg("--version").output().ok()?;
    first_number(&output.stdout)
}

/// Reads a bzImage's release. In the x86 boot protocol, the two bytes at 0x20e hold the offset of
/// the version string, less 0x200.
fn kernel_version(image: &Path) -> Option<String> {
    let mut setup = Vec::new();
    fs::File::open(image)
        .ok()?
        .take(1 << 17)
        .read_to_end(&mut setup)
        .ok()?;
    let pointer = u16::from_le_bytes(*setup.get(0x20e..)?.first_chunk()?);
    first_number(setup.get(0x200 + usize::from(pointer)..)?)
}

fn first_number(text: &[u8]) -> Option<String> {
    let mut words = text.split(u8::is_ascii_whitespace);
    let number = words.find(|word| word.first().is_some_and(u8::is_ascii_digit))?;
    String::from_utf8(number.to_vec()).ok()
}
