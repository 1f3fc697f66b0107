// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Lists of priorities, VLANs and weights.
//!
//! People type a list as `3,4`, `3 4`, `3-5`, `all` or `none`. JSON and TOML may hold that same
//! text, or an array of its items.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;

use cnuas_wire::{Priorities, Priority};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::{is_none, text_or_array, Invalid};
use crate::units::not;

const PRIORITIES: RangeInclusive<u16> = 0..=7;
const VLANS: RangeInclusive<u16> = 1..=4094;
const A_VLAN: &str = "a VLAN from 1 to 4094";

/// A list type that can be built from the text of each item.
trait List: Sized {
    fn from_items(items: &[&str]) -> Result<Self, Invalid>;
}

/// Splits a list that a user typed into its items. The list may be in square brackets, as JSON
/// prints it.
fn items(text: &str) -> Result<Vec<&str>, Invalid> {
    let inner = text.trim().strip_prefix('[');
    let inner = inner.and_then(|rest| rest.strip_suffix(']'));
    let items = inner
        .unwrap_or(text)
        .split(|c: char| c == ',' || c.is_whitespace());
    let items: Vec<_> = items.filter(|item| !item.is_empty()).collect();
    match items[..] {
        // Refuse empty text. It is more likely to be a script's unset variable than a request for
        // an empty list.
        [] if inner.is_none() => Err(not(text, "a list; for an empty one, write none")),
        [only] if is_none(only) => Ok(Vec::new()),
        _ => Ok(items),
    }
}

/// Returns the numbers that `items` name. Each item is a number, a range such as `3-5`, or `all`,
/// and must lie within `limits`. `expected` describes a valid item for the error message.
fn numbers(
    items: &[&str],
    limits: RangeInclusive<u16>,
    expected: &str,
) -> Result<BTreeSet<u16>, Invalid> {
    let number = |text: &str| text.trim().parse().ok().filter(|it| limits.contains(it));
    let range = |item: &str| {
        if item.trim().eq_ignore_ascii_case("all") {
            return Some((*limits.start(), *limits.end()));
        }
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        number(first).zip(number(last)).filter(|(a, b)| a <= b)
    };
    let ranges = items
        .iter()
        .map(|item| range(item).ok_or_else(|| not(item, expected)));
    // Go through the ranges in order, and skip the numbers that are already covered. Many
    // overlapping ranges then cost no more than the numbers in the result.
    let (mut all, mut next) = (BTreeSet::new(), 0);
    for (first, last) in ranges.collect::<Result<BTreeSet<_>, _>>()? {
        all.extend(first.max(next)..=last);
        next = next.max(last + 1);
    }
    Ok(all)
}

macro_rules! read_as_list {
    ($($name:ty),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                text_or_array(deserializer, Self::from_items)
            }
        }
    )*};
}

read_as_list!(PrioritySet, VlanSet, Weights);

/// Writes `items` with commas between, or `none`.
fn write_list(out: &mut fmt::Formatter<'_>, items: impl Iterator<Item: Display>) -> fmt::Result {
    let texts: Vec<_> = items.map(|item| item.to_string()).collect();
    match texts.is_empty() {
        true => out.write_str("none"),
        false => out.write_str(&texts.join(",")),
    }
}

/// A set of the eight Ethernet priorities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PrioritySet(pub Priorities);

impl PrioritySet {
    /// Whether `items` are eight zeros and ones, one flag for each priority, as `mlnx_qos --pfc`
    /// takes them. Such a list would otherwise be misread as naming priorities 0 and 1.
    pub fn looks_like_flags(items: &[impl AsRef<str>]) -> bool {
        items.len() == 8 && items.iter().all(|it| ["0", "1"].contains(&it.as_ref()))
    }
}

impl List for PrioritySet {
    fn from_items(items: &[&str]) -> Result<Self, Invalid> {
        let numbers = numbers(items, PRIORITIES, "a priority from 0 to 7")?;
        let priority = |number: u16| Priority::new(number.try_into().ok()?);
        Ok(Self(numbers.into_iter().filter_map(priority).collect()))
    }
}

impl FromStr for PrioritySet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let items = items(text)?;
        if Self::looks_like_flags(&items) {
            let expected =
                "a list of priorities, but a flag for each. Name those to turn on, like 3,4";
            return Err(not(text, expected));
        }
        Self::from_items(&items)
    }
}

impl Display for PrioritySet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Priorities::ALL => out.write_str("all"),
            some => write_list(out, some.iter()),
        }
    }
}

impl Serialize for PrioritySet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Priority::get))
    }
}

/// A VLAN ID, from 1 to 4094.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct VlanId(u16);

impl From<VlanId> for u16 {
    fn from(id: VlanId) -> Self {
        id.0
    }
}

impl FromStr for VlanId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let id = text.trim().parse().ok().filter(|id| VLANS.contains(id));
        id.map(Self).ok_or_else(|| not(text, A_VLAN))
    }
}

impl Display for VlanId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// A set of VLAN IDs. It is serialised as an array, or as `"all"` if it holds every ID.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VlanSet(BTreeSet<u16>);

impl VlanSet {
    /// Iterates over the IDs in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u16> + '_ {
        self.0.iter().copied()
    }

    fn is_all(&self) -> bool {
        self.0.len() == VLANS.len()
    }
}

impl List for VlanSet {
    fn from_items(items: &[&str]) -> Result<Self, Invalid> {
        numbers(items, VLANS, A_VLAN).map(Self)
    }
}

impl FromStr for VlanSet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::from_items(&items(text)?)
    }
}

impl Display for VlanSet {
    /// Four or more VLANs in a row are written as a range.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_all() {
            return out.write_str("all");
        }
        let ids: Vec<_> = self.iter().collect();
        let runs = ids.chunk_by(|a, b| a + 1 == *b).flat_map(|run| match run {
            [first, _, _, .., last] => vec![format!("{first}-{last}")],
            few => few.iter().map(u16::to_string).collect(),
        });
        write_list(out, runs)
    }
}

impl Serialize for VlanSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.is_all() {
            true => serializer.collect_str(self),
            false => self.0.serialize(serializer),
        }
    }
}

/// Each priority's percentage of a link's bandwidth, starting with priority 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Weights(pub Vec<u8>);

impl List for Weights {
    fn from_items(items: &[&str]) -> Result<Self, Invalid> {
        let weight = |item: &&str| {
            let number = item.trim().trim_end_matches('%').parse().ok();
            number.ok_or_else(|| not(item, "a weight: a whole percentage, like 70"))
        };
        items.iter().map(weight).collect::<Result<_, _>>().map(Self)
    }
}

impl FromStr for Weights {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // Refuse an empty item, as in `70,,30`. A weight's position gives its priority, so skipping
        // the gap would move all later weights to the wrong priorities.
        let mut places = text.trim().trim_end_matches(',').split(',');
        if places.any(|place| place.trim().is_empty()) {
            return Err(not(
                text,
                "a list of weights; write 0 for a priority without one",
            ));
        }
        Self::from_items(&items(text)?)
    }
}

impl Display for Weights {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_list(out, self.0.iter())
    }
}
