// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The requests and their answers. A MAC address is text such as `02:00:00:00:00:01`.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use cnuas_diagnostics::Injection;
use cnuas_switch_settings::{
    AdapterProfile, ManagerChange, ManagerSettings, PortChange, PortSettings,
};
use serde::{Deserialize, Serialize};

use crate::AdapterReport;

/// The longest request, with its line feed.
pub const MAX_REQUEST_BYTES: usize = 64 * 1024;

/// How many management connections the daemon keeps at once.
pub const MAX_CLIENTS: usize = 64;

/// How many captures a switch serves at once, in addition to those connections.
pub const MAX_CAPTURES: usize = 8;

/// How long a client may take to finish a request that it began, or to read an answer.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// A request, such as `{"command":"detach","port":3}`.
///
/// The variants without fields have braces because serde lets unknown fields pass in unit variants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    /// Answered with a [`Status`].
    Status {},
    /// Answered with a list of [`crate::PortReport`], in order.
    Ports {},
    /// Answered with a list of [`FdbEntry`], ordered by VLAN and address.
    Fdb {},
    /// Puts a built-in adapter on a free port. Answered with [`Attached`].
    Attach {
        /// The port's number.
        port: u8,
        /// The adapter's permanent address: unicast, and no other adapter's.
        mac: String,
        /// `standard`, the default, or `connectx`.
        #[serde(default, skip_serializing_if = "AdapterProfile::is_standard")]
        profile: AdapterProfile,
    },
    /// Removes what a port holds, even an adapter from under a running VM, and gives it its socket
    /// back. Answered with `null`.
    Detach {
        /// The port's number.
        port: u8,
    },
    /// Joins a free port to a port of another switch, and reconnects whenever that switch comes
    /// back. Answered with `null`.
    Connect {
        /// The port's number.
        port: u8,
        /// The absolute path of the other port's socket, which need not exist yet.
        socket: PathBuf,
    },
    /// Makes the socket of a free port carry frames without the link header. Answered with
    /// [`Attached`].
    Bare {
        /// The port's number.
        port: u8,
    },
    /// Puts a TAP device on a free port. Answered with `null`.
    Tap {
        /// The port's number.
        port: u8,
        /// The device's name. The daemon creates a missing device if it has the right to.
        device: String,
    },
    /// Replaces whole groups of a port's settings. Answered with `null`.
    Configure {
        /// The port's number.
        port: u8,
        /// The groups to replace.
        settings: PortSettings,
    },
    /// Sets single values on one port or on all, in one step. Answered with
    /// [`cnuas_switch_settings::Changed`].
    Change(PortChange),
    /// Answered with [`crate::ForwardingTables`].
    Lft {},
    /// Answered with a list of [`crate::Route`], which is empty unless the switch routes.
    Routes {},
    /// Answered with a [`crate::FabricSample`] of all the daemon's switches.
    Sample {},
    /// Answered with a list of [`cnuas_scenario::WorkloadReport`].
    Workloads {},
    /// Starts a lab's workloads and its scheduled changes, in place of those that run. Answered with
    /// `null`.
    StartWorkloads {
        /// The workloads to start; all, if there is none.
        #[serde(default)]
        names: Vec<String>,
    },
    /// Starts flows between simulated hosts, in place of the workloads that run. They send until
    /// [`Request::StopWorkloads`]. Answered with `null`.
    StartFlows {
        /// The sender and the receiver of each flow, as indices of the topology's endpoints.
        flows: Vec<[usize; 2]>,
    },
    /// Ends all flows, and the scheduled changes. Answered with `null`.
    StopWorkloads {},
    /// Answered with a [`crate::ManagerReport`].
    Manager {},
    /// Replaces the subnet manager's settings. Answered with `null`.
    ConfigureManager {
        /// The complete new settings.
        settings: ManagerSettings,
    },
    /// Sets single values of the subnet manager's, in one step. Answered with
    /// [`cnuas_switch_settings::Changed`].
    ChangeManager(ManagerChange),
    /// Makes the subnet manager start a sweep. Answered with `null`, before the sweep ends.
    Sweep {},
    /// Answered with an [`Inventory`].
    Inventory {},
    /// Answered with a [`crate::QueuePairPage`].
    QueuePairs {
        /// The port that holds the adapter.
        port: u8,
        /// The lowest number to list.
        #[serde(default)]
        from: u32,
    },
    /// Answered with a [`crate::AdapterJournal`].
    Journal {
        /// The port that holds the adapter.
        port: u8,
    },
    /// Answered with a list of [`crate::DropBurst`].
    Drops {},
    /// Turns an adapter's checks for misuse on or off, for the objects that are made from now on.
    /// Answered with `null`.
    Check {
        /// The port that holds the adapter.
        port: u8,
        /// The seed of its delays; without one, the checks are off.
        seed: Option<u64>,
    },
    /// Adds an injection to an adapter. Answered with `null`.
    Inject {
        /// The port that holds the adapter.
        port: u8,
        /// What is to happen.
        injection: Injection,
    },
    /// Answered with a list of [`cnuas_diagnostics::ArmedInjection`].
    Injections {
        /// The port that holds the adapter.
        port: u8,
    },
    /// Removes an adapter's injections. Answered with `null`.
    ClearInjections {
        /// The port that holds the adapter.
        port: u8,
    },
    /// Starts or continues a trace of an adapter. Answered with a [`cnuas_diagnostics::TracePage`].
    Trace {
        /// The port that holds the adapter.
        port: u8,
        /// A number that tells this tracer from others.
        id: u64,
        /// Ends the trace after this page.
        #[serde(default)]
        last: bool,
    },
    /// Makes a GPU, which waits for a virtual machine. It takes a port of the CnuasLink switch, if
    /// one is free. Answered with [`Attached`].
    AttachGpu {
        /// A number that none of the switch's other GPUs has.
        gpu_id: u32,
        /// The size of its memory, within [`crate::GPU_MEMORY_MIB`].
        #[serde(default = "default_gpu_memory")]
        memory_mib: u64,
        /// The port to take if it is free. Otherwise the GPU takes the last free one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        link_port: Option<u8>,
    },
    /// Removes a GPU, even from under a running virtual machine. Answered with `null`.
    DetachGpu {
        /// The number that it was attached with.
        gpu_id: u32,
    },
    /// Answered with a list of [`crate::GpuReport`], in the order of their numbers.
    Gpus {},
    /// Puts a request to the CnuasLink switch that joins this switch's GPUs, and has its answer.
    Link {
        /// `status`, `ports`, `capture`, or a `configure` or a `change` of shaping and faults.
        request: Box<Request>,
    },
    /// Answered with a [`CaptureStatus`]. The connection then carries pcapng, until the client
    /// shuts down its writing side.
    Capture {
        /// The one port to watch; all, if not given.
        port: Option<u8>,
        /// Ends the capture after this many frames.
        count: Option<NonZeroU64>,
    },
}

fn default_gpu_memory() -> u64 {
    crate::DEFAULT_GPU_MEMORY_MIB
}

/// An answer: `{"ok":…}` or `{"error":"…"}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    /// The request was carried out.
    Ok(T),
    /// The request changed nothing, for this reason.
    Error(String),
}

/// The state of the daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Status {
    /// The switch's name.
    pub name: String,
    /// Its release.
    pub version: String,
    /// Its process id.
    pub pid: u32,
    /// The time since it started.
    pub uptime_seconds: u64,
    /// What keeps a port from working; empty when all is well.
    pub problems: Vec<Problem>,
    /// The captures that run, and the last few that have ended.
    pub captures: Vec<CaptureStatus>,
}

/// The state and the counts of a capture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CaptureStatus {
    /// Its number, from 1.
    pub id: u64,
    /// The one port that it watches, unless it watches all.
    pub port: Option<u8>,
    /// Whether it still takes frames.
    pub running: bool,
    /// The frames that it has taken.
    pub frames: u64,
    /// The frames that it left out, because its reader was too slow.
    pub missed: u64,
}

/// The switch and its adapters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    /// The switch's name, which is its node description too.
    pub name: String,
    /// Its node GUID.
    pub guid: String,
    /// Its release.
    pub version: String,
    /// The version of the header on its socket links.
    pub link_version: u8,
    /// How many ports it has.
    pub ports: usize,
    /// Its built-in adapters, in the order of their ports.
    pub adapters: Vec<AdapterReport>,
}

/// Something that keeps a port from working.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Problem {
    /// The port's number.
    pub port: u8,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

/// An address that the switch has learned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct FdbEntry {
    /// The address.
    pub mac: String,
    /// The VLAN that it was seen in; 0 for untagged frames.
    pub vlan: u16,
    /// The port that leads to it.
    pub port: u8,
    /// The time since its last frame.
    pub age_seconds: u64,
}

/// The answer to [`Request::Attach`], [`Request::AttachGpu`] and [`Request::Bare`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Attached {
    /// The absolute path of the socket, for QEMU or for frames. It is already listening.
    pub socket: PathBuf,
}
