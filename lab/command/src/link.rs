// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas link`. Scripts depend on these spellings.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use cnuas_lab::{Fabric, Host, LabName, LinkPort, PortName};
use cnuas_switch_settings::{FaultChange, ShapingChange};

use crate::listing::{print, word};
use crate::switch::capture::{self, CaptureOptions};
use crate::switch::settings::{self, ChangeArguments};

const PORT: &str = "GUEST, GUEST:GPU, SWITCH:NUMBER, SWITCH:all or all";

#[derive(Args)]
pub struct LinkArguments {
    /// The folder of a cnuas-vswitchd that you started, in place of a lab
    #[arg(long, global = true, value_name = "DIR")]
    run_dir: Option<PathBuf>,
    #[command(subcommand)]
    command: LinkCommand,
}

#[derive(Subcommand)]
enum LinkCommand {
    /// List the ports, their GPUs and their counters
    Ports {
        #[arg(help = PORT)]
        port: Option<PortName>,
    },
    /// Show or set a link's rate, delay and buffer
    #[command(mut_arg("port", |it| it.help(PORT)))]
    Shape(ChangeArguments<ShapingChange>),
    /// Show or set what goes wrong on a link
    #[command(mut_arg("port", |it| it.help(PORT)))]
    Fault(ChangeArguments<FaultChange>),
    /// Write frames as pcapng, until Ctrl-C
    Capture(CaptureOptions),
}

pub fn run(host: &Host, lab: &LabName, arguments: LinkArguments, json: bool) -> Result<()> {
    let fabric = &match arguments.run_dir {
        Some(run_dir) => Fabric::standalone(run_dir),
        None => host.lab(lab)?.fabric()?,
    }
    .cnuaslink()?;
    match arguments.command {
        LinkCommand::Ports { port } => {
            list(&fabric.link_ports(&port.unwrap_or(PortName::ALL))?, json)
        }
        LinkCommand::Shape(change) => settings::run(fabric, &change, json),
        LinkCommand::Fault(change) => settings::run(fabric, &change, json),
        LinkCommand::Capture(options) => capture::run(fabric, &options),
    }
}

fn list(ports: &[LinkPort], json: bool) -> Result<()> {
    let headings = [
        "PORT",
        "GPU",
        "ID",
        "LINK",
        "RX FRAMES",
        "RX BYTES",
        "TX FRAMES",
        "TX BYTES",
        "DROPS",
    ];
    print(json, ports, headings, |it| {
        let switch = it.switch.as_ref().map(|name| format!("{name}:"));
        let gpu = it.guest.as_ref().zip(it.index);
        [
            format!("{}{}", switch.unwrap_or_default(), it.port),
            word(gpu.map(|(guest, index)| format!("{guest}:{index}"))),
            word(it.gpu_id),
            word(it.link),
            word(it.counters.rx_frames),
            word(it.counters.rx_bytes),
            word(it.counters.tx_frames),
            word(it.counters.tx_bytes),
            word(it.counters.drops.values().sum::<u64>()),
        ]
    })
}
