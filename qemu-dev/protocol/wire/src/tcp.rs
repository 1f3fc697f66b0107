// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Segmentation offload: one long TCP segment, cut into frames that fit a link.

use crate::bytes::{Reader, Writer};
use crate::checksum::{self, fold, sum};
use crate::ip::IpVersion;
use crate::{Frame, MAX_FRAME};

/// Where the checksum is in a TCP header.
pub const CHECKSUM: usize = 16;
const SEQUENCE: usize = 4;
const FLAGS: usize = 13;
const MIN_HEADER_LEN: usize = 20;

/// FIN and PSH, which only the last piece keeps.
const CLOSING_FLAGS: u8 = 0x01 | 0x08;
/// CWR, which only the first keeps.
const OPENING_FLAGS: u8 = 0x80;

const IPV4_LENGTH: usize = 2;
const IPV4_IDENTIFICATION: usize = 4;
const IPV4_CHECKSUM: usize = 10;
const IPV6_LENGTH: usize = 4;

/// Where a long segment's headers begin in its frame, and how it is to be cut.
#[derive(Clone, Copy)]
pub struct Segmentation {
    /// The IP header.
    pub network_start: usize,
    /// The TCP header.
    pub transport_start: usize,
    /// The length of the whole payload.
    pub payload_len: usize,
    /// That of each piece but the last.
    pub segment_size: usize,
}

/// Makes the frames one at a time, so that only the headers are kept.
pub struct Segmenter {
    /// From the Ethernet header to the end of TCP's, whose checksum is the pseudo-header's sum.
    headers: Frame,
    network: IpVersion,
    cut: Segmentation,
    /// How much of the payload has gone.
    done: usize,
}

impl Segmenter {
    /// Returns `None` unless the headers are as `cut` says, and there are pieces that fit a frame.
    pub fn new(headers: Frame, cut: Segmentation) -> Option<Self> {
        let ip = headers.get(cut.network_start..cut.transport_start)?;
        let network = match *ip.first()? {
            first @ 0x45..=0x4f if usize::from(first & 0xf) * 4 == ip.len() => IpVersion::Ipv4,
            0x60..=0x6f if ip.len() >= IpVersion::Ipv6.header_len().into() => IpVersion::Ipv6,
            _ => return None,
        };
        let is_valid = headers.len() >= cut.transport_start + MIN_HEADER_LEN
            && (1..=MAX_FRAME - headers.len()).contains(&cut.segment_size)
            && cut.payload_len != 0;
        is_valid.then_some(Self {
            headers,
            network,
            cut,
            done: 0,
        })
    }

    /// Whether the last frame has been made.
    pub fn is_done(&self) -> bool {
        self.done == self.cut.payload_len
    }

    /// Makes the next frame. `fill` writes every byte of its payload, or fails.
    pub fn next_frame(&mut self, fill: impl FnOnce(&mut [u8]) -> Option<()>) -> Option<Frame> {
        let len = self.cut.segment_size.min(self.cut.payload_len - self.done);
        let mut frame = Frame::unfilled(self.headers.len() + len)?;
        let (headers, payload) = frame.split_at_mut_checked(self.headers.len())?;
        headers.copy_from_slice(&self.headers);
        fill(payload)?;
        self.mend_ip(frame.get_mut(self.cut.network_start..)?)?;
        self.mend_tcp(frame.get_mut(self.cut.transport_start..)?, len)?;
        self.done += len;
        Some(frame)
    }

    fn mend_ip(&self, packet: &mut [u8]) -> Option<()> {
        let len = u16::try_from(packet.len()).ok()?;
        if self.network == IpVersion::Ipv6 {
            return change(packet, IPV6_LENGTH, |_| len - IpVersion::Ipv6.header_len());
        }
        let header = packet.get_mut(..self.cut.transport_start - self.cut.network_start)?;
        let serial = u16::try_from((self.done / self.cut.segment_size) & 0xffff).ok()?;
        change(header, IPV4_LENGTH, |_| len)?;
        change(header, IPV4_IDENTIFICATION, |it| it.wrapping_add(serial))?;
        change(header, IPV4_CHECKSUM, |_| 0)?;
        let checksum = !sum(header);
        change(header, IPV4_CHECKSUM, |_| checksum)
    }

    fn mend_tcp(&self, segment: &mut [u8], payload_len: usize) -> Option<()> {
        let sequence = Reader(segment.get(SEQUENCE..)?).u32()?;
        let sequence = sequence.wrapping_add(self.done.try_into().ok()?);
        Writer(segment.get_mut(SEQUENCE..)?).u32(sequence)?;

        let flags = segment.get_mut(FLAGS)?;
        if self.done != 0 {
            *flags &= !OPENING_FLAGS;
        }
        if self.done + payload_len != self.cut.payload_len {
            *flags &= !CLOSING_FLAGS;
        }

        // The pseudo-header counts the length, which is now this much less.
        let less = fold((self.cut.payload_len - payload_len) as u64);
        change(segment, CHECKSUM, |it| {
            fold(u64::from(it) + u64::from(!less))
        })?;
        checksum::complete(segment, CHECKSUM)
    }
}

fn change(bytes: &mut [u8], field: usize, new: impl FnOnce(u16) -> u16) -> Option<()> {
    let old = Reader(bytes.get(field..)?).u16()?;
    Writer(bytes.get_mut(field..)?).u16(new(old))
}
