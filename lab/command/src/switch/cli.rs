// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subcommands of `cnuas switch`. Scripts depend on these spellings.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use cnuas_lab::{AttachOptions, Name, PortName};
use cnuas_switch_settings::{
    DcqcnChange, EcnChange, EtsChange, FaultChange, ModeChange, PfcChange, ShapingChange,
    VlanChange, WatchdogChange,
};

use super::settings::ChangeArguments;
use super::{capture, subnet};

pub const PORT: &str = "A number, all, SWITCH:NUMBER, SWITCH:all, GUEST, or GUEST:ADAPTER";
const ONE_PORT: &str = "A number, or SWITCH:NUMBER";

#[derive(Args)]
pub struct SwitchArguments {
    /// Use only this switch [default: every switch for all, ports and qps; else the first]
    #[arg(long, global = true, value_name = "NAME")]
    pub switch: Option<Name>,
    /// The folder of a cnuas-vswitchd that you started, in place of a lab
    #[arg(long, global = true, value_name = "DIR", conflicts_with = "switch")]
    pub run_dir: Option<PathBuf>,
    #[command(subcommand)]
    pub command: SwitchCommand,
}

#[derive(Subcommand)]
pub enum SwitchCommand {
    /// List the lab's ports and their counters; for a given PORT, also by priority
    Ports {
        #[arg(help = PORT)]
        port: Option<PortName>,
    },
    /// List the Ethernet addresses that the switch has learned
    Fdb,
    /// List the switch's IP routes, in a routed fabric
    Routes,
    /// List InfiniBand's linear and multicast forwarding tables
    Lft,
    /// List the switches that InfiniBand's packets cross from one adapter to another
    Path {
        /// The sender, like vm-a or vm-a:1
        from: PortName,
        /// The receiver
        to: PortName,
    },
    /// List the adapters' queue pairs, with the cause of each one's last error
    Qps {
        #[arg(help = PORT)]
        port: Option<PortName>,
    },
    /// Watch the ports' rates and queues
    Top,
    /// Write frames as pcapng, until Ctrl-C
    Capture(capture::CaptureOptions),
    /// Show or set a port's link layer
    SetMode(ChangeArguments<ModeChange>),
    /// Show or set a link's rate, delay and buffer
    Link(ChangeArguments<ShapingChange>),
    /// Show or set a port's VLANs
    Vlan(ChangeArguments<VlanChange>),
    /// Show or set priority flow control
    Pfc(ChangeArguments<PfcChange>),
    /// Show or set how priorities share a link
    Ets(ChangeArguments<EtsChange>),
    /// Show or set when a port marks frames as congested
    Ecn(ChangeArguments<EcnChange>),
    /// Show or set how the adapter on a port answers congestion marks
    Dcqcn(ChangeArguments<DcqcnChange>),
    /// Show or set how long a paused queue may hold its frames
    Watchdog(ChangeArguments<WatchdogChange>),
    /// Show or set what goes wrong on a link
    Fault(ChangeArguments<FaultChange>),
    /// Show or set the built-in subnet manager
    Manager(subnet::ManagerOptions),
    /// Show or set InfiniBand's partitions
    Partition(subnet::PartitionOptions),
    /// Put an adapter on a free port, and print the arguments for your own QEMU
    Attach {
        #[arg(help = ONE_PORT)]
        port: PortName,
        #[command(flatten)]
        options: AttachOptions,
    },
    /// Take the adapter and its GPUs, or the cable, TAP device or bare socket off a port
    Detach {
        #[arg(help = ONE_PORT)]
        port: PortName,
    },
    /// Join a free port to a port of another switch
    Connect {
        #[arg(help = ONE_PORT)]
        port: PortName,
        /// SWITCH:NUMBER, or the path of a port's socket
        to: PathBuf,
    },
    /// Make a free port's socket carry bare frames, and print its path
    Bare {
        #[arg(help = ONE_PORT)]
        port: PortName,
    },
    /// Put a TAP device on a free port
    Tap {
        #[arg(help = ONE_PORT)]
        port: PortName,
        /// The device's name
        device: String,
    },
}
