// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `[[workload]]` tables: who sends what to whom.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use cnuas_scenario::{Arrivals, FlowSizes, Pattern, Rail, Workload, MAX_FLOWS, MAX_OPEN_FLOWS};
use cnuas_switch_settings::{Amount, Chance, Mode, Period, Rate};
use cnuas_wire::Mtu;
use toml::Spanned;

use super::{number, require, Locate, Planner, Result};
use crate::adapter::MAX_ADAPTERS;
use crate::lab_file::{self, WorkloadTable};
use crate::names::Name;
use crate::plan::Islands;
use crate::ranges::RangedList;

const MAX_WORKLOADS: usize = 256;
const DEFAULT_SIZE: u32 = 1 << 20;
const MAX_MESSAGE: u32 = 1 << 30;
/// How many flows of an all-to-all each host sends at once.
const ALL_TO_ALL_PARALLEL: u16 = 4;
const DEFAULT_ROUNDS: u32 = 100;
/// perftest's `timeout`, which is 67 ms.
const DEFAULT_TIMEOUT: u8 = 14;

/// The indices of a machine's endpoints.
type Machine = Range<usize>;

/// What the workloads need to know about the lab.
struct Fabric {
    machines: BTreeMap<Name, Machine>,
    /// The simulated hosts, or the guests if the lab has no hosts.
    default_machines: Vec<Machine>,
    /// Which switches are joined by Ethernet, and which by InfiniBand.
    islands: [Islands; 2],
}

impl Planner<'_> {
    pub fn workloads(&mut self, folder: &Path) -> Result<()> {
        let (fabric, mut flows) = (self.fabric(), 0.0);
        for table in &self.file.workload {
            let workload = self.workload(table, &fabric, folder)?;
            flows += workload.flow_count();
            let workloads = &mut self.plan.scenario.workloads;
            require(
                workloads.len() < MAX_WORKLOADS,
                table,
                format_args!("a lab file has at most {MAX_WORKLOADS} workloads"),
            )?;
            require(
                flows <= MAX_FLOWS as f64,
                table,
                format_args!("the workloads have {flows:.0} flows, and the limit is {MAX_FLOWS}"),
            )?;
            workloads.push(workload);
        }
        Ok(())
    }

    fn fabric(&self) -> Fabric {
        let (plan, mut next) = (&self.plan, 0);
        let machines = Vec::from_iter(plan.machines().map(|(name, ports)| {
            next += ports.len();
            (name.clone(), next - ports.len()..next)
        }));
        let mut islands = [(); 2].map(|()| Islands::new(plan.switches.len()));
        for &ends in &plan.uplinks {
            let [ethernet, infiniband] = &mut islands;
            let is_infiniband = ends.iter().any(|&end| plan.mode(end) == Mode::StrictIb);
            if is_infiniband { infiniband } else { ethernet }.join(ends);
        }
        let first_default = if plan.hosts.is_empty() {
            0
        } else {
            plan.guests.len()
        };
        Fabric {
            default_machines: machines
                .iter()
                .skip(first_default)
                .map(|(_, it)| it.clone())
                .collect(),
            machines: machines.into_iter().collect(),
            islands,
        }
    }

    fn workload(
        &self,
        table: &Spanned<WorkloadTable>,
        fabric: &Fabric,
        folder: &Path,
    ) -> Result<Workload> {
        let (keys, pattern) = (table.get_ref(), table.get_ref().pattern.0);
        check_keys(keys)?;
        let default_parallel = if pattern == Pattern::AllToAll {
            ALL_TO_ALL_PARALLEL
        } else {
            1
        };
        let in_bytes =
            |key: &Option<Spanned<Amount>>, default: u32, is_valid: fn(u32) -> bool, rule| {
                key.as_ref().map_or(Ok(default), |key| {
                    key.get_ref()
                        .bytes()
                        .try_into()
                        .ok()
                        .filter(|&it| is_valid(it))
                        .ok_or(rule)
                        .at(key)
                })
            };
        let is_mtu = |bytes| Mtu::ALL.iter().any(|it| it.bytes() == bytes);
        let mtu = in_bytes(
            &keys.mtu,
            4096,
            is_mtu,
            "an MTU is 256, 512, 1024, 2048 or 4096",
        )?;
        let mut workload = Workload {
            name: self.workload_name(table)?,
            pattern,
            rails: Vec::new(),
            sizes: sizes(table, folder)?,
            start: keys.start.unwrap_or_default(),
            duration: keys.duration.clone().map(Spanned::into_inner),
            parallel: number(&keys.parallel, 1..=MAX_OPEN_FLOWS)?.unwrap_or(default_parallel),
            rounds: number(&keys.rounds, 1..=1_000_000)?.unwrap_or(DEFAULT_ROUNDS),
            message: in_bytes(
                &keys.message,
                DEFAULT_SIZE,
                |it| it <= MAX_MESSAGE,
                "a message has at most 1GiB",
            )?,
            mtu: mtu.try_into().at(table)?,
            priority: number(&keys.priority, 0..=7)?.unwrap_or(0),
            timeout: number(&keys.timeout, 1..=31)?.unwrap_or(DEFAULT_TIMEOUT),
        };
        let is_open_ended = pattern == Pattern::Random && workload.duration.is_none();
        require(
            !is_open_ended,
            table,
            "a random workload needs a `duration`, for which its flows keep arriving",
        )?;

        let [senders, receivers] = self.participants(table, fabric)?;
        let common = senders
            .iter()
            .chain(&receivers)
            .map(Range::len)
            .min()
            .unwrap_or(0);
        let chosen = number(&keys.adapter, 0..=usize::from(MAX_ADAPTERS) - 1)?;
        if let (Some(key), Some(index)) = (&keys.adapter, chosen) {
            require(
                index < common,
                key,
                format_args!("not all of this workload's hosts have an adapter {index}"),
            )?;
        }
        for index in chosen.map_or(0..common, |index| index..index + 1) {
            let endpoints =
                |machines: &[Machine]| machines.iter().map(|it| it.start + index).collect();
            let mut rail = Rail {
                senders: endpoints(&senders),
                receivers: endpoints(&receivers),
                arrivals: Vec::new(),
            };
            self.check_paths(&rail, pattern, fabric).at(table)?;
            if pattern == Pattern::Random {
                rail.arrivals = rail
                    .senders
                    .iter()
                    .map(|&sender| self.arrivals(sender, keys, &workload.sizes))
                    .collect();
            }
            workload.rails.push(rail);
        }
        Ok(workload)
    }

    /// Without a name, a workload is called after its pattern: `incast`, `incast2` and so on.
    fn workload_name(&self, table: &Spanned<WorkloadTable>) -> Result<String> {
        let is_free = |name: &String| {
            self.plan
                .scenario
                .workloads
                .iter()
                .all(|it| it.name != *name)
        };
        if let Some(key) = &table.get_ref().name {
            let name = Some(key.get_ref().to_string()).filter(is_free);
            return name
                .ok_or(format_args!(
                    "two workloads have the name {}",
                    key.get_ref()
                ))
                .at(key);
        }
        let pattern = table.get_ref().pattern.0;
        let mut names = [pattern.to_string()]
            .into_iter()
            .chain((2..).map(|number| format!("{pattern}{number}")));
        Ok(names.find(is_free).unwrap_or_default())
    }

    /// The machines that send, and those that receive.
    fn participants(
        &self,
        table: &Spanned<WorkloadTable>,
        fabric: &Fabric,
    ) -> Result<[Vec<Machine>; 2]> {
        let keys = table.get_ref();
        let named = |key: &Option<Spanned<RangedList<Name>>>| {
            key.as_ref()
                .map(|key| self.machines(key, fabric))
                .transpose()
        };
        let (from, to) = (named(&keys.from)?, named(&keys.to)?);
        let hosts = named(&keys.hosts)?.unwrap_or_else(|| fabric.default_machines.clone());
        let others = |these: &[Machine]| {
            Vec::from_iter(hosts.iter().filter(|it| !these.contains(it)).cloned())
        };
        let first = |mut machines: Vec<Machine>| Vec::from_iter(machines.drain(..).take(1));
        let (senders, receivers) = match keys.pattern.0 {
            Pattern::Flow => {
                let senders =
                    from.unwrap_or_else(|| first(others(to.as_deref().unwrap_or_default())));
                let receivers = to.unwrap_or_else(|| first(others(&senders)));
                let fit =
                    senders.len() == receivers.len() || senders.len() == 1 || receivers.len() == 1;
                require(
                    fit,
                    table,
                    "`from` and `to` must name equally many hosts, unless \
                     one of them names just one",
                )?;
                (senders, receivers)
            }
            Pattern::Incast => {
                let receivers =
                    to.unwrap_or_else(|| first(others(from.as_deref().unwrap_or_default())));
                require(receivers.len() == 1, table, "an incast goes `to` one host")?;
                (from.unwrap_or_else(|| others(&receivers)), receivers)
            }
            Pattern::PingPong => {
                require(
                    keys.hosts.is_none() || hosts.len() == 2,
                    table,
                    "a ping-pong has two `hosts`",
                )?;
                let pair = Vec::from_iter(hosts.iter().take(2).cloned());
                (pair.clone(), pair)
            }
            _ => (
                from.unwrap_or_else(|| hosts.clone()),
                to.unwrap_or_else(|| hosts.clone()),
            ),
        };
        let is_lonely = senders.is_empty()
            || receivers.is_empty()
            || (senders.len() == 1 && senders == receivers);
        require(!is_lonely, table, "a workload needs at least two hosts")?;
        Ok([senders, receivers])
    }

    fn machines(&self, key: &Spanned<RangedList<Name>>, fabric: &Fabric) -> Result<Vec<Machine>> {
        let mut seen = BTreeSet::new();
        let machine = |name| {
            require(
                seen.insert(name),
                key,
                format_args!("{name} is in this list twice"),
            )?;
            match fabric.machines.get(name) {
                Some(machine) => Ok(machine.clone()),
                None => self.plan.ports_of(name).map(|_| 0..0).at(key),
            }
        };
        key.get_ref().0.iter().map(machine).collect()
    }

    /// Fails if some flow would be from an adapter to itself, or would have no path.
    fn check_paths(
        &self,
        rail: &Rail,
        pattern: Pattern,
        fabric: &Fabric,
    ) -> std::result::Result<(), String> {
        let endpoints = &self.plan.scenario.topology.endpoints;
        let place = |index: usize| {
            let (endpoint, [ethernet, infiniband]) = (endpoints.get(index)?, &fabric.islands);
            let is_infiniband = self.plan.mode(endpoint.port) == Mode::StrictIb;
            let islands = if is_infiniband { infiniband } else { ethernet };
            Some((is_infiniband, islands.of(endpoint.port.switch)))
        };
        let name = |index: usize| endpoints.get(index).map_or("", |it| &it.name);
        let is_paired = matches!(pattern, Pattern::Flow | Pattern::Incast);
        let (senders, receivers) = (rail.senders.iter().copied(), rail.receivers.iter().copied());
        // Where anybody may send to anybody, it is enough that all reach the first receiver.
        let pairs: Vec<_> = match is_paired {
            true => senders
                .cycle()
                .zip(receivers.cycle())
                .take(rail.senders.len().max(rail.receivers.len()))
                .collect(),
            false => senders
                .chain(receivers.clone())
                .zip(receivers.take(1).cycle())
                .collect(),
        };
        for (sender, receiver) in pairs {
            if is_paired && sender == receiver {
                return Err(format!("{} would send to itself", name(sender)));
            } else if place(sender) != place(receiver) {
                return Err(format!(
                    "no path of one link layer joins {} and {}",
                    name(sender),
                    name(receiver)
                ));
            }
        }
        Ok(())
    }

    /// How often flows must arrive at `sender`, to load its link as the table says.
    fn arrivals(&self, sender: usize, keys: &WorkloadTable, sizes: &FlowSizes) -> Arrivals {
        const DEFAULT_LOAD: f64 = 0.3;
        let port = self
            .plan
            .scenario
            .topology
            .endpoints
            .get(sender)
            .and_then(|it| self.plan.port(it.port));
        let rate = port
            .and_then(|it| it.shaping?.rate)
            .unwrap_or(Rate::NOMINAL);
        let fraction = |load: &Spanned<Chance>| {
            f64::from(load.get_ref().millionths()) / f64::from(Chance::CERTAIN)
        };
        let bits_per_second =
            keys.load.as_ref().map_or(DEFAULT_LOAD, fraction) * rate.bits_per_second() as f64;
        Arrivals {
            per_second: bits_per_second / 8.0 / sizes.mean(),
        }
    }
}

/// Refuses a key that the table's pattern has no use for, or a value of 0.
fn check_keys(keys: &WorkloadTable) -> Result<()> {
    use Pattern::{Flow, Incast, PingPong, Random, RingAllreduce};
    let pattern = keys.pattern.0;
    let has_two_sides = matches!(pattern, Flow | Incast | Random);
    for (name, span, applies) in [
        ("from", keys.from.as_ref().map(Spanned::span), has_two_sides),
        ("to", keys.to.as_ref().map(Spanned::span), has_two_sides),
        (
            "load",
            keys.load.as_ref().map(Spanned::span),
            pattern == Random,
        ),
        (
            "parallel",
            keys.parallel.as_ref().map(Spanned::span),
            pattern != Random,
        ),
        (
            "rounds",
            keys.rounds.as_ref().map(Spanned::span),
            pattern == PingPong,
        ),
        (
            "duration",
            keys.duration.as_ref().map(Spanned::span),
            !matches!(pattern, RingAllreduce | PingPong),
        ),
    ] {
        if let (Some(span), false) = (span, applies) {
            return Err(format!("the pattern {pattern} takes no `{name}`"))
                .at(&Spanned::new(span, ()));
        }
    }
    keys.load.iter().try_for_each(|it| {
        require(
            it.get_ref().millionths() > 0,
            it,
            "the load must be more than 0%",
        )
    })?;
    keys.duration
        .iter()
        .try_for_each(|it| require(*it.get_ref() > Period::ZERO, it, "this must be more than 0"))
}

fn sizes(table: &Spanned<WorkloadTable>, folder: &Path) -> Result<FlowSizes> {
    let keys = table.get_ref();
    let Some(file) = &keys.sizes else {
        // Flows that are given a duration and no size send until that time is over.
        let is_endless = keys.duration.is_some() && keys.pattern.0 != Pattern::Random;
        let default = if is_endless {
            Some(Amount::MAX)
        } else {
            Amount::new(DEFAULT_SIZE.into())
        };
        let size = keys.size.or(default);
        return size.map(FlowSizes::Fixed).ok_or("give a `size`").at(table);
    };
    require(
        keys.size.is_none(),
        file,
        "a workload has either a `size` or a file of `sizes`",
    )?;
    let path = folder.join(file.get_ref());
    let text = lab_file::read(&path)
        .map_err(|cause| format!("{cause:#}"))
        .at(file)?;
    let distribution = text
        .parse()
        .map_err(|cause| format!("{}: {cause}", path.display()));
    distribution.map(FlowSizes::Drawn).at(file)
}
