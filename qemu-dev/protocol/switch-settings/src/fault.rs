// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The faults that a user can inject on a link.

use std::fmt::{self, Display};
use std::num::NonZeroU64;
use std::str::FromStr;

use cnuas_wire::Opcode;
use serde::{de, Deserialize, Deserializer, Serialize};

use crate::text::{number_or_text, stored_as_text, Invalid, OrNone, Text};
use crate::units::not;
use crate::Chance;

stored_as_text!(Direction);

/// A link's faults. Setting them restarts the random number generator and the count for `drop`, so
/// the same sequence of frames suffers the same faults again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Faults {
    /// Whether the link is down, as if its cable were pulled.
    pub down: bool,
    /// The chance that a frame is lost.
    pub loss: Chance,
    /// The chance that a frame arrives twice.
    pub duplicate: Chance,
    /// The chance that a later frame overtakes a frame.
    pub reorder: Chance,
    /// The chance that one bit of a frame is flipped.
    pub corrupt: Chance,
    /// One particular packet to lose.
    #[serde(deserialize_with = "table_or_text")]
    pub drop: Option<DropNth>,
    /// The direction of the frames that the faults apply to.
    pub direction: Direction,
    /// The seed of the random number generator.
    #[serde(deserialize_with = "number_or_text")]
    pub seed: u64,
}

/// Picks one packet to lose: the nth that has a given opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct DropNth {
    /// Only packets with this opcode are counted.
    pub opcode: Text<Opcode>,
    /// Which of those packets to lose, counting from 1.
    #[serde(default = "first", deserialize_with = "number_or_text")]
    pub nth: NonZeroU64,
}

fn first() -> NonZeroU64 {
    NonZeroU64::MIN
}

impl Display for DropNth {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} #{}", self.opcode.0, self.nth)
    }
}

impl FromStr for DropNth {
    type Err = Invalid;

    /// Parses text such as `RC_SEND_ONLY #3`. An opcode without a number means the first such
    /// packet.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (opcode, nth) = text.split_once('#').unwrap_or((text, "1"));
        let opcode = opcode.parse().map(Text);
        let nth = nth.trim().parse().ok();
        Ok(Self {
            opcode: opcode.map_err(|rule| not(text, &format!("a packet to drop: {rule}")))?,
            nth: nth.ok_or_else(|| not(text, "a packet to drop, like RC_SEND_ONLY #3"))?,
        })
    }
}

/// Reads the packet to drop from a table of its fields, or from the text that `--drop` takes.
fn table_or_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DropNth>, D::Error> {
    struct DropNthVisitor;

    impl<'de> de::Visitor<'de> for DropNthVisitor {
        type Value = Option<DropNth>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an opcode in quotes, or a table of `opcode` and `nth`")
        }

        fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            text.parse().map(|OrNone(it)| it).map_err(E::custom)
        }

        fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
            DropNth::deserialize(de::value::MapAccessDeserializer::new(table)).map(Some)
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
            DropNth::deserialize(de::value::SeqAccessDeserializer::new(fields)).map(Some)
        }
    }

    deserializer.deserialize_any(DropNthVisitor)
}

/// A direction on a link, from the switch's point of view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// Both directions.
    #[default]
    Both,
    /// The frames that enter the switch.
    In,
    /// The frames that leave the switch.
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
        match text.trim().to_lowercase().as_str() {
            "both" => Ok(Self::Both),
            "in" | "rx" | "ingress" => Ok(Self::In),
            "out" | "tx" | "egress" => Ok(Self::Out),
            _ => Err(not(text, "in, out or both")),
        }
    }
}
