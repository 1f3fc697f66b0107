// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From what a file says to a plan: fills in what it leaves out, and checks that its parts fit.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use cnuas_switch_settings::{ManagerSettings, Mode, Partition, PortSettings, Text};
use cnuas_wire::Layer;
use toml::Spanned;

use super::{File, Mistake, Switch};
use crate::names::{Name, PortName, Vm};
use crate::options::{self, Link, Options};
use crate::plan::{reachable, GuestPlan, Plan, Seat, SwitchPlan, MAX_SWITCHES};

type Result<T> = std::result::Result<T, Mistake>;

const DEFAULT_PORTS: usize = 10;
const MAX_PORTS: usize = cnuas_wire::MAX_PORTS as usize;
/// Where a switch's ports for uplinks begin.
const UPLINK_PORT: u8 = 8;

/// Blames an error on a place in the file.
trait Blame<T> {
    fn at<P>(self, place: &Spanned<P>) -> Result<T>;
}

impl<T, E: Display> Blame<T> for std::result::Result<T, E> {
    fn at<P>(self, place: &Spanned<P>) -> Result<T> {
        self.map_err(|cause| Mistake::at(place, cause))
    }
}

fn require<P>(holds: bool, place: &Spanned<P>, cause: impl Display) -> Result<()> {
    holds.then_some(()).ok_or(cause).at(place)
}

/// Adds to `doubts` the settings that have no effect on their ports' link layer.
pub fn plan(
    file: &File,
    folder: &Path,
    options: &Options,
    doubts: &mut Vec<Mistake>,
) -> Result<Plan> {
    let mut planner = Planner {
        doubts,
        file,
        options,
        plan: Plan::default(),
        names: BTreeSet::new(),
        taken: BTreeMap::new(),
        links: BTreeMap::new(),
    };
    planner.switches()?;
    // Ports that the file chooses come first, so that no default takes one of them.
    planner.reserve_ports()?;
    planner.uplinks()?;
    planner.guests()?;
    planner.port_settings()?;
    planner.check_uplinks()?;
    planner.partitions()?;

    let share = match (&options.share, &file.share) {
        (None, Some(share)) => {
            let path = options::folder(&folder.join(".").join(share.get_ref()));
            let path = path.map_err(|cause| format!("cannot share this: {cause}"));
            Some(path.at(share)?)
        }
        (share, _) => share.clone(),
    };
    let packages = file.packages.iter().map(|Text(package)| package);
    let packages = packages.chain(&options.packages).map(|it| it.0.clone());
    Ok(Plan {
        share,
        packages: packages.filter(|name| !name.is_empty()).collect(),
        kernel_arguments: options.kernel_arguments.clone().unwrap_or_default(),
        no_driver: options.no_driver,
        virtio_link: options.virtio_link,
        adapter_threads: options.adapter_threads,
        poll: options.poll,
        ..planner.plan
    })
}

struct Planner<'a> {
    doubts: &'a mut Vec<Mistake>,
    file: &'a File,
    options: &'a Options,
    plan: Plan,
    /// Guests and switches share one set of names.
    names: BTreeSet<Name>,
    /// What each port in use is for.
    taken: BTreeMap<Seat, &'static str>,
    /// The modes that guests and uplinks ask of their ports.
    links: BTreeMap<Seat, Mode>,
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
        let only = [Spanned::new(0..0, Switch::default())];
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

    /// Every seat of the lab, in order.
    fn seats(&self) -> impl Iterator<Item = Seat> {
        let switches = self.plan.switches.iter().enumerate();
        switches.flat_map(|(switch, it)| {
            (0..=u8::MAX)
                .take(it.ports.len())
                .map(move |port| Seat { switch, port })
        })
    }

    fn seat<P>(&self, switch: usize, port: i64, place: &Spanned<P>) -> Result<Seat> {
        let seats = || self.seats().filter(|seat| seat.switch == switch);
        let seat = seats().find(|seat| i64::from(seat.port) == port);
        let last = self.plan.spell(seats().last().unwrap_or_default());
        seat.ok_or(format!("there is no port {port}; the last is {last}"))
            .at(place)
    }

    /// The index of the switch that is named, or else of the first.
    fn switch<P>(&self, name: Option<&Name>, place: &Spanned<P>) -> Result<usize> {
        name.map_or(Ok(0), |name| self.plan.switch(name)).at(place)
    }

    /// A guest's switch, and its seat if the file gives one.
    fn guest_end(&self, guest: &super::Guest) -> Result<(usize, Option<Seat>)> {
        let switch = guest.switch.as_ref();
        let switch = switch.map_or(Ok(0), |name| self.plan.switch(name.get_ref()).at(name))?;
        let seat = guest
            .port
            .as_ref()
            .map(|port| self.seat(switch, port.get_ref().0, port));
        Ok((switch, seat.transpose()?))
    }

    /// The same for one end of an uplink.
    fn uplink_end(&self, end: &Spanned<Text<PortName>>) -> Result<(usize, Option<Seat>)> {
        match &end.get_ref().0 {
            PortName::Named(name) => Ok((self.switch(Some(name), end)?, None)),
            PortName::Numbered(Some(name), Some(port)) => {
                let switch = self.switch(Some(name), end)?;
                Ok((switch, Some(self.seat(switch, (*port).into(), end)?)))
            }
            PortName::Numbered(..) => {
                Err("an uplink ends at a switch or a port, like rack1 or rack1:8").at(end)
            }
        }
    }

    fn reserve_ports(&mut self) -> Result<()> {
        let mut wishes = Vec::new();
        for guest in self.file.guest.iter().map(Spanned::get_ref) {
            let wish = self.guest_end(guest)?.1.zip(guest.port.as_ref());
            wishes.extend(wish.map(|(seat, port)| (Spanned::new(port.span(), seat), "a guest")));
        }
        let uplinks = self.file.uplink.iter();
        for end in uplinks.flat_map(|uplink| uplink.get_ref().between.get_ref()) {
            let wish = self.uplink_end(end)?.1;
            wishes.extend(wish.map(|seat| (Spanned::new(end.span(), seat), "an uplink")));
        }
        wishes.sort_by_key(|(seat, _)| seat.span().start);
        for (seat, user) in wishes {
            if let Some(first) = self.taken.insert(*seat.get_ref(), user) {
                let port = self.plan.spell(*seat.get_ref());
                return Err(format!("port {port} is used twice: {first} has it")).at(&seat);
            }
        }
        Ok(())
    }

    /// Takes the seat that was reserved, or else the first free one from port `from` on.
    fn take<P>(
        &mut self,
        (switch, reserved): (usize, Option<Seat>),
        from: u8,
        link: Option<Text<Link>>,
        place: &Spanned<P>,
    ) -> Result<Seat> {
        let free = self
            .seats()
            .filter(|it| it.switch == switch && !self.taken.contains_key(it));
        let seat = reserved.or(free.min_by_key(|seat| seat.port.wrapping_sub(from)));
        let seat = seat
            .ok_or("its switch has no free port; give that more `ports`")
            .at(place)?;
        self.taken.entry(seat).or_default();
        self.links.extend(link.map(|Text(Link(mode))| (seat, mode)));
        Ok(seat)
    }

    fn uplinks(&mut self) -> Result<()> {
        for uplink in self.file.uplink.iter().map(Spanned::get_ref) {
            let between = &uplink.between;
            let [a, b] = between.get_ref().as_slice() else {
                return Err("an uplink has two ends, like [\"rack1\", \"rack2\"]").at(between);
            };
            let a = self.take(self.uplink_end(a)?, UPLINK_PORT, uplink.link, a)?;
            let b = self.take(self.uplink_end(b)?, UPLINK_PORT, uplink.link, b)?;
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
        let mut places = Vm::all();
        for table in &file.guest {
            let limit = format!("a lab has at most {} guests", Vm::MAX);
            let plain = GuestPlan::plain(places.next().ok_or(limit).at(table)?);
            let guest = table.get_ref();
            let cpus = most_specific(guest.cpus, options.cpus, file.cpus);
            let memory = most_specific(guest.memory, options.memory, file.memory);
            let guest = GuestPlan {
                vm: plain.vm,
                name: self.name(guest.name.as_ref(), plain.name, table)?,
                seat: self.take(self.guest_end(guest)?, 0, guest.link, table)?,
                cpus: cpus.map_or(plain.cpus, |it| it.0),
                memory_mib: memory.map_or(plain.memory_mib, |it| it.0),
            };
            self.plan.guests.push(guest);
        }
        Ok(())
    }

    /// The switch and the port that a `[port.KEY]` table is for; none stands for all.
    fn scope(&self, key: &Spanned<String>) -> Result<(Option<usize>, Option<u8>)> {
        let seat = match key.get_ref().parse().at(key)? {
            PortName::Named(name) => self.plan.guest(&name).at(key)?.seat,
            PortName::Numbered(name, Some(port)) => {
                self.seat(self.switch(name.as_ref(), key)?, port.into(), key)?
            }
            PortName::Numbered(None, None) => return Ok((None, None)),
            PortName::Numbered(name, None) => {
                return Ok((Some(self.switch(name.as_ref(), key)?), None))
            }
        };
        Ok((Some(seat.switch), Some(seat.port)))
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
        let default = default.map_or(Mode::StrictEth, |Link(mode)| mode);
        let mut resolved = Vec::new();
        // By table and setting, the InfiniBand ports on which that has no effect.
        let mut idle = BTreeMap::<_, Vec<_>>::new();
        for seat @ Seat { switch, port } in self.seats() {
            let link = self.links.get(&seat).copied();
            let (mut settings, mut ethernet_only) = (PortSettings::default(), BTreeMap::new());
            for scope in [
                (Some(switch), Some(port)),
                (Some(switch), None),
                (None, None),
            ] {
                let Some(&(key, table)) = scopes.get(&scope) else {
                    continue;
                };
                let agrees = scope.1.is_none() || link.zip(table.mode).is_none_or(|(a, b)| a == b);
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
                        .push(self.plan.spell(seat));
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
            self.doubts.push(Mistake::at(key, cause));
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

    /// Every manager gets them, since any may become master.
    fn partitions(&mut self) -> Result<()> {
        let mut all = ManagerSettings::default();
        for table in &self.file.partition {
            let members = |names: &[Spanned<Name>]| -> Result<_> {
                let guests = names
                    .iter()
                    .map(|name| self.plan.guest(name.get_ref()).at(name));
                guests.map(|guest| Ok(Text(guest?.vm.guid()))).collect()
            };
            let super::Partition {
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
                if self.plan.mode(guest.seat) == Mode::StrictEth {
                    let cause = format!(
                        "{} is on Ethernet, where partitions have no effect",
                        guest.name
                    );
                    self.doubts.push(Mistake::at(name, cause));
                }
            }
        }
        for switch in &mut self.plan.switches {
            switch.manager.partitions.clone_from(&all.partitions);
        }
        Ok(())
    }
}

/// An option overrides what the file says of the whole lab, and not what it says of one guest.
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
