// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Values that the command line refuses as ambiguous, and that format 1 gives a meaning.
//!
//! Such a file must open with that meaning, so its user gets a warning that names the value.

use std::collections::BTreeMap;

use cnuas_switch_settings::{PrioritySet, Rate, Text};
use serde::Deserialize;
use toml::Spanned;

use super::Mistake;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rates {
    port: BTreeMap<String, PortRate>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PortRate {
    shaping: Shaping,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Shaping {
    rate: Option<Spanned<Text<String>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PfcLists {
    port: BTreeMap<String, PortPfc>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PortPfc {
    pfc: Option<Spanned<Pfc>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Pfc {
    Array(Vec<u8>),
    Other(serde::de::IgnoredAny),
}

/// Returns `text` with each ambiguous value spelled as format 1 reads it, and a doubt about each.
///
/// Every byte keeps its offset. A file that cannot be read is left for the real reader to refuse.
pub fn settle(text: &str) -> (String, Vec<Mistake>) {
    let (mut settled, mut doubts) = (text.to_owned(), Vec::new());
    let Rates { port } = toml::from_str(text).unwrap_or_default();
    for value in port.values().filter_map(|it| it.shaping.rate.as_ref()) {
        // Case does not matter in format 1's values, so "100MBps" is "100mbps".
        let (written, span) = (&value.get_ref().0, value.span());
        let lower = written.trim().to_lowercase();
        let is_ambiguous = lower.ends_with("bps") && written.parse::<Rate>().is_err();
        if let (true, Ok(rate)) = (is_ambiguous, lower.parse::<Rate>()) {
            let cause = format!(
                "{written:?} is read as {rate}, although B stands for bytes; write the rate in bits"
            );
            doubts.push(Mistake::at(value, cause));
            let padding = " ".repeat(span.len().saturating_sub(lower.len() + 2));
            settled.replace_range(span, &format!("'{lower}'{padding}"));
        }
    }
    let PfcLists { port } = toml::from_str(text).unwrap_or_default();
    for value in port.values().filter_map(|it| it.pfc.as_ref()) {
        let Pfc::Array(numbers) = value.get_ref() else {
            continue;
        };
        if PrioritySet::looks_like_flags(&Vec::from_iter(numbers.iter().map(u8::to_string))) {
            let cause =
                "this names priorities 0 and 1, and is no flag for each; write it like [3, 4]";
            doubts.push(Mistake::at(value, cause));
        }
    }
    (settled, doubts)
}
