// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A packet on its way out, whichever link layer has begun it.

use std::ops::Range;

use crate::icrc::{icrc, Routing};
use crate::vcrc::vcrc;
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
    routing: Routing,
    /// What the ICRC covers. It ends with the payload and its pad, and the ICRC follows.
    covered: Range<usize>,
    payload_len: usize,
}

impl Draft {
    #[inline]
    pub(crate) fn of(
        frame: Frame,
        routing: Routing,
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
        let covered = self.frame.get(self.covered.clone()).unwrap_or_default();
        let icrc = icrc(self.routing, covered).unwrap_or_default();
        let trailer = self.frame.get_mut(self.covered.end..).unwrap_or_default();
        if let Some(field) = trailer.first_chunk_mut() {
            *field = icrc;
        }
        if self.frame.kind() == Kind::InfiniBand {
            if let Some((covered, field)) = self.frame.split_last_chunk_mut() {
                *field = vcrc(covered);
            }
        }
        self.frame
    }
}
