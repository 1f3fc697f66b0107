// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The InfiniBand link layer, which has two kinds of packet.
//!
//! A data packet wraps a transport packet: route headers come before it, and the ICRC and VCRC
//! after it. A [`FlowControl`] packet tells the other end of the link how much it may send.

use crate::bytes::{Reader, Writer};
use crate::icrc::{self, RoutingHeaders, ICRC_LEN};
pub use crate::ip::IpHeader as Grh;
use crate::packet::{Headers, Packet};
use crate::vcrc::vcrc;
use crate::{Damage, Draft, Frame, Kind, Lid, Priority};

/// The length of a local route header (LRH).
pub const LRH_LEN: usize = 8;
/// The length of a global route header (GRH). The receive buffer of every unreliable datagram
/// starts with this much room for one.
pub const GRH_LEN: usize = 40;
/// The length of the longest packet: 4,096 bytes of payload, and 126 of headers and CRCs.
pub const MAX_PACKET: usize = 4222;

const VCRC_LEN: usize = 2;
/// The value of the LRH's "next header" field when a BTH follows.
const LOCAL: u8 = 2;
/// The value of the LRH's "next header" field when a GRH follows.
const GLOBAL: u8 = 3;
/// The value of the GRH's "next header" field when a BTH follows.
pub(crate) const TRANSPORT: u8 = 0x1b;
/// The bits of the LRH's packet length, which counts 4-byte words and excludes the VCRC.
const LENGTH_MASK: u16 = 0x7ff;

/// A virtual lane (VL), from 0 to 15. Each lane of a link has its own buffers and flow control.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vl(pub u8);

impl Vl {
    /// VL15, which carries only subnet management packets, and has no flow control.
    pub const MANAGEMENT: Self = Self(15);

    /// Returns the data lane for VL0 to VL7, and `None` for the others. Our ports have eight data
    /// lanes.
    #[inline]
    pub const fn data(self) -> Option<Priority> {
        Priority::new(self.0)
    }
}

impl From<Priority> for Vl {
    #[inline]
    fn from(lane: Priority) -> Self {
        Self(lane.get())
    }
}

/// A service level (SL), from 0 to 15: a packet's class of traffic. On each link, the sending
/// port's SL-to-VL table maps the service level to a virtual lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sl(pub u8);

/// The fields that address an InfiniBand packet: those of the LRH, and the GRH if there is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The virtual lane, which can differ from one link to the next.
    pub vl: Vl,
    /// The service level, which stays the same on every link.
    pub sl: Sl,
    /// The sender's LID (SLID).
    pub source: Lid,
    /// The receiver's LID (DLID).
    pub destination: Lid,
    /// The global route header, if the packet has one.
    pub global: Option<Grh>,
}

impl Route {
    /// Starts a packet: writes all headers, and leaves room for `payload_len` bytes. Returns `None`
    /// if the packet would be longer than [`MAX_PACKET`].
    #[inline]
    pub fn draft(&self, headers: &Headers, payload_len: u16) -> Option<Draft> {
        let (routing, start) = self.layout();
        let end = start + headers.packet_len(payload_len);
        let len = Some(end + ICRC_LEN + VCRC_LEN).filter(|&len| len <= MAX_PACKET)?;
        let mut frame = Frame::unfilled(len)?.with_kind(Kind::InfiniBand);

        let next_header = self.global.map_or(LOCAL, |_| GLOBAL);
        let mut writer = Writer(&mut frame);
        writer.array([self.vl.0 << 4, (self.sl.0 << 4) | next_header])?;
        writer.u16(self.destination.0)?;
        writer.u16(u16::try_from(len / 4).ok()?)?;
        writer.u16(self.source.0)?;
        if let Some(grh) = &self.global {
            let following = u16::try_from(end + ICRC_LEN - start).ok()?;
            grh.write_global(&mut writer, TRANSPORT, following)?;
        }
        let payload_len = headers.write(writer.0, payload_len)?.len();
        Some(Draft::of(frame, routing, 0..end, payload_len))
    }

    /// Parses the route headers at the start of `bytes`, which come from a frame of `frame_len`
    /// bytes. [`Envelope::parse`] lists the checks.
    #[inline]
    pub fn parse(bytes: &[u8], frame_len: usize) -> Option<Self> {
        let mut reader = Reader(bytes);
        let [lane_and_version, level_and_next] = reader.array()?;
        let destination = Lid(reader.u16()?);
        let len = 4 * usize::from(reader.u16()? & LENGTH_MASK);
        let source = Lid(reader.u16()?);
        let global = match level_and_next & 3 {
            LOCAL => None,
            GLOBAL => {
                let (grh, following) = Grh::parse_global(reader.0, TRANSPORT)?;
                Some((LRH_LEN + GRH_LEN + usize::from(following) == len).then_some(grh)?)
            }
            _ => return None,
        };
        let route = Self {
            vl: Vl(lane_and_version >> 4),
            sl: Sl(level_and_next >> 4),
            source,
            destination,
            global,
        };
        let is_valid =
            lane_and_version & 0xf == 0 && len + VCRC_LEN == frame_len && len < MAX_PACKET;
        is_valid.then_some(route)
    }

    /// Returns which route headers the packet has, and the offset of the BTH after them.
    #[inline]
    fn layout(&self) -> (RoutingHeaders, usize) {
        match self.global {
            Some(_) => (RoutingHeaders::Global, LRH_LEN + GRH_LEN),
            None => (RoutingHeaders::Local, LRH_LEN),
        }
    }
}

/// A received InfiniBand packet. The route headers are parsed, but the transport packet inside is
/// unchecked until [`Self::open`].
pub struct Envelope<'a> {
    /// The packet's addresses.
    pub route: Route,
    /// The whole frame.
    pub frame: &'a [u8],
    /// The bytes from the LRH to the end of the ICRC.
    bytes: &'a [u8],
    vcrc: [u8; VCRC_LEN],
}

impl<'a> Envelope<'a> {
    /// Parses the route headers of `frame`, without checking either CRC.
    ///
    /// Returns `None` unless the link version is 0, the headers announce a transport packet, and
    /// the frame's length matches the headers and is at most [`MAX_PACKET`].
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let (bytes, &vcrc) = frame.split_last_chunk::<VCRC_LEN>()?;
        let route = Route::parse(bytes, frame.len())?;
        Some(Self {
            route,
            frame,
            bytes,
            vcrc,
        })
    }

    /// Checks the ICRC, and parses the transport packet.
    #[inline]
    pub fn open(&self) -> Result<Packet<'a>, Damage> {
        let (routing, start) = self.route.layout();
        icrc::open(routing, self.bytes, start)
    }

    /// Like [`Self::open`], but also checks the VCRC, and returns `None` if that is wrong. One pass
    /// computes both CRCs, so the second check costs little.
    #[inline]
    pub fn open_if_vcrc_is_valid(&self) -> Option<Result<Packet<'a>, Damage>> {
        let (routing, start) = self.route.layout();
        let (covered, found) = self.bytes.split_last_chunk()?;
        let Some((icrc, so_far)) = icrc::icrc_and_vcrc(routing, covered) else {
            return (vcrc(self.bytes) == self.vcrc).then_some(Err(Damage::Malformed));
        };
        let is_valid = so_far.after(found).finish() == self.vcrc;
        is_valid.then(|| icrc::parse_if(icrc == *found, covered, start))
    }

    /// Parses the transport packet without checking the ICRC. A switch uses this to see a packet's
    /// opcode or P_Key.
    pub fn peek(&self) -> Option<Packet<'a>> {
        let (covered, _icrc) = self.bytes.split_last_chunk::<ICRC_LEN>()?;
        Packet::parse(covered.get(self.route.layout().1..)?)
    }

    /// The GRH as it is on the wire, if there is one.
    pub fn grh(&self) -> Option<&'a [u8; GRH_LEN]> {
        self.route.global?;
        self.bytes.get(LRH_LEN..)?.first_chunk()
    }
}

/// Whether the last two bytes of `frame` are the CRC of the rest. This works for both data packets
/// and flow control packets.
#[inline]
pub fn has_valid_vcrc(frame: &[u8]) -> bool {
    let parts = frame.split_last_chunk();
    parts.is_some_and(|(covered, found)| vcrc(covered) == *found)
}

/// Changes the packet's virtual lane, and updates the VCRC to match. A VCRC that was wrong stays
/// wrong, so that forwarding does not hide damage.
pub fn set_vl(frame: &mut [u8], vl: Vl) {
    let Some((covered, field)) = frame.split_last_chunk_mut() else {
        return;
    };
    let error = u16::from_le_bytes(*field) ^ u16::from_le_bytes(vcrc(covered));
    if let Some(first) = covered.first_mut() {
        *first = (vl.0 << 4) | (*first & 0xf);
    }
    *field = (error ^ u16::from_le_bytes(vcrc(covered))).to_le_bytes();
}

/// A flow control packet, which grants credit for one virtual lane. Its counts are of 64-byte
/// blocks, and wrap at 12 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowControl {
    /// The sender's link has just come up.
    pub init: bool,
    /// The lane that the counts are for.
    pub vl: Vl,
    /// FCTBS (flow control total blocks sent): how many blocks this packet's sender has sent on the
    /// lane.
    pub total_sent: u16,
    /// FCCL (flow control credit limit): the other end may send until its own total reaches this
    /// value.
    pub credit_limit: u16,
}

impl FlowControl {
    /// Returns `None` unless `frame` is a flow control packet with a correct CRC.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let mut reader = Reader(frame);
        let (first, second) = (reader.u16()?, reader.u16()?);
        (frame.len() == 6 && first >> 12 <= 1 && has_valid_vcrc(frame)).then_some(Self {
            init: first >> 12 == 1,
            vl: Vl((second >> 12) as u8),
            total_sent: first & 0xfff,
            credit_limit: second & 0xfff,
        })
    }

    /// Returns the packet as a frame.
    pub fn frame(&self) -> Option<Frame> {
        let [a, b] = ((u16::from(self.init) << 12) | (self.total_sent & 0xfff)).to_be_bytes();
        let [c, d] = ((u16::from(self.vl.0) << 12) | (self.credit_limit & 0xfff)).to_be_bytes();
        let [e, f] = vcrc(&[a, b, c, d]);
        Some(Frame::from_slice(&[a, b, c, d, e, f])?.with_kind(Kind::FlowControl))
    }
}
