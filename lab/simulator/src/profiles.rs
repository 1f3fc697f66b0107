// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The timing profiles that come with Cnuas, and profiles as files.

use std::path::Path;

use anyhow::{Context, Result};
use cnuas_lab_file::lab_file;
use cnuas_scenario::Profile;
use cnuas_switch_settings::is_none;

/// Each of these is what `cnuas sim calibrate` makes of the measurements beside it.
const BUILT_IN: [(&str, &str); 2] = [
    ("mlx4-qdr", include_str!("../profiles/mlx4-qdr.toml")),
    ("connectx-4", include_str!("../profiles/connectx-4.toml")),
];

/// The built-in profile of this `name`, or the file of this name in `folder`.
pub fn find(name: Option<&str>, folder: &Path) -> Result<Profile> {
    let Some(name) = name.map(str::trim).filter(|name| !is_none(name)) else {
        return Ok(Profile::default());
    };
    let text = match BUILT_IN
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
    {
        Some(&(_, text)) => text.into(),
        None => lab_file::read(&folder.join(name)).with_context(|| {
            format!(
                "the profile {name} is not one of {}, nor a file",
                BUILT_IN.map(|(known, _)| known).join(", ")
            )
        })?,
    };
    let read = || {
        let profile: Profile = toml::from_str(&text)?;
        profile.check()?;
        anyhow::Ok(profile)
    };
    read().with_context(|| format!("in the profile {name}"))
}

/// The text of a profile's file, below the lines of `comment`.
pub fn to_text(profile: &Profile, comment: &str) -> String {
    let Profile {
        source,
        inline_bytes,
        latency,
        occupancy,
    } = profile;
    let comment = String::from_iter(comment.lines().map(|line| format!("# {line}\n")));
    format!(
        "{comment}\nsource = {}\ninline_bytes = {inline_bytes}\n\n\
         [latency]\nrequest_ns = {:?}\nfetch_ns = {:?}\nbyte_ns = {:?}\nswitch_ns = {:?}\n\n\
         [occupancy]\nrequest_ns = {:?}\npacket_ns = {:?}\nbyte_ns = {:?}\n",
        toml_edit::Value::from(source),
        latency.request_ns,
        latency.fetch_ns,
        latency.byte_ns,
        latency.switch_ns,
        occupancy.request_ns,
        occupancy.packet_ns,
        occupancy.byte_ns,
    )
}
