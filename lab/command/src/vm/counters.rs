// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `vm counters`.

use anyhow::Result;
use cnuas_lab::{Lab, Name};

use crate::listing::{self, word};

/// Prints the counters of the adapters of `guest`, or of all guests. The table leaves out those
/// that are zero.
pub fn print(lab: &Lab, guest: Option<&Name>, json: bool) -> Result<()> {
    let adapters = match guest {
        Some(name) => lab.guest(name)?.counters()?,
        None => lab.counters()?,
    };
    if json {
        return listing::line(serde_json::to_string_pretty(&adapters)?);
    }
    let rows = adapters.iter().flat_map(|it| {
        let counters = it.counters.iter().filter(|&(_, &count)| count > 0);
        counters.map(|(name, count)| [word(&it.guest), word(&it.device), word(name), word(count)])
    });
    let headings = ["GUEST", "DEVICE", "COUNTER", "VALUE"];
    listing::print(false, &Vec::from_iter(rows), headings, Clone::clone)
}
