// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `lab graph`: a drawing of a lab's topology.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use cnuas_lab::{LabName, Options};
use cnuas_lab_file::graph::{DrawingFormat, Graph};

use crate::listing;

#[derive(Args)]
pub struct GraphArguments {
    /// The lab file [default: the running lab's]
    file: Option<PathBuf>,
    /// The language of the drawing [default: by the ending of --output, or else svg]
    #[arg(long, ignore_case = true)]
    format: Option<DrawingFormat>,
    /// The file to write, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl GraphArguments {
    fn format(&self) -> Result<DrawingFormat> {
        let ending = self.output.as_ref().and_then(|it| it.extension());
        match (self.format, ending.map(|it| it.to_string_lossy())) {
            (None, Some(ending)) => {
                DrawingFormat::from_str(&ending, true)
                    .ok()
                    .with_context(|| {
                        format!(
                        "cannot draw a .{ending} file; use .svg, .dot or .mmd, or give --format"
                    )
                    })
            }
            (format, _) => Ok(format.unwrap_or_default()),
        }
    }
}

pub fn run(lab: &LabName, arguments: &GraphArguments, json: bool) -> Result<()> {
    let plan = match arguments.file.clone() {
        Some(file) => cnuas_lab::plan(&Options {
            file: Some(file),
            ..Options::default()
        })?,
        None => crate::host()?.lab(lab)?.plan()?,
    };
    let graph = Graph::of(&plan);
    let text = match json && arguments.format.is_none() {
        true => serde_json::to_string_pretty(&graph)?,
        false => graph.draw(arguments.format()?),
    };
    match &arguments.output {
        Some(path) => Ok(fs_err::write(path, text + "\n")?),
        None => listing::line(text),
    }
}
