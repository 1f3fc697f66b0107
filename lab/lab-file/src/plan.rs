// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab as it is to be built, with nothing left to default. Options and files both end up here.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cnuas_switch_settings::{ManagerSettings, Mode, PortSettings};
use cnuas_wire::{Guid, MacAddr};
use serde::{Deserialize, Serialize};

use crate::names::{Name, Vm};

/// The most switches in a lab.
pub const MAX_SWITCHES: usize = 8;

/// A whole lab.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// At least one.
    pub switches: Vec<SwitchPlan>,
    /// The two ends of each link between switches.
    pub uplinks: Vec<[Seat; 2]>,
    /// At least one.
    pub guests: Vec<GuestPlan>,
    /// The folder that the guests see as `/share`.
    pub share: Option<PathBuf>,
    /// The Debian packages that their image has besides its own.
    pub packages: Vec<String>,
    /// More arguments for the guests' kernel.
    pub kernel_arguments: String,
    /// Whether the modules stay unloaded.
    pub no_driver: bool,
    /// Whether a virtio-net link joins the two guests too.
    pub virtio_link: bool,
    /// Whether each adapter has a thread of its own.
    pub adapter_threads: bool,
    /// Whether the switches' threads poll before they sleep.
    pub poll: bool,
    /// What its file says that has no effect or may be misread, each with its line.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// One switch.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SwitchPlan {
    /// No other switch or guest has it.
    pub name: Name,
    /// One for each port, and each with a mode.
    pub ports: Vec<PortSettings>,
    /// Its subnet manager.
    pub manager: ManagerSettings,
}

/// One guest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuestPlan {
    /// Its place, from which its addresses follow.
    pub vm: Vm,
    /// Its host name.
    pub name: Name,
    /// Where its adapter is plugged in.
    pub seat: Seat,
    /// How many CPUs it has.
    pub cpus: u8,
    /// Its RAM.
    pub memory_mib: u64,
}

/// One port of one of a lab's switches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seat {
    /// An index into [`Plan::switches`].
    pub switch: usize,
    /// The port's number there.
    pub port: u8,
}

impl GuestPlan {
    /// The guest in this place if nothing is said of it, but for its seat.
    pub fn plain(vm: Vm) -> Self {
        Self {
            vm,
            name: vm.default_name(),
            seat: Seat::default(),
            cpus: 1,
            memory_mib: 1024,
        }
    }
}

/// The GUID of the switch at `index`. They rise, so among equal managers the first is master.
pub fn switch_guid(index: usize) -> Guid {
    Guid(Guid::from(MacAddr([0x02, 0x43, 0x4e, 0, 2, 1])).0 + index as u64)
}

impl Plan {
    /// The index of the switch of this name.
    pub fn switch(&self, name: &Name) -> Result<usize> {
        let names = self.switches.iter().map(|switch| &switch.name);
        let index = names.clone().position(|it| it == name);
        index.with_context(|| absent("switch", name, names))
    }

    /// The guest of this name.
    pub fn guest(&self, name: &Name) -> Result<&GuestPlan> {
        let guest = self.guests.iter().find(|guest| guest.name == *name);
        guest.with_context(|| absent("guest", name, self.guests.iter().map(|guest| &guest.name)))
    }

    /// The settings of `seat`, if the lab has it.
    pub fn port(&self, seat: Seat) -> Option<&PortSettings> {
        let ports = &self.switches.get(seat.switch)?.ports;
        ports.get(usize::from(seat.port))
    }

    /// The mode of `seat`.
    pub fn mode(&self, seat: Seat) -> Mode {
        self.port(seat).and_then(|it| it.mode).unwrap_or_default()
    }

    /// A seat as people write it, such as `rack1:8`.
    pub fn spell(&self, seat: Seat) -> String {
        let switch = self.switches.get(seat.switch);
        let name = switch.map_or(Name::of_switch(seat.switch), |it| it.name.clone());
        format!("{name}:{}", seat.port)
    }

    /// The guest or the other switch's port that is plugged into `seat`.
    pub fn peer(&self, seat: Seat) -> Option<String> {
        let guest = self.guests.iter().find(|guest| guest.seat == seat);
        let far_end = both_ways(&self.uplinks).find(|[near, _]| *near == seat);
        let guest = guest.map(|guest| guest.name.to_string());
        guest.or(far_end.map(|[_, far]| self.spell(far)))
    }
}

fn absent<'a>(kind: &str, name: &Name, names: impl Iterator<Item = &'a Name>) -> String {
    let names: Vec<_> = names.map(Name::to_string).collect();
    match names.join(", ").as_str() {
        "" => format!("{name} means nothing outside a lab"),
        names => format!("the lab has no {kind} {name}, only {names}"),
    }
}

fn both_ways(links: &[[Seat; 2]]) -> impl Iterator<Item = [Seat; 2]> {
    links.iter().flat_map(|&[a, b]| [[a, b], [b, a]])
}

/// The switches that `links` join to the switch `start`, itself included.
pub fn reachable(start: usize, links: &[[Seat; 2]]) -> Vec<usize> {
    let mut found = vec![start];
    while let Some([_, next]) = both_ways(links)
        .find(|[near, far]| found.contains(&near.switch) && !found.contains(&far.switch))
    {
        found.push(next.switch);
    }
    found
}
