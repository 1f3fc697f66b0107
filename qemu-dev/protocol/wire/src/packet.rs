// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transport packet, which is the same on RoCEv2 and InfiniBand: the base transport header
//! (BTH), the extension headers that its opcode calls for, the payload, and a pad to a multiple of
//! 4 bytes.

use crate::bytes::{Reader, Writer};
use crate::{Key, Msn, Opcode, Pkey, Psn, Qkey, Qpn, Srqn};

const BTH_LEN: usize = 12;

const SOLICITED: u8 = 0x80;
/// The MigReq bit. A queue pair sets it while it has no alternate path armed, so we set it in every
/// packet but a congestion notification (CNP).
const MIGRATED: u8 = 0x40;
const PAD_SHIFT: u8 = 4;
const VERSION_MASK: u8 = 0x0f;
const ACK_REQUEST: u8 = 0x80;
/// The backward explicit congestion notification bit, which we set only in a CNP.
const BECN: u8 = 0x40;

/// The base transport header (BTH). The pad count has no field here, because it follows from the
/// payload's length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bth {
    /// The packet's service and operation.
    pub opcode: Opcode,
    /// Asks for a solicited event when the receiver completes this message.
    pub solicited: bool,
    /// The sender's partition key.
    pub pkey: Pkey,
    /// The receiving queue pair.
    pub destination: Qpn,
    /// Asks the responder to acknowledge this packet.
    pub ack_request: bool,
    /// The packet sequence number. A response carries the PSN of the request that it answers.
    pub psn: Psn,
}

/// The datagram extended transport header (DETH).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    /// The Q_Key, which must equal that of the receiving queue pair.
    pub qkey: Qkey,
    /// The sending queue pair.
    pub source: Qpn,
}

/// The RDMA extended transport header (RETH), which names a range of the responder's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    /// The virtual address at which the range starts.
    pub address: u64,
    /// The R_Key of the memory that holds the range.
    pub key: Key,
    /// The length of the range in bytes.
    pub length: u32,
}

/// The flush extended transport header (FETH). Parsing does not validate these fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feth {
    /// The placement type, of 4 bits: where the flushed data must be before the responder answers.
    pub placement: u8,
    /// The selectivity level, of 2 bits: how much of the memory region to flush.
    pub selectivity: u8,
}

impl Feth {
    /// A bit of `placement`: the data must be visible to every reader of the responder's memory.
    pub const GLOBAL: u8 = 1 << 0;
    /// A bit of `placement`: the data must be in memory that survives a power failure.
    pub const PERSISTENT: u8 = 1 << 1;
    /// A value of `selectivity`: flush the range that the RETH names.
    pub const RANGE: u8 = 0;
    /// A value of `selectivity`: flush the whole region that the RETH's key names.
    pub const REGION: u8 = 1;
}

/// The atomic extended transport header (AtomicETH).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicEth {
    /// The address of the 64-bit word.
    pub address: u64,
    /// The R_Key of the memory that holds the word.
    pub key: Key,
    /// The value that a compare-and-swap stores, or that a fetch-and-add adds.
    pub swap_or_add: u64,
    /// The value that a compare-and-swap expects to find.
    pub compare: u64,
}

/// The ACK extended transport header (AETH).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    /// Whether the response is an ACK or a NAK, and which NAK.
    pub syndrome: Syndrome,
    /// How many messages the responder has completed.
    pub msn: Msn,
}

/// The AETH's syndrome: an ACK, or the reason for a NAK.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syndrome {
    /// The request succeeded. We do not use end-to-end credits: our ACKs say that they carry none,
    /// and a peer's credit count is ignored.
    #[default]
    Ack,
    /// Receiver not ready. The requester should retry after the time that this 5-bit code stands
    /// for.
    RnrNak(u8),
    /// The responder expected an earlier PSN, so a packet is missing.
    SequenceError,
    /// The request is malformed or not supported.
    InvalidRequest,
    /// The R_Key does not allow the request.
    RemoteAccessError,
    /// The responder failed through no fault of the request.
    RemoteOperationalError,
    /// A value that the specification reserves.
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

/// Every transport header that a packet can have. The opcode says which of them are on the wire.
/// Writing ignores the others, and parsing leaves them at their defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers {
    /// The BTH, in every packet.
    pub bth: Bth,
    /// The DETH, in an unreliable datagram.
    pub deth: Deth,
    /// The XRCETH, in every XRC request: the shared receive queue that the request is for.
    pub srq: Srqn,
    /// The FETH, in a flush.
    pub feth: Feth,
    /// The RETH, in a read request, a flush, an atomic write, and the first packet of a write.
    pub reth: Reth,
    /// The AtomicETH, in a compare-and-swap or a fetch-and-add.
    pub atomic_eth: AtomicEth,
    /// The AETH, in every response except the middle packets of a read response.
    pub aeth: Aeth,
    /// The AtomicAckETH: what the word held before an atomic operation.
    pub original_value: u64,
    /// The ImmDt header: immediate data for the receiver's completion.
    pub immediate: [u8; 4],
    /// The IETH: the key to invalidate.
    pub invalidate: Key,
}

impl Headers {
    /// Returns the length of a packet with these headers, `payload_len` bytes of payload, and its
    /// pad.
    #[inline]
    pub fn packet_len(&self, payload_len: u16) -> usize {
        BTH_LEN + self.bth.opcode.layout().len() + usize::from(payload_len).next_multiple_of(4)
    }

    /// Writes the headers and the pad into `packet`, and returns the room for the payload between
    /// them.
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
    /// Parses `bytes`, which run from the BTH to the end of the pad.
    ///
    /// Returns `None` if the transport version is not 0, if the length is not a multiple of 4, or
    /// if `bytes` is too short for the opcode's headers and the pad.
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
