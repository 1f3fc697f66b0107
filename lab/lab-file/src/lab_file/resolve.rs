// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns the tables of a lab file into a plan: fills in defaults, assigns ports, and checks that
//! the parts fit together.

mod cabling;
mod cnuaslink;
mod events;
mod injections;
mod partitions;
mod port_settings;
mod topology;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;

use cnuas_switch_settings::{ManagerSettings, Mode, Period, PortSettings, Shaping, Text};
use toml::Spanned;

use super::{gpus, lab_wide};
use super::{Diagnostic, FileTable, SwitchTable};
use crate::host::HostPlan;
use crate::names::{GuestIndex, Name};
use crate::options::Options;
use crate::plan::{GuestPlan, Plan, SimulationPlan, SwitchPlan, SwitchPort, MAX_SWITCHES};
use crate::ranges::Ranged;

type Result<T> = std::result::Result<T, Diagnostic>;

const DEFAULT_PORTS: usize = 10;
const MAX_PORTS: usize = cnuas_wire::MAX_PORTS as usize;

/// Attaches a place in the file to an error.
trait Locate<T> {
    fn at<P>(self, place: &Spanned<P>) -> Result<T>;
}

impl<T, E: Display> Locate<T> for std::result::Result<T, E> {
    fn at<P>(self, place: &Spanned<P>) -> Result<T> {
        self.map_err(|cause| Diagnostic::at(place, cause))
    }
}

fn require<P>(holds: bool, place: &Spanned<P>, cause: impl Display) -> Result<()> {
    holds.then_some(()).ok_or(cause).at(place)
}

/// The value of a key that takes a whole number in `range`.
fn number<T: TryFrom<i64> + PartialOrd + Display>(
    key: &Option<Spanned<Text<i64>>>,
    range: RangeInclusive<T>,
) -> Result<Option<T>> {
    let check = |key: &Spanned<Text<i64>>| {
        let value = T::try_from(key.get_ref().0)
            .ok()
            .filter(|it| range.contains(it));
        value
            .ok_or(format!(
                "give a number from {} to {}",
                range.start(),
                range.end()
            ))
            .at(key)
    };
    key.as_ref().map(check).transpose()
}

/// Makes the plan. Each setting that has no effect on its port's link layer adds to `warnings`.
pub fn plan(
    file: &FileTable,
    folder: &Path,
    options: &Options,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Plan> {
    let mut planner = Planner {
        warnings,
        file,
        options,
        plan: Plan::default(),
        names: BTreeSet::new(),
        switch_indices: BTreeMap::new(),
        growing: BTreeSet::new(),
        link_port_keys: Vec::new(),
        host_tables: Vec::new(),
        taken: BTreeMap::new(),
        modes: BTreeMap::new(),
        uplink_shaping: BTreeMap::new(),
        uplink_tables: Vec::new(),
    };
    planner.switches()?;
    planner.guests()?;
    planner.hosts()?;
    planner.cabling()?;
    planner.port_settings()?;
    planner.cnuaslink()?;
    planner.topology()?;
    planner.partitions()?;
    planner.workloads(folder)?;
    planner.events()?;
    planner.injections()?;
    planner.simulation()?;

    lab_wide::add(planner.plan, file, folder, options)
}

struct Planner<'a> {
    warnings: &'a mut Vec<Diagnostic>,
    file: &'a FileTable,
    options: &'a Options,
    plan: Plan,
    /// Guests, hosts and switches share one set of names.
    names: BTreeSet<Name>,
    switch_indices: BTreeMap<Name, usize>,
    /// The switches whose `ports` the file does not set.
    growing: BTreeSet<usize>,
    /// For each switch, its key `cnuaslink_ports`.
    link_port_keys: Vec<Option<Spanned<Text<i64>>>>,
    /// For each simulated host, the index of its `[[host]]` table.
    host_tables: Vec<usize>,
    /// The ports in use. A reserved port maps to its user, such as "a guest", for error messages.
    taken: BTreeMap<SwitchPort, &'static str>,
    /// The modes that the `link` keys of guests, hosts and uplinks give to their ports.
    modes: BTreeMap<SwitchPort, Mode>,
    /// The shaping that uplinks with a `rate` or a `delay` give to their ports.
    uplink_shaping: BTreeMap<SwitchPort, Shaping>,
    /// For each cable of the plan's uplinks, the index of its `[[uplink]]` table.
    uplink_tables: Vec<usize>,
}

impl Planner<'_> {
    /// Takes `name`, which the file gives at `place`.
    fn claim<P>(&mut self, name: Name, place: &Spanned<P>) -> Result<Name> {
        let is_new = self.names.insert(name.clone());
        require(is_new, place, format_args!("the name {name} is used twice"))?;
        Ok(name)
    }

    /// Takes the names of a table's switches or hosts.
    fn claim_all<P>(
        &mut self,
        given: &Option<Spanned<Text<Ranged<Name>>>>,
        default: Name,
        table: &Spanned<P>,
    ) -> Result<Vec<Name>> {
        let Some(given) = given else {
            return Ok(vec![self.claim(default, table)?]);
        };
        let names = given.get_ref().0 .0.iter();
        names.map(|name| self.claim(name.clone(), given)).collect()
    }

    fn switches(&mut self) -> Result<()> {
        let file = self.file;
        let only = [Spanned::new(0..0, SwitchTable::default())];
        let tables = if file.switch.is_empty() {
            &only[..]
        } else {
            &file.switch
        };
        for table in tables {
            let switch = table.get_ref();
            let ports = switch.ports.as_ref().map_or(Ok(DEFAULT_PORTS), |ports| {
                let count = usize::try_from(ports.get_ref().0).ok();
                let count = count.filter(|count| (1..=MAX_PORTS).contains(count));
                count
                    .ok_or(format!("a switch has from 1 to {MAX_PORTS} ports"))
                    .at(ports)
            })?;
            let mut manager = ManagerSettings::default();
            for table in [&file.manager, &switch.manager] {
                manager.enabled = table.enabled.unwrap_or(manager.enabled);
                if let Some(priority) = &table.priority {
                    manager.priority = priority.get_ref().0;
                    manager.check().at(priority)?;
                }
            }
            manager.enabled &= !self.options.no_subnet_manager;
            for name in self.claim_all(
                &switch.name,
                Name::of_switch(self.plan.switches.len()),
                table,
            )? {
                let index = self.plan.switches.len();
                require(
                    index < MAX_SWITCHES,
                    table,
                    format_args!("a lab file has at most {MAX_SWITCHES} switches"),
                )?;
                self.switch_indices.insert(name.clone(), index);
                self.growing.extend(switch.ports.is_none().then_some(index));
                self.link_port_keys.push(switch.cnuaslink_ports.clone());
                self.plan.switches.push(SwitchPlan {
                    name,
                    ports: vec![PortSettings::default(); ports],
                    manager: manager.clone(),
                    link_ports: Vec::new(),
                });
            }
        }
        Ok(())
    }

    fn guests(&mut self) -> Result<()> {
        let (file, options) = (self.file, self.options);
        let top = Spanned::new(0..0, ());
        let is_empty = file.guest.is_empty() && file.host.is_empty();
        require(
            !is_empty,
            &top,
            "the file has no [[guest]], and no simulated [[host]]",
        )?;
        let mut indices = GuestIndex::all();
        for table in &file.guest {
            let limit = format!(
                "a lab has at most {} guests; add more as [[host]]",
                GuestIndex::MAX
            );
            let plain = GuestPlan::plain(indices.next().ok_or(limit).at(table)?);
            let guest = table.get_ref();
            let cpus = most_specific(guest.cpus, options.cpus, file.cpus);
            let memory = most_specific(guest.memory, options.memory, file.memory);
            let guest = GuestPlan {
                name: match &guest.name {
                    Some(name) => self.claim(name.get_ref().clone(), name)?,
                    None => self.claim(plain.name, table)?,
                },
                profile: most_specific(guest.profile, options.profile, file.profile)
                    .unwrap_or_default(),
                cpus: cpus.map_or(plain.cpus, |it| it.0),
                memory_mib: memory.map_or(plain.memory_mib, |it| it.0),
                gpus: gpus::of_guest(file, options, guest)?,
                startup: [&file.startup.0[..], &guest.startup.0].concat(),
                ..plain
            };
            self.plan.guests.push(guest);
        }
        gpus::check_lab_wide(file, options, &self.plan)
    }

    fn hosts(&mut self) -> Result<()> {
        for (index, table) in self.file.host.iter().enumerate() {
            for name in self.claim_all(
                &table.get_ref().name,
                Name::of_host(self.plan.hosts.len()),
                table,
            )? {
                self.plan.hosts.push(HostPlan {
                    name,
                    ports: Vec::new(),
                });
                self.host_tables.push(index);
            }
            HostPlan::check_count(self.plan.hosts.len()).at(table)?;
        }
        Ok(())
    }

    fn simulation(&mut self) -> Result<()> {
        let table = &self.file.simulation;
        let positive = |key: &Option<Spanned<Period>>| {
            key.iter().try_for_each(|it| {
                require(*it.get_ref() > Period::ZERO, it, "this must be more than 0")
            })?;
            Result::Ok(key.clone().map(Spanned::into_inner))
        };
        self.plan.simulation = SimulationPlan {
            duration: positive(&table.duration)?,
            interval: positive(&table.interval)?,
            profile: table.profile.clone(),
        };
        self.plan.scenario.seed =
            most_specific(None, self.options.seed, self.file.seed).unwrap_or(0);
        Ok(())
    }
}

/// A guest's own key comes first, then the command-line option, then the key at the file's top.
fn most_specific<T>(own: Option<Text<T>>, option: Option<T>, lab: Option<Text<T>>) -> Option<T> {
    own.map(|it| it.0).or(option).or(lab.map(|it| it.0))
}
