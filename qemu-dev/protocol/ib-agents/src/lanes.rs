// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A port's virtual lanes: the SL-to-VL tables, which choose each packet's lane, and the
//! arbitration tables, which divide the link among the lanes.

use std::array;

use cnuas_flow_control::Shares;
use cnuas_ib_mad::{SlToVlTable, VlArbitrationTable, VlWeight};
use cnuas_wire::infiniband::{Sl, Vl};
use cnuas_wire::{PerPriority, Priorities, Priority};

/// PortInfo's code for eight data lanes, VL0 to VL7.
pub(crate) const VL_CAP: u8 = 4;
/// The number of entries in each of the two arbitration tables.
pub(crate) const ARBITRATION_CAP: u8 = 8;
/// The value of VLHighLimit that means no limit: high-priority lanes never give way.
const UNLIMITED: u8 = u8::MAX;

type ArbitrationEntries = [VlWeight; ARBITRATION_CAP as usize];

#[derive(Clone, Debug)]
pub(crate) struct VirtualLanes {
    /// The code for the number of lanes in use (OperationalVLs), from 1 to [`VL_CAP`].
    pub operational: u8,
    /// How much high-priority data may pass before one low-priority packet gets a turn, in units of
    /// 4,096 bytes (VLHighLimit).
    pub high_limit: u8,
    /// An SL-to-VL table for each input port.
    pub maps: Vec<SlToVlTable>,
    low: ArbitrationEntries,
    high: ArbitrationEntries,
}

impl VirtualLanes {
    /// Returns the defaults: service level n uses lane n modulo 8, and the lanes share the link
    /// equally.
    pub fn new(inputs: usize) -> Self {
        let vl = |index: usize| Vl(u8::try_from(index % 8).unwrap_or_default());
        let lanes = array::from_fn(vl);
        Self {
            operational: VL_CAP,
            high_limit: 0,
            maps: vec![SlToVlTable { lanes }; inputs],
            low: array::from_fn(vl).map(|vl| VlWeight { vl, weight: 64 }),
            high: ArbitrationEntries::default(),
        }
    }

    #[inline]
    pub fn lane(&self, input: u8, sl: Sl) -> Option<Priority> {
        let map = self.maps.get(usize::from(input))?;
        let lane = map.lanes.get(usize::from(sl.0))?.data()?;
        (lane.get() < 1 << (self.operational - 1)).then_some(lane)
    }

    /// Handles a Get or Set of an arbitration table: stores `new` if it is given, and returns the
    /// block. Returns `None` if there is no such block.
    pub fn arbitration_block(
        &mut self,
        block: u32,
        new: Option<VlArbitrationTable>,
    ) -> Option<VlArbitrationTable> {
        let turns = match block {
            VlArbitrationTable::LOW => &mut self.low,
            VlArbitrationTable::HIGH => &mut self.high,
            _ => return None,
        };
        if let Some(new) = new {
            *turns = *new.entries.first_chunk()?;
        }
        let entries = array::from_fn(|index| turns.get(index).copied().unwrap_or_default());
        Some(VlArbitrationTable { entries })
    }

    /// Converts the arbitration tables to [`Shares`]. The arbiter does not step through the tables
    /// as hardware does. It uses the proportions that they would give if every lane always had
    /// full-size packets to send.
    pub fn shares(&self) -> Shares {
        let (mut weights, high) = (fractions(&self.low), fractions(&self.high));
        let high_lanes = Priorities::ALL.iter().filter(|&lane| high[lane] != 0);
        let mut strict = Priorities::NONE;
        for lane in high_lanes {
            match self.high_limit {
                UNLIMITED => strict.set(lane, true),
                limit => weights[lane] += high[lane] * u16::from(limit.max(1)),
            }
        }
        Shares { strict, weights }
    }
}

/// Returns each lane's share of a table's total weight, in 255ths, rounded up.
fn fractions(turns: &ArbitrationEntries) -> PerPriority<u16> {
    let mut weights = PerPriority([0_u32; 8]);
    for turn in turns {
        if let Some(lane) = turn.vl.data() {
            weights[lane] += u32::from(turn.weight);
        }
    }
    let total = weights.0.iter().sum::<u32>().max(1);
    let fraction = |weight: u32| (255 * weight).div_ceil(total).try_into().unwrap_or(255);
    PerPriority(weights.0.map(fraction))
}
