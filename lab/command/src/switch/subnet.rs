// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's subnet: the forwarding tables, the built-in manager and its partitions.

use anyhow::Result;
use clap::Args;
use cnuas_lab::{Fabric, Hop, Switch};
use cnuas_switch_settings::{ManagerChange, PartitionChange, PartitionKey};
use serde::Serialize;

use crate::listing::{self, list, warn, word};

pub(super) fn tables(switch: &Switch, json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        lid: u16,
        multicast: bool,
        /// The ports as InfiniBand's tools number them, with 0 for the switch itself.
        ib_ports: Vec<u8>,
        /// The same ports as `cnuas switch` numbers them.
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
    let tables = switch.forwarding_tables()?;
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
    listing::print(json, &rows, headings, |row| {
        let towards = row.ib_ports.iter().map(|it| match it.checked_sub(1) {
            Some(port) => switch.plugged_in(port),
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

pub(super) fn path(hops: &[Hop], json: bool) -> Result<()> {
    listing::print(json, hops, ["SWITCH", "IN", "OUT", "TOWARDS"], |it| {
        [
            word(&it.switch),
            word(it.in_port),
            word(it.out_port),
            word(&it.towards),
        ]
    })
}

#[derive(Args, Default, PartialEq)]
pub struct ManagerOptions {
    /// Start the subnet manager
    #[arg(long, conflicts_with = "off")]
    on: bool,
    /// Stop the subnet manager; the subnet stays as it is
    #[arg(long)]
    off: bool,
    /// From 0 to 15; the manager with the highest is master
    #[arg(long, value_name = "N")]
    priority: Option<u8>,
    /// Sweep the subnet now
    #[arg(long, conflicts_with = "off")]
    sweep: bool,
}

pub(super) fn manager(switch: &Switch, options: &ManagerOptions, json: bool) -> Result<()> {
    if *options == ManagerOptions::default() {
        let manager = switch.manager()?;
        let headings = [
            "STATE",
            "PRIORITY",
            "MASTER LID",
            "SWEEPS",
            "SWITCHES",
            "ADAPTERS",
        ];
        return listing::print(json, &[manager], headings, |it| {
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
    let changed = switch.change_manager(ManagerChange {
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
    #[arg(value_parser = PartitionKey::parse_unambiguous)]
    pkey: Option<PartitionKey>,
    /// The guests, adapters or port GUIDs that may talk to any member; or none
    #[arg(long, value_name = "A,B", requires = "pkey")]
    full: Option<String>,
    /// The members that may talk only to full members; or none
    #[arg(long, value_name = "A,B", requires = "pkey")]
    limited: Option<String>,
    /// Remove the partition, before other options apply
    #[arg(long, requires = "pkey")]
    clear: bool,
}

pub(super) fn partition(fabric: &Fabric, options: &PartitionOptions, json: bool) -> Result<()> {
    let read = |text: &Option<String>| text.as_ref().map(|it| fabric.parse_members(it)).transpose();
    let (full, limited, clear) = (read(&options.full)?, read(&options.limited)?, options.clear);
    let is_change = full.is_some() || limited.is_some() || clear;
    if let Some(pkey) = options.pkey.filter(|_| is_change) {
        warn(
            &fabric
                .change_partition(PartitionChange {
                    pkey,
                    clear,
                    full,
                    limited,
                })?
                .notes,
        );
        return Ok(());
    }
    let mut partitions = fabric.partitions()?;
    partitions.retain(|it| options.pkey.is_none_or(|pkey| it.pkey == pkey));
    listing::print(json, &partitions, ["PKEY", "FULL", "LIMITED"], |row| {
        [word(row.pkey), list(&row.full), list(&row.limited)]
    })
}
