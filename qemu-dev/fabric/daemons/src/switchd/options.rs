// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command line of `cnuas-vswitchd`.

use std::path::PathBuf;

use anyhow::{bail, ensure, Result};
use clap::{value_parser, Parser};
use cnuas_management_protocol::{DEFAULT_LINK_PORTS, MAX_LINK_PORTS};
use cnuas_switch::SwitchIdentity;
use cnuas_wire::{Guid, MAX_PORTS};

use super::NAME;

const DEFAULT_PORTS: u8 = 10;

/// CnuasNIC's switches, with their built-in adapters.
///
/// To run several switches, give --run-dir once for each. Give each of --ports, --link-ports, --name
/// and --guid either as often, in the same order, or not at all.
#[derive(Parser)]
#[command(name = NAME, version)]
pub struct Options {
    /// The folder for a switch's sockets; made if missing, and for its owner only
    #[arg(long, value_name = "DIR", required = true)]
    run_dir: Vec<PathBuf>,
    /// The switch's number of ports, at most 254 [default: 10]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u8).range(1..=i64::from(MAX_PORTS)))]
    ports: Vec<u8>,
    /// The ports of the CnuasLink switch that joins the switch's GPUs, at most 32 [default: 8]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u8).range(1..=i64::from(MAX_LINK_PORTS)))]
    link_ports: Vec<u8>,
    /// The switch's name, in captures and as its node description [default: switch]
    #[arg(long, value_parser = name)]
    name: Vec<String>,
    /// The switch's node GUID, in hexadecimal, which no other switch may have [default: a random one]
    #[arg(long, value_parser = guid)]
    guid: Vec<Guid>,
    /// Give each built-in adapter a thread, for hosts with cores to spare
    #[arg(long)]
    pub adapter_threads: bool,
    /// Poll for 5 ms before each sleep, for hosts with cores to spare
    #[arg(long)]
    pub poll: bool,
    /// A lab's topology and workloads as JSON; labs give this themselves
    #[arg(long, value_name = "FILE", hide = true)]
    pub scenario: Option<PathBuf>,
}

impl Options {
    /// The number of CnuasLink ports of the switch at `index`.
    pub fn link_ports(&self, index: usize) -> u8 {
        self.link_ports
            .get(index)
            .copied()
            .unwrap_or(DEFAULT_LINK_PORTS)
    }

    /// The run folder, the number of ports and the identity of each switch.
    pub fn switches(&self) -> Result<Vec<(PathBuf, u8, SwitchIdentity)>> {
        let count = self.run_dir.len();
        for (option, given) in [
            ("--ports", self.ports.len()),
            ("--link-ports", self.link_ports.len()),
            ("--name", self.name.len()),
            ("--guid", self.guid.len()),
        ] {
            ensure!(
                given == 0 || given == count,
                "give {option} as often as --run-dir, or not at all; \
                 there are {given} of {option} and {count} of --run-dir"
            );
        }
        if let Some(dir) = first_repeat(&self.run_dir) {
            bail!("two switches have the run folder {}", dir.display());
        }
        if let Some(guid) = first_repeat(&self.guid) {
            bail!("two switches have the GUID {guid}");
        }

        let switches = self.run_dir.iter().enumerate().map(|(index, dir)| {
            let default_name = || match count {
                1 => "switch".into(),
                _ => format!("switch{index}"),
            };
            let identity = SwitchIdentity {
                guid: self.guid.get(index).copied().unwrap_or_else(random_guid),
                name: self.name.get(index).cloned().unwrap_or_else(default_name),
            };
            let ports = self.ports.get(index).copied().unwrap_or(DEFAULT_PORTS);
            (dir.clone(), ports, identity)
        });
        Ok(switches.collect())
    }
}

fn first_repeat<T: PartialEq>(values: &[T]) -> Option<&T> {
    let is_repeated = |value: &&T| values.iter().filter(|other| other == value).count() > 1;
    values.iter().find(is_repeated)
}

/// The top byte marks the GUID as assigned locally.
fn random_guid() -> Guid {
    Guid((2 << 56) | fastrand::u64(..1 << 56))
}

fn name(text: &str) -> Result<String> {
    let fits = (1..64).contains(&text.len()) && !text.contains(char::is_control);
    ensure!(fits, "a name has 1 to 63 bytes, and no control character");
    Ok(text.into())
}

fn guid(text: &str) -> Result<Guid> {
    let guid: Guid = text.parse()?;
    ensure!(guid.0 != 0, "zero is not a GUID");
    Ok(guid)
}
