// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab's switches, through their management sockets and with the lab's names for things.

mod capture;
mod cnuaslink;
mod outside;
mod partitions;
mod path;
mod settings;
mod traffic;

use std::path::PathBuf;
use std::time::Duration;

use cnuas_lab_file::plan::PortSelection;
use cnuas_management_protocol::{
    Client, FdbEntry, ForwardingTables, ManagerReport, PortAttachment, PortReport,
};
use cnuas_management_protocol::{QueuePair, Route, RunDir, Status};
use cnuas_switch_settings::{Changed, ManagerChange};
use serde::Serialize;

pub use self::capture::SwitchCapture;
pub use self::cnuaslink::LinkPort;
use self::cnuaslink::LinkedGpu;
pub use self::outside::{AttachOptions, OutsideAdapter};
pub use self::partitions::NamedPartition;
pub use self::path::Hop;
pub use self::traffic::SampleInterval;
use crate::error::WithKind;
use crate::{gpu, ErrorKind, GpuSummary, Lab, Name, Plan, PortName, Result, SwitchPort};

/// How long a switch has to answer a request.
pub const SWITCH_TIMEOUT: Duration = Duration::from_secs(10);

/// The switches of a lab, or one switch that belongs to no lab.
#[derive(Clone, Debug)]
pub struct Fabric {
    /// Empty for a switch that belongs to no lab.
    plan: Plan,
    /// The run folder of each switch.
    dirs: Vec<RunDir>,
    /// The switch that [`Fabric::narrowed_to`] has picked.
    picked: Option<usize>,
    /// The lab's GPUs, if this stands for [their switches](Fabric::cnuaslink).
    linked: Option<Vec<LinkedGpu>>,
}

/// One switch of a [`Fabric`].
#[derive(Clone)]
pub struct Switch<'a> {
    fabric: &'a Fabric,
    index: usize,
    dir: &'a RunDir,
    client: Client,
}

/// A switch's report about a port or a queue pair, with the lab's names added.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "{T}OnSwitch")
)]
pub struct OnSwitch<T> {
    /// The switch's name; `None` outside a lab.
    pub switch: Option<Name>,
    /// What the lab has plugged into the port, such as `vm-a`, `vm-a:1` or `rack2:8`.
    #[serde(skip)]
    pub plugged_in: Option<String>,
    /// What the switch reported.
    #[serde(flatten)]
    pub report: T,
}

/// One port of a switch, or all of its ports.
struct Target<'a> {
    switch: Switch<'a>,
    port: Option<u8>,
}

impl Lab {
    /// The lab's switches.
    pub fn fabric(&self) -> Result<Fabric> {
        let plan = self.plan()?;
        let dirs = (0..plan.switches.len()).map(|index| self.switch_dir(index));
        Ok(Fabric {
            dirs: dirs.collect(),
            plan,
            picked: None,
            linked: None,
        })
    }
}

impl Fabric {
    /// The switch of a `cnuas-vswitchd` that was started with this `--run-dir`.
    pub fn standalone(run_dir: impl Into<PathBuf>) -> Self {
        Self {
            plan: Plan::default(),
            dirs: vec![RunDir::new(run_dir)],
            picked: None,
            linked: None,
        }
    }

    /// Makes the port names `3` and `all` mean ports of the switch `name`. Without this, `3` is a
    /// port of the first switch, and `all` is every port of every switch.
    pub fn narrowed_to(self, name: &Name) -> Result<Self> {
        let picked = Some(self.plan.switch(name).with_kind(ErrorKind::NotFound)?);
        Ok(Self { picked, ..self })
    }

    /// The switch that [`Fabric::narrowed_to`] has picked, or else the first.
    pub fn switch(&self) -> Result<Switch<'_>> {
        self.switch_at(self.picked.unwrap_or(0))
    }

    /// The state, settings and counters of the ports that `name` stands for.
    pub fn ports(&self, name: &PortName) -> Result<Vec<OnSwitch<PortReport>>> {
        let mut rows = Vec::new();
        for target in self.targets(name)? {
            let reports = target.ports()?.into_iter();
            rows.extend(reports.map(|it| target.switch.with_names(it.port, it)));
        }
        Ok(rows)
    }

    /// The queue pairs of the built-in adapters on the ports that `name` stands for.
    pub fn queue_pairs(&self, name: &PortName) -> Result<Vec<OnSwitch<QueuePair>>> {
        let (targets, mut rows) = (self.targets(name)?, Vec::new());
        // For a single port without an adapter, let the switch explain why there is no list.
        let is_one_port = matches!(targets.as_slice(), [only] if only.port.is_some());
        for target in targets {
            for port in target.ports()? {
                if matches!(port.holds, PortAttachment::Nic | PortAttachment::Host) || is_one_port {
                    let reports = target.switch.client.queue_pairs(port.port)?.into_iter();
                    rows.extend(reports.map(|it| target.switch.with_names(it.port, it)));
                }
            }
        }
        Ok(rows)
    }

    /// The GPUs on all switches, in the order of their numbers. A guest that is down has none.
    pub fn gpus(&self) -> Result<Vec<GpuSummary>> {
        let mut reports = Vec::new();
        for index in 0..self.dirs.len() {
            reports.extend(gpu::on_switch(&self.switch_at(index)?.client)?);
        }
        reports.sort_by_key(|report| report.gpu_id);
        let summary = |report| GpuSummary::new(&self.plan, report);
        Ok(reports.into_iter().map(summary).collect())
    }

    /// The subnet manager of each switch.
    pub fn managers(&self) -> Result<Vec<OnSwitch<ManagerReport>>> {
        let manager = |index| {
            let switch = self.switch_at(index)?;
            Ok(OnSwitch {
                switch: switch.name().cloned(),
                plugged_in: None,
                report: switch.manager()?,
            })
        };
        (0..self.dirs.len()).map(manager).collect()
    }

    /// Whether the ports that `name` stands for are on more than one switch.
    pub fn spans_switches(&self, name: &PortName) -> Result<bool> {
        let targets = self.targets(name)?;
        let first = targets.first().map(|it| it.switch.index);
        Ok(targets.iter().any(|it| Some(it.switch.index) != first))
    }

    fn switch_at(&self, index: usize) -> Result<Switch<'_>> {
        let dir = self
            .dirs
            .get(index)
            .ok_or_else(|| error!(NotFound, "the lab has no switch"))?;
        let client = match (Client::new(dir, SWITCH_TIMEOUT), &self.linked) {
            (client, None) => client,
            (client, Some(_)) => client.link(),
        };
        Ok(Switch {
            fabric: self,
            index,
            dir,
            client,
        })
    }

    fn targets(&self, name: &PortName) -> Result<Vec<Target<'_>>> {
        let one = |it: SwitchPort| (it.switch, Some(it.port));
        let selection = match &self.linked {
            None => self.plan.select(name, self.picked),
            Some(gpus) => self.select_link(name, gpus),
        };
        let places = match selection.with_kind(ErrorKind::NotFound)? {
            PortSelection::One(port) => vec![one(port)],
            PortSelection::Guest(ports) => ports.into_iter().map(one).collect(),
            PortSelection::Switch(index) => vec![(index, None)],
            PortSelection::All => self.switches_in_use().map(|index| (index, None)).collect(),
        };
        let target = |(index, port)| {
            Ok(Target {
                switch: self.switch_at(index)?,
                port,
            })
        };
        places.into_iter().map(target).collect()
    }
}

impl Target<'_> {
    fn ports(&self) -> Result<Vec<PortReport>> {
        let mut ports = self.switch.client.ports()?;
        if let Some(number) = self.port {
            let last = ports.len().saturating_sub(1);
            ports.retain(|port| port.port == number);
            ensure!(
                !ports.is_empty(),
                NotFound,
                "there is no port {number}; the last is {last}"
            );
        }
        Ok(ports)
    }
}

impl Switch<'_> {
    /// The switch's name in its lab; `None` outside a lab.
    pub fn name(&self) -> Option<&Name> {
        Some(&self.fabric.plan.switches.get(self.index)?.name)
    }

    /// What the lab has plugged into `port`, such as `vm-a`, `vm-a:1` or `rack2:8`.
    pub fn plugged_in(&self, port: u8) -> Option<String> {
        let switch = self.index;
        self.fabric.plan.peer(SwitchPort { switch, port })
    }

    /// The daemon's state, and the problems of this switch's ports.
    pub fn status(&self) -> Result<Status> {
        Ok(self.client.status()?)
    }

    /// The state, settings and counters of every port.
    pub fn ports(&self) -> Result<Vec<PortReport>> {
        Ok(self.client.ports()?)
    }

    /// The Ethernet addresses that the switch has learned.
    pub fn fdb(&self) -> Result<Vec<FdbEntry>> {
        Ok(self.client.fdb()?)
    }

    /// The IP routes, of which there are none unless the fabric is routed.
    pub fn routes(&self) -> Result<Vec<Route>> {
        Ok(self.client.routes()?)
    }

    /// InfiniBand's forwarding tables.
    pub fn forwarding_tables(&self) -> Result<ForwardingTables> {
        Ok(self.client.lft()?)
    }

    /// The settings and state of the switch's subnet manager.
    pub fn manager(&self) -> Result<ManagerReport> {
        Ok(self.client.manager()?)
    }

    /// Changes the switch's subnet manager. For partitions, see [`Fabric::change_partition`].
    pub fn change_manager(&self, change: ManagerChange) -> Result<Changed> {
        Ok(self.client.change_manager(change)?)
    }

    fn with_names<T>(&self, port: u8, report: T) -> OnSwitch<T> {
        OnSwitch {
            switch: self.name().cloned(),
            plugged_in: self.plugged_in(port),
            report,
        }
    }
}
