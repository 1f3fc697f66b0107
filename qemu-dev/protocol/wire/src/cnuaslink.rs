// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The packets of CnuasLink, the fabric between GPUs.
//!
//! ```text
//! | Ethernet header | CnuasLink header, 44 bytes | payload, up to 8 KiB | CRC-32C |
//! ```
//!
//! The framing is Ethernet's, so that switches, shapers and capture tools need nothing new. A GPU's
//! address is `06:43` followed by its `gpu_id`. Integers are big-endian. `docs/cnuaslink.md`
//! describes the protocol.

use crc_fast::{checksum, CrcAlgorithm};
use zerocopy::big_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{EtherType, Frame, MacAddr};

/// The most data in one packet.
pub const MAX_PAYLOAD: usize = 8192;

const VERSION: u8 = 1;
const ADDRESS_PREFIX: [u8; 2] = [0x06, 0x43];
const CRC_LEN: usize = 4;

/// What a packet asks or answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Opcode {
    /// The sender's link has come up. Each GPU that hears this answers with [`Self::Hello`].
    Discover = 1,
    /// The sender is there.
    Hello,
    /// The payload is to be stored at `position`.
    Write,
    /// All before `position` has been stored.
    Ack,
    /// Like [`Self::Ack`], and a later packet has come, so the one at `position` was lost.
    Nak,
    /// Asks for the data at `position`.
    Read,
    /// The payload is the data at `position`.
    ReadResponse,
    /// No export allows the copy.
    Refusal,
}

impl Opcode {
    const ALL: [Self; 8] = [
        Self::Discover,
        Self::Hello,
        Self::Write,
        Self::Ack,
        Self::Nak,
        Self::Read,
        Self::ReadResponse,
        Self::Refusal,
    ];

    fn has_payload(self) -> bool {
        matches!(self, Self::Write | Self::ReadResponse)
    }
}

/// A place in a copy between two GPUs. A response repeats that of its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    /// The copy's number. Each copy of a requester has a higher one than the last.
    pub copy: u64,
    /// The key of the responder's export.
    pub key: u64,
    /// Where the whole copy starts in that export.
    pub offset: u64,
    /// The length of the whole copy.
    pub length: u64,
    /// How far into the copy this packet is.
    pub position: u64,
}

impl Segment {
    /// How many bytes of the copy belong to the packet at this position.
    pub fn payload_len(&self) -> usize {
        let rest = usize::try_from(self.length.saturating_sub(self.position));
        rest.unwrap_or(MAX_PAYLOAD).min(MAX_PAYLOAD)
    }
}

/// All of a packet but its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The sender's `gpu_id`.
    pub source: u32,
    /// The receiver's, or `None` for all GPUs.
    pub destination: Option<u32>,
    /// What the packet is.
    pub opcode: Opcode,
    /// All zeros in the packets of discovery.
    pub segment: Segment,
}

/// Why a frame is not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// The frame has been damaged on its way.
    BadCrc,
    /// The sender has not followed the format.
    Malformed,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Layout {
    destination: [u8; 6],
    source: [u8; 6],
    ether_type: U16,
    version: u8,
    opcode: u8,
    reserved: U16,
    copy: U64,
    key: U64,
    offset: U64,
    length: U64,
    position: U64,
}

/// The address of the GPU `gpu_id`.
pub fn address(gpu_id: u32) -> MacAddr {
    let ([a, b], [c, d, e, f]) = (ADDRESS_PREFIX, gpu_id.to_be_bytes());
    MacAddr([a, b, c, d, e, f])
}

fn gpu_at(address: [u8; 6]) -> Result<u32, ParseError> {
    let [a, b, gpu_id @ ..] = address;
    let is_gpu = [a, b] == ADDRESS_PREFIX;
    (is_gpu.then_some(u32::from_be_bytes(gpu_id))).ok_or(ParseError::Malformed)
}

fn crc(bytes: &[u8]) -> [u8; CRC_LEN] {
    let [a, b, c, d, ..] = checksum(CrcAlgorithm::Crc32Iscsi, bytes).to_le_bytes();
    [a, b, c, d]
}

impl Header {
    fn payload_len(&self) -> usize {
        usize::from(self.opcode.has_payload()) * self.segment.payload_len()
    }

    /// Makes the packet. `fill` must write all of the payload, which is empty for most opcodes.
    pub fn build(&self, fill: impl FnOnce(&mut [u8])) -> Option<Frame> {
        let layout = Layout {
            destination: self.destination.map_or(MacAddr::BROADCAST, address).0,
            source: address(self.source).0,
            ether_type: EtherType::CNUASLINK.0.into(),
            version: VERSION,
            opcode: self.opcode as u8,
            reserved: U16::ZERO,
            copy: self.segment.copy.into(),
            key: self.segment.key.into(),
            offset: self.segment.offset.into(),
            length: self.segment.length.into(),
            position: self.segment.position.into(),
        };
        let mut frame = Frame::unfilled(size_of::<Layout>() + self.payload_len() + CRC_LEN)?;
        let (covered, trailer) = frame.split_last_chunk_mut()?;
        let (header, payload) = Layout::mut_from_prefix(covered).ok()?;
        *header = layout;
        fill(payload);
        *trailer = crc(covered);
        Some(frame)
    }

    /// Checks a frame, and returns its header and its payload.
    pub fn parse(frame: &[u8]) -> Result<(Self, &[u8]), ParseError> {
        let (covered, trailer) = frame.split_last_chunk().ok_or(ParseError::Malformed)?;
        let (layout, payload) = Layout::ref_from_prefix(covered).or(Err(ParseError::Malformed))?;
        if crc(covered) != *trailer {
            return Err(ParseError::BadCrc);
        }
        let opcode = (Opcode::ALL.into_iter()).find(|&it| it as u8 == layout.opcode);
        let is_for_one = !MacAddr(layout.destination).is_broadcast();
        let header = Self {
            source: gpu_at(layout.source)?,
            destination: is_for_one.then(|| gpu_at(layout.destination)).transpose()?,
            opcode: opcode.ok_or(ParseError::Malformed)?,
            segment: Segment {
                copy: layout.copy.get(),
                key: layout.key.get(),
                offset: layout.offset.get(),
                length: layout.length.get(),
                position: layout.position.get(),
            },
        };
        let is_well_formed = layout.ether_type == EtherType::CNUASLINK.0
            && (layout.version, layout.reserved) == (VERSION, U16::ZERO)
            && header.segment.position <= header.segment.length
            && payload.len() == header.payload_len();
        (is_well_formed.then_some((header, payload))).ok_or(ParseError::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_crc_is_crc_32c() {
        assert_eq!(u32::from_le_bytes(crc(b"123456789")), 0xe306_9283);
    }

    #[test]
    fn a_packet_reads_back_unless_it_is_changed_or_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let length = random.u64(..30_000);
            let header = Header {
                source: random.u32(..),
                destination: random.bool().then(|| random.u32(..)),
                opcode: random.choice(Opcode::ALL).unwrap(),
                segment: Segment {
                    copy: random.u64(..),
                    key: random.u64(..),
                    offset: random.u64(..),
                    length,
                    position: random.u64(..=length),
                },
            };
            let mut frame = header.build(|payload| payload.fill(7)).unwrap();
            let payload = vec![7; header.payload_len()];
            assert_eq!(Header::parse(&frame), Ok((header, &payload[..])));
            let place = random.usize(..frame.len());
            assert!(Header::parse(&frame[..place]).is_err());
            frame[place] ^= 1 << random.u8(..8);
            assert_eq!(Header::parse(&frame), Err(ParseError::BadCrc));
        }
    }
}
