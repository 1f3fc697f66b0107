// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The requests and their answers. A MAC address is text such as `02:00:00:00:00:01`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The longest request, with its line feed.
pub const MAX_REQUEST_BYTES: usize = 64 * 1024;

/// How many management connections the daemon keeps at once.
pub const MAX_CLIENTS: usize = 64;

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
    /// Answered with a list of [`Port`], in order.
    Ports {},
    /// Answered with a list of [`FdbEntry`], ordered by VLAN and address.
    Fdb {},
    /// Puts a built-in adapter on a free port. Answered with [`Attached`].
    Attach {
        /// The port's number.
        port: u8,
        /// The adapter's permanent address: unicast, and no other adapter's.
        mac: String,
    },
    /// Removes a port's adapter, even from under a running VM. Answered with `null`.
    Detach {
        /// The port's number.
        port: u8,
    },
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
pub struct Status {
    /// Its release.
    pub version: String,
    /// Its process id.
    pub pid: u32,
    /// The time since it started.
    pub uptime_seconds: u64,
    /// What keeps an adapter from working; empty when all is well.
    pub problems: Vec<Problem>,
}

/// Something that keeps an adapter from working.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// The adapter's port.
    pub port: u8,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

/// One port of the switch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// Its number, from 0.
    pub port: u8,
    /// What it is meant for.
    pub role: Role,
    /// The link layer that it carries.
    pub mode: Mode,
    /// What it holds.
    pub holds: Holds,
    /// The state of its link.
    pub link: Link,
    /// The permanent address of its adapter, if it holds one.
    pub mac: Option<String>,
    /// Whether a VM is connected to its adapter.
    pub vm_connected: bool,
    /// Its traffic since the daemon started.
    pub counters: Counters,
}

/// What a port is meant for. It is a label: all ports forward alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A guest.
    Host,
    /// Another switch.
    Uplink,
    /// A management station.
    Console,
}

/// The link layer that a port carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Mode {
    /// Ethernet only.
    StrictEth,
}

/// What a port holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holds {
    /// A built-in adapter, which a VM reaches at `nic_N.sock`.
    Nic,
    /// The socket `port_N.sock`, for a peer that sends frames.
    Socket,
}

/// The state of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// A VM or a peer is connected.
    Up,
    /// Nothing is connected.
    Down,
}

/// A port's traffic, as the switch sees it: `rx` comes from the port's peer, `tx` goes to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
}

/// An address that the switch has learned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// The answer to [`Request::Attach`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attached {
    /// The absolute path of the vfio-user socket to give to QEMU. It is already listening.
    pub socket: PathBuf,
}
