// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns the tables of a lab file into a plan: fills in defaults, assigns ports, and checks that
//! the parts fit together.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use cnuas_switch_settings::{ManagerSettings, Members, Mode, Partition, PortSettings, Text};
use cnuas_wire::Layer;
use toml::Spanned;

use super::{gpus, lab_wide};
use super::{Adapters, Diagnostic, FileTable, GuestTable, PartitionTable, SwitchTable};
use crate::adapter::MAX_ADAPTERS;
use crate::names::{GuestIndex, Name, PortName};
use crate::options::{LinkLayer, Options};
use crate::plan::{
    reachable, GuestPlan, Plan, PortSelection, SwitchPlan, SwitchPort, MAX_SWITCHES,
};

type Result<T> = std::result::Result<T, Diagnostic>;

const DEFAULT_PORTS: usize = 10;
const MAX_PORTS: usize = cnuas_wire::MAX_PORTS as usize;
/// The first port that an uplink tries.
const UPLINK_PORT: u8 = 8;

/// Where the file wants a cable plugged in.
#[derive(Clone)]
struct CableEnd {
    switch: usize,
    /// The port, if the file names one.
    port: Option<i64>,
    /// The bytes of the file that an error about this end points at.
    place: Spanned<()>,
}

impl CableEnd {
    fn new<P>(switch: usize, port: Option<i64>, place: &Spanned<P>) -> Self {
        let place = Spanned::new(place.span(), ());
        Self {
            switch,
            port,
            place,
        }
    }
}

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
        taken: BTreeMap::new(),
        links: BTreeMap::new(),
    };
    planner.switches()?;
    let guests = file.guest.iter().map(|guest| planner.adapter_ends(guest));
    let adapter_ends = guests.collect::<Result<Vec<_>>>()?;
    planner.add_ports_for_adapters(&adapter_ends);
    // Reserve the ports that the file names before handing out free ones.
    planner.reserve_ports(&adapter_ends)?;
    planner.uplinks()?;
    planner.guests()?;
    planner.plug_in_adapters(&adapter_ends)?;
    planner.port_settings()?;
    planner.check_uplinks()?;
    planner.partitions()?;

    lab_wide::add(planner.plan, file, folder, options)
}

struct Planner<'a> {
    warnings: &'a mut Vec<Diagnostic>,
    file: &'a FileTable,
    options: &'a Options,
    plan: Plan,
    /// Guests and switches share one set of names.
    names: BTreeSet<Name>,
    /// The ports in use. A reserved port maps to its user, such as "a guest", for error messages.
    taken: BTreeMap<SwitchPort, &'static str>,
    /// The modes that the `link` keys of guests and uplinks give to their ports.
    links: BTreeMap<SwitchPort, Mode>,
}

impl Planner<'_> {
    fn name<P>(
        &mut self,
        given: Option<&Spanned<Name>>,
        default: Name,
        table: &Spanned<P>,
    ) -> Result<Name> {
        let name = given
            .cloned()
            .unwrap_or(Spanned::new(table.span(), default));
        let is_new = self.names.insert(name.get_ref().clone());
        require(
            is_new,
            &name,
            format!("the name {} is used twice", name.get_ref()),
        )?;
        Ok(name.into_inner())
    }

    fn switches(&mut self) -> Result<()> {
        let file = self.file;
        let only = [Spanned::new(0..0, SwitchTable::default())];
        let tables = if file.switch.is_empty() {
            &only[..]
        } else {
            &file.switch
        };
        for (index, table) in tables.iter().enumerate() {
            let limit = format!("a lab has at most {MAX_SWITCHES} switches");
            require(index < MAX_SWITCHES, table, limit)?;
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
            let name = self.name(switch.name.as_ref(), Name::of_switch(index), table)?;
            let ports = vec![PortSettings::default(); ports];
            self.plan.switches.push(SwitchPlan {
                name,
                ports,
                manager,
            });
        }
        Ok(())
    }

    /// Gives a switch one more port for each adapter on it that is not its guest's first, unless
    /// the file sets its `ports`. The switch then has as many free ports as with one adapter each.
    fn add_ports_for_adapters(&mut self, adapter_ends: &[Vec<CableEnd>]) {
        for end in adapter_ends.iter().flat_map(|ends| ends.iter().skip(1)) {
            let table = self.file.switch.get(end.switch);
            if table.is_none_or(|it| it.get_ref().ports.is_none())
                && let Some(switch) = self.plan.switches.get_mut(end.switch)
                && switch.ports.len() < MAX_PORTS
            {
                switch.ports.push(PortSettings::default());
            }
        }
    }

    /// Every port of the lab, in order.
    fn all_ports(&self) -> impl Iterator<Item = SwitchPort> {
        let switches = self.plan.switches.iter().enumerate();
        switches.flat_map(|(switch, it)| {
            (0..=u8::MAX)
                .take(it.ports.len())
                .map(move |port| SwitchPort { switch, port })
        })
    }

    /// Fails unless `switch` has a port with this number.
    fn existing_port<P>(&self, switch: usize, port: i64, place: &Spanned<P>) -> Result<SwitchPort> {
        let ports = || self.all_ports().filter(|it| it.switch == switch);
        let found = ports().find(|it| i64::from(it.port) == port);
        let last = self.plan.spell(ports().last().unwrap_or_default());
        found
            .ok_or(format!("there is no port {port}; the last is {last}"))
            .at(place)
    }

    /// The port that the file names for `end`, if it names one.
    fn named_port(&self, end: &CableEnd) -> Result<Option<SwitchPort>> {
        let check = |port| self.existing_port(end.switch, port, &end.place);
        end.port.map(check).transpose()
    }

    /// Reads an item of an uplink's `between`, or of a list of `adapters`.
    fn cable_end(&self, item: &Spanned<Text<PortName>>) -> Result<CableEnd> {
        let (name, port) = match &item.get_ref().0 {
            PortName::Named(name) => (name, None),
            PortName::Numbered(Some(name), Some(port)) => (name, Some(i64::from(*port))),
            PortName::Numbered(..) => {
                return Err("a cable ends at a switch or a port, like rack1 or rack1:8").at(item)
            }
        };
        Ok(CableEnd::new(self.plan.switch(name).at(item)?, port, item))
    }

    /// Where each of a guest's adapters is to be plugged in.
    fn adapter_ends(&self, table: &Spanned<GuestTable>) -> Result<Vec<CableEnd>> {
        let guest = table.get_ref();
        let option = self.options.adapters.map(Adapters::Count);
        let adapters = [&guest.adapters, &option, &self.file.adapters];
        let count = match adapters.into_iter().flatten().next() {
            None => 1,
            Some(Adapters::Count(count)) => count.0,
            Some(Adapters::Places(places)) => {
                let cause = "a list of `adapters` says where this guest is plugged in, \
                             so the guest can have no `switch` or `port`";
                require(guest.switch.is_none() && guest.port.is_none(), table, cause)?;
                return places.iter().map(|it| self.cable_end(it)).collect();
            }
        };
        let switch = guest.switch.as_ref();
        let switch = switch.map_or(Ok(0), |name| self.plan.switch(name.get_ref()).at(name))?;
        let mut ends = vec![CableEnd::new(switch, None, table); count.into()];
        if let (Some(first), Some(port)) = (ends.first_mut(), &guest.port) {
            *first = CableEnd::new(switch, Some(port.get_ref().0), port);
        }
        Ok(ends)
    }

    fn reserve_ports(&mut self, adapter_ends: &[Vec<CableEnd>]) -> Result<()> {
        let adapters = adapter_ends.iter().flatten();
        let mut ends: Vec<_> = adapters.map(|end| (end.clone(), "a guest")).collect();
        let uplinks = self.file.uplink.iter();
        for item in uplinks.flat_map(|uplink| uplink.get_ref().between.get_ref()) {
            ends.push((self.cable_end(item)?, "an uplink"));
        }
        // In the file's order, so that an error points at the second use of a port.
        ends.sort_by_key(|(end, _)| end.place.span().start);
        for (end, user) in ends {
            if let Some(port) = self.named_port(&end)?
                && let Some(first) = self.taken.insert(port, user)
            {
                let port = self.plan.spell(port);
                return Err(format!("port {port} is used twice: {first} has it")).at(&end.place);
            }
        }
        Ok(())
    }

    /// Takes the port that the file names for `end`. If it names none, takes the first free port
    /// from the number `from` up, and then tries those below.
    fn take(
        &mut self,
        end: &CableEnd,
        from: u8,
        link: Option<Text<LinkLayer>>,
    ) -> Result<SwitchPort> {
        let free = self
            .all_ports()
            .filter(|it| it.switch == end.switch && !self.taken.contains_key(it));
        let first_free = free.min_by_key(|it| it.port.wrapping_sub(from));
        let port = self.named_port(end)?.or(first_free);
        let port = port
            .ok_or("its switch has no free port; give that more `ports`")
            .at(&end.place)?;
        self.taken.entry(port).or_default();
        self.links
            .extend(link.map(|Text(LinkLayer(mode))| (port, mode)));
        Ok(port)
    }

    fn uplinks(&mut self) -> Result<()> {
        for uplink in self.file.uplink.iter().map(Spanned::get_ref) {
            let between = &uplink.between;
            let [a, b] = between.get_ref().as_slice() else {
                return Err("an uplink has two ends, like [\"rack1\", \"rack2\"]").at(between);
            };
            let a = self.take(&self.cable_end(a)?, UPLINK_PORT, uplink.link)?;
            let b = self.take(&self.cable_end(b)?, UPLINK_PORT, uplink.link)?;
            require(
                a.switch != b.switch,
                between,
                "this uplink is a loop from a switch to itself",
            )?;
            self.plan.uplinks.push([a, b]);
        }
        Ok(())
    }

    fn guests(&mut self) -> Result<()> {
        let (file, options) = (self.file, self.options);
        let top = Spanned::new(0..0, ());
        require(!file.guest.is_empty(), &top, "the file has no [[guest]]")?;
        let mut indices = GuestIndex::all();
        for table in &file.guest {
            let limit = format!("a lab has at most {} guests", GuestIndex::MAX);
            let plain = GuestPlan::plain(indices.next().ok_or(limit).at(table)?);
            let guest = table.get_ref();
            let cpus = most_specific(guest.cpus, options.cpus, file.cpus);
            let memory = most_specific(guest.memory, options.memory, file.memory);
            let guest = GuestPlan {
                name: self.name(guest.name.as_ref(), plain.name, table)?,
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

    /// Gives a port to every guest's `cnuas0`, then to every `cnuas1`, and so on. In this order,
    /// adding adapters to a lab moves none of those that it had.
    fn plug_in_adapters(&mut self, adapter_ends: &[Vec<CableEnd>]) -> Result<()> {
        let mut ports = vec![Vec::new(); adapter_ends.len()];
        for index in 0..usize::from(MAX_ADAPTERS) {
            for ((table, ends), ports) in self.file.guest.iter().zip(adapter_ends).zip(&mut ports) {
                if let Some(end) = ends.get(index) {
                    ports.push(self.take(end, 0, table.get_ref().link)?);
                }
            }
        }
        for (guest, ports) in self.plan.guests.iter_mut().zip(ports) {
            guest.ports = ports;
        }
        Ok(())
    }

    /// The ports that a `[port.KEY]` table is for.
    fn scope(&self, key: &Spanned<String>) -> Result<PortSelection> {
        let scope = self
            .plan
            .select(&key.get_ref().parse().at(key)?, None)
            .at(key)?;
        if let PortSelection::One(SwitchPort { switch, port }) = scope {
            self.existing_port(switch, port.into(), key)?;
        }
        Ok(scope)
    }

    fn port_settings(&mut self) -> Result<()> {
        let mut tables: Vec<_> = self.file.port.iter().collect();
        tables.sort_by_key(|(key, _)| key.span().start);
        let mut scopes = BTreeMap::new();
        for (key, settings) in tables {
            settings.check().at(key)?;
            if let Some((first, _)) = scopes.insert(self.scope(key)?, (key, settings)) {
                let first = first.get_ref();
                return Err(format!("this port has settings twice: see [port.{first}]")).at(key);
            }
        }

        let default = most_specific(None, self.options.link, self.file.link);
        let default = default.map_or(Mode::StrictEth, |LinkLayer(mode)| mode);
        let mut resolved = Vec::new();
        // For each table and Ethernet-only setting, the InfiniBand ports that it applies to.
        let mut idle = BTreeMap::<_, Vec<_>>::new();
        for port in self.all_ports() {
            let link = self.links.get(&port).copied();
            let (mut settings, mut ethernet_only) = (PortSettings::default(), BTreeMap::new());
            let guest = self.plan.adapter_on(port);
            let narrowest_first = [
                Some(PortSelection::One(port)),
                guest.map(|(guest, _)| PortSelection::Guest(guest.ports.clone())),
                Some(PortSelection::Switch(port.switch)),
                Some(PortSelection::All),
            ];
            for scope in narrowest_first.into_iter().flatten() {
                let Some(&(key, table)) = scopes.get(&scope) else {
                    continue;
                };
                // A `link` overrides the mode in a table for a whole switch or lab.
                let is_wide = matches!(scope, PortSelection::Switch(_) | PortSelection::All);
                let agrees = is_wide || link.zip(table.mode).is_none_or(|(a, b)| a == b);
                require(
                    agrees,
                    key,
                    "this port's mode contradicts the `link` of what it holds",
                )?;
                settings = filled(settings, table.clone());
                for name in settings.without_effect_on(Layer::InfiniBand) {
                    ethernet_only.entry(name).or_insert(key);
                }
            }
            settings.mode = link.or(settings.mode).or(Some(default));
            if settings.mode == Some(Mode::StrictIb) {
                for (name, key) in ethernet_only {
                    idle.entry((key, name))
                        .or_default()
                        .push(self.plan.spell(port));
                }
            }
            resolved.push(settings);
        }
        for ((key, name), mut ports) in idle {
            let others = ports.drain(ports.len().min(4)..).count();
            ports.extend((others > 0).then(|| format!("{others} more")));
            let cause = format!(
                "{name} applies only to Ethernet, and has no effect on these InfiniBand ports: {}",
                ports.join(", ")
            );
            self.warnings.push(Diagnostic::at(key, cause));
        }
        let ports = self.plan.switches.iter_mut().flat_map(|it| &mut it.ports);
        ports
            .zip(resolved)
            .for_each(|(port, settings)| *port = settings);
        Ok(())
    }

    fn check_uplinks(&self) -> Result<()> {
        let plan = &self.plan;
        let mut ethernet = Vec::new();
        for (&ends @ [a, b], table) in plan.uplinks.iter().zip(&self.file.uplink) {
            let place = &table.get_ref().between;
            let [near, far] = ends.map(|end| format!("{} is {}", plan.spell(end), plan.mode(end)));
            let modes = ends.map(|end| plan.mode(end));
            if !modes.contains(&Mode::StrictIb) {
                let is_loop = reachable(a.switch, &ethernet).contains(&b.switch);
                require(!is_loop, place, "this uplink closes an Ethernet loop")?;
                ethernet.push(ends);
            } else if modes.contains(&Mode::StrictEth) {
                return Err(format!("this uplink joins unlike modes: {near}, and {far}")).at(place);
            }
        }
        Ok(())
    }

    /// Gives the partitions to every switch's subnet manager, since any of them may become master.
    fn partitions(&mut self) -> Result<()> {
        let mut all = ManagerSettings::default();
        for table in &self.file.partition {
            let members = |names: &[Spanned<Name>]| -> Result<Members> {
                let mut members = Members::new();
                for name in names {
                    let guest = self.plan.guest(name.get_ref()).at(name)?;
                    members.extend(guest.adapters().map(|adapter| Text(adapter.guid())));
                }
                Ok(members)
            };
            let PartitionTable {
                pkey,
                full,
                limited,
            } = table.get_ref();
            if let Some(name) = limited.iter().find(|name| full.contains(name)) {
                let cause = format!("{} is both a full and a limited member", name.get_ref());
                return Err(cause).at(name);
            }
            all.partitions.push(Partition {
                pkey: *pkey,
                full: members(full)?,
                limited: members(limited)?,
            });
            all.check().at(table)?;
            for name in full.iter().chain(limited) {
                let guest = self.plan.guest(name.get_ref()).at(name)?;
                if guest
                    .ports
                    .iter()
                    .all(|&port| self.plan.mode(port) == Mode::StrictEth)
                {
                    let cause = format!(
                        "{} is on Ethernet, where partitions have no effect",
                        guest.name
                    );
                    self.warnings.push(Diagnostic::at(name, cause));
                }
            }
        }
        for switch in &mut self.plan.switches {
            switch.manager.partitions.clone_from(&all.partitions);
        }
        Ok(())
    }
}

/// A guest's own key comes first, then the command-line option, then the key at the file's top.
fn most_specific<T>(own: Option<Text<T>>, option: Option<T>, lab: Option<Text<T>>) -> Option<T> {
    own.map(|it| it.0).or(option).or(lab.map(|it| it.0))
}

/// `narrow`, with the groups that it lacks taken from `wide`.
fn filled(narrow: PortSettings, wide: PortSettings) -> PortSettings {
    PortSettings {
        mode: narrow.mode.or(wide.mode),
        shaping: narrow.shaping.or(wide.shaping),
        vlans: narrow.vlans.or(wide.vlans),
        pfc: narrow.pfc.or(wide.pfc),
        ets: narrow.ets.or(wide.ets),
        ecn: narrow.ecn.or(wide.ecn),
        fault: narrow.fault.or(wide.fault),
    }
}
