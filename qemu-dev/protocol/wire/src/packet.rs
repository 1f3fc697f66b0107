// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The InfiniBand transport's part of a packet: from the base transport header to the pad.

use crate::bytes::{Reader, Writer};
use crate::{Key, Msn, Opcode, Pkey, Psn, Qkey, Qpn, Srqn};

const BTH_LEN: usize = 12;

const SOLICITED: u8 = 0x80;
/// MigReq, which a queue pair sets while it has no alternate path armed. A CNP never has it.
const MIGRATED: u8 = 0x40;
const PAD_SHIFT: u8 = 4;
const VERSION_MASK: u8 = 0x0f;
const ACK_REQUEST: u8 = 0x80;
/// Backward explicit congestion notification, which only a CNP has.
const BECN: u8 = 0x40;

/// The base transport header. Its pad count follows from the payload's length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bth {
    /// What the packet is.
    pub opcode: Opcode,
    /// The receiver's completion is to raise an event.
    pub solicited: bool,
    /// The sender's partition.
    pub pkey: Pkey,
    /// The queue pair that is to get the packet.
    pub destination: Qpn,
    /// The responder is to acknowledge this packet.
    pub ack_request: bool,
    /// The packet's sequence number; in a response, that of the request.
    pub psn: Psn,
}

/// The datagram extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    /// The key that the receiving queue pair must have.
    pub qkey: Qkey,
    /// The sending queue pair.
    pub source: Qpn,
}

/// The RDMA extended transport header: a range of the responder's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    /// Where the range starts.
    pub address: u64,
    /// The region that holds it.
    pub key: Key,
    /// Its length in bytes.
    pub length: u32,
}

/// The flush extended transport header. Its fields hold what the wire does, valid or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feth {
    /// Four bits: where the data must be by the time of the response.
    pub placement: u8,
    /// Two bits: how much of the region is meant.
    pub selectivity: u8,
}

impl Feth {
    /// In `placement`: visible to all who read the responder's memory.
    pub const GLOBAL: u8 = 1 << 0;
    /// In `placement`: in memory that outlasts a loss of power.
    pub const PERSISTENT: u8 = 1 << 1;
    /// As `selectivity`: the RETH's range.
    pub const RANGE: u8 = 0;
    /// As `selectivity`: the RETH's whole region.
    pub const REGION: u8 = 1;
}

/// The atomic extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicEth {
    /// The address of the 64-bit word.
    pub address: u64,
    /// The region that holds it.
    pub key: Key,
    /// The value to store or to add.
    pub swap_or_add: u64,
    /// The value to compare with.
    pub compare: u64,
}

/// The ACK extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    /// The responder's verdict.
    pub syndrome: Syndrome,
    /// How many messages it has completed.
    pub msn: Msn,
}

/// A responder's verdict on a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syndrome {
    /// Done. It is sent without end-to-end credits, and those of a peer are not kept.
    #[default]
    Ack,
    /// Receiver not ready: try again after the time with this 5-bit code.
    RnrNak(u8),
    /// A packet is missing.
    SequenceError,
    /// The request is malformed or not supported.
    InvalidRequest,
    /// The R_Key does not allow the request.
    RemoteAccessError,
    /// The responder failed through no fault of the request.
    RemoteOperationalError,
    /// An encoding without a meaning.
    Reserved,
}

impl Syndrome {
    #[inline]
    fn decode(byte: u8) -> Self {
        match byte & 0x7f {
            0x00..=0x1f => Self::Ack,
            0x20..=0x3f => Self::RnrNak(byte & 0x1f),
            0x60 => Self::SequenceError,
            0x61 => Self::InvalidRequest,
            0x62 => Self::RemoteAccessError,
            0x63 => Self::RemoteOperationalError,
            _ => Self::Reserved,
        }
    }

    #[inline]
    fn encode(self) -> u8 {
        match self {
            Self::Ack => 0x1f,
            Self::RnrNak(timer) => 0x20 | (timer & 0x1f),
            Self::Reserved => 0x40,
            Self::SequenceError => 0x60,
            Self::InvalidRequest => 0x61,
            Self::RemoteAccessError => 0x62,
            Self::RemoteOperationalError => 0x63,
        }
    }
}

/// All transport headers. The opcode says which of them are on the wire; the rest stay default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers {
    /// In every packet.
    pub bth: Bth,
    /// In a datagram.
    pub deth: Deth,
    /// The XRCETH, in every XRC request: the shared receive queue that it is for.
    pub srq: Srqn,
    /// In a flush.
    pub feth: Feth,
    /// In a read request, a flush, an atomic write, and the first packet of a write.
    pub reth: Reth,
    /// In an atomic request.
    pub atomic_eth: AtomicEth,
    /// In every response but the middle packets of a read.
    pub aeth: Aeth,
    /// The AtomicAckETH: what the word held before an atomic operation.
    pub original_value: u64,
    /// The ImmDt header.
    pub immediate: [u8; 4],
    /// The IETH: the key to invalidate.
    pub invalidate: Key,
}

impl Headers {
    /// The length of these headers with a payload of `payload_len` bytes and its pad.
    #[inline]
    pub fn packet_len(&self, payload_len: u16) -> usize {
        BTH_LEN + self.bth.opcode.layout().len() + usize::from(payload_len).next_multiple_of(4)
    }

    /// Writes headers and pad into `packet`, and returns the payload's place between them.
    ///
    /// Returns `None` if `packet` is shorter than [`Self::packet_len`].
    #[inline]
    pub fn write<'a>(&self, packet: &'a mut [u8], payload_len: u16) -> Option<&'a mut [u8]> {
        let bth = &self.bth;
        let pad = (payload_len.wrapping_neg() % 4) as u8;
        let solicited = if bth.solicited { SOLICITED } else { 0 };
        let ack_request = if bth.ack_request { ACK_REQUEST } else { 0 };
        let (migrated, congestion) = match bth.opcode {
            Opcode::CNP => (0, BECN),
            _ => (MIGRATED, 0),
        };
        let mut writer = Writer(packet);
        writer.array([bth.opcode.0, solicited | migrated | (pad << PAD_SHIFT)])?;
        writer.u16(bth.pkey.0)?;
        writer.u8_u24(congestion, bth.destination.get())?;
        writer.u8_u24(ack_request, bth.psn.get())?;

        let layout = bth.opcode.layout();
        if layout.deth {
            writer.u32(self.deth.qkey.0)?;
            writer.u8_u24(0, self.deth.source.get())?;
        }
        if layout.xrceth {
            writer.u8_u24(0, self.srq.get())?;
        }
        if layout.feth {
            let bits = ((self.feth.selectivity & 3) << 4) | (self.feth.placement & 0xf);
            writer.array([0, 0, 0, bits])?;
        }
        if layout.reth {
            writer.u64(self.reth.address)?;
            writer.u32(self.reth.key.0)?;
            writer.u32(self.reth.length)?;
        }
        if layout.atomic_eth {
            writer.u64(self.atomic_eth.address)?;
            writer.u32(self.atomic_eth.key.0)?;
            writer.u64(self.atomic_eth.swap_or_add)?;
            writer.u64(self.atomic_eth.compare)?;
        }
        if layout.aeth {
            writer.u8_u24(self.aeth.syndrome.encode(), self.aeth.msn.get())?;
        }
        if layout.atomic_ack_eth {
            writer.u64(self.original_value)?;
        }
        if layout.immediate {
            writer.array(self.immediate)?;
        }
        if layout.ieth {
            writer.u32(self.invalidate.0)?;
        }

        let (payload, rest) = writer.0.split_at_mut_checked(payload_len.into())?;
        rest.get_mut(..pad.into())?.fill(0);
        Some(payload)
    }
}

/// A parsed packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// The transport headers.
    pub headers: Headers,
    /// The data, without its pad.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Parses the bytes from the BTH to the pad.
    ///
    /// Returns `None` if they are of another transport version, are not whole words, or are too
    /// few for the opcode's headers and the pad.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let [opcode, flags] = reader.array()?;
        if flags & VERSION_MASK != 0 || !bytes.len().is_multiple_of(4) {
            return None;
        }
        let pkey = Pkey(reader.u16()?);
        let destination = Qpn::new(reader.u32()?);
        let (ack_request, psn) = reader.u8_u24()?;
        let mut headers = Headers {
            bth: Bth {
                opcode: Opcode(opcode),
                solicited: flags & SOLICITED != 0,
                pkey,
                destination,
                ack_request: ack_request & ACK_REQUEST != 0,
                psn: Psn::new(psn),
            },
            ..Headers::default()
        };

        let layout = Opcode(opcode).layout();
        if layout.deth {
            headers.deth = Deth {
                qkey: Qkey(reader.u32()?),
                source: Qpn::new(reader.u32()?),
            };
        }
        if layout.xrceth {
            headers.srq = Srqn::new(reader.u32()?);
        }
        if layout.feth {
            let [_, _, _, bits] = reader.array()?;
            headers.feth = Feth {
                placement: bits & 0xf,
                selectivity: (bits >> 4) & 3,
            };
        }
        if layout.reth {
            headers.reth = Reth {
                address: reader.u64()?,
                key: Key(reader.u32()?),
                length: reader.u32()?,
            };
        }
        if layout.atomic_eth {
            headers.atomic_eth = AtomicEth {
                address: reader.u64()?,
                key: Key(reader.u32()?),
                swap_or_add: reader.u64()?,
                compare: reader.u64()?,
            };
        }
        if layout.aeth {
            let (syndrome, msn) = reader.u8_u24()?;
            headers.aeth = Aeth {
                syndrome: Syndrome::decode(syndrome),
                msn: Msn::new(msn),
            };
        }
        if layout.atomic_ack_eth {
            headers.original_value = reader.u64()?;
        }
        if layout.immediate {
            headers.immediate = reader.array()?;
        }
        if layout.ieth {
            headers.invalidate = Key(reader.u32()?);
        }

        let pad = usize::from((flags >> PAD_SHIFT) & 3);
        let payload = reader.0.get(..reader.0.len().checked_sub(pad)?)?;
        Some(Self { headers, payload })
    }
}
