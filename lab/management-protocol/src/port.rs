// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the daemon reports about a port.

use std::collections::BTreeMap;

use cnuas_switch_settings::{Mode, PortSettings};
use serde::{Deserialize, Serialize};

/// One port of the switch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PortReport {
    /// Its number, from 0.
    pub port: u8,
    /// What it is meant for.
    pub role: PortRole,
    /// Which link layers it may carry.
    pub mode: Mode,
    /// The link layer that it carries now.
    pub layer: Layer,
    /// What is plugged into it.
    pub holds: PortAttachment,
    /// The socket that it connects to, or the name of its TAP device.
    pub target: Option<String>,
    /// What is connected to it, even if the link is down.
    pub peer: Option<LinkPeer>,
    /// The state of its link.
    pub link: LinkState,
    /// Whether it forwards no Ethernet frames, because they would go round a loop.
    pub blocked: bool,
    /// Its place in the subnet, if it carries InfiniBand.
    pub infiniband: Option<InfinibandPort>,
    /// The permanent address of its adapter, if it holds one.
    pub mac: Option<String>,
    /// Whether a VM is connected to its adapter.
    pub vm_connected: bool,
    /// Its settings, with every group present.
    pub settings: PortSettings,
    /// Its traffic since the daemon started.
    pub counters: Counters,
    /// Its traffic in each of the eight priorities, or data virtual lanes, in order.
    pub priorities: Vec<PriorityCounters>,
}

/// What a port is meant for. It is a label: all ports forward alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum PortRole {
    /// A guest.
    Host,
    /// Another switch.
    Uplink,
    /// A management station.
    Console,
}

/// A link layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    /// Ethernet, which carries RoCEv2.
    Ethernet,
    /// InfiniBand.
    InfiniBand,
}

/// What a port holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum PortAttachment {
    /// A built-in adapter, which a VM reaches at `nic_N.sock`.
    Nic,
    /// The socket `port_N.sock`, for a peer that sends frames with the link header.
    Socket,
    /// The same socket, for a peer that sends frames alone.
    Bare,
    /// A cable to the port socket of another switch.
    Cable,
    /// A TAP device.
    Tap,
    /// One of a lab's simulated hosts.
    Host,
    /// On a CnuasLink switch: a GPU, or room for one.
    Gpu,
}

/// What is at the other end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LinkPeer {
    /// An adapter: built in, or `cnuas-vnic`.
    Adapter,
    /// Another switch.
    Switch,
    /// A peer that does not say what it is.
    Unknown,
}

/// The state of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    /// A peer is connected, and frames can pass.
    Up,
    /// Nothing is connected, an end has disabled the link, or the ends insist on different layers.
    Down,
}

/// A switch's port as InfiniBand's tools know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct InfinibandPort {
    /// Its number for those tools, which is one more than ours.
    pub number: u8,
    /// Its logical state, which the subnet manager sets.
    pub state: PortState,
    /// The LID of its built-in adapter or simulated host, once that has one.
    pub lid: Option<u16>,
}

/// The logical state of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum PortState {
    /// It has no link.
    Down,
    /// It passes only subnet management packets.
    Init,
    /// It receives data too.
    Armed,
    /// It sends and receives everything.
    Active,
}

/// A port's traffic, as the switch sees it: `rx` comes from the port's peer, `tx` goes to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Counters {
    /// Frames received.
    pub rx_frames: u64,
    /// Their bytes.
    pub rx_bytes: u64,
    /// Frames sent.
    pub tx_frames: u64,
    /// Their bytes.
    pub tx_bytes: u64,
    /// Frames dropped, by reason. Every reason is listed, also at zero.
    pub drops: BTreeMap<String, u64>,
    /// Frames that a fault harmed but did not drop: `duplicated`, `reordered` and `corrupted`.
    pub faults: BTreeMap<String, u64>,
}

/// The part of a port's traffic that has one priority.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PriorityCounters {
    /// From 0 to 7.
    pub priority: u8,
    /// Frames received.
    pub rx_frames: u64,
    /// Their bytes.
    pub rx_bytes: u64,
    /// Frames sent.
    pub tx_frames: u64,
    /// Their bytes.
    pub tx_bytes: u64,
    /// The bytes that wait to leave by the port.
    pub queued_bytes: u64,
    /// The highest value that `queued_bytes` has had.
    pub peak_queued_bytes: u64,
    /// Pause frames received.
    pub rx_pauses: u64,
    /// Pause frames sent.
    pub tx_pauses: u64,
    /// Frames that left with a congestion mark from this queue.
    pub marks: u64,
    /// Frames dropped, by reason. Only reasons that have occurred are listed.
    pub drops: BTreeMap<String, u64>,
}
