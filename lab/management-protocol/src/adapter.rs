// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the daemon reports about its adapters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Layer, PortState};

/// The most queue pairs in one answer, so that making it holds up no traffic.
pub const QUEUE_PAIRS_PER_PAGE: usize = 256;

/// The counter of the data that an adapter has sent, retransmissions included.
pub const RDMA_BYTES_SENT: &str = "rdma_bytes_sent";
/// The counter of the data that an adapter has received and stored.
pub const RDMA_BYTES_RECEIVED: &str = "rdma_bytes_received";

/// A built-in adapter. While no VM is connected, it reports its state after power-on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdapterReport {
    /// The switch port that holds it.
    pub port: u8,
    /// Its permanent address.
    pub mac: String,
    /// Its node and port GUID.
    pub guid: String,
    /// Its node description. The guest chooses it, so it may hold any character.
    #[serde(default)]
    pub description: String,
    /// Its link layer.
    pub layer: Layer,
    /// The state of its port. On Ethernet that is `Down` or `Active`.
    pub state: PortState,
    /// Its LID, once it has one.
    pub lid: Option<u16>,
    /// Whether a VM is connected to it.
    pub vm_connected: bool,
    /// Whether the guest's RDMA driver runs.
    pub driver_started: bool,
    /// How many queue pairs it has.
    pub queue_pairs: usize,
    /// How many it has of each other kind of object, such as `keys`.
    #[serde(default)]
    pub objects: BTreeMap<String, usize>,
    /// Its own counters, such as `retransmissions`, by name.
    pub counters: BTreeMap<String, u64>,
}

/// Some of an adapter's queue pairs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueuePairPage {
    /// At most [`QUEUE_PAIRS_PER_PAGE`], in the order of their numbers.
    pub queue_pairs: Vec<QueuePair>,
    /// The `from` that asks for the next page, if there is one.
    pub next: Option<u32>,
}

/// A queue pair, as its adapter sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct QueuePair {
    /// The switch port that holds the adapter.
    pub port: u8,
    /// Its number.
    pub qpn: u32,
    /// `RC`, `UC`, `UD` and so on.
    pub service: String,
    /// `RESET`, `INIT`, `RTR`, `RTS`, `SQD`, `SQE` or `ERR`.
    pub state: String,
    /// Whether the queue pair has been destroyed, and is listed only because it had an error.
    pub destroyed: bool,
    /// The queue pair that it is connected to.
    pub peer_qpn: Option<u32>,
    /// The peer's IP address or LID.
    pub peer_address: Option<String>,
    /// The PSN of the next packet that it sends.
    pub send_psn: u32,
    /// The PSN that it expects next.
    pub receive_psn: u32,
    /// The priority or virtual lane of its packets.
    pub priority: u8,
    /// Its sending rate in bit/s, while DCQCN holds that below the link's rate.
    pub rate: Option<u64>,
    /// How many more times it may retransmit after a loss or a timeout.
    pub retries_left: u8,
    /// How many more times it may retransmit after an RNR NAK; 7 means no limit.
    pub rnr_retries_left: u8,
    /// The cause of its last error, in words.
    pub last_error: Option<String>,
}
