// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A packet on its way out, whichever link layer has begun it.

use std::ops::Range;

use crate::bytes::Writer;
use crate::icrc::{icrc, icrc_and_vcrc, RoutingHeaders};
use crate::{Frame, Kind};

/// Why a frame that is addressed like a packet holds none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// Its lengths disagree, or its transport headers cannot be read.
    Malformed,
    /// Its ICRC is wrong.
    Icrc,
}

/// A frame whose headers are written, and whose payload and CRCs are not.
pub struct Draft {
    frame: Frame,
    routing: RoutingHeaders,
    /// What the ICRC covers. It ends with the payload and its pad, and the ICRC follows.
    covered: Range<usize>,
    payload_len: usize,
}

impl Draft {
    #[inline]
    pub(crate) fn of(
        frame: Frame,
        routing: RoutingHeaders,
        covered: Range<usize>,
        payload_len: usize,
    ) -> Self {
        Self {
            frame,
            routing,
            covered,
            payload_len,
        }
    }

    /// The payload, every byte of which the caller must write.
    #[inline]
    pub fn payload(&mut self) -> &mut [u8] {
        let start = self.covered.end - self.payload_len.next_multiple_of(4);
        let payload = self.frame.get_mut(start..start + self.payload_len);
        payload.unwrap_or_default()
    }

    /// Adds the ICRC, and on InfiniBand the VCRC.
    #[inline]
    pub fn seal(mut self) -> Frame {
        self.write_crcs();
        self.frame
    }

    #[inline]
    fn write_crcs(&mut self) -> Option<()> {
        let kind = self.frame.kind();
        let (packet, trailer) = self.frame.split_at_mut_checked(self.covered.end)?;
        let (covered, mut trailer) = (packet.get(self.covered.start..)?, Writer(trailer));
        if kind == Kind::Ethernet {
            return trailer.array(icrc(self.routing, covered)?);
        }
        let (icrc, vcrc) = icrc_and_vcrc(self.routing, covered)?;
        trailer.array(icrc)?;
        trailer.array(vcrc.after(&icrc).finish())
    }
}
