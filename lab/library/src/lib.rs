// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starts and drives labs. The `cnuas` command and its HTTP server are front ends to this library.
//!
//! ```text
//! let host = Host::from_environment("/usr")?;
//! let cancel = CancelToken::default();
//! let plan = cnuas_lab::plan(&Options::default())?;
//! let owned = host.start(&"demo".parse()?, plan, &cancel, &|_| {})?;
//! let guest = owned.lab().guest(&"vm-a".parse()?)?;
//! let outcome = guest.run(["ibv_devices"], &cancel)?;
//! owned.remove()?;
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Start, find and remove labs; check the installation | [`Host`] |
//! | Read a lab's state, and follow its [`Event`]s | [`Lab`] |
//! | Start and stop a guest, and run commands in it | [`Guest`] |
//! | Learn why something failed, trace requests, inject faults | [`Lab::explain`], [`Lab::trace`], [`Lab::inject`] |
//! | Save logs, counters and captures | [`Artifacts`] |
//! | Read and set switches, capture frames, run workloads, and list GPUs | [`Fabric`] |
//! | Run a lab file in virtual time | [`Host::simulate`] |
//!
//! The library prints nothing, keeps no global state and installs no signal handler. Calls block.
//! Those that can take long accept a [`CancelToken`], and report to a [`ProgressSink`].
//!
//! No supervisor runs behind a lab. A lab is a folder of sockets, logs and pid files, so any process
//! of the same user can drive it. Its processes inherit each file descriptor of the caller's that is
//! not close-on-exec.

#[macro_use]
mod error;

mod accel;
mod api_server;
mod archive;
mod artifacts;
mod builder;
mod cancel;
mod child;
mod confinement;
mod copy;
mod counters;
mod debugger;
mod events;
mod exec;
mod fabric;
mod files;
mod gpu;
mod guest;
mod health;
pub mod helpers;
mod host;
mod inventory;
mod kernel;
mod key;
mod lab;
mod lab_id;
mod log;
mod manifest;
mod memory;
mod owner;
mod plan_report;
mod process;
mod progress;
mod qemu;
mod qemu_support;
mod root;
mod share;
mod shortage;
mod simulation;
mod start;
mod startup_commands;
mod summary;
mod traffic_pattern;

pub use accel::Accel;
pub use api_server::{ApiSettings, API_TOKEN_VARIABLE};
pub use artifacts::{Artifacts, Recording};
pub use cancel::CancelToken;
pub use cnuas_debugger::Explanation;
pub use cnuas_diagnostics::Injection;
pub use cnuas_guest_init::job::{Job, JobEnvironment, JobOutcome, Program, WindowSize};
pub use cnuas_lab_file::gpu::{GpuOptions, GpuPlan};
pub use cnuas_lab_file::kernel::KernelChoice;
pub use cnuas_lab_file::names::{LabName, Name, PortName};
pub use cnuas_lab_file::options::{AccelChoice, Options};
pub use cnuas_lab_file::plan::{GuestPlan, Plan, SwitchPort};
pub use cnuas_lab_file::root::Root;
pub use counters::AdapterCounters;
pub use debugger::{parse_since, Explanations, GuestInjection, Trace, Tracer, VendorError};
pub use error::{Error, ErrorKind, Result};
pub use events::{Event, Events};
pub use exec::{command_job, command_job_in, JobEvent, JobInput, RunningJob};
pub use fabric::{
    AttachOptions, Fabric, Hop, LinkPort, NamedPartition, OnSwitch, OutsideAdapter, SampleInterval,
    Switch, SwitchCapture,
};
pub use gpu::GpuSummary;
pub use guest::{Guest, GuestState};
pub use health::HealthCheck;
pub use host::Host;
pub use inventory::{InventoryItem, PartKind, PartVersion};
pub use lab::{Lab, LabState};
pub use lab_id::LabId;
pub use owner::OwnedLab;
pub use plan_report::{GuestPlanReport, PlanReport};
pub use progress::{Progress, ProgressSink};
pub use simulation::SimulationProgress;
pub use summary::{AdapterSummary, GuestSummary, LabSummary};
pub use traffic_pattern::TrafficOptions;

use error::WithKind;

/// Plans the lab that `options` ask for, and reads their lab file if they name one.
pub fn plan(options: &Options) -> Result<Plan> {
    cnuas_lab_file::lab_file::plan(options).with_kind(ErrorKind::InvalidInput)
}
