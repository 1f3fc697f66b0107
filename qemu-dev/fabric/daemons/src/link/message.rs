// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The messages on a link's socket: the link header, and the encoding of an announcement.

use std::num::NonZeroU64;

use cnuas_engine::Announcement;
use cnuas_switch::PeerKind;
use cnuas_wire::{Frame, Kind, Layer};

pub const VERSION: u8 = 1;

/// The version, the kind of what follows, and two reserved bytes.
pub type Header = [u8; 4];

const ETHERNET: Header = [VERSION, 1, 0, 0];
const INFINIBAND: Header = [VERSION, 2, 0, 0];
const FLOW_CONTROL: Header = [VERSION, 3, 0, 0];
pub const ANNOUNCEMENT: Header = [VERSION, 4, 0, 0];

pub fn header(kind: Kind) -> Header {
    match kind {
        Kind::Ethernet => ETHERNET,
        Kind::InfiniBand => INFINIBAND,
        Kind::FlowControl => FLOW_CONTROL,
    }
}

#[derive(Debug, PartialEq)]
pub enum LinkMessage {
    Frame(Frame),
    Announcement(Announcement),
    /// The header or the announcement is invalid.
    Malformed,
    TooLong,
}

impl LinkMessage {
    pub fn parse(header: Header, body: Frame) -> Self {
        match header {
            ETHERNET => Self::Frame(body),
            INFINIBAND => Self::Frame(body.with_kind(Kind::InfiniBand)),
            FLOW_CONTROL => Self::Frame(body.with_kind(Kind::FlowControl)),
            ANNOUNCEMENT => decode(&body).map_or(Self::Malformed, Self::Announcement),
            _ => Self::Malformed,
        }
    }
}

/// Reads an announcement. Extra bytes are ignored, so that later releases can append fields.
fn decode(bytes: &[u8]) -> Option<Announcement> {
    let (&[is_switch, layer, enabled, _], rest) = bytes.split_first_chunk()?;
    let (&restarts, rest) = rest.split_first_chunk()?;
    let flag = |byte| (byte <= 1).then_some(byte == 1);
    let kind = match flag(is_switch)? {
        true => PeerKind::Switch,
        false => PeerKind::Adapter,
    };
    Some(Announcement {
        layer: match layer {
            0 => None,
            1 => Some(Layer::Ethernet),
            2 => Some(Layer::InfiniBand),
            _ => return None,
        },
        enabled: flag(enabled)?,
        restarts: u32::from_be_bytes(restarts),
        rate: NonZeroU64::new(u64::from_be_bytes(*rest.first_chunk()?)),
        ..Announcement::new(kind)
    })
}

pub fn encode(announcement: Announcement) -> Vec<u8> {
    let is_switch = announcement.kind == PeerKind::Switch;
    let layer = match announcement.layer {
        None => 0,
        Some(Layer::Ethernet) => 1,
        Some(Layer::InfiniBand) => 2,
    };
    let parts: [&[u8]; 3] = [
        &[is_switch.into(), layer, announcement.enabled.into(), 0],
        &announcement.restarts.to_be_bytes(),
        &announcement.rate.map_or(0, NonZeroU64::get).to_be_bytes(),
    ];
    parts.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutated_announcement_is_refused_or_reads_back_the_same() {
        let original = Announcement {
            layer: Some(Layer::InfiniBand),
            restarts: 7,
            rate: NonZeroU64::new(1 << 40),
            ..Announcement::new(PeerKind::Switch)
        };
        assert_eq!(decode(&encode(original)), Some(original));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let mut bytes = encode(original);
            bytes[random.usize(..16)] = random.u8(..) >> random.u8(..8);
            bytes.resize(random.usize(..24), random.u8(..));
            if let Some(announcement) = decode(&bytes) {
                bytes[3] = 0;
                assert_eq!(encode(announcement), bytes[..16]);
            }
        }
    }
}
