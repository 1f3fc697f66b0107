// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! DCQCN, RoCE's congestion control: a switch marks packets, their receiver answers with
//! congestion notification packets (CNPs), and the sender lowers its rate.

mod scaled;
mod standard;

use std::convert::Infallible;
use std::time::Duration;

use cnuas_switch_settings::DcqcnMode;
use cnuas_wire::roce::CNP_PAYLOAD_LEN;
use cnuas_wire::{Extra, Opcode, Operation, Position, Psn, Time};

use self::scaled::ScaledLimiter;
use self::standard::StandardLimiter;
use crate::context::QpContext;
use crate::host::Host;
use crate::port::LocalPort;

/// A sender that has fallen behind its rate may catch up on this much time in a burst. The host's
/// timers wake about this late.
const BURST: Duration = Duration::from_micros(100);

enum RateLimiter {
    Standard(StandardLimiter),
    Scaled(ScaledLimiter),
}

/// Whether a receiver has a CNP to send.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Cnp {
    #[default]
    None,
    /// A mark has come too soon after the last CNP. The next is due at `next_cnp`.
    Deferred,
    Due,
}

/// A connection's DCQCN state, both as a receiver and as a sender.
#[derive(Default)]
pub(crate) struct DcqcnState {
    cnp: Cnp,
    next_cnp: Time,
    /// Present from the first CNP until the rate has recovered to the link's rate.
    limiter: Option<Box<RateLimiter>>,
    paced_until: Option<Time>,
    /// How late the last wait has ended, less what the sender has made up for since.
    lateness: Duration,
}

impl DcqcnState {
    /// Notes that a packet has arrived with a congestion mark. One CNP answers all the marks that
    /// arrive before it is sent.
    pub fn marked(&mut self, now: Time, port: &LocalPort) {
        self.cnp = match port.dcqcn.mode {
            DcqcnMode::Off => Cnp::None,
            _ if now < self.next_cnp => Cnp::Deferred,
            _ => Cnp::Due,
        };
    }

    #[inline]
    pub fn owes_cnp(&self) -> bool {
        self.cnp == Cnp::Due
    }

    /// Notes that a CNP has come.
    pub fn notified(&mut self, now: Time, port: &LocalPort) {
        let (parameters, line_rate) = (port.dcqcn, port.line_rate);
        let new = || match parameters.algorithm() {
            DcqcnMode::Standard => {
                RateLimiter::Standard(StandardLimiter::new(now, line_rate, parameters))
            }
            _ => RateLimiter::Scaled(ScaledLimiter::new(now, line_rate)),
        };
        if parameters.mode == DcqcnMode::Off {
            return;
        }
        match &mut **self.limiter.get_or_insert_with(|| Box::new(new())) {
            RateLimiter::Standard(it) => {
                self.paced_until = Some(it.cut(now)).filter(|&next| next > now)
            }
            RateLimiter::Scaled(it) => it.cut(now),
        }
    }

    /// Notes that a request or a response of `length` bytes has left.
    #[inline]
    pub fn sent(&mut self, length: usize, now: Time) {
        let has_recovered = match self.limiter.as_deref_mut() {
            None => return,
            Some(RateLimiter::Standard(it)) => {
                let next = it.sent(length, now.before(self.lateness), now);
                (self.paced_until, self.lateness) = ((next > now).then_some(next), now - next);
                it.has_recovered()
            }
            Some(RateLimiter::Scaled(it)) => {
                self.paced_until = it.sent(length, now);
                it.has_recovered()
            }
        };
        if has_recovered {
            (self.limiter, self.paced_until) = (None, None);
        }
    }

    /// The time until which the connection must not send. It stays set until [`Self::expire`] is
    /// called at or after that time.
    #[inline]
    pub fn paced_until(&self) -> Option<Time> {
        self.paced_until
    }

    /// When to call [`Self::expire`].
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        match self.cnp {
            Cnp::Deferred => Some(
                self.paced_until
                    .map_or(self.next_cnp, |it| it.min(self.next_cnp)),
            ),
            Cnp::None | Cnp::Due => self.paced_until,
        }
    }

    pub fn expire(&mut self, now: Time) {
        if let Some(time) = self.paced_until.take_if(|time| *time <= now) {
            self.lateness = (now - time).min(BURST);
        }
        if self.cnp == Cnp::Deferred && self.next_cnp <= now {
            self.cnp = Cnp::Due;
        }
    }

    /// The rate to which the connection is held, in bit/s.
    pub fn rate(&self) -> Option<u64> {
        Some(match self.limiter.as_deref()? {
            RateLimiter::Standard(it) => it.rate(),
            RateLimiter::Scaled(it) => it.rate(),
        })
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
    cx.dcqcn.cnp = Cnp::None;
    if cx.port.dcqcn.algorithm() == DcqcnMode::Standard {
        cx.dcqcn.next_cnp = cx.now + cx.port.dcqcn.cnp_interval.get();
    }
    cx.counters.cnps_sent += u64::from(cx.outgoing.is_some());
}
