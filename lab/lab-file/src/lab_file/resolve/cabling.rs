// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Gives every cable its ports: first those that the file names, and then free ones.

use cnuas_scenario::Link;
use cnuas_switch_settings::{PortSettings, Shaping, Text};
use toml::Spanned;

use super::{number, require, Locate, Planner, Result, MAX_PORTS};
use crate::adapter::MAX_ADAPTERS;
use crate::host::HostPlan;
use crate::lab_file::{Adapters, UplinkTable};
use crate::names::{Name, PortName};
use crate::options::LinkLayer;
use crate::plan::{SwitchPort, MAX_UPLINKS};

/// The first port that an uplink tries.
const UPLINK_PORT: u8 = 8;
const MAX_AGGREGATED_CABLES: u8 = 16;
const MAX_WEIGHT: u16 = 100;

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

/// The keys that say where a guest or a simulated host is plugged in.
struct MachineKeys<'a> {
    table: Spanned<()>,
    adapters: &'a Option<Adapters>,
    switch: &'a Option<Spanned<Name>>,
    port: &'a Option<Spanned<Text<i64>>>,
    link: Option<Text<LinkLayer>>,
}

/// One link that an `[[uplink]]` table stands for.
struct WantedLink {
    table: usize,
    ends: [CableEnd; 2],
    cables: u8,
}

impl<'a> Planner<'a> {
    pub fn cabling(&mut self) -> Result<()> {
        let machines = self.machine_keys();
        let (mut adapter_ends, mut host_adapters) = (Vec::new(), 0);
        for (index, keys) in machines.iter().enumerate() {
            let ends = self.adapter_ends(keys)?;
            // The switch keeps as many free ports as if it had only each guest's first adapter.
            let is_guest = index < self.plan.guests.len();
            ends.iter()
                .skip(is_guest.into())
                .for_each(|end| self.add_port(end.switch));
            host_adapters += if is_guest { 0 } else { ends.len() };
            HostPlan::check_count(host_adapters).at(&keys.table)?;
            adapter_ends.push(ends);
        }
        let links = self.wanted_links()?;
        self.reserve_ports(&adapter_ends, &links)?;
        links.iter().try_for_each(|link| self.plug_in_link(link))?;
        self.plug_in_adapters(&machines, &adapter_ends)
    }

    /// The keys of each guest, and then those of each simulated host.
    fn machine_keys(&self) -> Vec<MachineKeys<'a>> {
        let file = self.file;
        let guests = file.guest.iter().map(|table| {
            let it = table.get_ref();
            (table.span(), &it.adapters, &it.switch, &it.port, it.link)
        });
        let hosts = self
            .host_tables
            .iter()
            .filter_map(|&index| file.host.get(index))
            .map(|table| {
                let it = table.get_ref();
                (table.span(), &it.adapters, &it.switch, &it.port, it.link)
            });
        let keys = guests
            .chain(hosts)
            .map(|(span, adapters, switch, port, link)| {
                let table = Spanned::new(span, ());
                MachineKeys {
                    table,
                    adapters,
                    switch,
                    port,
                    link,
                }
            });
        keys.collect()
    }

    /// Gives a switch one more port, unless the file sets its `ports`.
    fn add_port(&mut self, switch: usize) {
        let plan = self
            .plan
            .switches
            .get_mut(switch)
            .filter(|_| self.growing.contains(&switch));
        if let Some(plan) = plan.filter(|it| it.ports.len() < MAX_PORTS) {
            plan.ports.push(PortSettings::default());
        }
    }

    /// Every port of a switch, in order.
    pub fn ports_of(&self, switch: usize) -> impl Iterator<Item = SwitchPort> + use<> {
        let count = self
            .plan
            .switches
            .get(switch)
            .map_or(0, |it| it.ports.len());
        (0..=u8::MAX)
            .take(count)
            .map(move |port| SwitchPort { switch, port })
    }

    /// Fails unless `switch` has a port with this number.
    pub fn existing_port<P>(
        &self,
        switch: usize,
        port: i64,
        place: &Spanned<P>,
    ) -> Result<SwitchPort> {
        let found = self.ports_of(switch).find(|it| i64::from(it.port) == port);
        let last = || {
            self.plan
                .spell(self.ports_of(switch).last().unwrap_or_default())
        };
        found
            .ok_or_else(|| format!("there is no port {port}; the last is {}", last()))
            .at(place)
    }

    /// The port that the file names for `end`, if it names one.
    fn named_port(&self, end: &CableEnd) -> Result<Option<SwitchPort>> {
        let check = |port| self.existing_port(end.switch, port, &end.place);
        end.port.map(check).transpose()
    }

    fn switch_index<P>(&self, name: &Name, place: &Spanned<P>) -> Result<usize> {
        let known = self.switch_indices.get(name);
        known.map_or_else(|| self.plan.switch(name).at(place), |&index| Ok(index))
    }

    /// Reads an item of an uplink's `between`, or of a list of `adapters`.
    fn cable_end<P>(&self, item: &PortName, place: &Spanned<P>) -> Result<CableEnd> {
        let (name, port) = match item {
            PortName::Named(name) => (name, None),
            PortName::Numbered(Some(name), Some(port)) => (name, Some(i64::from(*port))),
            PortName::Numbered(..) => {
                return Err("a cable ends at a switch or a port, like rack1 or rack1:8").at(place)
            }
        };
        Ok(CableEnd::new(self.switch_index(name, place)?, port, place))
    }

    /// Where each of a machine's adapters is to be plugged in.
    fn adapter_ends(&self, keys: &MachineKeys) -> Result<Vec<CableEnd>> {
        let option = self.options.adapters.map(Adapters::Count);
        let adapters = [keys.adapters, &option, &self.file.adapters];
        let count = match adapters.into_iter().flatten().next() {
            None => 1,
            Some(Adapters::Count(count)) => count.0,
            Some(Adapters::Places(places)) => {
                let cause = "a list of `adapters` says where this guest is plugged in, \
                             so the guest can have no `switch` or `port`";
                require(
                    keys.switch.is_none() && keys.port.is_none(),
                    &keys.table,
                    cause,
                )?;
                return places
                    .iter()
                    .map(|it| self.cable_end(&it.get_ref().0, it))
                    .collect();
            }
        };
        let switch = keys.switch.as_ref();
        let switch = switch.map_or(Ok(0), |name| self.switch_index(name.get_ref(), name))?;
        let mut ends = vec![CableEnd::new(switch, None, &keys.table); count.into()];
        if let (Some(first), Some(port)) = (ends.first_mut(), keys.port) {
            *first = CableEnd::new(switch, Some(port.get_ref().0), port);
        }
        Ok(ends)
    }

    /// A table joins each switch of its first end to each of its second.
    fn wanted_links(&mut self) -> Result<Vec<WantedLink>> {
        let (mut links, mut total) = (Vec::new(), 0);
        for (table, uplink) in self.file.uplink.iter().map(Spanned::get_ref).enumerate() {
            let between = &uplink.between;
            let [near, far] = between.get_ref().as_slice() else {
                return Err("an uplink has two ends, like [\"rack1\", \"rack2\"]").at(between);
            };
            let (near_names, far_names) = (&near.get_ref().0 .0, &far.get_ref().0 .0);
            let cables = number(&uplink.cables, 1..=MAX_AGGREGATED_CABLES)?.unwrap_or(1);
            let count = near_names.len() * far_names.len() * usize::from(cables);
            total += count;
            require(
                total <= MAX_UPLINKS,
                between,
                format_args!("a lab file has at most {MAX_UPLINKS} cables between switches"),
            )?;
            for (one, other) in near_names
                .iter()
                .flat_map(|one| far_names.iter().map(move |other| (one, other)))
            {
                let ends = [self.cable_end(one, near)?, self.cable_end(other, far)?];
                let [a, b] = &ends;
                require(
                    a.switch != b.switch,
                    between,
                    "this uplink is a loop from a switch to itself",
                )?;
                let names_a_port = a.port.is_some() || b.port.is_some();
                require(
                    cables == 1 || !names_a_port,
                    between,
                    "an uplink of several `cables` names only its switches",
                )?;
                // A table that stands for several cables brings their ports with it.
                for _ in 0..cables * u8::from(count > 1) {
                    ends.iter().for_each(|end| self.add_port(end.switch));
                }
                links.push(WantedLink {
                    table,
                    ends,
                    cables,
                });
            }
        }
        Ok(links)
    }

    fn reserve_ports(
        &mut self,
        adapter_ends: &[Vec<CableEnd>],
        links: &[WantedLink],
    ) -> Result<()> {
        let (guests, hosts) = adapter_ends
            .split_at_checked(self.plan.guests.len())
            .unwrap_or_default();
        let guests = guests.iter().flatten().map(|end| (end, "a guest"));
        let hosts = hosts.iter().flatten().map(|end| (end, "a host"));
        let uplinks = links
            .iter()
            .flat_map(|link| &link.ends)
            .map(|end| (end, "an uplink"));
        let mut ends = Vec::from_iter(guests.chain(hosts).chain(uplinks));
        // In the file's order, so that an error points at the second use of a port.
        ends.sort_by_key(|(end, _)| end.place.span().start);
        for (end, user) in ends {
            if let Some(port) = self.named_port(end)?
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
        let ports = || self.ports_of(end.switch);
        let mut candidates = ports().skip(from.into()).chain(ports());
        let port = self
            .named_port(end)?
            .or_else(|| candidates.find(|it| !self.taken.contains_key(it)));
        let port = port
            .ok_or("its switch has no free port; give that more `ports`")
            .at(&end.place)?;
        self.taken.entry(port).or_default();
        self.modes
            .extend(link.map(|Text(LinkLayer(mode))| (port, mode)));
        Ok(port)
    }

    fn plug_in_link(&mut self, wanted: &WantedLink) -> Result<()> {
        let Some(uplink) = self.file.uplink.get(wanted.table).map(Spanned::get_ref) else {
            return Ok(());
        };
        let weight = number(&uplink.weight, 1..=MAX_WEIGHT)?.unwrap_or(1);
        let mut link = Link {
            cables: Vec::new(),
            weight,
        };
        for _ in 0..wanted.cables {
            let [near, far] = &wanted.ends;
            let ends = [
                self.take(near, UPLINK_PORT, uplink.link)?,
                self.take(far, UPLINK_PORT, uplink.link)?,
            ];
            if let Some(shaping) = self.own_shaping(uplink) {
                self.uplink_shaping
                    .extend(ends.into_iter().zip(both_ends(shaping)));
            }
            self.uplink_tables.push(wanted.table);
            self.plan.uplinks.push(ends);
            link.cables.push(ends);
        }
        self.plan.scenario.topology.links.push(link);
        Ok(())
    }

    /// The shaping of an uplink that has a `rate` or a `delay` of its own.
    fn own_shaping(&self, UplinkTable { rate, delay, .. }: &UplinkTable) -> Option<Shaping> {
        let cable = self
            .file
            .cable
            .as_ref()
            .map(|it| *it.get_ref())
            .unwrap_or_default();
        (rate.is_some() || delay.is_some()).then(|| Shaping {
            rate: rate.map(|it| it.0).or(cable.rate),
            delay: delay.map(|it| it.0).or(cable.delay),
            ..cable
        })
    }

    /// Gives a port to every machine's first adapter, then to every second one, and so on. In this
    /// order, adding adapters to a lab moves none of those that it had.
    fn plug_in_adapters(
        &mut self,
        machines: &[MachineKeys],
        adapter_ends: &[Vec<CableEnd>],
    ) -> Result<()> {
        let mut ports = vec![Vec::new(); adapter_ends.len()];
        for index in 0..usize::from(MAX_ADAPTERS) {
            for ((keys, ends), ports) in machines.iter().zip(adapter_ends).zip(&mut ports) {
                if let Some(end) = ends.get(index) {
                    ports.push(self.take(end, 0, keys.link)?);
                }
            }
        }
        let guests = self.plan.guests.iter_mut().map(|it| &mut it.ports);
        let hosts = self.plan.hosts.iter_mut().map(|it| &mut it.ports);
        guests
            .chain(hosts)
            .zip(ports)
            .for_each(|(own, ports)| *own = ports);
        Ok(())
    }
}

/// The settings that give a cable between two switches `shaping`. The two ends' delays add up, so
/// only the first end gets one.
pub fn both_ends(shaping: Shaping) -> [Shaping; 2] {
    [
        shaping,
        Shaping {
            delay: None,
            ..shaping
        },
    ]
}
