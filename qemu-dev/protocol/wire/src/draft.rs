// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The last steps of building a packet, which RoCEv2 and InfiniBand share: filling in the payload
//! and adding the CRCs.

use std::ops::Range;

use crate::bytes::Writer;
use crate::icrc::{icrc, icrc_and_vcrc, RoutingHeaders};
use crate::{Frame, Kind};

/// Why a frame with valid route headers holds no usable transport packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// The length fields disagree with each other or with the frame, or the transport headers
    /// cannot be parsed.
    Malformed,
    /// The ICRC is wrong.
    Icrc,
}

/// An outgoing frame that has its headers, and still needs its payload and CRCs.
///
/// [`Draft::new`] starts one for RoCEv2, and [`Route::draft`](crate::infiniband::Route::draft) for
/// InfiniBand.
pub struct Draft {
    frame: Frame,
    routing: RoutingHeaders,
    /// The bytes of `frame` that the ICRC covers. They end with the payload and its pad, and the
    /// ICRC comes right after them.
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

    /// Returns the room for the payload. The caller must write every byte, because the buffer still
    /// holds an earlier frame's data.
    #[inline]
    pub fn payload(&mut self) -> &mut [u8] {
        let start = self.covered.end - self.payload_len.next_multiple_of(4);
        let payload = self.frame.get_mut(start..start + self.payload_len);
        payload.unwrap_or_default()
    }

    /// Adds the ICRC, and on InfiniBand the VCRC, and returns the finished frame.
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
