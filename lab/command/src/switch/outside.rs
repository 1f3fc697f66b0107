// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `switch attach` and `bare`, which plug in things from outside the lab.

use std::fmt::Display;

use anyhow::Result;
use cnuas_lab::{Fabric, OutsideAdapter, PortName};
use serde::Serialize;
use serde_json::json;

use crate::listing;

/// Prints `row` as a JSON listing of one row, or else just `text`.
fn print(json: bool, row: impl Serialize, text: impl Display) -> Result<()> {
    match json {
        true => listing::line(format_args!("{:#}", json!([row]))),
        false => listing::line(text),
    }
}

pub(super) fn print_adapter(adapter: &OutsideAdapter, json: bool) -> Result<()> {
    print(json, adapter, &adapter.qemu_arguments)
}

pub(super) fn bare(fabric: &Fabric, port: &PortName, json: bool) -> Result<()> {
    let attached = fabric.bare(port)?;
    print(json, &attached, attached.socket.display())
}
