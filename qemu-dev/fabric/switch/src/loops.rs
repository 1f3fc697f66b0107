// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Breaking Ethernet loops. Unlike the spanning tree protocol, this elects no root, and a new link
//! forwards at once.
//!
//! 1. A switch sends probes out of each port that could be part of a loop.
//! 2. Switches with a higher GUID than the sender's pass a probe on, and so does any plain bridge.
//! 3. If a probe comes back by a higher-numbered port than it left by, the sender blocks that port.
//!
//! Why this leaves a spanning tree: a switch keeps exactly one link to each connected group of
//! switches with higher GUIDs. Imagine adding the switches one by one, from the highest GUID down.
//! Each new switch joins every group that it touches, and joins it only once, so it never closes a
//! loop.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_wire::{EtherType, EthernetHeader, Frame, Guid, MacAddr, Time};
use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::PortId;

/// How often a switch probes, if it has two ports that could close a loop.
pub const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// How long a port stays blocked after the last probe that came back by it.
pub const BLOCK_TIME: Duration = Duration::from_millis(1500);

/// A locally administered group address, which a plain bridge floods.
const DESTINATION: MacAddr = MacAddr([0x03, 0x43, 0x4e, 0, 0, 0]);
/// The first of the two EtherTypes that IEEE 802 sets aside for local use.
const ETHER_TYPE: EtherType = EtherType(0x88b5);
const FRAME_LEN: usize = 60;

const HOP_LIMIT: u8 = 32;
/// How many probes are remembered, so as to pass each on only once.
const MEMORY: usize = 256;

/// The payload of a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct LoopProbe {
    origin: U64,
    /// Distinguishes the probe from earlier ones of the same switch.
    serial: U64,
    port: u8,
    /// Not zero if this is a notice that the topology has changed. Every switch passes a notice on,
    /// whatever its GUID.
    is_notice: u8,
    hops_left: u8,
}

impl LoopProbe {
    pub fn new(origin: Guid, port: PortId, serial: u64) -> Self {
        Self {
            origin: origin.0.into(),
            serial: serial.into(),
            port: port.0,
            is_notice: 0,
            hops_left: HOP_LIMIT,
        }
    }

    pub fn notice(origin: Guid, serial: u64) -> Self {
        Self {
            is_notice: 1,
            ..Self::new(origin, PortId(0), serial)
        }
    }

    #[inline]
    pub fn parse(frame: &[u8]) -> Option<Self> {
        frame.starts_with(&DESTINATION.0).then_some(())?;
        let (header, payload) = EthernetHeader::parse(frame)?;
        let (probe, _padding) = Self::read_from_prefix(payload).ok()?;
        (header.ether_type == ETHER_TYPE).then_some(probe)
    }

    pub fn frame(&self, source: MacAddr) -> Option<Frame> {
        let header = EthernetHeader {
            destination: DESTINATION,
            source,
            vlan: None,
            ether_type: ETHER_TYPE,
        };
        let mut frame = Frame::from_slice(&[0; FRAME_LEN])?;
        self.write_to_prefix(header.write(&mut frame)?).ok()?;
        Some(frame)
    }

    pub fn origin(&self) -> Guid {
        Guid(self.origin.get())
    }

    pub fn port(&self) -> PortId {
        PortId(self.port)
    }

    pub fn is_notice(&self) -> bool {
        self.is_notice != 0
    }

    /// The probe as it is passed on, or `None` if it has reached the hop limit.
    pub fn after_hop(self) -> Option<Self> {
        let hops_left = self.hops_left.min(HOP_LIMIT).checked_sub(1)?;
        Some(Self { hops_left, ..self })
    }
}

/// What a switch keeps about probes, apart from its blocked ports.
#[derive(Default)]
pub struct LoopProber {
    /// When to probe next. `None` while no loop can pass through this switch.
    pub next_round: Option<Time>,
    serial: u64,
    seen: VecDeque<LoopProbe>,
}

impl LoopProber {
    /// The serial number for this switch's next probes. It is taken from the time, so that a
    /// restarted switch is unlikely to repeat a number that other switches remember.
    pub fn next_serial(&mut self, now: Time) -> u64 {
        self.serial = now.as_nanos().max(self.serial.saturating_add(1));
        self.serial
    }

    /// Whether `probe` comes for the first time, by whichever path.
    pub fn is_new(&mut self, probe: LoopProbe) -> bool {
        let probe = LoopProbe {
            hops_left: 0,
            ..probe
        };
        if self.seen.contains(&probe) {
            return false;
        }
        self.seen.truncate(MEMORY - 1);
        self.seen.push_front(probe);
        true
    }
}
