// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What goes wrong on a link, drawn from a seed.

use cnuas_switch_settings::{Chance, Direction, Faults};
use cnuas_wire::{EtherType, EthernetHeader, Frame, Kind, Opcode};
use fastrand::Rng;

use crate::queues::Lane;
use crate::{DropReason, FrameDirection, PortCounters};

/// What becomes of a frame that is not lost.
#[derive(Default)]
pub struct FaultEffects {
    pub is_duplicated: bool,
    pub is_overtaken: bool,
}

pub struct FaultInjector {
    faults: Faults,
    /// One for each way, so that the fates of one way do not depend on the other's timing.
    inbound: Rng,
    outbound: Rng,
    /// How many packets have had the opcode of which one is to be dropped.
    counted: u64,
}

impl FaultInjector {
    /// Returns `None` if `faults` harm no frame.
    pub fn new(faults: &Faults) -> Option<Self> {
        let chances = [
            faults.loss,
            faults.duplicate,
            faults.reorder,
            faults.corrupt,
        ];
        let mut seeds = Rng::with_seed(faults.seed);
        (chances != [Chance::default(); 4] || faults.drop.is_some()).then(|| Self {
            faults: *faults,
            inbound: seeds.fork(),
            outbound: seeds.fork(),
            counted: 0,
        })
    }

    /// Decides about `frame`, and perhaps damages it. Returns `None` if it is lost.
    pub fn strike(
        &mut self,
        frame: &mut Frame,
        way: FrameDirection,
        counters: &mut PortCounters,
    ) -> Option<FaultEffects> {
        let random = match (way, self.faults.direction) {
            (FrameDirection::In, Direction::Out) | (FrameDirection::Out, Direction::In) => {
                return Some(FaultEffects::default())
            }
            (FrameDirection::In, _) => &mut self.inbound,
            (FrameDirection::Out, _) => &mut self.outbound,
        };
        // Each frame draws the same numbers, so one kind of fault does not move the others.
        let mut draw = |chance: Chance| random.u32(..Chance::CERTAIN) < chance.millionths();
        let (is_lost, is_corrupted) = (draw(self.faults.loss), draw(self.faults.corrupt));
        let fate = FaultEffects {
            is_duplicated: draw(self.faults.duplicate),
            is_overtaken: draw(self.faults.reorder),
        };
        let place = random.u32(..);

        let reason = if self.is_chosen(frame) {
            DropReason::FaultDrop
        } else if is_lost {
            DropReason::FaultLoss
        } else {
            counters.corrupted += u64::from(is_corrupted);
            if !is_corrupted || flip_bit(frame, place).is_some() {
                return Some(fate);
            }
            DropReason::BadCrc
        };
        counters.count_drop(Some(Lane::of(frame)), reason);
        None
    }

    fn is_chosen(&mut self, frame: &Frame) -> bool {
        let drop = self.faults.drop;
        let Some(drop) = drop.filter(|drop| Opcode::of(frame) == Some(drop.opcode.0)) else {
            return false;
        };
        self.counted += 1;
        self.counted == drop.nth.get()
    }
}

/// Flips a bit that a receiver can check.
///
/// Our Ethernet frames have no FCS, and nothing else guards their header, or ARP. A wrong address
/// there would be believed for minutes, as on no real link. So the header is spared, and for a frame
/// that is not IP this returns `None`: it is dropped as its FCS would have it.
fn flip_bit(frame: &mut Frame, place: u32) -> Option<()> {
    let mut spared = 0;
    if frame.kind() == Kind::Ethernet {
        let (header, _) = EthernetHeader::parse(frame)?;
        matches!(header.ether_type, EtherType::IPV4 | EtherType::IPV6).then_some(())?;
        spared = header.wire_len();
    }
    let exposed = frame.get_mut(spared..)?;
    let index = ((place / 8) as usize).checked_rem(exposed.len())?;
    *exposed.get_mut(index)? ^= 1 << (place % 8);
    Some(())
}
