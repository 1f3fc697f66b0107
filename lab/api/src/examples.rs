// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The lab files of `examples/`, which are built in so that every installation has them.

use std::io;
use std::path::{Path, PathBuf};

use cnuas_lab::Options;
use cnuas_lab_file::graph::Graph;
use cnuas_lab_file::lab_file;
use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{ApiError, Result};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../examples/", $name)))),*]
    };
}

/// The names and the texts, in the order in which they are offered.
const FILES: &[(&str, &str)] = files![
    "incast.toml",
    "leaf-spine.toml",
    "two-racks-ib.toml",
    "two-racks.toml",
    "two-rails.toml",
    "crowd.toml",
    "failing-spine.toml",
    "ecmp.toml",
    "dcqcn.toml",
    "deadlock.toml",
    "flow-sizes.txt",
];

/// A lab file that comes with Cnuas.
#[derive(Serialize, JsonSchema)]
pub struct Example {
    name: &'static str,
    /// The first paragraph of its comment.
    summary: String,
    /// Whether it has workloads, which a simulation needs.
    has_workloads: bool,
    graph: Graph,
    /// The whole file.
    text: &'static str,
}

/// The examples' names and texts.
fn lab_files() -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES
        .iter()
        .filter_map(|&(file, text)| Some((file.strip_suffix(".toml")?, text)))
}

pub fn write_to(folder: &Path) -> io::Result<()> {
    fs_err::create_dir(folder)?;
    FILES
        .iter()
        .try_for_each(|(name, text)| fs_err::write(folder.join(name), text))
}

/// The path of an example in the `folder` of [`write_to`].
pub fn path(folder: &Path, name: &str) -> Result<PathBuf> {
    let name = name.trim().trim_end_matches(".toml").to_ascii_lowercase();
    let names = Vec::from_iter(lab_files().map(|it| it.0));
    match names.contains(&name.as_str()) {
        true => Ok(folder.join(name + ".toml")),
        false => Err(ApiError::invalid(format_args!(
            "there is no example {name:?}, only {}",
            names.join(", ")
        ))),
    }
}

pub fn all(folder: &Path) -> Result<Vec<Example>> {
    let describe = |(name, text)| {
        let plan =
            lab_file::parse(text, folder, &Options::default()).map_err(ApiError::internal)?;
        Ok(Example {
            name,
            summary: summary(text),
            has_workloads: !plan.scenario.workloads.is_empty(),
            graph: Graph::of(&plan),
            text,
        })
    };
    lab_files().map(describe).collect()
}

fn summary(text: &str) -> String {
    let after_licence = text.lines().skip(2);
    Vec::from_iter(after_licence.map_while(|line| line.strip_prefix("# "))).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_built_in_and_says_what_it_is() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
        let files = folder
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().file_name().into_string().unwrap());
        let on_disk = files.filter(|it| it.ends_with(".toml")).count();
        let examples = all(&folder).unwrap();
        assert_eq!(examples.len(), on_disk);
        for Example { summary, .. } in examples {
            assert!(
                summary.ends_with('.') && !summary.contains('`'),
                "{summary}"
            );
        }
    }
}
