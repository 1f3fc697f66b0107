// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Chooses the MTU, rate and packet lifetime of a path or a multicast group.

use cnuas_ib_mad::PortInfo;
use cnuas_wire::Mtu;

use super::format::{McMemberRecord, Selector, SelectorAndValue};
use crate::topology::Subnet;

/// The packet lifetime that we report: 4.096 µs × 2¹⁶, or 268 ms. Connection managers derive their
/// timeouts from it.
pub const PACKET_LIFE: u8 = 16;
const MAX_PACKET_LIFE: u8 = 63;

/// Each rate's code, with its speed in Gbit/s rounded down, from the slowest to the fastest. The
/// codes themselves are not in order of speed.
const RATES: [(u8, u16); 22] = [
    (2, 2),
    (5, 5),
    (3, 10),
    (11, 14),
    (6, 20),
    (15, 25),
    (19, 28),
    (4, 30),
    (7, 40),
    (20, 50),
    (12, 56),
    (8, 60),
    (9, 80),
    (16, 100),
    (13, 112),
    (10, 120),
    (14, 168),
    (17, 200),
    (18, 300),
    (21, 400),
    (22, 600),
    (23, 800),
];

fn speed_of(rate: u8) -> Option<u16> {
    let mut rates = RATES.into_iter();
    rates.find_map(|(code, speed)| (code == rate).then_some(speed))
}

/// A link's speed in Gbit/s.
fn link_speed(port: &PortInfo) -> u16 {
    let lanes = match port.link_width_active {
        2 => 4,
        4 => 8,
        8 => 12,
        16 => 2,
        _ => 1,
    };
    let tenths = match (port.link_speed_ext_active, port.link_speed_active) {
        (1, _) => 140,
        (2, _) => 250,
        (4, _) => 500,
        (8, _) => 1000,
        (_, 2) => 50,
        (_, 4) => 100,
        _ => 25,
    };
    lanes * tenths / 10
}

/// Returns the first of `offers` that satisfies the constraint `wish`. `size` maps a code to a
/// number that can be compared, or to `None` if the code is invalid.
fn select(
    wish: Option<SelectorAndValue>,
    mut offers: impl Iterator<Item = u8>,
    size: impl Fn(u8) -> Option<u16>,
) -> Option<SelectorAndValue> {
    let meets = |offer: u8, wish: SelectorAndValue| match (wish.selector, size(wish.value)) {
        (Selector::GREATER, Some(wanted)) => size(offer) > Some(wanted),
        (Selector::LESS, Some(wanted)) => size(offer) < Some(wanted),
        (Selector::EXACTLY, Some(wanted)) => size(offer) == Some(wanted),
        (Selector::GREATER | Selector::LESS | Selector::EXACTLY, None) => false,
        // Selector 3 asks for the best value available, which is the first offer.
        _ => true,
    };
    let value = offers.find(|&offer| wish.is_none_or(|wish| meets(offer, wish)))?;
    Some(exactly(value))
}

fn exactly(value: u8) -> SelectorAndValue {
    let selector = Selector::EXACTLY;
    SelectorAndValue { selector, value }
}

fn plain(code: u8) -> Option<u16> {
    Some(code.into())
}

/// A request's constraints on the MTU, the rate and the packet lifetime, in that order.
pub type Constraints = [Option<SelectorAndValue>; 3];

/// The MTU, rate and packet lifetime of a path or a multicast group.
#[derive(Clone, Copy)]
pub struct PathParameters {
    pub mtu: SelectorAndValue,
    pub rate: SelectorAndValue,
    pub packet_life: SelectorAndValue,
}

impl PathParameters {
    /// Returns the largest MTU and the highest rate that every link of the subnet supports.
    pub fn of(subnet: &Subnet) -> Self {
        let nodes = subnet.nodes.values();
        let ports = nodes.flat_map(|node| node.links.keys().map(|&port| node.port(port)));
        let (mtu, speed) = ports.fold((Mtu::B4096.code(), None), |(mtu, speed), port| {
            let slowest = link_speed(&port).min(speed.unwrap_or(u16::MAX));
            (mtu.min(port.mtu_cap), Some(slowest))
        });
        let own = || subnet.own().map(|own| link_speed(&own.port(0)));
        let speed = speed.or_else(own).unwrap_or_default();
        let rate = RATES.into_iter().rfind(|&(_, rate)| rate <= speed);
        Self {
            mtu: exactly(mtu),
            rate: exactly(rate.unwrap_or(RATES[0]).0),
            packet_life: exactly(PACKET_LIFE),
        }
    }

    /// Returns the best parameters that satisfy the constraints, or `None` if there are none. The
    /// MTU and the rate can only go down from these values, and the lifetime can only go up.
    pub fn lowered_to(self, [mtu, rate, packet_life]: Constraints) -> Option<Self> {
        let rates = RATES.into_iter().rev().map(|(code, _)| code);
        let rates = rates.skip_while(|&code| code != self.rate.value);
        Some(Self {
            mtu: select(mtu, (1..=self.mtu.value).rev(), plain)?,
            rate: select(rate, rates, speed_of)?,
            packet_life: select(packet_life, self.packet_life.value..=MAX_PACKET_LIFE, plain)?,
        })
    }

    /// Whether these parameters satisfy the constraints without any change.
    pub fn meets(self, [mtu, rate, packet_life]: Constraints) -> bool {
        let only = |offer: SelectorAndValue| std::iter::once(offer.value);
        select(mtu, only(self.mtu), plain).is_some()
            && select(rate, only(self.rate), speed_of).is_some()
            && select(packet_life, only(self.packet_life), plain).is_some()
    }
}

impl McMemberRecord {
    pub fn quality(&self) -> PathParameters {
        PathParameters {
            mtu: self.mtu,
            rate: self.rate,
            packet_life: self.packet_life,
        }
    }

    pub fn set_quality(&mut self, quality: PathParameters) {
        (self.mtu, self.rate, self.packet_life) = (quality.mtu, quality.rate, quality.packet_life);
    }
}
