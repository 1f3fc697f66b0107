// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The link header, and the announcement by which the two ends agree on their link.

use std::num::NonZeroU64;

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
pub enum Message {
    Frame(Frame),
    Announcement(Announcement),
    /// Its header, or its announcement, is none of ours.
    Malformed,
    TooLong,
}

impl Message {
    pub fn parse(header: Header, body: Frame) -> Self {
        match header {
            ETHERNET => Self::Frame(body),
            INFINIBAND => Self::Frame(body.with_kind(Kind::InfiniBand)),
            FLOW_CONTROL => Self::Frame(body.with_kind(Kind::FlowControl)),
            ANNOUNCEMENT => Announcement::parse(&body).map_or(Self::Malformed, Self::Announcement),
            _ => Self::Malformed,
        }
    }
}

/// One end's side of the link. It never depends on what the other end has announced, so no exchange
/// can go on for ever, and only the latest one matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Announcement {
    pub is_switch: bool,
    /// The layer that this end insists on.
    pub layer: Option<Layer>,
    /// Whether this end wants the link up.
    pub enabled: bool,
    /// Changes when this end has restarted the link, however briefly it was down.
    pub restarts: u32,
    /// The rate to which this end shapes the link, in bit/s.
    pub rate: Option<NonZeroU64>,
}

impl Announcement {
    /// Later releases may append fields.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[is_switch, layer, enabled, _], rest) = bytes.split_first_chunk()?;
        let (&restarts, rest) = rest.split_first_chunk()?;
        let flag = |byte| (byte <= 1).then_some(byte == 1);
        Some(Self {
            is_switch: flag(is_switch)?,
            layer: match layer {
                0 => None,
                1 => Some(Layer::Ethernet),
                2 => Some(Layer::InfiniBand),
                _ => return None,
            },
            enabled: flag(enabled)?,
            restarts: u32::from_be_bytes(restarts),
            rate: NonZeroU64::new(u64::from_be_bytes(*rest.first_chunk()?)),
        })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let layer = match self.layer {
            None => 0,
            Some(Layer::Ethernet) => 1,
            Some(Layer::InfiniBand) => 2,
        };
        let parts: [&[u8]; 3] = [
            &[self.is_switch.into(), layer, self.enabled.into(), 0],
            &self.restarts.to_be_bytes(),
            &self.rate.map_or(0, NonZeroU64::get).to_be_bytes(),
        ];
        parts.concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutated_announcement_is_refused_or_reads_back_the_same() {
        let original = Announcement {
            is_switch: true,
            layer: Some(Layer::InfiniBand),
            enabled: true,
            restarts: 7,
            rate: NonZeroU64::new(1 << 40),
        };
        assert_eq!(Announcement::parse(&original.to_bytes()), Some(original));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let mut bytes = original.to_bytes();
            bytes[random.usize(..16)] = random.u8(..) >> random.u8(..8);
            bytes.resize(random.usize(..24), random.u8(..));
            if let Some(announcement) = Announcement::parse(&bytes) {
                bytes[3] = 0;
                assert_eq!(announcement.to_bytes(), bytes[..16]);
            }
        }
    }
}
