// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Gives each port its settings, from the narrowest table that has each group.

use std::collections::BTreeMap;

use cnuas_switch_settings::{Mode, PortSettings, Shaping};
use cnuas_wire::Layer;
use toml::Spanned;

use super::cabling::both_ends;
use super::{most_specific, require, Locate, Planner, Result};
use crate::lab_file::Diagnostic;
use crate::names::PortName;
use crate::options::LinkLayer;
use crate::plan::{PortSelection, SwitchPort};
use crate::ranges::Ranged;

/// The `[port.KEY]` tables with their keys, by the ports that they are for.
type Scopes<'a> = BTreeMap<PortSelection, (&'a Spanned<String>, &'a PortSettings)>;

/// For each table and Ethernet-only setting, the InfiniBand ports that it applies to.
type IdleSettings<'a> = BTreeMap<(&'a Spanned<String>, &'static str), Vec<SwitchPort>>;

impl<'a> Planner<'a> {
    /// The ports that `name` stands for, which must exist.
    pub fn selection<P>(&self, name: &PortName, place: &Spanned<P>) -> Result<PortSelection> {
        let selection = self.plan.select(name, None).at(place)?;
        if let PortSelection::One(SwitchPort { switch, port }) = selection {
            self.existing_port(switch, port.into(), place)?;
        }
        Ok(selection)
    }

    /// Every port of the lab, in order.
    pub fn all_ports(&self) -> impl Iterator<Item = SwitchPort> {
        (0..self.plan.switches.len()).flat_map(|switch| self.ports_of(switch))
    }

    pub fn port_settings(&mut self) -> Result<()> {
        let (scopes, cable_shaping) = (self.scopes()?, self.cable_shaping()?);
        let machines = self
            .plan
            .machines()
            .flat_map(|(_, ports)| ports.iter().map(move |&port| (port, ports)));
        let (machines, mut idle) = (BTreeMap::from_iter(machines), IdleSettings::new());
        let mut resolved = Vec::new();
        for port in self.all_ports() {
            let mut settings =
                self.settings_of(port, machines.get(&port).copied(), &scopes, &mut idle)?;
            settings.shaping = settings.shaping.or(cable_shaping.get(&port).copied());
            resolved.push(settings);
        }
        for ((key, name), ports) in idle {
            const SHOWN: usize = 4;
            let mut names =
                Vec::from_iter(ports.iter().take(SHOWN).map(|&port| self.plan.spell(port)));
            names.extend((ports.len() > SHOWN).then(|| format!("{} more", ports.len() - SHOWN)));
            let cause = format!(
                "{name} applies only to Ethernet, and has no effect on these InfiniBand ports: {}",
                names.join(", ")
            );
            self.warnings.push(Diagnostic::at(key, cause));
        }
        let ports = self.plan.switches.iter_mut().flat_map(|it| &mut it.ports);
        ports
            .zip(resolved)
            .for_each(|(port, settings)| *port = settings);
        Ok(())
    }

    fn scopes(&self) -> Result<Scopes<'a>> {
        let mut tables: Vec<_> = self.file.port.iter().collect();
        tables.sort_by_key(|(key, _)| key.span().start);
        let mut scopes = Scopes::new();
        for (key, settings) in tables {
            settings.check().at(key)?;
            let Ranged(names) = key.get_ref().parse().at(key)?;
            for name in names {
                if let Some((first, _)) =
                    scopes.insert(self.selection(&name, key)?, (key, settings))
                {
                    let first = first.get_ref();
                    return Err(format!("this port has settings twice: see [port.{first}]"))
                        .at(key);
                }
            }
        }
        Ok(scopes)
    }

    /// The shaping that the key `cable` gives to each port in use.
    fn cable_shaping(&self) -> Result<BTreeMap<SwitchPort, Shaping>> {
        let Some(cable) = &self.file.cable else {
            return Ok(BTreeMap::new());
        };
        let shaping = *cable.get_ref();
        shaping.check().at(cable)?;
        let adapters = self
            .plan
            .machines()
            .flat_map(|(_, ports)| ports)
            .map(|&port| (port, shaping));
        let uplinks = self
            .plan
            .uplinks
            .iter()
            .flat_map(|ends| ends.iter().copied().zip(both_ends(shaping)));
        Ok(adapters.chain(uplinks).collect())
    }

    /// `machine` has the ports of the guest or the host that is plugged into `port`.
    fn settings_of(
        &self,
        port: SwitchPort,
        machine: Option<&[SwitchPort]>,
        scopes: &Scopes<'a>,
        idle: &mut IdleSettings<'a>,
    ) -> Result<PortSettings> {
        let link = self.modes.get(&port).copied();
        let (mut settings, mut ethernet_only) = (PortSettings::default(), BTreeMap::new());
        let narrowest_first = [
            Some(PortSelection::One(port)),
            machine.map(|ports| PortSelection::Guest(ports.into())),
            Some(PortSelection::Switch(port.switch)),
            Some(PortSelection::All),
        ];
        for scope in narrowest_first.into_iter().flatten() {
            // An uplink's own keys, and any `link`, override a table for a whole switch or lab.
            let is_wide = matches!(scope, PortSelection::Switch(_) | PortSelection::All);
            let own_shaping = self.uplink_shaping.get(&port).filter(|_| is_wide);
            settings.shaping = settings.shaping.or(own_shaping.copied());
            let Some(&(key, table)) = scopes.get(&scope) else {
                continue;
            };
            let agrees = is_wide || link.zip(table.mode).is_none_or(|(a, b)| a == b);
            require(
                agrees,
                key,
                "this port's mode contradicts the `link` of what it holds",
            )?;
            settings = settings.or(table);
            for name in settings.without_effect_on(Layer::InfiniBand) {
                ethernet_only.entry(name).or_insert(key);
            }
        }
        let default = most_specific(None, self.options.link, self.file.link);
        settings.mode = link.or(settings.mode).or(Some(
            default.map_or(Mode::StrictEth, |LinkLayer(mode)| mode),
        ));
        if settings.mode == Some(Mode::StrictIb) {
            for (name, key) in ethernet_only {
                idle.entry((key, name)).or_default().push(port);
            }
        }
        Ok(settings)
    }
}
