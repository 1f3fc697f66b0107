// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! DCQCN, RoCE's congestion control: a switch marks packets, their receiver answers with
//! congestion notification packets (CNPs), and the sender lowers its rate.

mod limiter;

use std::convert::Infallible;
use std::time::Duration;

use cnuas_wire::roce::CNP_PAYLOAD_LEN;
use cnuas_wire::{Extra, Opcode, Operation, Position, Psn, Time};

use self::limiter::Limiter;
use crate::context::Context;
use crate::host::Host;

/// Marks that follow a CNP within this time get none of their own.
const CNP_INTERVAL: Duration = Duration::from_micros(4);

/// A connection's part in it, as a receiver and as a sender.
#[derive(Default)]
pub(crate) struct Dcqcn {
    owes_cnp: bool,
    next_cnp: Time,
    /// Present from a CNP until the rate is the link's again.
    limiter: Option<Box<Limiter>>,
    paced_until: Option<Time>,
}

impl Dcqcn {
    /// Notes that a marked packet has come.
    pub fn marked(&mut self, now: Time) {
        if now >= self.next_cnp {
            (self.owes_cnp, self.next_cnp) = (true, now + CNP_INTERVAL);
        }
    }

    #[inline]
    pub fn owes_cnp(&self) -> bool {
        self.owes_cnp
    }

    /// Notes that a CNP has come.
    pub fn notified(&mut self, now: Time, line_rate: u64) {
        let new = || Box::new(Limiter::new(now, line_rate));
        self.limiter.get_or_insert_with(new).cut(now);
    }

    /// Notes that a request or a response of `length` bytes has left.
    #[inline]
    pub fn sent(&mut self, length: usize, now: Time, line_rate: u64) {
        if let Some(limiter) = &mut self.limiter {
            self.paced_until = limiter.sent(length, now);
            if limiter.rate() >= line_rate {
                (self.limiter, self.paced_until) = (None, None);
            }
        }
    }

    /// The time before which no more may leave, until [`Self::expire`] has seen it pass.
    #[inline]
    pub fn paced_until(&self) -> Option<Time> {
        self.paced_until
    }

    pub fn expire(&mut self, now: Time) {
        self.paced_until.take_if(|time| *time <= now);
    }

    /// The rate to which the connection is held, in bit/s.
    pub fn rate(&self) -> Option<u64> {
        self.limiter.as_deref().map(Limiter::rate)
    }
}

/// Sends the CNP that a connection owes.
pub(crate) fn send_cnp(cx: &mut Context<impl Host>) {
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
