// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Labs and guests as listings show them.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use cnuas_lab_file::adapter::AdapterPlan;
use serde::Serialize;

use crate::{Accel, Guest, GuestState, Lab, LabState, Name, Plan};

/// A lab at one moment.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LabSummary {
    /// The lab's name.
    pub name: String,
    /// The lab's state.
    pub state: LabState,
    /// How many guests the lab has.
    pub guests: usize,
    /// How many of them are up.
    pub guests_up: usize,
    /// How QEMU runs the guests, once that is decided.
    pub accel: Option<Accel>,
    /// The lab's folder.
    pub folder: PathBuf,
    /// The process of the daemon that runs the switches.
    pub switch_pid: Option<i32>,
}

/// A guest at one moment. `port`, `address`, `mac` and `switch` are those of its first adapter.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GuestSummary {
    /// The guest's name.
    pub name: Name,
    /// The guest's state.
    pub state: GuestState,
    /// The switch port.
    pub port: u8,
    /// The IPv4 address.
    pub address: Ipv4Addr,
    /// The permanent MAC address.
    pub mac: String,
    /// QEMU's process.
    pub pid: Option<i32>,
    /// The switch.
    pub switch: Option<Name>,
    /// All adapters, from `cnuas0` on.
    pub adapters: Vec<AdapterSummary>,
}

/// One of a guest's adapters.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AdapterSummary {
    /// The name of the RDMA device, such as `cnuas1`.
    pub device: String,
    /// The switch that the adapter is plugged into.
    pub switch: Option<Name>,
    /// The port of that switch.
    pub port: u8,
    /// The IPv4 address.
    pub address: Ipv4Addr,
    /// The IPv6 address.
    pub address6: Ipv6Addr,
    /// The permanent MAC address.
    pub mac: String,
    /// The node and port GUID.
    pub guid: String,
}

impl AdapterSummary {
    /// Describes one of the adapters of `plan`.
    pub fn of(plan: &Plan, adapter: AdapterPlan) -> Self {
        let switch = plan.switches.get(adapter.port.switch);
        Self {
            device: adapter.device(),
            switch: switch.map(|it| it.name.clone()),
            port: adapter.port.port,
            address: adapter.address(),
            address6: adapter.address6(),
            mac: adapter.mac().to_string(),
            guid: adapter.guid().to_string(),
        }
    }
}

impl Lab {
    /// The lab's state, and how many of its guests are up.
    pub fn summary(&self) -> LabSummary {
        let guests = self.guests();
        let up = guests.iter().filter(|it| it.state() == GuestState::Up);
        LabSummary {
            name: self.name().to_string(),
            state: self.state(),
            guests: guests.len(),
            guests_up: up.count(),
            accel: self.settings().ok().map(|settings| settings.accel),
            folder: self.folder().to_owned(),
            switch_pid: self.daemon().running().map(|daemon| daemon.pid()),
        }
    }

    /// The state and the adapters of each guest.
    pub fn guest_summaries(&self) -> Vec<GuestSummary> {
        let plan = self.plan().unwrap_or_default();
        let adapter_summary = |adapter| AdapterSummary::of(&plan, adapter);
        let guest_summary = |guest: &Guest| {
            let adapters: Vec<_> = guest.plan().adapters().map(adapter_summary).collect();
            let first = adapters.first()?.clone();
            Some(GuestSummary {
                name: guest.name().clone(),
                state: guest.state(),
                port: first.port,
                address: first.address,
                mac: first.mac,
                pid: guest.qemu().running().map(|qemu| qemu.pid()),
                switch: first.switch,
                adapters,
            })
        };
        self.guests().iter().filter_map(guest_summary).collect()
    }
}
