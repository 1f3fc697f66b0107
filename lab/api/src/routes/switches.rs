// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab's switches, and InfiniBand's subnet.

use std::str::FromStr;

use cnuas_lab::{Fabric, Hop, NamedPartition, OnSwitch, PortName};
use cnuas_management_protocol::{FdbEntry, ForwardingTables, ManagerReport, Route, Status};
use cnuas_switch_settings::{Changed, Invalid, ManagerChange, PartitionChange, PartitionKey, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::extract::{At, Body, LabPath, Query, SwitchPath, Target};
use crate::router::{operations, Answer, Routes};
use crate::server::Server;

pub fn routes() -> Routes {
    let switches = operations! { "Switches":
        /// Show a switch's problems and captures.
        get "/labs/{lab}/switches/{switch}" get_switch ["system health"];
        /// List the Ethernet addresses that a switch has learned.
        get "/labs/{lab}/switches/{switch}/fdb" list_fdb ["switch fdb"];
        /// List a switch's IP routes, in a routed fabric.
        get "/labs/{lab}/switches/{switch}/routes" list_routes ["switch routes"];
    };
    switches.merge(operations! { "InfiniBand":
        /// Show a switch's forwarding tables.
        /// InfiniBand numbers the switch itself 0, and port N as N + 1.
        get "/labs/{lab}/switches/{switch}/lft" get_forwarding_tables ["switch lft"];
        /// List every switch's subnet manager.
        get "/labs/{lab}/managers" list_managers ["switch manager"];
        /// Change a switch's subnet manager.
        patch "/labs/{lab}/switches/{switch}/manager" change_manager ["switch manager"];
        /// List the switches that packets cross from one adapter to another.
        get "/labs/{lab}/path" find_path ["switch path"];
        /// List the partitions.
        get "/labs/{lab}/partitions" list_partitions ["switch partition"];
        /// Set the members of a partition, and make it if need be.
        /// A list that is left out stays as it is.
        patch "/labs/{lab}/partitions/{pkey}" change_partition ["switch partition"];
        /// Remove a partition.
        delete "/labs/{lab}/partitions/{pkey}" remove_partition ["switch partition"];
    })
}

async fn get_switch(at: At<SwitchPath>) -> Answer<Status> {
    at.json(|fabric| fabric.switch()?.status()).await
}

async fn list_fdb(at: At<SwitchPath>) -> Answer<Vec<FdbEntry>> {
    at.json(|fabric| fabric.switch()?.fdb()).await
}

async fn list_routes(at: At<SwitchPath>) -> Answer<Vec<Route>> {
    at.json(|fabric| fabric.switch()?.routes()).await
}

async fn get_forwarding_tables(at: At<SwitchPath>) -> Answer<ForwardingTables> {
    at.json(|fabric| fabric.switch()?.forwarding_tables()).await
}

async fn list_managers(at: At<LabPath>) -> Answer<Vec<OnSwitch<ManagerReport>>> {
    at.json(|lab| lab.fabric()?.managers()).await
}

/// The values to set. Those that are left out stay as they are.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ManagerChange")]
struct ManagerValues {
    /// Whether the manager runs. The subnet stays as it is when the manager stops.
    enabled: Option<bool>,
    /// The manager with the highest is master.
    #[schemars(range(max = 15))]
    priority: Option<u8>,
    /// Sweep the subnet now.
    #[serde(default)]
    sweep: bool,
}

async fn change_manager(at: At<SwitchPath>, Body(values): Body<ManagerValues>) -> Answer<Changed> {
    let ManagerValues {
        enabled,
        priority,
        sweep,
    } = values;
    at.json(move |fabric| {
        fabric.switch()?.change_manager(ManagerChange {
            enabled,
            priority,
            sweep,
            partition: None,
        })
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PathEnds {
    /// The sender, like `vm-a` or `vm-a:1`.
    #[schemars(example = &"vm-a")]
    from: Text<PortName>,
    /// The receiver.
    #[schemars(example = &"vm-b")]
    to: Text<PortName>,
}

async fn find_path(at: At<LabPath>, Query(ends): Query<PathEnds>) -> Answer<Vec<Hop>> {
    at.json(move |lab| lab.fabric()?.path(&ends.from.0, &ends.to.0))
        .await
}

async fn list_partitions(at: At<LabPath>) -> Answer<Vec<NamedPartition>> {
    at.json(|lab| lab.fabric()?.partitions()).await
}

struct TypedKey(PartitionKey);

impl FromStr for TypedKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        PartitionKey::parse_unambiguous(text).map(Self)
    }
}

#[derive(Deserialize, JsonSchema)]
struct PartitionPath {
    #[serde(flatten)]
    lab: LabPath,
    /// The partition's number.
    #[schemars(example = &"0x10")]
    pkey: Text<TypedKey>,
}

impl Target for PartitionPath {
    type Found = (Fabric, PartitionKey);

    fn find(self, server: &Server) -> Result<Self::Found> {
        Ok((self.lab.find(server)?.fabric()?, self.pkey.0 .0))
    }
}

/// Each member is a guest, an adapter such as `vm-a:1`, or a port GUID.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = serde_json::json!({ "full": ["vm-a"], "limited": ["vm-b"] }))]
struct PartitionMembers {
    /// The members that may talk to any member.
    full: Option<Vec<String>>,
    /// The members that may talk only to full members.
    limited: Option<Vec<String>>,
}

async fn change_partition(
    at: At<PartitionPath>,
    Body(members): Body<PartitionMembers>,
) -> Answer<Changed> {
    at.json(|(fabric, pkey)| {
        let read = |names: Option<Vec<String>>| {
            names
                .map(|it| fabric.parse_members(&it.join(",")))
                .transpose()
        };
        fabric.change_partition(PartitionChange {
            pkey,
            clear: false,
            full: read(members.full)?,
            limited: read(members.limited)?,
        })
    })
    .await
}

async fn remove_partition(at: At<PartitionPath>) -> Answer<Changed> {
    at.json(|(fabric, pkey)| {
        fabric.change_partition(PartitionChange {
            pkey,
            clear: true,
            full: None,
            limited: None,
        })
    })
    .await
}
