// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Runs the scenarios of the `verbs` program, whose source is in `tests/verbs`.

use anyhow::Result;
use cnuas_tests::{Guest, Lab, Listens, Output};

use crate::suite::{Setup, Suite};

const TCP_PORT: u16 = 18600;

/// Where one end of a scenario runs.
#[derive(Clone)]
pub struct End<'a> {
    pub guest: Guest<'a>,
    pub device: &'static str,
    pub address: String,
    tool: &'a str,
}

impl<'a> End<'a> {
    /// The guest's adapter, at its IPv4 address.
    pub fn ipv4(guest: Guest<'a>) -> Self {
        Self::at(guest, &guest.ipv4())
    }

    /// The guest's adapter, at its IPv6 address.
    pub fn ipv6(guest: Guest<'a>) -> Self {
        Self::at(guest, &guest.ipv6())
    }

    /// The guest's adapter, at any of its addresses.
    pub fn at(guest: Guest<'a>, address: &str) -> Self {
        Self {
            guest,
            device: "cnuas0",
            address: address.to_owned(),
            tool: "",
        }
    }

    /// The same end, with `tool` in front of its command line, such as `strace`.
    pub fn under(self, tool: &'a str) -> Self {
        Self { tool, ..self }
    }

    /// Runs a scenario that has only this end.
    pub fn run(&self, scenario: &str) -> Result<()> {
        self.guest.run(&self.command(scenario)).map(drop)
    }

    fn command(&self, scenario: &str) -> String {
        let (tool, device, address) = (self.tool, self.device, &self.address);
        format!("{tool} /share/verbs {scenario} {device} {address}")
    }
}

/// Runs a scenario that has one end.
pub fn alone(scenario: &str, guest: Guest) -> Result<()> {
    End::ipv4(guest).run(scenario)
}

/// Runs a scenario that has two ends.
pub fn between(scenario: &str, requester: &End, responder: &End) -> Result<()> {
    outputs(scenario, requester, responder).map(drop)
}

/// Like [`between`], and returns both outputs, the requester's first.
pub fn outputs(scenario: &str, requester: &End, responder: &End) -> Result<[Output; 2]> {
    let command = |end: &End| format!("{} {TCP_PORT}", end.command(scenario));
    let listens = Listens::Tcp(TCP_PORT);
    let server = responder.guest.serve(listens, &command(responder))?;
    let client = format!("{} {}", command(requester), responder.address);
    server.with_client(requester.guest, &client)
}

/// Runs a scenario from `vm-a` to `vm-b`, over IPv4.
pub fn across(scenario: &str, lab: &Lab) -> Result<()> {
    between(scenario, &End::ipv4(lab.a()), &End::ipv4(lab.b()))
}

/// Adds scenarios with two ends as tests. Each is named `FILE::SCENARIO`.
pub fn add_across(suite: &mut Suite, names: &[&'static str]) {
    for &name in names {
        suite.add_named(Setup::Plain, name, |lab| across(scenario_in(name), lab));
    }
}

/// Adds scenarios with one end as tests. Each is named `FILE::SCENARIO`.
pub fn add_alone(suite: &mut Suite, setup: Setup, names: &[&'static str]) {
    for &name in names {
        suite.add_named(setup, name, |lab| alone(scenario_in(name), lab.a()));
    }
}

/// The scenario of a test that is named `FILE::SCENARIO`.
pub fn scenario_in(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}
