// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a plan's settings mean in virtual time.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{ensure, Result};
use cnuas_engine::{Engine, ManagedSwitch};
use cnuas_ib_subnet_manager::MAX_SUBNET_PORTS;
use cnuas_lab_file::plan::{switch_guid, Plan};
use cnuas_scenario::{Profile, Scenario, SwitchPort};
use cnuas_switch::{PortId, Switch, SwitchIdentity};
use cnuas_switch_settings::{DcqcnMode, GroupChange, ManagerSettings, Mode, PortSettings, Rate};
use cnuas_wire::Time;

/// Adds the switches with their settings and subnet managers, but no cables.
pub fn add_switches(
    engine: &mut Engine,
    plan: &Plan,
    profile: &Profile,
) -> Result<Vec<ManagedSwitch>> {
    check_subnet_sizes(plan)?;
    // The other managers stay off, because hundreds of standbys would only cost time.
    let (masters, mut switches) = (plan.masters(), Vec::new());
    let far_ends = BTreeMap::from_iter(
        plan.scenario
            .topology
            .cable_ends()
            .map(|[near, far]| (near, far)),
    );
    let rate = |port| plan.port(port)?.shaping?.rate;
    for (index, own) in plan.switches.iter().enumerate() {
        let identity = SwitchIdentity {
            guid: switch_guid(index),
            name: own.name.to_string(),
        };
        let mut switch = Switch::with_identity(own.ports.len().try_into()?, identity);
        switch.set_seed(plan.scenario.seed);
        switch.set_latency(Duration::try_from_secs_f64(
            profile.latency.switch_ns / 1e9,
        )?);
        for (port, settings) in (0..=u8::MAX).zip(&own.ports) {
            let far_rate = far_ends
                .get(&SwitchPort {
                    switch: index,
                    port,
                })
                .and_then(|&far| rate(far));
            switch.configure(
                PortId(port),
                &in_virtual_time(settings, far_rate),
                Time::ZERO,
            )?;
        }
        let managed = ManagedSwitch::add(engine, switch, "", Time::ZERO);
        engine[&managed.manager].configure(ManagerSettings {
            enabled: masters.contains(&index),
            ..own.manager.clone()
        })?;
        switches.push(managed);
    }
    Ok(switches)
}

/// A cable without a rate at either end gets the nominal one, and `auto` means the paper's DCQCN.
fn in_virtual_time(settings: &PortSettings, far_rate: Option<Rate>) -> PortSettings {
    let mut settings = settings.clone();
    if far_rate.is_none() {
        settings
            .shaping
            .get_or_insert_default()
            .rate
            .get_or_insert(Rate::NOMINAL);
    }
    let dcqcn = settings.dcqcn.get_or_insert_default();
    if dcqcn.mode == DcqcnMode::Auto {
        dcqcn.mode = DcqcnMode::Standard;
    }
    settings
}

/// The same scenario, whose events mean the paper's DCQCN by `auto`.
pub fn with_standard_dcqcn(scenario: &Scenario) -> Scenario {
    let mut scenario = scenario.clone();
    for change in &mut scenario.changes {
        if let GroupChange::Dcqcn(dcqcn) = &mut change.set
            && dcqcn.mode == Some(DcqcnMode::Auto)
        {
            dcqcn.mode = Some(DcqcnMode::Standard);
        }
    }
    scenario
}

fn check_subnet_sizes(plan: &Plan) -> Result<()> {
    let subnets = plan.subnets();
    let mut ports = BTreeMap::<_, usize>::new();
    let adapters = plan
        .scenario
        .topology
        .endpoints
        .iter()
        .filter(|it| plan.mode(it.port) == Mode::StrictIb);
    let sizes = plan.switches.iter().map(|it| it.ports.len()).enumerate();
    for (switch, count) in sizes.chain(adapters.map(|it| (it.port.switch, 1))) {
        *ports.entry(subnets.of(switch)).or_default() += count;
    }
    let most = ports.into_values().max().unwrap_or(0);
    ensure!(
        most <= MAX_SUBNET_PORTS,
        "an InfiniBand subnet has at most {MAX_SUBNET_PORTS} ports on its switches and adapters, \
         and this one has {most}"
    );
    Ok(())
}
