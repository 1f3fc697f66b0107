// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab file's plan, as `lab check` shows it.

#![expect(missing_docs, reason = "the fields are the keys of `docs/lab-file.md`")]

use std::net::Ipv4Addr;
use std::path::PathBuf;

use cnuas_lab_file::gpu::GpuPlatform;
use cnuas_scenario::{Forwarding, Pattern, Workload};
use cnuas_switch_settings::{GroupChange, ManagerSettings, Period};
use serde::Serialize;
use serde_json::{json, Map, Value};

use crate::{AdapterSummary, GuestInjection, Name, Plan};

/// A plan as listings show it. Scripts depend on these fields.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PlanReport {
    pub root: String,
    pub kernel: String,
    pub share: Option<PathBuf>,
    pub packages: Vec<String>,
    pub check: bool,
    pub switches: Vec<SwitchPlanReport>,
    pub uplinks: Vec<[String; 2]>,
    pub forwarding: Forwarding,
    pub guests: Vec<GuestPlanReport>,
    pub hosts: Vec<HostPlanReport>,
    pub workloads: Vec<WorkloadPlanReport>,
    pub events: Vec<EventPlanReport>,
    pub injections: Vec<GuestInjection>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SwitchPlanReport {
    pub name: Name,
    pub manager: ManagerSettings,
    /// The groups of settings that each port is given, by name.
    pub ports: Vec<Map<String, Value>>,
    /// The same for the CnuasLink switch beside it.
    pub cnuaslink_ports: Vec<Map<String, Value>>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GuestPlanReport {
    pub name: Name,
    pub cpus: u8,
    pub memory_mib: u64,
    pub adapters: Vec<AdapterSummary>,
    pub gpus: u8,
    pub gpu_memory_mib: u64,
    pub gpu_compat: Vec<GpuPlatform>,
    pub startup: Vec<Vec<String>>,
}

/// One adapter of a simulated host.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HostPlanReport {
    pub name: String,
    pub port: String,
    pub address: Ipv4Addr,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct WorkloadPlanReport {
    pub name: String,
    pub pattern: Pattern,
    pub flows: u64,
    pub mean_bytes: u64,
    pub start: Period,
    pub duration: Option<Period>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct EventPlanReport {
    pub at: Period,
    pub ports: Vec<String>,
    pub set: GroupChange,
}

impl PlanReport {
    /// Describes `plan`.
    pub fn of(plan: &Plan) -> Self {
        let switches = plan.switches.iter().map(|switch| SwitchPlanReport {
            name: switch.name.clone(),
            manager: switch.manager.clone(),
            ports: switch.ports.iter().map(given_groups).collect(),
            cnuaslink_ports: switch.link_ports.iter().map(given_groups).collect(),
        });
        let guests = plan.guests.iter().map(|guest| GuestPlanReport {
            name: guest.name.clone(),
            cpus: guest.cpus,
            memory_mib: guest.memory_mib,
            adapters: guest
                .adapters()
                .map(|it| AdapterSummary::of(plan, it))
                .collect(),
            gpus: guest.gpus.count,
            gpu_memory_mib: guest.gpus.memory_mib,
            gpu_compat: guest.gpus.platforms().collect(),
            startup: guest.startup.iter().map(|it| it.words().to_vec()).collect(),
        });
        let (scenario, uplinks) = (&plan.scenario, plan.uplinks.iter());
        let hosts = scenario
            .topology
            .endpoints
            .iter()
            .filter(|it| !it.is_guest)
            .map(|it| HostPlanReport {
                name: it.name.clone(),
                port: plan.spell(it.port),
                address: it.addresses.ipv4,
            });
        let events = scenario.changes.iter().map(|it| EventPlanReport {
            at: it.at,
            ports: it.ports.iter().map(|&port| plan.spell(port)).collect(),
            set: it.set.clone(),
        });
        Self {
            root: plan.root.to_string(),
            kernel: plan.kernel.to_string(),
            share: plan.share.clone(),
            packages: plan.packages.clone(),
            check: plan.check,
            switches: switches.collect(),
            uplinks: uplinks
                .map(|ends| ends.map(|end| plan.spell(end)))
                .collect(),
            forwarding: scenario.topology.forwarding,
            guests: guests.collect(),
            hosts: hosts.collect(),
            workloads: scenario.workloads.iter().map(workload_report).collect(),
            events: events.collect(),
            injections: GuestInjection::planned(plan),
            warnings: plan.warnings.clone(),
        }
    }
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "both are within limits"
)]
fn workload_report(workload: &Workload) -> WorkloadPlanReport {
    WorkloadPlanReport {
        name: workload.name.clone(),
        pattern: workload.pattern,
        flows: workload.flow_count().round() as u64,
        mean_bytes: workload.sizes.mean().round() as u64,
        start: workload.start,
        duration: workload.duration,
    }
}

fn given_groups(settings: impl Serialize) -> Map<String, Value> {
    let mut groups = json!(settings).as_object().cloned().unwrap_or_default();
    groups.retain(|_, group| !group.is_null());
    groups
}
