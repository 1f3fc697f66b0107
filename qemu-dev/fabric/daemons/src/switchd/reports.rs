// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The switch, as the management socket shows it.

use cnuas_ib_subnet_manager::ElectionState;
use cnuas_management_protocol::{
    self as api, Counters, FdbEntry, ForwardingTables, Holds, InfinibandPort, Inventory,
    LinearEntry, Link, Manager, ManagerState, MulticastEntry, PriorityCounters, Problem, Role,
    Status,
};
use cnuas_switch::{DropReason, LaneCounters, PeerKind, PortState, Switch};
use cnuas_wire::{Layer, Lid, Time};

use super::fabric::Fabric;
use super::holding::Holding;
use super::port::Port;
use crate::link::{self, Framing};
use crate::{adapter, management, VERSION};

pub fn status(fabric: &Fabric, now: Time) -> Status {
    let ports = fabric.ports().iter();
    let problems = ports.filter_map(|port| problem(port, &fabric.switch));
    Status {
        captures: fabric.captures.statuses(),
        ..management::status(&fabric.switch.identity().name, problems.collect(), now)
    }
}

fn problem(port: &Port, switch: &Switch) -> Option<Problem> {
    let number = port.id().0;
    match (port.holding(), port.peer_kind()) {
        _ if switch.status(port.id()).mismatched => Some(link::mismatch(number)),
        (Holding::Cable(dialer), None) => Some(dialer.problem(number)),
        (Holding::Tap(name), None) => Some(Problem {
            port: number,
            message: format!("the TAP device {name} has gone"),
            remedy: "detach the port, and give it a TAP device again".into(),
        }),
        _ => port.inspect(move |vm| adapter::problem(number, vm?)),
    }
}

pub fn inventory(fabric: &Fabric) -> Inventory {
    let adapters = fabric.ports().iter().filter_map(|port| {
        let layer = fabric.switch.link(port.id()).layer;
        let (number, mac) = (port.id().0, port.mac()?);
        Some(port.inspect(move |vm| adapter::describe(number, mac, layer, vm)))
    });
    let identity = fabric.switch.identity();
    Inventory {
        name: identity.name.clone(),
        guid: identity.guid.to_string(),
        version: VERSION.into(),
        link_version: link::VERSION,
        ports: fabric.ports().len(),
        adapters: adapters.collect(),
    }
}

pub fn ports(fabric: &Fabric) -> Vec<api::Port> {
    let ports = fabric.ports().iter();
    ports.map(|port| describe(port, &fabric.switch)).collect()
}

fn describe(port: &Port, switch: &Switch) -> api::Port {
    let id = port.id();
    let (link, settings, counters) = (switch.link(id), switch.settings(id), switch.counters(id));
    let (holds, target) = match port.holding() {
        Holding::Nic(_) => (Holds::Nic, None),
        Holding::Socket(Framing::Header) => (Holds::Socket, None),
        Holding::Socket(Framing::Bare) => (Holds::Bare, None),
        Holding::Cable(dialer) => (Holds::Cable, Some(dialer.path().display().to_string())),
        Holding::Tap(name) => (Holds::Tap, Some(name.clone())),
    };
    let drops = DropReason::ALL.map(|reason| (reason.name().into(), counters.drops(reason)));
    let faults = [
        ("corrupted".into(), counters.corrupted),
        ("duplicated".into(), counters.duplicated),
        ("reordered".into(), counters.reordered),
    ];
    api::Port {
        port: id.0,
        role: match id.0 {
            8 => Role::Uplink,
            9 => Role::Console,
            _ => Role::Host,
        },
        mode: settings.mode.unwrap_or_default(),
        layer: adapter::describe_layer(link.layer),
        holds,
        target,
        peer: port.peer_kind().map(|kind| match kind {
            PeerKind::BuiltIn | PeerKind::Adapter => api::Peer::Adapter,
            PeerKind::Switch => api::Peer::Switch,
            PeerKind::Unknown | PeerKind::Bare => api::Peer::Unknown,
        }),
        link: if link.up { Link::Up } else { Link::Down },
        blocked: switch.status(id).blocked,
        infiniband: (link.layer == Layer::InfiniBand).then(|| InfinibandPort {
            number: id.infiniband(),
            state: match switch.status(id).infiniband {
                Some(PortState::INIT) => api::PortState::Init,
                Some(PortState::ARMED) => api::PortState::Armed,
                Some(PortState::ACTIVE) => api::PortState::Active,
                _ => api::PortState::Down,
            },
            lid: port.inspect(|vm| Some(vm?.nic().summary().lid?.0)),
        }),
        mac: port.mac().map(|mac| mac.to_string()),
        vm_connected: port.has_vm(),
        settings,
        counters: Counters {
            rx_frames: counters.rx_frames,
            rx_bytes: counters.rx_bytes,
            tx_frames: counters.tx_frames,
            tx_bytes: counters.tx_bytes,
            drops: drops.into(),
            faults: faults.into(),
        },
        priorities: (0..).zip(&counters.priorities.0).map(lane).collect(),
    }
}

fn lane((priority, counters): (u8, &LaneCounters)) -> PriorityCounters {
    let drops = DropReason::ALL.map(|reason| (reason.name(), counters.drops(reason)));
    let drops = drops.into_iter().filter(|&(_, count)| count != 0);
    PriorityCounters {
        priority,
        rx_frames: counters.rx_frames,
        rx_bytes: counters.rx_bytes,
        tx_frames: counters.tx_frames,
        tx_bytes: counters.tx_bytes,
        queued_bytes: counters.queue_bytes,
        peak_queued_bytes: counters.peak_queue_bytes,
        rx_pauses: counters.rx_pauses,
        tx_pauses: counters.tx_pauses,
        marks: counters.marks,
        drops: drops.map(|(name, count)| (name.into(), count)).collect(),
    }
}

pub fn fdb(switch: &Switch, now: Time) -> Vec<FdbEntry> {
    let entries = switch.fdb(now).map(|entry| FdbEntry {
        mac: entry.mac.to_string(),
        vlan: entry.vlan,
        port: entry.port.0,
        age_seconds: (now - entry.seen).as_secs(),
    });
    entries.collect()
}

pub fn forwarding_tables(switch: &Switch) -> ForwardingTables {
    let route = |(Lid(lid), ib_port)| LinearEntry { lid, ib_port };
    let (lid, tables) = (switch.agent().lid(), switch.agent().forwarding());
    let groups = tables.groups().map(|(Lid(lid), ports)| MulticastEntry {
        lid,
        ib_ports: ports.collect(),
    });
    ForwardingTables {
        lid: lid.is_unicast().then_some(lid.0),
        linear: tables.routes().map(route).collect(),
        multicast: groups.collect(),
    }
}

pub fn manager(switch: &Switch) -> Manager {
    let report = switch.manager().report();
    let switches = report.ports.iter().filter(|port| port.is_switch).count();
    Manager {
        settings: switch.manager().settings().clone(),
        state: match report.state {
            ElectionState::Off => ManagerState::Off,
            ElectionState::NotActive => ManagerState::NotActive,
            ElectionState::Discovering => ManagerState::Discovering,
            ElectionState::Standby => ManagerState::Standby,
            ElectionState::Master => ManagerState::Master,
        },
        master_lid: report.master.map(|master| master.lid.0),
        sweeps: report.sweeps,
        sweeping: report.is_sweeping,
        switches,
        adapters: report.ports.len() - switches,
    }
}
