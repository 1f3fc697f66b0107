// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a queue pair is doing, for people to read.

use std::fmt;

use cnuas_diagnostics::{Address, Endpoint};
use cnuas_wire::{Priority, Psn, Qpn};

use crate::attributes::{QpAttributes, QpKind, QpState};
use crate::host::Host;
use crate::port::LocalPort;
use crate::protocol::ServiceState;
use crate::qp::Qp;
use crate::scheduler::Lane;
use crate::transport::Transport;
use crate::work::AddressVector;

/// How many destroyed queue pairs keep their report. A program that fails usually exits before
/// anyone can look.
const REMEMBERED: usize = 16;

/// The other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The peer's queue pair.
    pub qpn: Qpn,
    /// The peer's port.
    pub address: Address,
}

impl Peer {
    /// The other end of a connection with these `attributes`, once it is set.
    pub(crate) fn of(attributes: &QpAttributes, port: &LocalPort) -> Option<Self> {
        (attributes.address != AddressVector::default()).then(|| Self {
            qpn: attributes.dest_qpn,
            address: port.destination_of(&attributes.address),
        })
    }
}

impl From<Peer> for Endpoint {
    fn from(Peer { qpn, address }: Peer) -> Self {
        let qpn = Some(qpn.get());
        Self { address, qpn }
    }
}

/// A summary of one queue pair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QpReport {
    /// The queue pair's number.
    pub qpn: Qpn,
    /// The type of queue pair.
    pub kind: QpKind,
    /// The state.
    pub state: QpState,
    /// The queue pair has been destroyed, and is listed only because it had failed.
    pub destroyed: bool,
    /// The other end, once the queue pair is connected.
    pub peer: Option<Peer>,
    /// The PSN of the next new request to send.
    pub send_psn: Psn,
    /// The PSN of the next request to receive.
    pub receive_psn: Psn,
    /// The Ethernet priority or the virtual lane of its packets.
    pub priority: Priority,
    /// The rate to which DCQCN limits the queue pair, in bit/s.
    pub rate: Option<u64>,
    /// The retries that are left after a loss or a timeout.
    pub retries_left: u8,
    /// The retries that are left after an RNR NAK. The value 7 means for ever.
    pub rnr_retries_left: u8,
    /// Its latest error, with the cause.
    pub last_error: Option<String>,
}

impl<H: Host> Transport<H> {
    /// Describes each queue pair from the number `first` on, in order. The latest ones that were
    /// destroyed after a failure are included.
    pub fn queue_pairs(&self, first: u32) -> impl Iterator<Item = QpReport> + '_ {
        let ends = self.remembered.iter().map(|report| report.qpn.get() + 1);
        let end = ends.fold(self.qps.end(), u32::max);
        (first..end)
            .map(Qpn::new)
            .filter_map(|qpn| match self.qps.get(qpn.get()) {
                Some(qp) => Some(self.report(qpn, qp)),
                None => self.remembered.iter().find(|it| it.qpn == qpn).cloned(),
            })
    }

    /// The port's own addresses.
    pub fn addresses(&self) -> Vec<Address> {
        self.port.addresses()
    }

    /// The other end of a queue pair's connection.
    pub fn peer(&self, qpn: Qpn) -> Option<Peer> {
        self.qps.get(qpn.get())?.peer(&self.port)
    }

    /// Keeps the report of a queue pair that is being destroyed, if it has ever failed.
    pub(crate) fn remember(&mut self, qpn: Qpn, qp: &Qp<H::Queues>) {
        if qp.last_error.was_fatal {
            let report = self.report(qpn, qp);
            self.remembered.truncate(REMEMBERED - 1);
            self.remembered.push_front(QpReport {
                destroyed: true,
                ..report
            });
        }
    }

    fn report(&self, qpn: Qpn, qp: &Qp<H::Queues>) -> QpReport {
        let attributes = qp.query();
        let (retries_left, rnr_retries_left) = match &qp.protocol {
            ServiceState::Rc(requester, _) => requester.retries_left(&attributes),
            _ => (0, 0),
        };
        QpReport {
            qpn,
            kind: qp.config.kind,
            state: attributes.state,
            destroyed: false,
            peer: qp.peer(&self.port),
            send_psn: attributes.sq_psn,
            receive_psn: attributes.rq_psn,
            priority: match qp.lane {
                Lane::Data(priority) => priority,
                Lane::Free => Priority::default(),
            },
            rate: qp.dcqcn.rate(),
            retries_left,
            rnr_retries_left,
            last_error: qp.last_error.text().map(str::to_owned),
        }
    }
}

impl fmt::Display for QpKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::RawPacket => "RAW_PACKET",
            Self::WorkQueue => "WQ",
            Self::Rss => "RSS",
            Self::Smi => "SMI",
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
