// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks the uplinks' link layers, and describes the fabric for its controller.

use cnuas_scenario::{Addresses, Endpoint, Forwarding, SwitchSpec};
use cnuas_switch_settings::{Mode, Text};

use super::{Locate, Planner, Result};
use crate::host::{host_addresses, router_addresses};
use crate::plan::Islands;

impl Planner<'_> {
    pub fn topology(&mut self) -> Result<()> {
        self.check_uplinks()?;
        let (forwarding, endpoints) = (self.forwarding(), self.endpoints());
        let switches = (0..=u16::MAX)
            .zip(&self.plan.switches)
            .map(|(index, switch)| SwitchSpec {
                name: switch.name.to_string(),
                addresses: router_addresses(index),
            });
        let topology = &mut self.plan.scenario.topology;
        (topology.switches, topology.endpoints, topology.forwarding) =
            (switches.collect(), endpoints, forwarding);
        Ok(())
    }

    fn check_uplinks(&self) -> Result<()> {
        let plan = &self.plan;
        let tables = self
            .uplink_tables
            .iter()
            .filter_map(|&index| self.file.uplink.get(index));
        for (ends, table) in plan.uplinks.iter().zip(tables) {
            let modes = ends.map(|end| plan.mode(end));
            if modes.contains(&Mode::StrictIb) && modes.contains(&Mode::StrictEth) {
                let [near, far] =
                    ends.map(|end| format!("{} is {}", plan.spell(end), plan.mode(end)));
                return Err(format!("this uplink joins unlike modes: {near}, and {far}"))
                    .at(&table.get_ref().between);
            }
        }
        Ok(())
    }

    /// A fabric is routed if its Ethernet links offer several paths, unless the file says otherwise.
    fn forwarding(&self) -> Forwarding {
        let (plan, mut islands) = (&self.plan, Islands::new(self.plan.switches.len()));
        let (mut has_loop, mut aggregates) = (false, false);
        for link in &plan.scenario.topology.links {
            let mut ethernet = link
                .cables
                .iter()
                .filter(|ends| ends.iter().all(|&end| plan.mode(end) != Mode::StrictIb));
            has_loop |= ethernet.next().is_some_and(|&ends| !islands.join(ends));
            aggregates |= ethernet.next().is_some();
        }
        match self.file.routing.unwrap_or(has_loop) {
            true => Forwarding::Routed,
            false if has_loop || aggregates => Forwarding::SpanningTree,
            false => Forwarding::Bridged,
        }
    }

    /// The adapters of each guest, and then those of each simulated host.
    fn endpoints(&self) -> Vec<Endpoint> {
        let guests = self.plan.adapters().map(|(guest, adapter)| Endpoint {
            name: guest.spell(adapter),
            port: adapter.port,
            addresses: Addresses {
                mac: Text(adapter.mac()),
                ipv4: adapter.address(),
                ipv6: adapter.address6(),
            },
            is_guest: true,
        });
        let hosts = (0..=u16::MAX)
            .zip(&self.plan.hosts)
            .flat_map(|(index, host)| {
                (0..=u8::MAX)
                    .zip(&host.ports)
                    .map(move |(adapter, &port)| Endpoint {
                        name: match host.ports.len() {
                            1 => host.name.to_string(),
                            _ => format!("{}:{adapter}", host.name),
                        },
                        port,
                        addresses: host_addresses(index, adapter),
                        is_guest: false,
                    })
            });
        guests.chain(hosts).collect()
    }
}
