// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The parts of an Ethernet frame that data centre bridging (DCB) and congestion control use: the
//! frame's priority, explicit congestion notification (ECN) marks, and the pause frames of
//! priority-based flow control (PFC).

use zerocopy::FromBytes;

use crate::bytes::{Reader, Writer};
use crate::checksum::fold;
use crate::internet::{Ipv4Header, Ipv6Header};
use crate::{
    EtherType, EthernetHeader, Frame, MacAddr, PerPriority, Priorities, Priority, VlanTag,
};

/// The ECN field: the low two bits of the IP traffic class. Zero means that the sender does not
/// support ECN.
pub const ECN_MASK: u8 = 0b11;
/// The ECN value ECT(0): the sender reacts to congestion marks.
pub const ECN_CAPABLE: u8 = 0b10;
/// The ECN value CE (congestion experienced), which a congested switch sets.
pub const ECN_MARKED: u8 = 0b11;

/// The MAC control opcode of a PFC pause (IEEE 802.1Qbb).
const PRIORITY_PAUSE: u16 = 0x0101;
/// The shortest Ethernet frame, without its FCS.
const MIN_FRAME: usize = 60;

/// Returns the priority of an Ethernet frame, by the rule of [`Priority::classify`].
#[inline]
pub fn priority_of(frame: &[u8]) -> Priority {
    let Some((header, payload)) = EthernetHeader::parse(frame) else {
        return Priority::default();
    };
    let traffic_class = match (header.ether_type, payload) {
        (EtherType::IPV4, &[_, class, ..]) => class,
        (EtherType::IPV6, &[high, low, ..]) => (high << 4) | (low >> 4),
        _ => 0,
    };
    Priority::classify(header.vlan.map_or(0, VlanTag::priority), traffic_class)
}

/// Sets the ECN field to "congestion experienced", if `frame` holds an IP packet whose sender
/// supports ECN. Returns whether it does.
pub fn mark_congestion(frame: &mut [u8]) -> bool {
    let Some((header, _)) = EthernetHeader::parse(frame) else {
        return false;
    };
    let packet = frame.get_mut(header.wire_len()..).unwrap_or_default();
    match header.ether_type {
        EtherType::IPV4 => Ipv4Header::mut_from_prefix(packet).is_ok_and(|(ip, _)| mark_ipv4(ip)),
        EtherType::IPV6 => Ipv6Header::mut_from_prefix(packet).is_ok_and(|(ip, _)| mark_ipv6(ip)),
        _ => false,
    }
}

fn mark_ipv4(ip: &mut Ipv4Header) -> bool {
    let ecn = ip.traffic_class & ECN_MASK;
    if ecn != 0 {
        ip.traffic_class |= ECN_MARKED;
        // Update the checksum incrementally (RFC 1624). Recomputing it would repair the checksum of
        // a damaged header.
        let sum = u64::from(!ip.checksum.get()) + u64::from(ECN_MARKED - ecn);
        ip.checksum.set(!fold(sum));
    }
    ecn != 0
}

fn mark_ipv6(ip: &mut Ipv6Header) -> bool {
    let is_capable = ip.traffic_class() & ECN_MASK != 0;
    if is_capable {
        ip.version_class_and_flow |= u32::from(ECN_MARKED) << Ipv6Header::CLASS_SHIFT;
    }
    is_capable
}

/// A PFC pause frame, which asks the other end of the link to stop sending some priorities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    /// The priorities that the frame applies to.
    pub priorities: Priorities,
    /// How long to pause each priority, in quanta of 512 bit times. Zero ends a pause.
    pub quanta: PerPriority<u16>,
}

impl Pause {
    /// The destination address of every pause frame. Bridges do not forward frames sent to it.
    pub const DESTINATION: MacAddr = MacAddr([0x01, 0x80, 0xc2, 0, 0, 1]);

    /// Returns `None` unless `frame` is a PFC pause frame.
    #[inline]
    pub fn parse(frame: &[u8]) -> Option<Self> {
        frame.starts_with(&Self::DESTINATION.0).then_some(())?;
        let (header, payload) = EthernetHeader::parse(frame)?;
        let mut reader = Reader(payload);
        if header.ether_type != EtherType::MAC_CONTROL || reader.u16()? != PRIORITY_PAUSE {
            return None;
        }
        let [_, priorities] = reader.array()?;
        let mut quanta = PerPriority::default();
        for time in &mut quanta.0 {
            *time = reader.u16()?;
        }
        Some(Self {
            priorities: Priorities(priorities),
            quanta,
        })
    }

    /// Builds the pause frame, with `source` as its source address.
    pub fn frame(&self, source: MacAddr) -> Option<Frame> {
        let mut frame = Frame::from_slice(&[0; MIN_FRAME])?;
        let header = EthernetHeader {
            destination: Self::DESTINATION,
            source,
            vlan: None,
            ether_type: EtherType::MAC_CONTROL,
        };
        let mut writer = Writer(header.write(&mut frame)?);
        writer.u16(PRIORITY_PAUSE)?;
        writer.array([0, self.priorities.0])?;
        for time in self.quanta.0 {
            writer.u16(time)?;
        }
        Some(frame)
    }
}
