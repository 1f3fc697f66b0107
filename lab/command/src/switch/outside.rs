// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `switch attach`, `connect` and `bare`, which plug in things from outside the lab.

use std::fmt::Display;
use std::path::Path;
use std::slice;

use anyhow::Result;
use cnuas_lab::{Fabric, GpuPlan, OutsideAdapter, PortName};
use cnuas_lab_file::options::Memory;
use cnuas_management_protocol::qemu_arguments;
use cnuas_wire::MacAddr;
use serde_json::{json, Value};

use crate::listing;

/// Prints `row` as a JSON listing of one row, or else just `text`.
fn print(json: bool, row: &Value, text: impl Display) -> Result<()> {
    match json {
        true => listing::line(format_args!("{:#}", json!([row]))),
        false => listing::line(text),
    }
}

pub(super) fn attach(
    fabric: &Fabric,
    port: &PortName,
    mac: Option<MacAddr>,
    memory: Memory,
    gpus: &GpuPlan,
    json: bool,
) -> Result<()> {
    let OutsideAdapter {
        attached,
        mac,
        gpus,
    } = fabric.attach(port, mac, gpus)?;
    let arguments = qemu_arguments(&[slice::from_ref(&attached), &gpus].concat(), memory.0)?;
    let row = json!({
        "socket": attached.socket,
        "mac": mac.to_string(),
        "gpu_sockets": Vec::from_iter(gpus.iter().map(|gpu| &gpu.socket)),
        "qemu_arguments": arguments,
    });
    print(json, &row, &arguments)
}

/// `to` is a port of the lab, like `rack2:9`, or else the path of a socket.
pub(super) fn connect(fabric: &Fabric, port: &PortName, to: &Path) -> Result<()> {
    let socket = match to.to_str().and_then(|text| text.parse().ok()) {
        Some(far @ PortName::Numbered(..)) => fabric.port_socket(&far)?,
        _ => to.to_owned(),
    };
    Ok(fabric.connect(port, &socket)?)
}

pub(super) fn bare(fabric: &Fabric, port: &PortName, json: bool) -> Result<()> {
    let attached = fabric.bare(port)?;
    print(json, &json!(attached), attached.socket.display())
}
