// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One thing that has gone wrong, as one adapter saw it.

use std::fmt;
use std::net::IpAddr;

use cnuas_switch_settings::Text;
use cnuas_wire::{Gid, Lid};
use serde::{Deserialize, Serialize};

use crate::{Cause, CompletionStatus, Errno, Verb};

/// What sort of thing has gone wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    /// A verb has returned an error.
    Refusal,
    /// A request or a queue pair has failed.
    #[default]
    Failure,
    /// A packet was dropped.
    Drop,
    /// A queue makes no progress.
    Stall,
    /// rdma_cm could not connect.
    Rejection,
    /// `--check` has found a misuse of the verbs.
    Misuse,
    /// An injection has struck.
    Injection,
    /// A link was down.
    Link,
    /// It happens in correct programs too, and matters only as the cause of another incident.
    Evidence,
}

/// The address of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Address {
    /// On RoCE.
    Ip(IpAddr),
    /// On InfiniBand.
    Lid(u16),
}

impl From<Gid> for Address {
    fn from(gid: Gid) -> Self {
        Self::Ip(gid.ip())
    }
}

impl From<Lid> for Address {
    fn from(lid: Lid) -> Self {
        Self::Lid(lid.0)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(out),
            Self::Lid(lid) => write!(out, "LID {lid}"),
        }
    }
}

/// The other end of a connection, or the sender of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// Its port.
    pub address: Address,
    /// Its queue pair. Only a datagram names its sender's.
    pub qpn: Option<u32>,
}

/// A process in a guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Process {
    /// Its ID.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
    /// The first 15 bytes of its program's name.
    pub name: String,
}

impl fmt::Display for Process {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}[{}]", self.name, self.pid)
    }
}

/// A connected queue pair, which may have been destroyed since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connection {
    /// Its number.
    pub qpn: u32,
    /// Its process, unless it is the kernel's.
    pub process: Option<Process>,
    /// The other end, if it was ever set.
    pub peer: Option<Endpoint>,
    /// When it was destroyed, in nanoseconds since the daemon started.
    pub destroyed_ns: Option<u64>,
}

/// A work queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Queue {
    /// The send queue of the queue pair with this number.
    Send(u32),
    /// The receive queue of the queue pair with this number.
    Receive(u32),
    /// The shared receive queue with this number.
    Shared(u32),
}

impl Queue {
    /// The number of its queue pair, unless it is shared.
    pub fn qpn(self) -> Option<u32> {
        match self {
            Self::Send(qpn) | Self::Receive(qpn) => Some(qpn),
            Self::Shared(_) => None,
        }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Send(_) => out.write_str("the send queue"),
            Self::Receive(_) => out.write_str("the receive queue"),
            Self::Shared(srqn) => write!(out, "shared receive queue {srqn}"),
        }
    }
}

/// A work request, as the adapter knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RequestId {
    /// Its queue.
    pub queue: Queue,
    /// In a queue pair's own queue, how many requests were posted before it.
    pub tag: u32,
}

/// A call that has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Call {
    /// The verb.
    pub verb: Text<Verb>,
    /// What it has returned.
    pub errno: Text<Errno>,
}

/// One thing that has gone wrong, perhaps many times. The details are those of the first time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    /// When it first happened, in nanoseconds since the daemon started.
    pub first_ns: u64,
    /// When it last happened.
    pub last_ns: u64,
    /// When the wait that has led to it began. A cause elsewhere cannot be older.
    pub since_ns: u64,
    /// How often it has happened.
    pub count: u64,
    /// What sort of thing it is.
    pub kind: IncidentKind,
    /// The name of its [`Cause`], or one that the provider has given.
    pub name: String,
    /// What has happened, in words.
    pub text: String,
    /// What to do about it.
    pub remedy: String,
    /// The process, unless it is the kernel's or nobody's.
    pub process: Option<Process>,
    /// The queue pair.
    pub qpn: Option<u32>,
    /// The sender of the packet, or else the queue pair's peer.
    pub peer: Option<Endpoint>,
    /// The work request.
    pub request: Option<RequestId>,
    /// The request's `wr_id`, once the provider has told it.
    pub wr_id: Option<u64>,
    /// The status of the request's completion.
    pub status: Option<Text<CompletionStatus>>,
    /// The call.
    pub call: Option<Call>,
}

impl Incident {
    /// An incident that has happened once, at a time that the journal fills in.
    pub fn new(cause: Cause, text: impl fmt::Display) -> Self {
        Self {
            count: 1,
            kind: cause.kind(),
            name: cause.name().into(),
            text: text.to_string(),
            remedy: cause.remedy().into(),
            ..Self::default()
        }
    }

    /// The ID of its process.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|process| process.pid)
    }

    /// Its cause, unless the provider has named it.
    pub fn cause(&self) -> Option<Cause> {
        Cause::named(&self.name)
    }
}
