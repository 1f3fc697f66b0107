// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The complete description of a lab, with every default filled in. Both options and lab files are
//! turned into a [`Plan`].

use std::path::PathBuf;

use anyhow::{ensure, Context, Result};
use cnuas_diagnostics::Injection;
use cnuas_scenario::Scenario;
pub use cnuas_scenario::SwitchPort;
use cnuas_switch_settings::{AdapterProfile, ManagerSettings, Mode, Period, PortSettings};
use cnuas_wire::{Guid, MacAddr};
use serde::{Deserialize, Serialize};

use crate::adapter::AdapterPlan;
use crate::cnuaslink::LinkSettings;
use crate::gpu::GpuPlan;
use crate::host::HostPlan;
use crate::kernel::KernelChoice;
use crate::names::{GuestIndex, Name, PortName};
use crate::options::AccelChoice;
use crate::root::Root;
use crate::startup::StartupCommand;

/// The most switches in a lab file.
pub const MAX_SWITCHES: usize = 1024;
/// The most cables between switches in a lab file.
pub const MAX_UPLINKS: usize = 16_384;

/// A whole lab.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The switches, of which there is at least one.
    pub switches: Vec<SwitchPlan>,
    /// The two ends of each cable between switches.
    pub uplinks: Vec<[SwitchPort; 2]>,
    /// The guests.
    pub guests: Vec<GuestPlan>,
    /// The simulated hosts. There is at least one of these, or one guest.
    pub hosts: Vec<HostPlan>,
    /// The fabric and its workloads, as the daemon and the simulator take them.
    pub scenario: Scenario,
    /// The settings that only a simulation has.
    pub simulation: SimulationPlan,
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
    /// Whether the adapters check the use of the verbs. The seed is the scenario's.
    #[serde(default)]
    pub check: bool,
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
    /// The settings of each port of the CnuasLink switch that joins this switch's GPUs.
    pub link_ports: Vec<LinkSettings>,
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
    /// The profile of all its adapters.
    #[serde(default, skip_serializing_if = "AdapterProfile::is_standard")]
    pub profile: AdapterProfile,
    /// The number of CPUs.
    pub cpus: u8,
    /// The size of the RAM.
    pub memory_mib: u64,
    /// The GPUs that the guest starts with, unless `vm up` asks for others.
    #[serde(default, skip_serializing_if = "GpuPlan::is_default")]
    pub gpus: GpuPlan,
    /// The CnuasLink ports of those GPUs, as far as the switch of the first adapter has room.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub link_ports: Vec<u8>,
    /// What runs in the guest, in order, once the lab has booted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup: Vec<StartupCommand>,
    /// What is injected once the guest has booted, each with the port of its adapter.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub injections: Vec<(SwitchPort, Injection)>,
}

/// The settings of `cnuas sim run`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SimulationPlan {
    /// The virtual time after which the run ends, even if flows are left.
    pub duration: Option<Period>,
    /// The time between two samples of the ports.
    pub interval: Option<Period>,
    /// The name of a built-in timing profile, or a path from the lab file's folder.
    pub profile: Option<String>,
}

/// The ports that a [`PortName`] stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortSelection {
    /// One port.
    One(SwitchPort),
    /// The ports of a guest or a simulated host that has several adapters.
    Guest(Vec<SwitchPort>),
    /// Every port of the switch with this index.
    Switch(usize),
    /// Every port of every switch.
    All,
}

impl PortSelection {
    /// Whether `port` is one of these.
    pub fn contains(&self, port: SwitchPort) -> bool {
        match self {
            Self::One(only) => port == *only,
            Self::Guest(ports) => ports.contains(&port),
            Self::Switch(switch) => port.switch == *switch,
            Self::All => true,
        }
    }
}

impl GuestPlan {
    /// The guest at `index` with every default, and no adapter yet.
    pub fn plain(index: GuestIndex) -> Self {
        Self {
            index,
            name: index.default_name(),
            ports: Vec::new(),
            profile: AdapterProfile::Standard,
            cpus: 1,
            memory_mib: 1024,
            gpus: GpuPlan::default(),
            link_ports: Vec::new(),
            startup: Vec::new(),
            injections: Vec::new(),
        }
    }

    /// The index of the switch that holds the guest's GPUs, which is that of its first adapter.
    pub fn gpu_switch(&self) -> usize {
        self.ports.first().map_or(0, |port| port.switch)
    }

    /// The guest's adapters, from `cnuas0` on.
    pub fn adapters(&self) -> impl Iterator<Item = AdapterPlan> {
        let (guest, profile) = (self.index, self.profile);
        let ports = (0..=u8::MAX).zip(&self.ports);
        ports.map(move |(index, &port)| AdapterPlan {
            guest,
            index,
            port,
            profile,
        })
    }

    /// An adapter as users write it: `vm-a:1`, or just `vm-a` if the guest has no other.
    pub fn spell(&self, adapter: AdapterPlan) -> String {
        match self.ports.len() {
            1 => self.name.to_string(),
            _ => format!("{}:{}", self.name, adapter.index),
        }
    }
}

/// The port of one of a machine's adapters, or the ports of all.
fn select_adapter(name: &Name, ports: &[SwitchPort], adapter: Option<u8>) -> Result<PortSelection> {
    match (adapter, ports) {
        (None, &[only]) => Ok(PortSelection::One(only)),
        (None, ports) => Ok(PortSelection::Guest(ports.into())),
        (Some(index), ports) => {
            let last = ports.len().saturating_sub(1);
            let port = ports.get(usize::from(index)).copied();
            port.map(PortSelection::One)
                .with_context(|| format!("{name} has no adapter {index}; the last is {last}"))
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

    /// The guests and then the simulated hosts, each with the ports of its adapters.
    pub fn machines(&self) -> impl Iterator<Item = (&Name, &[SwitchPort])> + Clone {
        let guests = self.guests.iter().map(|it| (&it.name, &it.ports[..]));
        guests.chain(self.hosts.iter().map(|it| (&it.name, &it.ports[..])))
    }

    /// The ports of the guest or the simulated host of this name.
    pub fn ports_of(&self, name: &Name) -> Result<&[SwitchPort]> {
        let found = self.machines().find(|(it, _)| *it == name);
        let kind = if self.hosts.is_empty() {
            "guest"
        } else {
            "guest or host"
        };
        Ok(found
            .with_context(|| absent(kind, name, self.machines().map(|(name, _)| name)))?
            .1)
    }

    /// The ports that `name` stands for. Whether a numbered port exists is not checked.
    ///
    /// `3` and `all` are ports of `default_switch`. Without one, `3` is on the first switch, and
    /// `all` is the whole lab.
    pub fn select(&self, name: &PortName, default_switch: Option<usize>) -> Result<PortSelection> {
        let (switch, port) = match name {
            PortName::Named(machine) => {
                return select_adapter(machine, self.ports_of(machine)?, None)
            }
            PortName::Numbered(None, port) => (default_switch, *port),
            PortName::Numbered(Some(owner), number) => {
                match self.machines().find(|(name, _)| *name == owner) {
                    Some((_, ports)) => return select_adapter(owner, ports, *number),
                    None => (Some(self.switch(owner)?), *number),
                }
            }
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

    /// The guests' adapters that `name` stands for, such as `vm-a`, `vm-a:1` or `all`.
    pub fn select_adapters(&self, name: &PortName) -> Result<Vec<(&GuestPlan, AdapterPlan)>> {
        let selection = self.select(name, None)?;
        let adapters = Vec::from_iter(
            self.adapters()
                .filter(|(_, it)| selection.contains(it.port)),
        );
        ensure!(
            !adapters.is_empty(),
            "this names no guest's adapter; write it like vm-a, vm-a:1 or all"
        );
        Ok(adapters)
    }

    /// The adapter that is plugged into `port`, with its guest.
    pub fn adapter_on(&self, port: SwitchPort) -> Option<(&GuestPlan, AdapterPlan)> {
        self.adapters().find(|(_, adapter)| adapter.port == port)
    }

    /// What is plugged into `port`, as users write it: an adapter, or another switch's port.
    pub fn peer(&self, port: SwitchPort) -> Option<String> {
        let mut endpoints = self.scenario.topology.endpoints.iter();
        let adapter = endpoints
            .find(|it| it.port == port)
            .map(|it| it.name.clone());
        let uplink = both_ways(&self.uplinks).find(|[near, _]| *near == port);
        adapter.or(uplink.map(|[_, far]| self.spell(far)))
    }
}

fn absent<'a>(kind: &str, name: &Name, names: impl Iterator<Item = &'a Name>) -> String {
    const SHOWN: usize = 26;
    let mut names: Vec<_> = names.map(Name::to_string).collect();
    let others = names.drain(names.len().min(SHOWN)..).count();
    names.extend((others > 0).then(|| format!("and {others} more")));
    match names.join(", ").as_str() {
        "" => format!("{name} means nothing outside a lab"),
        names => format!("the lab has no {kind} {name}, only {names}"),
    }
}

fn both_ways(links: &[[SwitchPort; 2]]) -> impl Iterator<Item = [SwitchPort; 2]> {
    links.iter().flat_map(|&[a, b]| [[a, b], [b, a]])
}

/// Which switches are joined to which, by the cables that have been added so far.
pub struct Islands(Vec<usize>);

impl Islands {
    /// Starts with each of `switches` switches by itself.
    pub fn new(switches: usize) -> Self {
        Self((0..switches).collect())
    }

    /// A number that is the same for exactly those switches that are joined to `switch`.
    pub fn of(&self, switch: usize) -> usize {
        self.0.get(switch).copied().unwrap_or(switch)
    }

    /// Adds a cable. Returns `false` if its switches were joined already, so that it closes a loop.
    pub fn join(&mut self, [one, other]: [SwitchPort; 2]) -> bool {
        let (kept, merged) = (self.of(one.switch), self.of(other.switch));
        if kept != merged {
            self.0
                .iter_mut()
                .filter(|it| **it == merged)
                .for_each(|it| *it = kept);
        }
        kept != merged
    }
}
