// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a queue pair is doing, for people to read.

use std::fmt;

use cnuas_wire::{Gid, Lid, Priority, Psn, Qpn};

use crate::attributes::{QpKind, QpState};
use crate::host::Host;
use crate::transport::Transport;

/// The port at the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerAddress {
    /// On RoCE.
    Gid(Gid),
    /// On InfiniBand.
    Lid(Lid),
}

/// The other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its queue pair.
    pub qpn: Qpn,
    /// Its port.
    pub address: PeerAddress,
}

/// A queue pair at a glance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QpReport {
    /// Its number.
    pub qpn: Qpn,
    /// Its service.
    pub kind: QpKind,
    /// Its state.
    pub state: QpState,
    /// It has been destroyed, and is remembered for its error.
    pub destroyed: bool,
    /// The other end, once it is connected.
    pub peer: Option<Peer>,
    /// The PSN of the next new request to send.
    pub send_psn: Psn,
    /// The PSN of the next request to receive.
    pub receive_psn: Psn,
    /// The Ethernet priority or the virtual lane of its packets.
    pub priority: Priority,
    /// The rate to which DCQCN holds it, in bit/s.
    pub rate: Option<u64>,
    /// How often it may still go back after a loss or a timeout.
    pub retries_left: u8,
    /// How often it may still go back after an RNR NAK; 7 is for ever.
    pub rnr_retries_left: u8,
    /// Its latest error, with the cause.
    pub last_error: Option<String>,
}

impl<H: Host> Transport<H> {
    /// Describes each queue pair, in the order of their numbers.
    pub fn queue_pairs(&self) -> impl Iterator<Item = QpReport> + '_ {
        self.qps.iter().map(|(number, qp)| {
            let attributes = qp.query();
            let address = attributes.address;
            QpReport {
                qpn: Qpn::new(number),
                kind: qp.config.kind,
                state: attributes.state,
                destroyed: false,
                peer: (address != Default::default()).then_some(Peer {
                    qpn: attributes.dest_qpn,
                    address: PeerAddress::Gid(address.dgid),
                }),
                send_psn: attributes.sq_psn,
                receive_psn: attributes.rq_psn,
                priority: Priority::classify(0, address.traffic_class),
                rate: None,
                retries_left: attributes.retry_count,
                rnr_retries_left: attributes.rnr_retry,
                last_error: None,
            }
        })
    }
}

impl fmt::Display for PeerAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gid(gid) => gid.ip().fmt(out),
            Self::Lid(lid) => write!(out, "LID {}", lid.0),
        }
    }
}

impl fmt::Display for QpKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::Gsi => "GSI",
            Self::XrcInitiator => "XRC_INI",
            Self::XrcTarget => "XRC_TGT",
        })
    }
}

impl fmt::Display for QpState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Reset => "RESET",
            Self::Init => "INIT",
            Self::ReadyToReceive => "RTR",
            Self::ReadyToSend => "RTS",
            Self::SendQueueDrain => "SQD",
            Self::SendQueueError => "SQE",
            Self::Error => "ERR",
        })
    }
}
