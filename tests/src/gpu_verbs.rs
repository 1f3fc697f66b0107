// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Runs the scenarios of `gpu_verbs`, whose source is in `tests/gpu/rdma`.

use anyhow::Result;

use crate::{Guest, Lab, Listens};

const TCP_PORT: u16 = 18601;

fn command(scenario: &str, guest: Guest) -> String {
    format!("/share/gpu_verbs {scenario} cnuas0 {}", guest.ipv4())
}

/// Runs a scenario that has one end.
pub fn alone(scenario: &str, guest: Guest) -> Result<()> {
    guest.run(&command(scenario, guest)).map(drop)
}

/// Runs a scenario from `vm-a` to `vm-b`, and returns what the requester has printed.
pub fn across(scenario: &str, lab: &Lab) -> Result<String> {
    let (a, b) = (lab.a(), lab.b());
    let responder = format!("{} {TCP_PORT}", command(scenario, b));
    let requester = format!("{} {TCP_PORT} {}", command(scenario, a), b.ipv4());
    let server = b.serve(Listens::Tcp(TCP_PORT), &responder)?;
    let [output, _] = server.with_client(a, &requester)?;
    Ok(output.text())
}
