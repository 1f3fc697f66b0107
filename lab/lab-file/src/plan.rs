// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The complete description of a lab, with every default filled in. Both options and lab files are
//! turned into a [`Plan`].

use std::path::PathBuf;

use anyhow::{Context, Result};
use cnuas_switch_settings::{ManagerSettings, Mode, PortSettings};
use cnuas_wire::{Guid, MacAddr};
use serde::{Deserialize, Serialize};

use crate::adapter::AdapterPlan;
use crate::gpu::GpuPlan;
use crate::kernel::KernelChoice;
use crate::names::{GuestIndex, Name, PortName};
use crate::options::AccelChoice;
use crate::root::Root;
use crate::startup::StartupCommand;

/// The most switches in a lab.
pub const MAX_SWITCHES: usize = 8;

/// A whole lab.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The switches, of which there is at least one.
    pub switches: Vec<SwitchPlan>,
    /// The two ends of each link between switches.
    pub uplinks: Vec<[SwitchPort; 2]>,
    /// The guests, of which there is at least one.
    pub guests: Vec<GuestPlan>,
    /// The folder that the guests see as `/share`.
    pub share: Option<PathBuf>,
    /// The guests' root file system.
    pub root: Root,
    /// The guests' kernel.
    pub kernel: KernelChoice,
    /// A file of more Kconfig options, for a kernel that is built from the user's source.
    pub kernel_config: Option<PathBuf>,
    /// Whether each guest has QEMU's gdb stub.
    pub gdb: bool,
    /// Whether commands in the guests may set the lab's faults.
    pub guest_faults: bool,
    /// How QEMU is to run the guests.
    pub accel: AccelChoice,
    /// The Debian packages to add to the guests' image.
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
    /// Warnings about settings in the lab file that have no effect or are ambiguous. Each names its
    /// line.
    pub warnings: Vec<String>,
}

/// One switch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SwitchPlan {
    /// The switch's name, which no other switch or guest has.
    pub name: Name,
    /// The settings of each port. The mode is always set.
    pub ports: Vec<PortSettings>,
    /// The settings of the switch's subnet manager.
    pub manager: ManagerSettings,
}

/// One guest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuestPlan {
    /// The guest's position in the lab, from which its addresses follow.
    pub index: GuestIndex,
    /// The host name.
    pub name: Name,
    /// Where each adapter is plugged in, from `cnuas0` on.
    pub ports: Vec<SwitchPort>,
    /// The number of CPUs.
    pub cpus: u8,
    /// The size of the RAM.
    pub memory_mib: u64,
    /// The GPUs that the guest starts with, unless `vm up` asks for others.
    #[serde(default, skip_serializing_if = "GpuPlan::is_default")]
    pub gpus: GpuPlan,
    /// What runs in the guest, in order, once the lab has booted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup: Vec<StartupCommand>,
}

/// One port of one of a lab's switches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SwitchPort {
    /// An index into [`Plan::switches`].
    pub switch: usize,
    /// The port's number on that switch.
    pub port: u8,
}

/// The ports that a [`PortName`] stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortSelection {
    /// One port.
    One(SwitchPort),
    /// The ports of a guest that has several adapters.
    Guest(Vec<SwitchPort>),
    /// Every port of the switch with this index.
    Switch(usize),
    /// Every port of every switch.
    All,
}

impl GuestPlan {
    /// The guest at `index` with every default, and no adapter yet.
    pub fn plain(index: GuestIndex) -> Self {
        Self {
            index,
            name: index.default_name(),
            ports: Vec::new(),
            cpus: 1,
            memory_mib: 1024,
            gpus: GpuPlan::default(),
            startup: Vec::new(),
        }
    }

    /// The guest's adapters, from `cnuas0` on.
    pub fn adapters(&self) -> impl Iterator<Item = AdapterPlan> {
        let guest = self.index;
        let ports = (0..=u8::MAX).zip(&self.ports);
        ports.map(move |(index, &port)| AdapterPlan { guest, index, port })
    }

    /// An adapter as users write it: `vm-a:1`, or just `vm-a` if the guest has no other.
    pub fn spell(&self, adapter: AdapterPlan) -> String {
        match self.ports.len() {
            1 => self.name.to_string(),
            _ => format!("{}:{}", self.name, adapter.index),
        }
    }

    /// The port of the adapter with this index, or the ports of all adapters.
    fn select(&self, adapter: Option<u8>) -> Result<PortSelection> {
        match (adapter, self.ports.as_slice()) {
            (None, &[only]) => Ok(PortSelection::One(only)),
            (None, ports) => Ok(PortSelection::Guest(ports.into())),
            (Some(index), ports) => {
                let (name, last) = (&self.name, ports.len().saturating_sub(1));
                let port = ports.get(usize::from(index)).copied();
                port.map(PortSelection::One)
                    .with_context(|| format!("{name} has no adapter {index}; the last is {last}"))
            }
        }
    }
}

/// The GUID of the switch at `index`. Among subnet managers of equal priority the lowest GUID wins,
/// so GUIDs rise with the index and the first switch's manager becomes master.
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

    /// The ports that `name` stands for. Whether a numbered port exists is not checked.
    ///
    /// `3` and `all` are ports of `default_switch`. Without one, `3` is on the first switch, and
    /// `all` is the whole lab.
    pub fn select(&self, name: &PortName, default_switch: Option<usize>) -> Result<PortSelection> {
        let (switch, port) = match name {
            PortName::Named(guest) => return self.guest(guest)?.select(None),
            PortName::Numbered(None, port) => (default_switch, *port),
            PortName::Numbered(Some(owner), number) => match self.guest(owner) {
                Ok(guest) => return guest.select(*number),
                Err(_) => (Some(self.switch(owner)?), *number),
            },
        };
        Ok(match (switch, port) {
            (None, None) => PortSelection::All,
            (Some(switch), None) => PortSelection::Switch(switch),
            (switch, Some(port)) => {
                let switch = switch.unwrap_or(0);
                PortSelection::One(SwitchPort { switch, port })
            }
        })
    }

    /// The settings of `port`, if the lab has such a port.
    pub fn port(&self, port: SwitchPort) -> Option<&PortSettings> {
        let ports = &self.switches.get(port.switch)?.ports;
        ports.get(usize::from(port.port))
    }

    /// The mode that `port` has when the lab starts.
    pub fn mode(&self, port: SwitchPort) -> Mode {
        self.port(port).and_then(|it| it.mode).unwrap_or_default()
    }

    /// A port as users write it, such as `rack1:8`.
    pub fn spell(&self, port: SwitchPort) -> String {
        let switch = self.switches.get(port.switch);
        let name = switch.map_or(Name::of_switch(port.switch), |it| it.name.clone());
        format!("{name}:{}", port.port)
    }

    /// Whether any guest starts with a GPU.
    pub fn has_gpu(&self) -> bool {
        self.guests.iter().any(|guest| guest.gpus.count > 0)
    }

    /// Every adapter of the lab, with its guest.
    pub fn adapters(&self) -> impl Iterator<Item = (&GuestPlan, AdapterPlan)> {
        let guests = self.guests.iter();
        guests.flat_map(|guest| guest.adapters().map(move |adapter| (guest, adapter)))
    }

    /// The adapter that is plugged into `port`, with its guest.
    pub fn adapter_on(&self, port: SwitchPort) -> Option<(&GuestPlan, AdapterPlan)> {
        self.adapters().find(|(_, adapter)| adapter.port == port)
    }

    /// What is plugged into `port`, as users write it: an adapter, or another switch's port.
    pub fn peer(&self, port: SwitchPort) -> Option<String> {
        let adapter = self.adapter_on(port).map(|(guest, it)| guest.spell(it));
        let uplink = both_ways(&self.uplinks).find(|[near, _]| *near == port);
        adapter.or(uplink.map(|[_, far]| self.spell(far)))
    }
}

fn absent<'a>(kind: &str, name: &Name, names: impl Iterator<Item = &'a Name>) -> String {
    let names: Vec<_> = names.map(Name::to_string).collect();
    match names.join(", ").as_str() {
        "" => format!("{name} means nothing outside a lab"),
        names => format!("the lab has no {kind} {name}, only {names}"),
    }
}

fn both_ways(links: &[[SwitchPort; 2]]) -> impl Iterator<Item = [SwitchPort; 2]> {
    links.iter().flat_map(|&[a, b]| [[a, b], [b, a]])
}

/// The switches that can be reached from the switch `start` over `links`, including `start`.
pub fn reachable(start: usize, links: &[[SwitchPort; 2]]) -> Vec<usize> {
    let mut found = vec![start];
    while let Some([_, next]) = both_ways(links)
        .find(|[near, far]| found.contains(&near.switch) && !found.contains(&far.switch))
    {
        found.push(next.switch);
    }
    found
}
