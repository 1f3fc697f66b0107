// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What data centre bridging reads from Ethernet frames and writes into them: priorities, pauses
//! and congestion marks.

use zerocopy::FromBytes;

use crate::bytes::{Reader, Writer};
use crate::checksum::fold;
use crate::internet::{Ipv4Header, Ipv6Header};
use crate::{
    EtherType, EthernetHeader, Frame, MacAddr, PerPriority, Priorities, Priority, VlanTag,
};

/// The ECN field: the low two bits of a traffic class. Zero means that the sender ignores marks.
pub const ECN_MASK: u8 = 0b11;
/// In the ECN field: the sender reacts to marks.
pub const ECN_CAPABLE: u8 = 0b10;
/// In the ECN field: a switch has found congestion.
pub const ECN_MARKED: u8 = 0b11;

/// The MAC control opcode of IEEE 802.1Qbb.
const PRIORITY_PAUSE: u16 = 0x0101;
/// The shortest Ethernet frame, without its FCS.
const MIN_FRAME: usize = 60;

/// The priority of an Ethernet frame, by [`Priority::classify`].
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

/// Marks an IP packet whose sender reacts to marks, and says whether it was one.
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
        // Adjusted as in RFC 1624, so that a wrong checksum stays wrong.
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

/// A frame of priority-based flow control.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    /// The priorities that it is about.
    pub priorities: Priorities,
    /// For how long each is to pause. Zero ends a pause.
    pub quanta: PerPriority<u16>,
}

impl Pause {
    /// The address of every pause, which no bridge forwards.
    pub const DESTINATION: MacAddr = MacAddr([0x01, 0x80, 0xc2, 0, 0, 1]);

    /// Returns `None` unless `frame` is a pause.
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

    /// Returns the pause as a frame from the port `source`.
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
