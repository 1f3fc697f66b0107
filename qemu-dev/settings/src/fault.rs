// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What goes wrong on a link.

use std::fmt::{self, Display};
use std::num::NonZeroU64;
use std::str::FromStr;

use cnuas_wire::Opcode;
use serde::{Deserialize, Serialize};

use crate::text::{stored_as_text, Invalid, Text};
use crate::units::not;
use crate::Chance;

stored_as_text!(Direction);

/// A link's faults. Setting them starts their random numbers and counts afresh, so the same frames
/// then meet the same fates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Faults {
    /// The cable is pulled.
    pub down: bool,
    /// A frame is lost.
    pub loss: Chance,
    /// A frame arrives twice.
    pub duplicate: Chance,
    /// A frame is overtaken.
    pub reorder: Chance,
    /// A bit of a frame is flipped.
    pub corrupt: Chance,
    /// One chosen packet is lost.
    pub drop: Option<DropNth>,
    /// Which frames are at risk.
    pub direction: Direction,
    /// The start of the random numbers.
    pub seed: u64,
}

/// The loss of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DropNth {
    /// Only packets with this opcode are counted.
    pub opcode: Text<Opcode>,
    /// Which of them, from 1.
    pub nth: NonZeroU64,
}

/// Which of a link's frames, as the switch sees them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// All.
    #[default]
    Both,
    /// Those that enter the switch.
    In,
    /// Those that leave it.
    Out,
}

impl Display for Direction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Both => "both",
            Self::In => "in",
            Self::Out => "out",
        })
    }
}

impl FromStr for Direction {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut all = [Self::Both, Self::In, Self::Out].into_iter();
        let found = all.find(|it| it.to_string().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| not(text, "in, out or both"))
    }
}
