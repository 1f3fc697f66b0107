// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The value of the key `adapters`, which is a number or a list.

use std::fmt;

use cnuas_switch_settings::Text;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::names::PortName;
use crate::options::AdapterCount;

/// The adapters of a guest.
pub enum Adapters {
    /// `adapters = 2`: so many, all on the guest's switch.
    Count(AdapterCount),
    /// `adapters = ["left", "right:3"]`: one on each of these switches or ports.
    Places(Vec<Spanned<Text<PortName>>>),
}

// `#[serde(untagged)]` would lose the spans, and replace each error with one vague message.
impl<'de> Deserialize<'de> for Adapters {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AdaptersVisitor)
    }
}

struct AdaptersVisitor;

impl<'de> Visitor<'de> for AdaptersVisitor {
    type Value = Adapters;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, or a list of switches like [\"left\", \"right:3\"]")
    }

    fn visit_i64<E: Error>(self, count: i64) -> Result<Adapters, E> {
        self.visit_str(&count.to_string())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Adapters, E> {
        let hint = |cause| E::custom(format!("{cause}; give their number, or a list of switches"));
        text.parse().map(Adapters::Count).map_err(hint)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Adapters, A::Error> {
        let mut places = Vec::new();
        while let Some(place) = items.next_element()? {
            places.push(place);
        }
        // The length of a list has the same limits as a number.
        let count = places.len().to_string().parse::<AdapterCount>();
        count.map_err(A::Error::custom)?;
        Ok(Adapters::Places(places))
    }
}
