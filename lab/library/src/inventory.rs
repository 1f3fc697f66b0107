// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `system inventory` and `system versions`: what the labs are made of.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use cnuas_management_protocol::{Inventory, Layer, PortState};
use fs_err as fs;
use serde::Serialize;

use crate::lab::{self, Lab};
use crate::lab_file;
use crate::listing::{self, word};
use crate::manifest::{Manifest, Program};
use crate::names::LabName;
use crate::plan::Seat;

/// Each switch of the chosen labs that answers, with its index.
fn switches(only: Option<&LabName>) -> Result<Vec<(Lab, usize, Inventory)>> {
    let mut found = Vec::new();
    for lab in Lab::chosen(only)? {
        if lab.state() == lab::State::Starting {
            continue;
        }
        for (index, name) in lab.switch_names().iter().enumerate() {
            match lab.switch(index).inventory() {
                Ok(inventory) => found.push((lab.clone(), index, inventory)),
                Err(error) => listing::note(format_args!("Lab {}, {name}: {error}.", lab.name())),
            }
        }
    }
    Ok(found)
}

#[derive(Clone, Default, Serialize)]
struct Part {
    lab: String,
    kind: &'static str,
    name: Option<String>,
    switch: String,
    port: Option<u8>,
    guid: String,
    mac: Option<String>,
    layer: Option<Layer>,
    state: Option<PortState>,
    lid: Option<u16>,
    queue_pairs: Option<usize>,
    objects: Option<BTreeMap<String, usize>>,
}

pub fn parts(only: Option<&LabName>, json: bool) -> Result<()> {
    let mut parts = Vec::new();
    for (lab, index, inventory) in switches(only)? {
        let plan = lab.settings()?.plan;
        let switch = Part {
            lab: lab.name().to_string(),
            kind: "switch",
            name: Some(inventory.name.clone()),
            switch: inventory.name,
            guid: inventory.guid,
            lid: lab.switch(index).lft()?.lid,
            ..Part::default()
        };
        parts.push(switch.clone());
        parts.extend(inventory.adapters.into_iter().map(|adapter| Part {
            kind: "adapter",
            name: plan.peer(Seat {
                switch: index,
                port: adapter.port,
            }),
            port: Some(adapter.port),
            guid: adapter.guid,
            mac: Some(adapter.mac),
            layer: Some(adapter.layer),
            state: Some(adapter.state),
            lid: adapter.lid,
            queue_pairs: Some(adapter.queue_pairs),
            objects: Some(adapter.objects),
            ..switch.clone()
        }));
    }
    let headings = [
        "LAB", "KIND", "NAME", "PORT", "GUID", "MAC", "LAYER", "STATE", "LID", "QPS",
    ];
    listing::print(json, &parts, headings, |part| {
        [
            word(&part.lab),
            word(part.kind),
            word(&part.name),
            word(part.port.map(|port| format!("{}:{port}", part.switch))),
            word(&part.guid),
            word(&part.mac),
            word(part.layer),
            word(part.state),
            word(part.lid),
            word(part.queue_pairs),
        ]
    })
}

#[derive(Serialize)]
struct Version {
    part: String,
    /// None if the part is missing, or does not say.
    version: Option<String>,
}

pub fn versions(only: Option<&LabName>, json: bool) -> Result<()> {
    let manifest = Manifest::load()?;
    let installed = [
        ("cnuas", Some(env!("CARGO_PKG_VERSION").to_owned())),
        ("lab file format", Some(lab_file::FORMAT.to_string())),
        ("cnuas-vswitchd", program_version(&manifest.switch)),
        ("QEMU", program_version(&manifest.qemu)),
        ("guest kernel", kernel_version(&manifest.kernel)),
    ];
    let installed = installed.map(|(part, version)| (part.to_owned(), version));
    // A lab may have been started by another release.
    let running = switches(only)?.into_iter().map(|(lab, _, switch)| {
        (
            format!("lab {}, {}", lab.name(), switch.name),
            Some(switch.version),
        )
    });
    let rows = installed.into_iter().chain(running);
    let rows: Vec<_> = rows
        .map(|(part, version)| Version { part, version })
        .collect();
    listing::print(json, &rows, ["PART", "VERSION"], |row| {
        [word(&row.part), word(&row.version)]
    })
}

fn program_version(program: &Program) -> Option<String> {
    let output = program.command().arg("--version").output().ok()?;
    first_number(&output.stdout)
}

/// The x86 boot protocol puts a pointer to the version's text at 0x20e, counted from 0x200.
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
