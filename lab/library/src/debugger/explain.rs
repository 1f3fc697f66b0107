// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Collects what the adapters and switches have seen, and has it joined.

use std::fmt;
use std::time::{Duration, SystemTime};

use cnuas_debugger::{AdapterView, Explanation, Observations, PortDrops};
use cnuas_diagnostics::{Address, Cause};
use cnuas_switch_settings::parse_duration;
use serde::Serialize;

use super::unless_down;
use crate::{Guest, Lab, Plan, Result, SwitchPort};

/// A lab's recent failures and stalls.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Explanations {
    /// The entries, oldest first.
    pub entries: Vec<Explanation>,
    /// How many older incidents the adapters have had no room for.
    pub forgotten: u64,
}

/// What a completion's `vendor_err` means.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct VendorError {
    /// The code.
    pub vendor_err: u32,
    /// The name of its cause.
    pub cause: &'static str,
    /// What has happened.
    pub text: &'static str,
    /// What to do about it.
    pub remedy: &'static str,
}

impl VendorError {
    /// Looks `code` up.
    pub fn of(code: u32) -> Result<Self> {
        ensure!(code != 0, NotFound, "a vendor_err of 0 names no cause");
        let Some(cause) = Cause::from_code(code) else {
            bail!(
                NotFound,
                "CnuasNIC has no vendor_err {code} ({code:#x}); write hexadecimal with 0x"
            );
        };
        Ok(Self {
            vendor_err: code,
            cause: cause.name(),
            text: cause.meaning(),
            remedy: cause.remedy(),
        })
    }
}

/// Reads the start of the time to explain: an age, or a time in UTC.
pub fn parse_since(text: &str) -> Result<SystemTime> {
    let ago = || SystemTime::now().checked_sub(parse_duration(text)?);
    let time = humantime::parse_rfc3339_weak(text.trim()).ok().or_else(ago);
    time.ok_or_else(|| {
        error!(
            InvalidInput,
            "give an age like 30s or 5m, or a time in UTC like 2027-01-31T12:00:00Z"
        )
    })
}

impl Guest {
    /// Like [`Lab::explain`], for what has this guest at either end.
    pub fn explain(&self, since: Option<SystemTime>) -> Result<Explanations> {
        let mut found = self.lab().explain(since)?;
        found.entries.retain(|it| it.concerns(self.name().as_ref()));
        Ok(found)
    }
}

impl Lab {
    /// The failures and stalls that last happened at `since` or later, each with its cause.
    pub fn explain(&self, since: Option<SystemTime>) -> Result<Explanations> {
        let plan = self.plan()?;
        let mut all = Observations {
            epoch: SystemTime::now(),
            adapters: Vec::new(),
            drops: Vec::new(),
        };
        all.epoch -= Duration::from_nanos(self.switch(0).sample()?.time_ns);
        for index in 0..plan.switches.len() {
            self.observe_switch(&plan, index, &mut all)?;
        }
        let mut entries = all.explain();
        entries.retain(|it| since.is_none_or(|since| it.last_time >= since));
        let journals = all.adapters.iter().filter_map(|it| it.journal.as_ref());
        Ok(Explanations {
            entries,
            forgotten: journals.map(|it| it.forgotten).sum(),
        })
    }

    fn observe_switch(&self, plan: &Plan, switch: usize, all: &mut Observations) -> Result<()> {
        let client = self.switch(switch);
        let reports = client.ports()?;
        for (name, ports) in plan.machines() {
            let profile = plan.guest(name).map(|it| it.profile).unwrap_or_default();
            for (index, &port) in ports
                .iter()
                .enumerate()
                .filter(|(_, it)| it.switch == switch)
            {
                let endpoints = plan
                    .scenario
                    .topology
                    .endpoints
                    .iter()
                    .filter(|it| it.port == port);
                let ips =
                    endpoints.flat_map(|it| [it.addresses.ipv4.into(), it.addresses.ipv6.into()]);
                let lid = reports
                    .get(usize::from(port.port))
                    .and_then(|it| it.infiniband.as_ref()?.lid);
                all.adapters.push(AdapterView {
                    guest: name.to_string(),
                    device: format!("{}{index}", profile.device_prefix()),
                    port: plan.spell(port),
                    planned_addresses: ips.map(Address::Ip).chain(lid.map(Address::Lid)).collect(),
                    is_guest: plan.guest(name).is_ok(),
                    journal: unless_down(client.journal(port.port))?,
                });
            }
        }
        all.drops
            .extend(client.drops()?.into_iter().map(|burst| PortDrops {
                port: plan.spell(SwitchPort {
                    switch,
                    port: burst.port,
                }),
                burst,
            }));
        Ok(())
    }
}

/// The entries, with a blank line after each.
impl fmt::Display for Explanations {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries
            .iter()
            .try_for_each(|entry| writeln!(out, "{entry}\n"))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_time_is_an_age_or_a_date() {
        let noon = SystemTime::UNIX_EPOCH + Duration::from_secs(43_200);
        for text in [
            "1970-01-01T12:00:00Z",
            " 1970-01-01 12:00:00\r",
            "1970-01-01T12:00:00.000Z",
        ] {
            assert_eq!(parse_since(text).unwrap(), noon, "{text}");
        }
        assert!(parse_since("5 min").unwrap().elapsed().unwrap() >= Duration::from_secs(300));
        for text in ["", "yesterday", "-5s", "12:00"] {
            assert!(parse_since(text).is_err(), "{text}");
        }
    }
}
