// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What each management request does, and how it is answered.

use std::process;

use anyhow::{Context, Result};
use cnuas_management::{
    self as api, Attached, Counters, FdbEntry, Holds, Link, Mode, Problem, Reply, Request, Role,
    Status,
};
use cnuas_switch::{DropReason, PortId, Switch};
use cnuas_wire::Time;
use serde::Serialize;

use crate::fabric::Fabric;
use crate::poller::Poller;
use crate::port::Port;
use crate::vm::Vm;

/// Carries out the request on a line, and returns the line that answers it.
pub fn answer(line: &[u8], poller: &Poller, fabric: &mut Fabric, now: Time) -> Vec<u8> {
    execute(line, poller, fabric, now).unwrap_or_else(|error| refusal(format!("{error:#}")))
}

/// The line that refuses a request.
pub fn refusal(reason: String) -> Vec<u8> {
    to_line(&Reply::<()>::Error(reason)).unwrap_or_default()
}

fn execute(line: &[u8], poller: &Poller, fabric: &mut Fabric, now: Time) -> Result<Vec<u8>> {
    match serde_json::from_slice(line).context("malformed request")? {
        Request::Status {} => success(status(fabric, now)),
        Request::Ports {} => {
            let describe = |port| describe(port, fabric.switch());
            success(fabric.ports().iter().map(describe).collect::<Vec<_>>())
        }
        Request::Fdb {} => success(fdb(fabric.switch(), now)),
        Request::Attach { port, mac } => {
            let socket = fabric.attach(poller, PortId(port), mac.parse()?)?;
            success(Attached { socket })
        }
        Request::Detach { port } => fabric.detach(poller, PortId(port)).and_then(success),
        _ => anyhow::bail!("this switch does not know that request"),
    }
}

fn success(value: impl Serialize) -> Result<Vec<u8>> {
    to_line(&Reply::Ok(value))
}

fn to_line(reply: &Reply<impl Serialize>) -> Result<Vec<u8>> {
    Ok((serde_json::to_string(reply)? + "\n").into_bytes())
}

fn status(fabric: &Fabric, now: Time) -> Status {
    let has_private_ram = |port: &&Port| port.vm().is_some_and(Vm::has_private_ram);
    let problems = fabric
        .ports()
        .iter()
        .filter(has_private_ram)
        .map(|port| Problem {
            port: port.id().0,
            message: "guest RAM is not shared, so the adapter cannot reach it".into(),
            remedy: "start QEMU with -object memory-backend-memfd,id=ram,size=SIZE,share=on \
                 and -machine memory-backend=ram"
                .into(),
        });
    Status {
        name: "switch".into(),
        captures: Vec::new(),
        version: env!("CARGO_PKG_VERSION").into(),
        pid: process::id(),
        uptime_seconds: (now - Time::ZERO).as_secs(),
        problems: problems.collect(),
    }
}

fn describe(port: &Port, switch: &Switch) -> api::Port {
    let counters = switch.counters(port.id());
    let drops = DropReason::ALL.map(|reason| (reason.name().into(), counters.drops(reason)));
    api::Port {
        port: port.id().0,
        role: match port.id().0 {
            8 => Role::Uplink,
            9 => Role::Console,
            _ => Role::Host,
        },
        mode: Mode::StrictEth,
        layer: api::Layer::Ethernet,
        target: None,
        peer: port.is_up().then_some(api::Peer::Unknown),
        blocked: false,
        infiniband: None,
        settings: Default::default(),
        priorities: Vec::new(),
        holds: port.mac().map_or(Holds::Socket, |_| Holds::Nic),
        link: if port.is_up() { Link::Up } else { Link::Down },
        mac: port.mac().map(|mac| mac.to_string()),
        vm_connected: port.vm().is_some(),
        counters: Counters {
            rx_frames: counters.rx_frames,
            rx_bytes: counters.rx_bytes,
            tx_frames: counters.tx_frames,
            tx_bytes: counters.tx_bytes,
            drops: drops.into(),
            faults: Default::default(),
        },
    }
}

fn fdb(switch: &Switch, now: Time) -> Vec<FdbEntry> {
    let entries = switch.fdb(now).map(|entry| FdbEntry {
        mac: entry.mac.to_string(),
        vlan: entry.vlan,
        port: entry.port.0,
        age_seconds: (now - entry.seen).as_secs(),
    });
    entries.collect()
}
