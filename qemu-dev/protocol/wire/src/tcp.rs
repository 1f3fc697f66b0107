// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Segmentation offload: one long TCP segment, cut into frames that fit a link.

use std::mem::offset_of;

use zerocopy::{FromBytes, IntoBytes};

use crate::checksum::{self, fold, sum};
use crate::internet::{Ipv4Header, Ipv6Header, TcpHeader};
use crate::ip::IpVersion;
use crate::{Frame, MAX_FRAME};

/// Where the checksum is in a TCP header.
pub const CHECKSUM: usize = offset_of!(TcpHeader, checksum);

/// FIN and PSH, which only the last piece keeps.
const CLOSING_FLAGS: u8 = 0x01 | 0x08;
/// CWR, which only the first keeps.
const OPENING_FLAGS: u8 = 0x80;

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
        let is_valid = headers.len() >= cut.transport_start + size_of::<TcpHeader>()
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
        self.update_ip(frame.get_mut(self.cut.network_start..)?)?;
        self.update_tcp(frame.get_mut(self.cut.transport_start..)?, len)?;
        self.done += len;
        Some(frame)
    }

    fn update_ip(&self, packet: &mut [u8]) -> Option<()> {
        let len = u16::try_from(packet.len()).ok()?;
        if self.network == IpVersion::Ipv6 {
            let (ip, _) = Ipv6Header::mut_from_prefix(packet).ok()?;
            ip.payload_len.set(len - IpVersion::Ipv6.header_len());
            return Some(());
        }
        let header = packet.get_mut(..self.cut.transport_start - self.cut.network_start)?;
        let (ip, options) = Ipv4Header::mut_from_prefix(header).ok()?;
        let serial = u16::try_from((self.done / self.cut.segment_size) & 0xffff).ok()?;
        ip.total_len.set(len);
        ip.identification = ip.identification.get().wrapping_add(serial).into();
        ip.checksum.set(0);
        let total = u64::from(sum(ip.as_bytes())) + u64::from(sum(options));
        ip.checksum.set(!fold(total));
        Some(())
    }

    fn update_tcp(&self, segment: &mut [u8], payload_len: usize) -> Option<()> {
        let (tcp, _) = TcpHeader::mut_from_prefix(segment).ok()?;
        let offset = u32::try_from(self.done).ok()?;
        tcp.sequence = tcp.sequence.get().wrapping_add(offset).into();
        if self.done != 0 {
            tcp.flags &= !OPENING_FLAGS;
        }
        if self.done + payload_len != self.cut.payload_len {
            tcp.flags &= !CLOSING_FLAGS;
        }

        // The pseudo-header counts the length, which is now this much less.
        let less = fold((self.cut.payload_len - payload_len) as u64);
        tcp.checksum = fold(u64::from(tcp.checksum.get()) + u64::from(!less)).into();
        checksum::complete(segment, CHECKSUM)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ipv4_checksum_of_each_frame_covers_the_options() {
        let mut headers = [0x11; 24 + 20];
        headers[0] = 0x46;
        let cut = Segmentation {
            network_start: 0,
            transport_start: 24,
            payload_len: 15,
            segment_size: 10,
        };
        let mut segmenter = Segmenter::new(Frame::from_slice(&headers).unwrap(), cut).unwrap();
        for (total_len, identification) in [(54, 0x11), (49, 0x12)] {
            let fill = |payload: &mut [u8]| {
                payload.fill(7);
                Some(())
            };
            let frame = segmenter.next_frame(fill).unwrap();
            assert_eq!(frame[2..6], [0, total_len, 0x11, identification]);
            assert_eq!(sum(&frame[..24]), !0);
        }
        assert!(segmenter.is_done());
    }
}
