// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Helpers that check and pick apart what commands print.

use std::fs;

use crate::Process;
use anyhow::{ensure, Context, Result};
use rustix::process::{kill_process, Signal};
use serde_json::{json, Value};

use crate::{Guest, Lab};

/// Checks that `text` contains each of the phrases. A space in a phrase matches any run of white
/// space.
pub fn shows(text: &str, phrases: &[&str]) -> Result<()> {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        ensure!(squeezed.contains(phrase), "no {phrase:?} in:\n{text}");
    }
    Ok(())
}

/// Finds the first row that has every field of `wanted`, with the same value.
pub fn row_like<'a>(rows: &'a [Value], wanted: &Value) -> Result<&'a Value> {
    let fields = wanted.as_object().context("a row is an object")?;
    let is_like = |row: &&Value| fields.iter().all(|(key, value)| row[key] == *value);
    let row = rows.iter().find(is_like);
    row.with_context(|| format!("no row like {wanted} in {:#}", Value::from(rows)))
}

/// The count at a JSON pointer, such as `/counters/rx_bytes`.
pub fn count(value: &Value, pointer: &str) -> Result<u64> {
    let count = value.pointer(pointer).and_then(Value::as_u64);
    count.with_context(|| format!("no count at {pointer} in {value:#}"))
}

/// How much the count at a JSON pointer has grown from `before` to `after`. A fall is an error.
pub fn growth(before: &Value, after: &Value, pointer: &str) -> Result<u64> {
    let growth = count(after, pointer)?.checked_sub(count(before, pointer)?);
    growth.with_context(|| format!("{pointer} fell from {before:#} to {after:#}"))
}

/// A port as `cnuas switch ports` lists it.
pub fn switch_port(lab: &Lab, port: u8) -> Result<Value> {
    let ports = lab.host().list("switch ports")?;
    row_like(&ports, &json!({ "port": port })).cloned()
}

/// How many objects of each kind a guest's adapter holds, as the device itself counts them.
pub fn device_objects(lab: &Lab, guest: Guest) -> Result<Value> {
    let parts = lab.host().list("system inventory")?;
    let adapter = row_like(&parts, &json!({ "name": guest.name() }))?;
    count(adapter, "/objects/pages")?;
    let mut objects = adapter["objects"].clone();
    let counts = objects.as_object_mut().context("it lists no objects")?;
    counts.insert("queue_pairs".into(), adapter["queue_pairs"].clone());
    Ok(objects)
}

/// Captures the switch's port 0 while `work` runs, and returns what tshark with these `options`
/// prints.
pub fn dissect(lab: &Lab, options: &[&str], work: impl FnOnce() -> Result<()>) -> Result<String> {
    let host = lab.host();
    let file = host.scratch("dissect")?.join("port.pcapng");
    let mut capture = Process::start(host.cnuas("switch capture --port 0 -w").arg(&file))?;
    capture.wait_for("Capturing on")?;
    work()?;
    kill_process(capture.pid(), Signal::INT)?;
    capture.succeed()?;
    let mut tshark = host.command("tshark");
    tshark
        .args(["--disable-protocol", "rpcordma", "-r"])
        .arg(&file)
        .args(options);
    let packets = Process::start(&mut tshark)?.succeed()?;
    fs::remove_file(file)?;
    Ok(packets)
}
