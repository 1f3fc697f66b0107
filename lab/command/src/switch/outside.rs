// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands that plug into a port what a lab does not make: your own guests, other switches,
//! programs and TAP devices.

use std::fmt::Display;
use std::path::{self, Path};

use anyhow::{bail, Result};
use cnuas_wire::{Guid, MacAddr};
use serde_json::{json, Value};

use super::{Fabric, Switch};
use crate::listing;
use crate::names::PortName;
use crate::options::Memory;
use crate::plan::Seat;

/// A port that is not kept for one of the lab's guests, which may be down just now.
fn spare<'a>(fabric: &'a Fabric, name: &PortName) -> Result<(Switch<'a>, u8)> {
    let (switch, port) = fabric.find_one(name)?;
    let seat = Seat {
        switch: switch.index,
        port,
    };
    if let Some(guest) = fabric.plan.guests.iter().find(|guest| guest.seat == seat) {
        let name = &guest.name;
        bail!("port {port} belongs to {name}; `cnuas switch fault {name} --down` pulls its cable");
    }
    Ok((switch, port))
}

/// Prints a listing of one row, or for people the `text` alone.
fn print(fabric: &Fabric, row: &Value, text: impl Display) -> Result<()> {
    match fabric.json {
        true => listing::line(format_args!("{:#}", json!([row]))),
        false => listing::line(text),
    }
}

pub(super) fn attach(
    fabric: &Fabric,
    name: &PortName,
    mac: Option<MacAddr>,
    memory: Memory,
) -> Result<()> {
    let (switch, port) = spare(fabric, name)?;
    let Guid(guid) = switch.client.inventory()?.guid.parse()?;
    let [.., high, low] = guid.to_be_bytes();
    let mac = mac.unwrap_or(MacAddr([0x02, 0x43, 0x4f, high, low, port]));
    let attached = switch.client.attach(port, &mac.to_string())?;
    let arguments = attached.qemu_arguments(memory.0)?;
    let row =
        json!({ "socket": attached.socket, "mac": mac.to_string(), "qemu_arguments": arguments });
    print(fabric, &row, &arguments)
}

pub(super) fn detach(fabric: &Fabric, name: &PortName) -> Result<()> {
    let (switch, port) = spare(fabric, name)?;
    Ok(switch.client.detach(port)?)
}

pub(super) fn connect(fabric: &Fabric, name: &PortName, to: &Path) -> Result<()> {
    let (switch, port) = spare(fabric, name)?;
    let socket = match to.to_str().and_then(|text| text.parse().ok()) {
        Some(far @ PortName::Numbered(..)) => {
            let (other, port) = spare(fabric, &far)?;
            other.ports(Some(port))?;
            other.dir.port_socket(port)
        }
        _ => to.to_owned(),
    };
    Ok(switch.client.connect(port, &path::absolute(socket)?)?)
}

pub(super) fn bare(fabric: &Fabric, name: &PortName) -> Result<()> {
    let (switch, port) = spare(fabric, name)?;
    let attached = switch.client.bare(port)?;
    print(fabric, &json!(attached), attached.socket.display())
}

pub(super) fn tap(fabric: &Fabric, name: &PortName, device: &str) -> Result<()> {
    let (switch, port) = spare(fabric, name)?;
    Ok(switch.client.tap(port, device)?)
}
