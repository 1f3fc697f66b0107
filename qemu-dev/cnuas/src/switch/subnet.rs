// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's subnet: the forwarding tables, the built-in manager and its partitions.

use std::collections::BTreeSet;

use anyhow::{ensure, Context, Result};
use clap::Args;
use cnuas_settings::{Partition, PartitionKey, Text};
use cnuas_wire::Guid;
use serde::Serialize;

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
pub struct ManagerChange {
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

pub(super) fn manager(switch: &Switch, change: &ManagerChange) -> Result<()> {
    let manager = switch.client.manager()?;
    if *change == ManagerChange::default() {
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
    let mut settings = manager.settings.clone();
    settings.enabled = change.on || settings.enabled && !change.off;
    settings.priority = change.priority.unwrap_or(settings.priority);
    settings.check()?;
    ensure!(
        settings.enabled || !change.sweep,
        "the manager is off; add --on"
    );
    if settings != manager.settings {
        switch.client.configure_manager(&settings)?;
    }
    if change.sweep {
        switch.client.sweep()?;
    }
    Ok(())
}

#[derive(Args)]
pub struct PartitionChange {
    /// The partition's number, like 0x10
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

type Members = BTreeSet<Text<Guid>>;

pub(super) fn partition(fabric: &Fabric, change: &PartitionChange) -> Result<()> {
    let read = |text: &Option<String>| text.as_ref().map(|text| members(fabric, text)).transpose();
    let (full, limited) = (read(&change.full)?, read(&change.limited)?);
    let has_members = full.is_some() || limited.is_some();
    let mut partitions = fabric
        .switch(fabric.chosen)?
        .client
        .manager()?
        .settings
        .partitions;
    let Some(pkey) = change.pkey.filter(|_| has_members || change.clear) else {
        partitions.retain(|it| change.pkey.is_none_or(|pkey| it.pkey == pkey));
        return show(fabric, &partitions);
    };

    partitions.retain(|it| it.pkey != pkey || !change.clear);
    if has_members && partitions.iter().all(|it| it.pkey != pkey) {
        partitions.push(Partition {
            pkey,
            full: Members::new(),
            limited: Members::new(),
        });
    }
    if let Some(it) = partitions.iter_mut().find(|it| it.pkey == pkey) {
        // A member that is named as one kind stops being the other.
        let keep =
            |old: &Members, other: &Option<Members>| old - &other.clone().unwrap_or_default();
        it.full = full.clone().unwrap_or(keep(&it.full, &limited));
        it.limited = limited.unwrap_or(keep(&it.limited, &full));
    }
    // Any of the lab's managers may become master, so all must agree.
    for index in 0..fabric.dirs.len() {
        let client = fabric.switch(index)?.client;
        let mut settings = client.manager()?.settings;
        settings.partitions.clone_from(&partitions);
        settings.check()?;
        client.configure_manager(&settings)?;
    }
    Ok(())
}

fn members(fabric: &Fabric, text: &str) -> Result<Members> {
    let words = text.split(',').map(str::trim);
    let words = words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("none"));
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
