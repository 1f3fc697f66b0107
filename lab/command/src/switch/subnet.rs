// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's subnet: the forwarding tables, the built-in manager and its partitions.

use anyhow::{ensure, Context, Result};
use clap::Args;
use cnuas_management_protocol::Layer;
use cnuas_switch_settings::{is_none, ManagerChange, Members, Partition, PartitionChange};
use cnuas_switch_settings::{PartitionKey, Text};
use cnuas_wire::Guid;
use fs_err::File;
use rustix::fs::{flock, FlockOperation};
use serde::Serialize;

use super::settings::warn;
use super::{Fabric, Switch};
use crate::listing::{self, list, word};

pub(super) fn tables(switch: &Switch) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        lid: u16,
        multicast: bool,
        /// As InfiniBand's tools number them, with 0 for the switch itself.
        ib_ports: Vec<u8>,
        /// As this command does.
        ports: Vec<u8>,
    }
    let row = |lid, multicast, ib_ports: Vec<u8>| {
        let ports = ib_ports.iter().filter_map(|it| it.checked_sub(1)).collect();
        Row {
            lid,
            multicast,
            ib_ports,
            ports,
        }
    };
    let tables = switch.client.lft()?;
    let linear = tables
        .linear
        .into_iter()
        .map(|it| row(it.lid, false, vec![it.ib_port]));
    let groups = tables
        .multicast
        .into_iter()
        .map(|it| row(it.lid, true, it.ib_ports));
    let rows: Vec<_> = linear.chain(groups).collect();
    let headings = ["LID", "PORTS", "IB PORTS", "TOWARDS"];
    listing::print(switch.fabric.json, &rows, headings, |row| {
        let towards = row.ib_ports.iter().map(|it| match it.checked_sub(1) {
            Some(port) => switch.peer(port),
            None => Some("this switch".into()),
        });
        let lid = if row.multicast {
            format!("{:#06x}", row.lid)
        } else {
            word(row.lid)
        };
        [lid, list(&row.ports), list(&row.ib_ports), list(towards)]
    })
}

#[derive(Args, Default, PartialEq)]
pub struct ManagerOptions {
    /// Start it
    #[arg(long, conflicts_with = "off")]
    on: bool,
    /// Stop it; the subnet stays as it is
    #[arg(long)]
    off: bool,
    /// From 0 to 15; the manager with the highest is master
    #[arg(long, value_name = "N")]
    priority: Option<u8>,
    /// Make it sweep the subnet now
    #[arg(long, conflicts_with = "off")]
    sweep: bool,
}

pub(super) fn manager(switch: &Switch, options: &ManagerOptions) -> Result<()> {
    if *options == ManagerOptions::default() {
        let manager = switch.client.manager()?;
        let headings = [
            "STATE",
            "PRIORITY",
            "MASTER LID",
            "SWEEPS",
            "SWITCHES",
            "ADAPTERS",
        ];
        return listing::print(switch.fabric.json, &[manager], headings, |it| {
            [
                word(it.state),
                word(it.settings.priority),
                word(it.master_lid),
                word(it.sweeps),
                word(it.switches),
                word(it.adapters),
            ]
        });
    }
    let changed = switch.client.change_manager(ManagerChange {
        enabled: (options.on || options.off).then_some(options.on),
        priority: options.priority,
        partition: None,
        sweep: options.sweep,
    })?;
    warn(&changed.notes);
    Ok(())
}

#[derive(Args)]
pub struct PartitionOptions {
    /// The partition's number, like 0x10
    #[arg(value_parser = partition_key)]
    pkey: Option<PartitionKey>,
    /// The guests, or port GUIDs, that may talk to any member; or none
    #[arg(long, value_name = "A,B", requires = "pkey")]
    full: Option<String>,
    /// Those that may talk only to full members; or none
    #[arg(long, value_name = "A,B", requires = "pkey")]
    limited: Option<String>,
    /// Remove the partition, before other options apply
    #[arg(long, requires = "pkey")]
    clear: bool,
}

/// Refuses a P_Key that looks like hexadecimal without its `0x`, as in the name `ib0.8001`.
fn partition_key(text: &str) -> Result<PartitionKey> {
    let digits = text.trim();
    let is_ambiguous = digits.len() == 4
        && digits.starts_with(['0', '8', '9'])
        && digits.bytes().all(|byte| byte.is_ascii_digit());
    ensure!(
        !is_ambiguous,
        "{text:?} could be decimal or hexadecimal; write it in hexadecimal, like 0x{digits}"
    );
    Ok(text.parse()?)
}

pub(super) fn partition(fabric: &Fabric, options: &PartitionOptions) -> Result<()> {
    let read = |text: &Option<String>| text.as_ref().map(|text| members(fabric, text)).transpose();
    let (full, limited) = (read(&options.full)?, read(&options.limited)?);
    let is_change = full.is_some() || limited.is_some() || options.clear;
    let Some(pkey) = options.pkey.filter(|_| is_change) else {
        let manager = fabric.switch(fabric.chosen)?.client.manager()?;
        let mut partitions = manager.settings.partitions;
        partitions.retain(|it| options.pkey.is_none_or(|pkey| it.pkey == pkey));
        return show(fabric, &partitions);
    };
    let named: Members = full.iter().chain(&limited).flatten().copied().collect();
    let change = ManagerChange {
        partition: Some(PartitionChange {
            pkey,
            clear: options.clear,
            full,
            limited,
        }),
        ..ManagerChange::default()
    };

    // Any of the lab's managers may become master, so all must get all changes in the same order.
    let _lock = (fabric.dirs.len() > 1)
        .then(|| lock_partitions(fabric))
        .transpose()?;
    let mut notes = Vec::new();
    for index in 0..fabric.dirs.len() {
        notes.push(
            fabric
                .switch(index)?
                .client
                .change_manager(change.clone())?
                .notes,
        );
    }
    match notes.first() {
        Some(first) if notes.iter().all(|it| !it.is_empty()) => warn(first),
        _ => warn(&members_on_ethernet(fabric, &named)?),
    }
    Ok(())
}

/// Waits until no other command is changing the lab's partitions. The result holds the lock.
fn lock_partitions(fabric: &Fabric) -> Result<File> {
    let file = File::create(fabric.switch(0)?.dir.path().join("partitions.lock"))?;
    flock(&file, FlockOperation::LockExclusive).context("cannot lock the partitions")?;
    Ok(file)
}

/// A sentence for each guest among `members` whose port knows no partitions.
fn members_on_ethernet(fabric: &Fabric, members: &Members) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let guests = fabric.plan.guests.iter();
    for guest in guests.filter(|guest| members.contains(&Text(guest.vm.guid()))) {
        let ports = fabric
            .switch(guest.seat.switch)?
            .ports(Some(guest.seat.port))?;
        if ports.iter().any(|port| port.layer == Layer::Ethernet) {
            let name = &guest.name;
            notes.push(format!(
                "{name} is on Ethernet, where partitions have no effect"
            ));
        }
    }
    Ok(notes)
}

fn members(fabric: &Fabric, text: &str) -> Result<Members> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace());
    let words = words.filter(|word| !word.is_empty());
    // A guest may be called "off" or "null".
    let is_guest = |word: &str| {
        word.parse()
            .is_ok_and(|name| fabric.plan.guest(&name).is_ok())
    };
    let words = words.filter(|word| !is_none(word) || is_guest(word));
    let guid = |word: &str| match word.parse() {
        Ok(name) => Ok(fabric.plan.guest(&name)?.vm.guid()),
        Err(_) => word
            .parse()
            .ok()
            .with_context(|| format!("{word:?} is neither a guest nor a GUID")),
    };
    words.map(|word| guid(word).map(Text)).collect()
}

fn show(fabric: &Fabric, partitions: &[Partition]) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        pkey: PartitionKey,
        full: Vec<String>,
        limited: Vec<String>,
    }
    let name = |&Text(guid): &Text<Guid>| {
        let guest = fabric.plan.guests.iter().find(|it| it.vm.guid() == guid);
        guest.map_or(guid.to_string(), |guest| guest.name.to_string())
    };
    let row = |it: &Partition| Row {
        pkey: it.pkey,
        full: it.full.iter().map(name).collect(),
        limited: it.limited.iter().map(name).collect(),
    };
    let rows: Vec<_> = partitions.iter().map(row).collect();
    listing::print(fabric.json, &rows, ["PKEY", "FULL", "LIMITED"], |row| {
        [word(row.pkey), list(&row.full), list(&row.limited)]
    })
}
