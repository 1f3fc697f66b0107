// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management protocol of `cnuas-vswitchd`, and a blocking client for it.
//!
//! A client connects to [`RunDir::management_socket`] and writes a [`Request`] as one line of JSON.
//! The daemon answers each with a [`Reply`] on one line. `docs/switch.md` shows the spellings;
//! scripts depend on them, so answers only gain fields, and readers ignore those they do not know.

mod adapter;
mod capture;
mod client;
mod debugger;
mod fabric;
mod gpu;
mod port;
mod protocol;
mod qemu;
mod run_dir;
mod subnet;

pub use adapter::{AdapterReport, QueuePair, QueuePairPage, QUEUE_PAIRS_PER_PAGE};
pub use adapter::{RDMA_BYTES_RECEIVED, RDMA_BYTES_SENT};
pub use capture::{Capture, CaptureStopper};
pub use client::{Client, Error};
pub use debugger::{AdapterJournal, DropBurst};
pub use fabric::{FabricSample, NextHop, Route};
pub use gpu::{GpuLink, DEFAULT_LINK_PORTS, MAX_LINK_PORTS};
pub use gpu::{GpuProcess, GpuReport, DEFAULT_GPU_MEMORY_MIB, GPU_MEMORY_MIB, MAX_GPUS};
pub use port::{
    Counters, InfinibandPort, Layer, LinkPeer, LinkState, PortAttachment, PortReport, PortRole,
    PortState, PriorityCounters,
};
pub use protocol::{
    Attached, CaptureStatus, FdbEntry, Inventory, Problem, Reply, Request, Status, MAX_CAPTURES,
    MAX_CLIENTS, MAX_REQUEST_BYTES, STALL_TIMEOUT,
};
pub use qemu::{device_options, own_prefix, plugin_option, qemu_arguments};
pub use run_dir::RunDir;
pub use subnet::{ForwardingTables, LinearEntry, ManagerReport, ManagerState, MulticastEntry};
