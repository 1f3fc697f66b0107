// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The sending side of the reliable multi-packet protocol (RMPP), which splits the answer to a
//! GetTable into segments of one MAD each.
//!
//! The first segment is sent alone. Each ACK then gives the last segment that has arrived in order,
//! and the last segment that the receiver has room for. After a timeout, all unacknowledged
//! segments are sent again.

use std::time::Duration;

use cnuas_ib_mad::{Datagram, Status};
use cnuas_wire::{Lid, Qpn, Time};

use super::format::{status, RmppStatus, RmppType, SaMad, DATA_LEN};

const VERSION: u8 = 1;
/// The value of the RRespTime field that means "no response time given".
const NO_RESPONSE_TIME: u8 = 0x1f;
/// The length of the SA header. Every segment repeats it, and RMPP counts it as payload.
const SA_HEADER_LEN: usize = 20;

const TIMEOUT: Duration = Duration::from_millis(250);
const TRIES: u8 = 12;
const MAX_TRANSFERS: usize = 64;
const MAX_TRANSFERS_TO_PORT: usize = 16;

/// Returns what identifies a transfer: the receiver's LID and queue pair, and the transaction ID.
/// `datagram` must be addressed to the receiver.
fn name(datagram: &Datagram) -> (Lid, Qpn, u64) {
    let lid = datagram.route.destination;
    (lid, datagram.destination, datagram.mad.transaction)
}

fn abort(mad: SaMad, rmpp_status: RmppStatus) -> SaMad {
    SaMad {
        rmpp_version: VERSION,
        rmpp_type: RmppType::ABORT,
        is_rmpp_active: true,
        rmpp_status,
        ..mad.response()
    }
}

struct RmppTransfer {
    /// A template with the addresses and headers that every segment has.
    headers: Datagram,
    table: Vec<u8>,
    acknowledged: usize,
    sent: usize,
    /// The number of the last segment that the receiver has room for.
    window: usize,
    tries: u8,
    deadline: Time,
}

impl RmppTransfer {
    /// The number of segments. Even an empty table takes one.
    fn segments(&self) -> usize {
        self.table.len().div_ceil(DATA_LEN).max(1)
    }

    fn has_failed(&self) -> bool {
        self.tries > TRIES
    }

    fn has_datagram(&self) -> bool {
        self.has_failed() || self.sent < self.window.min(self.segments())
    }

    fn next_segment(&mut self) -> Option<SaMad> {
        let rest = self.table.get(self.sent * DATA_LEN..)?;
        self.sent += 1;
        let (is_first, is_last) = (self.sent == 1, self.sent == self.segments());
        let payload_len = match (is_first, is_last) {
            (_, true) => SA_HEADER_LEN + rest.len(),
            (true, false) => self.segments() * SA_HEADER_LEN + rest.len(),
            (false, false) => 0,
        };
        let mut segment = SaMad {
            rmpp_version: VERSION,
            rmpp_type: RmppType::DATA,
            rmpp_response_time: NO_RESPONSE_TIME,
            is_last,
            is_first,
            is_rmpp_active: true,
            segment: self.sent.try_into().ok()?,
            length_or_window: payload_len.try_into().ok()?,
            ..self.headers.mad.into()
        };
        segment.set_data(rest);
        Some(segment)
    }

    /// Handles an ACK. Returns whether any segment is still unacknowledged, or the status to abort
    /// with if the ACK is invalid.
    fn acknowledge(&mut self, ack: &SaMad, now: Time) -> Result<bool, RmppStatus> {
        let number = |field: u32| usize::try_from(field).unwrap_or(usize::MAX);
        let (segment, window) = (number(ack.segment), number(ack.length_or_window));
        if ack.rmpp_status != RmppStatus::NORMAL {
            return Err(RmppStatus::ILLEGAL_STATUS);
        } else if window < segment {
            return Err(RmppStatus::WINDOW_TOO_SMALL);
        } else if segment > self.window.min(self.segments()) {
            return Err(RmppStatus::SEGMENT_TOO_BIG);
        }
        self.window = self.window.max(window);
        if segment > self.acknowledged {
            (self.acknowledged, self.sent) = (segment, self.sent.max(segment));
            (self.tries, self.deadline) = (1, now + TIMEOUT);
        }
        Ok(segment < self.segments())
    }
}

#[derive(Default)]
pub struct RmppSender(Vec<RmppTransfer>);

impl RmppSender {
    /// Starts to send `table`. If the request is a retry, its transfer restarts from the first
    /// segment.
    pub fn start(&mut self, headers: Datagram, table: Vec<u8>, now: Time) -> Result<(), Status> {
        self.0
            .retain(|other| name(&other.headers) != name(&headers));
        let lids = self.0.iter().map(|other| other.headers.route.destination);
        let to_port = lids.filter(|&lid| lid == headers.route.destination).count();
        if self.0.len() >= MAX_TRANSFERS || to_port >= MAX_TRANSFERS_TO_PORT {
            return Err(status::NO_RESOURCES);
        }
        self.0.push(RmppTransfer {
            headers,
            table,
            acknowledged: 0,
            sent: 0,
            window: 1,
            tries: 1,
            deadline: now + TIMEOUT,
        });
        Ok(())
    }

    /// Handles an RMPP packet from a receiver: an ACK, a stop or an abort. The caller has swapped
    /// the addresses in `datagram`, so that it is addressed to the receiver.
    ///
    /// Returns the abort to send if the packet breaks the protocol. A data segment is aborted too,
    /// because no request that we support is long enough to need RMPP.
    pub fn steer(&mut self, datagram: &Datagram, now: Time) -> Option<SaMad> {
        let mad = SaMad::from(datagram.mad);
        let is_named = |transfer: &RmppTransfer| name(&transfer.headers) == name(datagram);
        let goes_on = match mad.rmpp_type {
            RmppType::STOP | RmppType::ABORT => Ok(false),
            _ if mad.rmpp_version != VERSION => Err(RmppStatus::UNSUPPORTED_VERSION),
            RmppType::ACK => (self.0.iter_mut().find(|it| is_named(it))?).acknowledge(&mad, now),
            RmppType::DATA => Err(RmppStatus::UNSPECIFIED),
            _ => Err(RmppStatus::BAD_TYPE),
        };
        if goes_on != Ok(true) {
            self.0.retain(|transfer| !is_named(transfer));
        }
        goes_on.err().map(|status| abort(mad, status))
    }

    pub fn expire(&mut self, now: Time) {
        self.0
            .retain(|transfer| transfer.deadline > now || !transfer.has_failed());
        for transfer in self.0.iter_mut().filter(|it| it.deadline <= now) {
            transfer.tries += 1;
            transfer.deadline = now + TIMEOUT;
            // Go back to the first unacknowledged segment. If the window is closed, resend the last
            // acknowledged one instead, to prompt an ACK that may open it.
            transfer.sent = transfer.acknowledged.min(transfer.window - 1);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.0.iter().map(|transfer| transfer.deadline).min()
    }

    pub fn has_datagrams(&self) -> bool {
        self.0.iter().any(RmppTransfer::has_datagram)
    }

    /// Returns the next segment to send, or the abort of a transfer that has run out of tries. The
    /// transfers take turns.
    pub fn transmit(&mut self) -> Option<Datagram> {
        let mut transfer = self
            .0
            .remove(self.0.iter().position(RmppTransfer::has_datagram)?);
        let headers = transfer.headers;
        let mad = if transfer.has_failed() {
            abort(headers.mad.into(), RmppStatus::TOO_MANY_RETRIES)
        } else {
            let segment = transfer.next_segment()?;
            self.0.push(transfer);
            segment
        };
        let mad = mad.into();
        Some(Datagram { mad, ..headers })
    }
}
