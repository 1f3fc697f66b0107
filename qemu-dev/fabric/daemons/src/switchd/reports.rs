// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The switch, as the management socket shows it.

use cnuas_engine::{Engine, SwitchNode};
use cnuas_ib_subnet_manager::{ElectionState, SubnetManager};
use cnuas_management_protocol::{
    self as api, Counters, FabricSample, FdbEntry, ForwardingTables, InfinibandPort, Inventory,
    LinearEntry, LinkState, ManagerReport, ManagerState, MulticastEntry, PortAttachment, PortRole,
    PriorityCounters, Problem, Status,
};
use cnuas_switch::{DropReason, LaneCounters, PeerKind, PortId, PortState, Switch};
use cnuas_wire::{Layer, Lid, Time};

use super::attachment::{Attachment, PeerNode};
use super::fabric::{AttachedPort, HostedSwitch};
use super::scenario::LiveScenario;
use crate::link::{self, Framing};
use crate::{adapter_reports, management, VERSION};

pub fn status(engine: &Engine, hosted: &HostedSwitch, now: Time) -> Status {
    let ports = hosted.ports();
    let problems = ports.filter_map(|(id, port)| problem(engine, hosted, id, port));
    let name = &engine[hosted.switch()].identity().name;
    Status {
        captures: hosted.captures.statuses(),
        ..management::status(name, problems.collect(), now)
    }
}

fn problem(
    engine: &Engine,
    hosted: &HostedSwitch,
    id: PortId,
    port: &AttachedPort,
) -> Option<Problem> {
    let (switch, PortId(number)) = (&engine[hosted.switch()], id);
    let has_peer = switch.peer(id).is_some();
    match (&port.attachment, &port.peer) {
        _ if switch.status(id).mismatched => Some(link::mismatch(number)),
        (Attachment::Cable(_), PeerNode::Socket(socket)) => engine[socket].dialing_problem(number),
        (Attachment::Cable(path), _) if !has_peer => {
            Some(link::unreachable_port(number, path, None))
        }
        (Attachment::Tap(name), _) if !has_peer => Some(Problem {
            port: number,
            message: format!("the TAP device {name} has gone"),
            remedy: "detach the port, and give it a TAP device again".into(),
        }),
        (_, PeerNode::Thread(thread)) if thread.has_failed() => Some(Problem {
            port: number,
            message: "the adapter's thread has ended; the daemon's log has the cause".into(),
            remedy: "detach the port, and attach the adapter again".into(),
        }),
        (_, peer) => peer.inspect(engine, move |node| {
            adapter_reports::problem(number, node?.vm()?)
        }),
    }
}

pub fn inventory(engine: &Engine, hosted: &HostedSwitch) -> Inventory {
    let switch = &engine[hosted.switch()];
    let adapters = hosted.ports().filter_map(|(id, port)| {
        let (layer, mac, peer) = (switch.link(id).layer, port.attachment.mac()?, &port.peer);
        Some(peer.inspect(engine, move |node| {
            adapter_reports::describe(id.0, mac, layer, node)
        }))
    });
    Inventory {
        name: switch.identity().name.clone(),
        guid: switch.identity().guid.to_string(),
        version: VERSION.into(),
        link_version: link::VERSION,
        ports: hosted.ports().len(),
        adapters: adapters.collect(),
    }
}

pub fn ports(
    engine: &Engine,
    hosted: &HostedSwitch,
    scenario: Option<&LiveScenario>,
) -> Vec<api::PortReport> {
    let ports = hosted.ports();
    let described = ports.map(|(id, port)| describe(engine, hosted, scenario, id, port));
    described.collect()
}

/// The LID of a port's built-in adapter or simulated host.
fn lid_at(engine: &Engine, scenario: Option<&LiveScenario>, port: &AttachedPort) -> Option<Lid> {
    match port.attachment {
        Attachment::Host(index) => engine[scenario?.host(index)?].summary().lid,
        _ => port
            .peer
            .inspect(engine, |node| node?.vm()?.nic().summary().lid),
    }
}

fn describe(
    engine: &Engine,
    hosted: &HostedSwitch,
    scenario: Option<&LiveScenario>,
    id: PortId,
    port: &AttachedPort,
) -> api::PortReport {
    let switch = &engine[hosted.switch()];
    let plain = describe_port(switch, id);
    let (holds, target) = match &port.attachment {
        Attachment::Nic(_) => (PortAttachment::Nic, None),
        Attachment::Socket(Framing::Header) => (PortAttachment::Socket, None),
        Attachment::Socket(Framing::Bare) => (PortAttachment::Bare, None),
        Attachment::Cable(socket) => (PortAttachment::Cable, Some(socket.display().to_string())),
        Attachment::Tap(name) => (PortAttachment::Tap, Some(name.clone())),
        Attachment::Host(_) => (PortAttachment::Host, None),
    };
    // A built-in adapter enables its end of the link exactly while it has a virtual machine, and
    // counts as a peer only then.
    let mac = port.attachment.mac();
    let peer = switch.peer(id).filter(|it| it.enabled || mac.is_none());
    api::PortReport {
        holds,
        target,
        peer: plain.peer.filter(|_| peer.is_some()),
        infiniband: plain.infiniband.map(|it| InfinibandPort {
            lid: lid_at(engine, scenario, port).map(|lid| lid.0),
            ..it
        }),
        mac: mac.map(|mac| mac.to_string()),
        vm_connected: mac.is_some() && peer.is_some(),
        ..plain
    }
}

/// What the switch itself knows about a port, whatever the port holds.
pub fn describe_port(switch: &SwitchNode, id: PortId) -> api::PortReport {
    let (link, settings, counters) = (switch.link(id), switch.settings(id), switch.counters(id));
    let drops = DropReason::ALL.map(|reason| (reason.name().into(), counters.drops(reason)));
    let faults = [
        ("corrupted".into(), counters.corrupted),
        ("duplicated".into(), counters.duplicated),
        ("reordered".into(), counters.reordered),
    ];
    api::PortReport {
        port: id.0,
        role: match id.0 {
            8 => PortRole::Uplink,
            9 => PortRole::Console,
            _ => PortRole::Host,
        },
        mode: settings.mode.unwrap_or_default(),
        layer: adapter_reports::describe_layer(link.layer),
        holds: PortAttachment::Socket,
        target: None,
        peer: switch.peer(id).map(|peer| match peer.kind {
            PeerKind::BuiltIn | PeerKind::Adapter => api::LinkPeer::Adapter,
            PeerKind::Switch => api::LinkPeer::Switch,
            PeerKind::Unknown | PeerKind::Bare => api::LinkPeer::Unknown,
        }),
        link: if link.up {
            LinkState::Up
        } else {
            LinkState::Down
        },
        blocked: switch.status(id).blocked,
        infiniband: (link.layer == Layer::InfiniBand).then(|| InfinibandPort {
            number: id.infiniband(),
            state: match switch.status(id).infiniband {
                Some(PortState::INIT) => api::PortState::Init,
                Some(PortState::ARMED) => api::PortState::Armed,
                Some(PortState::ACTIVE) => api::PortState::Active,
                _ => api::PortState::Down,
            },
            lid: None,
        }),
        mac: None,
        vm_connected: false,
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

pub fn sample(engine: &Engine, switches: &[HostedSwitch], now: Time) -> FabricSample {
    let ports = |hosted: &HostedSwitch| {
        let switch = &engine[hosted.switch()];
        hosted
            .ports()
            .map(|(id, _)| cnuas_controller::sample(switch, id.0))
            .collect()
    };
    FabricSample {
        time_ns: now.as_nanos(),
        switches: switches.iter().map(ports).collect(),
    }
}

pub fn drops(engine: &Engine, hosted: &HostedSwitch) -> Vec<api::DropBurst> {
    let switch = &engine[hosted.switch()];
    let of_port = |(id, _)| {
        let bursts = Vec::from_iter(switch.counters(id).bursts());
        bursts
            .into_iter()
            .map(move |(reason, burst)| api::DropBurst {
                port: id.0,
                reason: reason.name().into(),
                first_ns: burst.first.as_nanos(),
                last_ns: burst.last.as_nanos(),
                count: burst.count,
            })
    };
    hosted.ports().flat_map(of_port).collect()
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

pub fn manager(manager: &SubnetManager) -> ManagerReport {
    let report = manager.report();
    let switches = report.ports.iter().filter(|port| port.is_switch).count();
    ManagerReport {
        settings: manager.settings().clone(),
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
