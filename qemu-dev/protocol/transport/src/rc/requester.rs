// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The requester: it takes requests into a window, and sends their packets.
//!
//! ```text
//!   acknowledged | sent, no answer yet | sent before a retry | never sent
//!                ^ unacked             ^ next                ^ fresh
//! ```
//!
//! A retry moves `next` back to `unacked`, and every packet from there on is built again from
//! memory. A local request, such as a bind, has no packets. It is executed when `next` first
//! reaches it, and completes in order with the others.

mod completer;

use std::time::Duration;

use cnuas_diagnostics::Cause;
use cnuas_wire::{Psn, Qpn, Time};

use super::window::RequestWindow;
use crate::attributes::QpAttributes;
use crate::context::{FailedPart, QpContext};
use crate::host::Host;
use crate::keys::KeyOperation;
use crate::memory::TransferError;
use crate::request::{psn, ActiveRequest, Sequence};
use crate::waits::Wait;
use crate::work::{SendFlags, SendOpcode};

/// The most packets of sends and writes that can be unacknowledged. One loss makes the requester
/// resend at most this many.
const MAX_PACKETS: Sequence = 256;
/// A long message asks for an ACK every this many packets, so that ACKs arrive before
/// [`MAX_PACKETS`] stops it.
const ACK_INTERVAL: Sequence = MAX_PACKETS / 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum RequesterTimer {
    #[default]
    Stopped,
    /// The transport timer: a response must arrive by this time.
    Response(Time),
    /// The wait after an RNR NAK: nothing is sent before this time. The transport timer is off
    /// meanwhile, so a timeout cannot cut the wait short.
    Rnr(Time),
}

/// How the requester is recovering the packet `unacked`. Any progress ends the recovery.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Recovery {
    #[default]
    None,
    /// The requester has gone back to resend. Further signs of the same loss are ignored.
    Resending,
    /// The requester has had an RNR NAK, and sends only this packet. The responder would drop any
    /// that followed.
    Probing,
}

#[derive(Default)]
pub(crate) struct Requester {
    /// The requests that have left the send queue and have not completed. The packet `unacked`
    /// belongs to the first.
    window: RequestWindow,
    /// The index in `window` of the request that `next` belongs to. It is past the end if all have
    /// been sent.
    cursor: usize,
    unacked: Sequence,
    next: Sequence,
    fresh: Sequence,
    /// The packets before this one have asked for a response. The timer runs only while one of them
    /// is unacknowledged.
    owed: Sequence,
    /// These counts include atomics. They enforce `max_rd_atomic` and fences.
    reads_begun: u64,
    reads_completed: u64,
    /// Retries since the last progress.
    retries: u8,
    rnr_retries: u8,
    timer: RequesterTimer,
    recovery: Recovery,
    /// The packet that needs a page which is not present. Sending stops when `next` reaches this
    /// packet, but earlier packets can still be retried and completed.
    parked_at: Option<Sequence>,
    /// The queue pair's very first packet.
    first: Sequence,
    /// The PSN that the responder has asked for, if that was never sent.
    peer_expects: Option<Psn>,
}

impl Requester {
    pub fn start(&mut self, first: Psn) {
        let first = first.get().into();
        (self.unacked, self.next, self.fresh, self.owed) = (first, first, first, first);
        self.first = first;
    }

    /// The oldest request, if it waits for the responder or for the link.
    pub fn wait(&self, qpn: Qpn) -> Option<Wait> {
        let oldest = self.window.front()?;
        let cause = match self.recovery {
            Recovery::Probing => Cause::WaitsForReceive,
            _ if self.unacked < self.owed => Cause::WaitsForAnswer,
            _ => return None,
        };
        Some(Wait {
            qpn,
            cause,
            progress: (self.unacked, self.fresh),
            request: Some((oldest.work.tag, oldest.work.opcode, psn(self.unacked))),
        })
    }

    pub fn next_psn(&self) -> Psn {
        psn(self.fresh)
    }

    pub fn is_idle(&self) -> bool {
        self.window.is_empty()
    }

    pub fn deadline(&self) -> Option<Time> {
        match self.timer {
            RequesterTimer::Stopped => None,
            RequesterTimer::Response(time) | RequesterTimer::Rnr(time) => Some(time),
        }
    }

    /// Whether there is a packet to send, or a request to fetch. If not, only a response, the
    /// timer, a doorbell or [`Self::resume`] can change that.
    #[inline]
    pub fn is_ready(&self, attributes: &QpAttributes, may_hold_sends: bool) -> bool {
        match self.window.get(self.cursor) {
            Some(request) => self.may_send(request, attributes),
            None => may_hold_sends && self.window.has_room(attributes.max_rd_atomic),
        }
    }

    fn may_send(&self, request: &ActiveRequest, attributes: &QpAttributes) -> bool {
        let reads_ahead = request.earlier_reads - self.reads_completed;
        let is_fenced = request.work.flags.contains(SendFlags::FENCE) && reads_ahead > 0;
        let has_room = if self.recovery == Recovery::Probing {
            self.next == self.unacked && !matches!(self.timer, RequesterTimer::Rnr(_))
        } else if let SendOpcode::Local(operation) = &request.work.opcode {
            // An invalidation waits until it is the oldest request, because an earlier one may need
            // the key for a retry.
            !matches!(operation, KeyOperation::Invalidate(_)) || self.cursor == 0
        } else if request.is_read_or_atomic() {
            reads_ahead < attributes.max_rd_atomic.into()
                && request.end - self.unacked <= Psn::HALF.into()
        } else {
            self.next - self.unacked < MAX_PACKETS
        };
        has_room && !is_fenced && request.error.is_none() && self.parked_at != Some(self.next)
    }

    /// Sends the next packet, after fetching its request if that is new.
    pub fn transmit(&mut self, cx: &mut QpContext<impl Host>) -> Result<(), FailedPart> {
        if self.cursor == self.window.len() {
            self.fetch(cx);
        }
        let request = self.window.get(self.cursor);
        if request.is_some_and(|request| self.may_send(request, cx.attributes)) {
            self.proceed(cx);
        }
        // A request that has failed here completes at once if it is the oldest.
        self.retire(cx)
    }

    /// Takes the next step of the request at the cursor.
    fn proceed(&mut self, cx: &mut QpContext<impl Host>) {
        let Some(request) = self.window.get_mut(self.cursor) else {
            return;
        };
        if request.is_local() {
            request.execute(cx);
            self.cursor += usize::from(request.error.is_none());
            return;
        }
        let after = request.after(self.next);
        let is_last = after == request.end;
        let starts_a_retry = self.next == self.unacked && self.next < self.fresh;
        let ack_request = is_last || starts_a_retry || after % ACK_INTERVAL == 0;
        match request.send(cx, self.next, ack_request) {
            Ok(()) => self.sent(cx, after, is_last, ack_request),
            Err(TransferError::NotPresent) => self.park(cx),
            Err(TransferError::Failed(status)) => request.error = Some(status),
        }
    }

    /// Holds back the packet `next`, and all behind it, until [`Self::resume`].
    fn park(&mut self, cx: &mut QpContext<impl Host>) {
        self.parked_at = Some(self.next);
        cx.park();
    }

    /// Ends the wait for a page.
    pub fn resume(&mut self) {
        self.parked_at = None;
    }

    fn fetch(&mut self, cx: &mut QpContext<impl Host>) {
        if let Some(work) = cx.next_send() {
            let request = ActiveRequest::new(cx, work, self.next, self.reads_begun);
            self.reads_begun += u64::from(request.is_read_or_atomic());
            cx.windows.widen(&mut self.window);
            self.window.push_back(request);
        }
    }

    /// Notes that the packet `next` has left.
    fn sent(
        &mut self,
        cx: &mut QpContext<impl Host>,
        after: Sequence,
        is_last: bool,
        ack_request: bool,
    ) {
        cx.counters.retransmissions += u64::from(self.next < self.fresh);
        self.next = after;
        self.fresh = self.fresh.max(after);
        self.cursor += usize::from(is_last);
        if ack_request {
            self.owed = after;
            if self.timer == RequesterTimer::Stopped {
                self.restart_timer(cx);
            }
        }
    }

    fn restart_timer(&mut self, cx: &QpContext<impl Host>) {
        let timeout = cx.attributes.timeout;
        self.timer = if timeout != 0 && self.unacked < self.owed {
            RequesterTimer::Response(cx.now + Duration::from_nanos(4096 << timeout))
        } else {
            RequesterTimer::Stopped
        };
    }

    /// For flushing: removes the oldest request, and returns its tag.
    pub fn abandon(&mut self) -> Option<u32> {
        let oldest = self.window.pop_front();
        if oldest.is_none() {
            // Give up the wide window. The queue pair may stay in the error state for long, and
            // others can use the window.
            self.window = RequestWindow::default();
        }
        oldest.map(|request| request.work.tag)
    }
}
