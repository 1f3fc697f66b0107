// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a daemon says about its GPUs.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// The sizes that a GPU's memory can have, in MiB.
pub const GPU_MEMORY_MIB: RangeInclusive<u64> = 64..=64 * 1024;

/// The size of a GPU's memory in MiB, unless another is asked for.
pub const DEFAULT_GPU_MEMORY_MIB: u64 = 256;

/// How many GPUs a switch holds at once.
pub const MAX_GPUS: usize = 256;
/// The ports of the CnuasLink switch that joins a switch's GPUs, unless more are asked for.
pub const DEFAULT_LINK_PORTS: u8 = 8;
/// The most ports that a CnuasLink switch can have.
pub const MAX_LINK_PORTS: u8 = 32;

/// One GPU. While no virtual machine is connected, its memory is empty and its counts are zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GpuReport {
    /// The number that it was attached with.
    pub gpu_id: u32,
    /// Whether a virtual machine is connected.
    pub connected: bool,
    /// How many kernels it can run at once.
    pub sm_count: u32,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// How much of that is allocated.
    pub memory_used_bytes: u64,
    /// The share of the last 250 ms in which a kernel ran.
    pub utilization_percent: u32,
    /// The kernels that have finished since its last reset.
    pub launches: u64,
    /// What its copy engine has read from the guest's RAM since then.
    pub bytes_to_device: u64,
    /// What its copy engine has written to the guest's RAM since then.
    pub bytes_to_host: u64,
    /// The guest's processes that use it.
    pub processes: Vec<GpuProcess>,
    /// Its place on CnuasLink.
    #[serde(flatten)]
    pub link: GpuLink,
}

/// A GPU's end of its CnuasLink. The counts start when a virtual machine connects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GpuLink {
    /// Its port on the CnuasLink switch, unless that switch was full.
    pub link_port: Option<u8>,
    /// Whether frames can pass.
    pub link_up: bool,
    /// The `gpu_id` of each GPU that it hears.
    pub link_peers: Vec<u32>,
    /// The bytes of its memory that it has sent. Retransmissions count again.
    pub link_bytes_sent: u64,
    /// The bytes that it has received and stored.
    pub link_bytes_received: u64,
    /// How often one of its copies has gone back to a lost packet.
    pub link_retransmissions: u64,
    /// The damaged frames that it has received.
    pub link_crc_errors: u64,
}

/// A guest's process that has a context on a GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GpuProcess {
    /// Its process id in the guest.
    pub pid: u32,
    /// Its name, as the guest gives it. Control characters are replaced.
    pub name: String,
    /// The device memory in its address space.
    pub memory_used_bytes: u64,
}
