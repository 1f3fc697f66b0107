// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Names with ranges in them, as Slurm writes them: `leaf[1-4]`, `host[1,3,5-7]:0`.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use anyhow::{ensure, Context, Error, Result};
use cnuas_switch_settings::Text;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The most names that one text, or one list of them, may stand for.
const MAX_NAMES: usize = 4096;

/// The values that one text stands for, in order. There is at least one.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranged<T>(pub Vec<T>);

impl<T: FromStr<Err = Error>> FromStr for Ranged<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let names = expand(text.trim())?;
        names
            .iter()
            .map(|name| name.parse())
            .collect::<Result<_>>()
            .map(Self)
    }
}

fn expand(text: &str) -> Result<Vec<String>> {
    ensure!(
        !text.contains('[') || text.len() <= 256,
        "a name with ranges has at most 256 bytes"
    );
    let (mut names, mut rest) = (vec![String::new()], text);
    while let Some((before, after)) = rest.split_once('[') {
        let parts = after
            .split_once(']')
            .and_then(|(ranges, after)| Some((numbers(ranges)?, after)));
        let (numbers, after) = parts
            .with_context(|| format!("{text:?} has no rising range like [1-8] or [1,3,5-7]"))?;
        ensure!(
            names.len() * numbers.len() <= MAX_NAMES,
            "{text:?} stands for more than {MAX_NAMES} names"
        );
        let with_numbers =
            |name: &String| Vec::from_iter(numbers.iter().map(|it| format!("{name}{before}{it}")));
        (names, rest) = (names.iter().flat_map(with_numbers).collect(), after);
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// Reads `1-3,7`. A range's first number says how many digits to pad to, as in `01-16`.
fn numbers(ranges: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, first, last) = (
            first.trim().len(),
            first.trim().parse::<u32>().ok()?,
            last.trim().parse().ok()?,
        );
        (first <= last).then_some(())?;
        let room = (MAX_NAMES + 1).saturating_sub(numbers.len());
        numbers.extend(
            (first..=last)
                .take(room)
                .map(|number| format!("{number:0width$}")),
        );
    }
    Some(numbers)
}

/// The value of a key that takes one such text, or an array of them.
#[derive(Clone, Debug, PartialEq)]
pub struct RangedList<T>(pub Vec<T>);

impl<'de, T: FromStr<Err = Error>> Deserialize<'de> for RangedList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<T: FromStr<Err = Error>> ListVisitor<T> {
    fn read<E: de::Error>(text: impl Display) -> Result<RangedList<T>, E> {
        let Ranged(values) = text.to_string().parse().map_err(E::custom)?;
        Ok(RangedList(values))
    }
}

impl<'de, T: FromStr<Err = Error>> Visitor<'de> for ListVisitor<T> {
    type Value = RangedList<T>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a name like \"host[1-8]\", or a list of names")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Self::read(text)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        Self::read(number)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut all = Vec::new();
        while let Some(Text(Ranged(values))) = items.next_element()? {
            all.extend::<Vec<T>>(values);
            if all.len() > MAX_NAMES {
                return Err(de::Error::custom(format!(
                    "a list has at most {MAX_NAMES} names"
                )));
            }
        }
        Ok(RangedList(all))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_stand_for_their_numbers() {
        for (text, names) in [
            ("plain", "plain"),
            ("h[1-3, 7]:0", "h1:0 h2:0 h3:0 h7:0"),
            ("h[08-10]", "h08 h09 h10"),
            ("p[1-2]-e[1-2]", "p1-e1 p1-e2 p2-e1 p2-e2"),
        ] {
            assert_eq!(expand(text).unwrap().join(" "), names);
        }
    }

    #[test]
    fn a_wrong_or_huge_range_is_refused() {
        for text in [
            "h[",
            "h[]",
            "h[3-1]",
            "h[a-c]",
            "h[1-4097]",
            "h[0-4294967295]",
            "h[1-64][1-65]",
        ] {
            assert!(expand(text).is_err(), "{text}");
        }
    }

    #[test]
    fn random_ranges_give_as_many_distinct_names_as_they_should() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let [(a, rows), (b, columns)] =
                [(); 2].map(|()| (random.usize(..200), random.usize(1..20)));
            let names = expand(&format!(
                "r[{a}-{}]c[{b}-{}]",
                a + rows - 1,
                b + columns - 1
            ))
            .unwrap();
            assert_eq!(
                std::collections::BTreeSet::from_iter(names).len(),
                rows * columns
            );
        }
    }
}
