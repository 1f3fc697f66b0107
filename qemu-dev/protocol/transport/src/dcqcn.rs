// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! DCQCN, RoCE's congestion control: a switch marks packets, their receiver answers with
//! congestion notification packets (CNPs), and the sender lowers its rate.

mod limiter;

use std::convert::Infallible;

use cnuas_wire::roce::CNP_PAYLOAD_LEN;
use cnuas_wire::{Extra, Opcode, Operation, Position, Psn, Time};

use self::limiter::RateLimiter;
use crate::context::QpContext;
use crate::host::Host;

/// A connection's DCQCN state, both as a receiver and as a sender.
#[derive(Default)]
pub(crate) struct Dcqcn {
    owes_cnp: bool,
    /// Present from the first CNP until the rate has recovered to the link's rate.
    limiter: Option<Box<RateLimiter>>,
    paced_until: Option<Time>,
}

impl Dcqcn {
    /// Notes that a packet has arrived with a congestion mark. One CNP answers all the marks that
    /// arrive before it is sent.
    pub fn marked(&mut self) {
        self.owes_cnp = true;
    }

    #[inline]
    pub fn owes_cnp(&self) -> bool {
        self.owes_cnp
    }

    /// Notes that a CNP has come.
    pub fn notified(&mut self, now: Time, line_rate: u64) {
        let new = || Box::new(RateLimiter::new(now, line_rate));
        self.limiter.get_or_insert_with(new).cut(now);
    }

    /// Notes that a request or a response of `length` bytes has left.
    #[inline]
    pub fn sent(&mut self, length: usize, now: Time) {
        if let Some(limiter) = &mut self.limiter {
            self.paced_until = limiter.sent(length, now);
            if limiter.has_recovered() {
                (self.limiter, self.paced_until) = (None, None);
            }
        }
    }

    /// The time until which the connection must not send. It stays set until [`Self::expire`] is
    /// called at or after that time.
    #[inline]
    pub fn paced_until(&self) -> Option<Time> {
        self.paced_until
    }

    pub fn expire(&mut self, now: Time) {
        self.paced_until.take_if(|time| *time <= now);
    }

    /// The rate to which the connection is held, in bit/s.
    pub fn rate(&self) -> Option<u64> {
        self.limiter.as_deref().map(RateLimiter::rate)
    }
}

/// Sends the CNP that a connection owes.
pub(crate) fn send_cnp(cx: &mut QpContext<impl Host>) {
    let mut headers = cx.headers(
        Operation::Unknown,
        Position::Only,
        Extra::None,
        Psn::default(),
    );
    headers.bth.opcode = Opcode::CNP;
    let address = &cx.attributes.address;
    let Ok(()) = cx.send(
        address,
        &headers,
        CNP_PAYLOAD_LEN.into(),
        |_, _, payload| {
            payload.fill(0);
            Ok::<(), Infallible>(())
        },
    );
    cx.dcqcn.owes_cnp = false;
    cx.counters.cnps_sent += u64::from(cx.outgoing.is_some());
}
