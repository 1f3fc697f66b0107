// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command line. Scripts depend on these spellings.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use cnuas_lab::{LabName, Options, SampleInterval};
use cnuas_lab_file::generate::{GenerateOptions, Shape};

use crate::run::RunArguments;
use crate::{api, explain, gpu, graph, inject, link, record, sim, switch, trace, vm, workload};

/// Starts and drives labs: guests with CnuasNIC adapters and GPUs, joined by switches
#[derive(Parser)]
#[command(name = "cnuas", version)]
pub struct Cli {
    /// The lab's name [default: default]
    #[arg(long, global = true, env = "CNUAS_LAB", value_name = "NAME")]
    pub lab: Option<LabName>,
    /// Print listings as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub group: CommandGroup,
}

#[derive(Subcommand)]
pub enum CommandGroup {
    /// Start, stop and list labs
    #[command(subcommand)]
    Lab(LabCommand),
    /// Use a lab's guests
    #[command(subcommand)]
    Vm(vm::VmCommand),
    /// Say why calls, requests and connections have failed or hang
    Explain(explain::ExplainArguments),
    /// Record each work request from doorbell to completion, for Perfetto's viewer
    Trace(trace::TraceArguments),
    /// Make a verb, a request, a queue pair or an adapter fail
    Inject(Box<inject::InjectArguments>),
    /// Watch a lab's GPUs
    #[command(subcommand)]
    Gpu(gpu::GpuCommand),
    /// Watch, shape and break CnuasLink, the fabric between a rack's GPUs
    Link(link::LinkArguments),
    /// Watch, set up and break a lab's switches
    Switch(switch::SwitchArguments),
    /// Send traffic, and watch, stop and restart that of a lab's simulated hosts
    #[command(subcommand)]
    Workload(workload::WorkloadCommand),
    /// Run a lab file in virtual time
    #[command(subcommand)]
    Sim(sim::SimCommand),
    /// Serve the REST API and the dashboard, and print the link that opens it
    Api(api::ApiArguments),
    /// Check the installation and the labs
    #[command(subcommand)]
    System(SystemCommand),
    /// Carry commands to one guest's agent; labs start this themselves
    #[command(hide = true)]
    Relay,
    /// Do what a guest has asked for by running cnuas; labs start this themselves
    #[command(hide = true)]
    GuestCall {
        #[arg(last = true)]
        words: Vec<OsString>,
    },
    /// Write one of a lab's logs; labs start this themselves
    #[command(hide = true)]
    Logger { path: PathBuf },
    /// Run a virtiofsd that cannot leave its folder; labs start this themselves
    #[command(hide = true)]
    Confine {
        confinement: String,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
}

#[derive(Subcommand)]
pub enum LabCommand {
    /// Start the switches and the guests; return when every port is active
    Up(Box<Options>),
    /// Start a lab, run a command on its first guest, remove the lab, and exit as the command did
    Run(Box<RunArguments>),
    /// Check a lab file and print its plan; start nothing
    Check {
        /// The lab file
        file: PathBuf,
    },
    /// Print the lab file of a leaf-spine, fat-tree or rail-optimised fabric
    Generate {
        #[command(subcommand)]
        shape: Shape,
        #[command(flatten)]
        options: GenerateOptions,
    },
    /// Draw the topology of a lab file, or of the running lab
    Graph(graph::GraphArguments),
    /// Record a lab's queues, rates, pauses and marks over time, until Ctrl-C
    Record(record::RecordArguments),
    /// Print the state of a lab, its guests and its links, and then each change, as lines of JSON
    Events {
        /// Also print what each port has carried, this often, like 1s
        #[arg(long, value_name = "TIME")]
        counters: Option<SampleInterval>,
    },
    /// Save a lab's consoles, kernel logs, counters and failures
    Artifacts {
        /// The folder, which is made if need be
        dir: PathBuf,
    },
    /// Stop a lab and remove all that it made
    Down,
    /// List your labs
    List,
}

#[derive(Subcommand)]
pub enum SystemCommand {
    /// Say what runs, what is wrong and what to do about it
    Health,
    /// List the switches, adapters and GPUs of the labs
    Inventory,
    /// List the releases of all parts
    Versions,
}
