// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What each management request does.

use std::os::unix::net::UnixStream;

use anyhow::{bail, ensure, Result};
use cnuas_management_protocol::{Attached, Request};
use cnuas_switch::PortId;
use cnuas_wire::{MacAddr, Time};

use super::fabric::Fabric;
use super::holding::Holding;
use super::reports;
use crate::adapter;
use crate::link::{Dialer, Framing};
use crate::management::{success, Answer};
use crate::poller::Poller;

pub fn execute(
    request: Request,
    client: &UnixStream,
    poller: &Poller,
    fabric: &mut Fabric,
    now: Time,
) -> Result<Answer> {
    match request {
        Request::Status {} => success(reports::status(fabric, now)),
        Request::Ports {} => success(reports::ports(fabric)),
        Request::Fdb {} => success(reports::fdb(&fabric.switch, now)),
        Request::Inventory {} => success(reports::inventory(fabric)),
        Request::Lft {} => success(reports::forwarding_tables(&fabric.switch)),
        Request::Manager {} => success(reports::manager(&fabric.switch)),
        Request::QueuePairs { port, from } => {
            let holder = fabric.port(PortId(port))?;
            ensure!(holder.mac().is_some(), "port {port} holds no adapter");
            success(holder.inspect(move |vm| adapter::queue_pairs(port, vm, from)))
        }

        Request::Attach { port, mac } => {
            let mac: MacAddr = mac.parse()?;
            ensure!(mac.is_unicast(), "{mac} is not a unicast address");
            if let Some(other) = fabric.ports().iter().find(|it| it.mac() == Some(mac)) {
                let other = other.id();
                bail!("the adapter on {other} already has the address {mac}");
            }
            fabric.attach(poller, PortId(port), Holding::Nic(mac), now)?;
            let socket = fabric.dir().nic_socket(port);
            success(Attached { socket })
        }
        Request::Bare { port } => {
            fabric.attach(poller, PortId(port), Holding::Socket(Framing::Bare), now)?;
            let socket = fabric.dir().port_socket(port);
            success(Attached { socket })
        }
        Request::Connect { port, socket } => {
            let is_itself = socket == fabric.dir().port_socket(port);
            ensure!(!is_itself, "port {port} cannot be connected to itself");
            let cable = Holding::Cable(Box::new(Dialer::new(&socket)?));
            success(fabric.attach(poller, PortId(port), cable, now)?)
        }
        Request::Tap { port, device } => {
            success(fabric.attach(poller, PortId(port), Holding::Tap(device), now)?)
        }
        Request::Detach { port } => success(fabric.detach(poller, PortId(port), now)?),

        Request::Configure { port, settings } => {
            let id = fabric.port(PortId(port))?.id();
            success(fabric.switch.configure(id, &settings, now)?)
        }
        Request::Change(change) => success(fabric.switch.change(&change, now)?),
        Request::ChangeManager(change) => success(fabric.switch.change_manager(&change)?),
        Request::ConfigureManager { settings } => {
            success(fabric.switch.configure_manager(settings)?)
        }
        Request::Sweep {} => {
            let is_on = fabric.switch.manager().is_running();
            ensure!(is_on, "the subnet manager is turned off");
            fabric.switch.sweep();
            success(())
        }
        Request::Capture { port, count } => {
            port.map(|port| fabric.port(PortId(port))).transpose()?;
            let Fabric {
                captures, switch, ..
            } = fabric;
            captures.start(poller, switch, client, port, count)?;
            Ok(Answer::Taken)
        }
    }
}
