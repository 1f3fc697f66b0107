// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a plan must become to run as a live lab, and not in virtual time.

use anyhow::{ensure, Result};
use cnuas_scenario::{Endpoint, Rail};
use cnuas_switch_settings::Mode;

use crate::host::{MAX_LIVE_HOSTS, MAX_LIVE_SWITCHES};
use crate::plan::Plan;
use crate::startup::StartupCommand;

/// The program with which a guest receives a workload's flows.
const SINK: &str = "/usr/lib/cnuas/cnuas-sink";

impl Plan {
    /// Checks the limits of a live lab, and leaves out the workloads that only a simulation can run.
    /// Each guest that receives flows gets its sink as a start-up command.
    pub fn for_live_lab(mut self) -> Result<Self> {
        for (count, limit, what) in [
            (self.switches.len(), MAX_LIVE_SWITCHES, "switches"),
            (self.hosts.len(), MAX_LIVE_HOSTS, "simulated hosts"),
        ] {
            ensure!(
                count <= limit.into(),
                "a live lab has at most {limit} {what}, and this one has {count}; `cnuas sim run` takes more"
            );
        }
        let mut workloads = std::mem::take(&mut self.scenario.workloads);
        for workload in &mut workloads {
            if let Some(cause) = workload.rails.iter().find_map(|rail| self.obstacle(rail)) {
                self.warnings.push(format!(
                    "the workload {} runs only in `cnuas sim run`: {cause}",
                    workload.name
                ));
                workload.rails.clear();
            }
        }
        let rails = workloads.iter().flat_map(|workload| &workload.rails);
        let sinks = Vec::from_iter(
            rails
                .flat_map(|rail| self.guests_among(&rail.receivers))
                .map(|it| it.port),
        );
        for guest in &mut self.guests {
            if guest.ports.iter().any(|port| sinks.contains(port)) {
                guest.startup.push(StartupCommand::program(SINK));
            }
        }
        self.scenario.workloads = workloads;
        Ok(self)
    }

    fn guests_among(&self, endpoints: &[usize]) -> impl Iterator<Item = &Endpoint> {
        let all = &self.scenario.topology.endpoints;
        endpoints
            .iter()
            .filter_map(|&index| all.get(index))
            .filter(|it| it.is_guest)
    }

    /// Why a live lab cannot run a workload on `rail`, if it cannot.
    fn obstacle(&self, rail: &Rail) -> Option<String> {
        if let Some(guest) = self.guests_among(&rail.senders).next() {
            return Some(format!(
                "{} is a guest, which sends only what its programs do",
                guest.name
            ));
        }
        let cannot_receive =
            |it: &&Endpoint| self.mode(it.port) == Mode::StrictIb || self.no_driver;
        let guest = self.guests_among(&rail.receivers).find(cannot_receive)?;
        Some(format!(
            "{} is a guest, which receives flows only on RoCE and with its driver",
            guest.name
        ))
    }
}
