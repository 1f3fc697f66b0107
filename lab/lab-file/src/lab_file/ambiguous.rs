// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Values that the command line refuses as ambiguous, but that format 1 accepts.
//!
//! For example, format 1 reads `"100MBps"` as 100 Mbit/s. A file must keep its meaning, so such a
//! value gets a warning and no error.

use std::collections::BTreeMap;

use cnuas_switch_settings::{PrioritySet, Rate, Text};
use serde::Deserialize;
use toml::Spanned;

use super::Diagnostic;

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

/// Returns `text` with each ambiguous value spelled as format 1 reads it, and a warning for each.
///
/// The rest of the text keeps its offsets, so that later errors name the right line. Text that does
/// not parse is returned unchanged, and the caller reports the error.
pub fn respell(text: &str) -> (String, Vec<Diagnostic>) {
    let (mut respelled, mut warnings) = (text.to_owned(), Vec::new());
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
            warnings.push(Diagnostic::at(value, cause));
            let padding = " ".repeat(span.len().saturating_sub(lower.len() + 2));
            respelled.replace_range(span, &format!("'{lower}'{padding}"));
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
            warnings.push(Diagnostic::at(value, cause));
        }
    }
    (respelled, warnings)
}
