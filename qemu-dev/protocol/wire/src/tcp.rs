// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! TCP segmentation offload: cuts one long TCP segment into frames that fit the link.
//!
//! Each frame gets a copy of the long segment's headers, with its own lengths, IPv4 identification,
//! sequence number, flags and checksums.

use std::mem::offset_of;

use zerocopy::{FromBytes, IntoBytes};

use crate::checksum::{self, fold, sum};
use crate::internet::{Ipv4Header, Ipv6Header, TcpHeader};
use crate::ip::IpVersion;
use crate::{Frame, MAX_FRAME};

/// The offset of the checksum field in a TCP header.
pub const CHECKSUM: usize = offset_of!(TcpHeader, checksum);

/// FIN and PSH, which only the last frame keeps.
const CLOSING_FLAGS: u8 = 0x01 | 0x08;
/// CWR (congestion window reduced), which only the first frame keeps.
const OPENING_FLAGS: u8 = 0x80;

/// Where the headers of a long TCP segment are, and how to cut its payload.
#[derive(Clone, Copy)]
pub struct Segmentation {
    /// The offset of the IP header in the frame.
    pub network_start: usize,
    /// The offset of the TCP header in the frame.
    pub transport_start: usize,
    /// The length of the whole payload.
    pub payload_len: usize,
    /// The length of the payload in each frame but the last: TCP's maximum segment size.
    pub segment_size: usize,
}

/// Produces the frames of one long segment on demand. It stores only the headers, and the caller
/// supplies each frame's payload.
pub struct Segmenter {
    /// The long segment's Ethernet, IP and TCP headers. The TCP checksum field holds the sum of the
    /// pseudo-header.
    headers: Frame,
    network: IpVersion,
    cut: Segmentation,
    /// How many bytes of the payload are in the frames made so far.
    done: usize,
}

impl Segmenter {
    /// Returns `None` if `headers` has no IP header or no TCP header where `cut` says, if the
    /// payload is empty, or if the segment size is 0 or too large for a frame.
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

    /// Makes the next frame. `fill` must write every byte of the payload, or return `None`, in
    /// which case this function returns `None` too.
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

        // The checksum field holds the pseudo-header's sum, which includes the long segment's
        // length. This frame is shorter by `less`, so subtract that, by adding its complement.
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
