// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ways in which a request can describe a lab.

use std::path::{Path, PathBuf};

use cnuas_lab::{Options, Plan};
use cnuas_lab_file::lab_file;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{ApiError, Result};
use crate::examples;
use crate::server::Server;

/// A lab file. Give one of these fields.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = serde_json::json!({ "example": "incast" }))]
pub struct LabSource {
    /// The name of an example.
    pub example: Option<String>,
    /// The path of a file on the server's machine.
    pub file: Option<PathBuf>,
    /// The file's text. Its relative paths start at the server's working folder.
    pub text: Option<String>,
}

impl LabSource {
    /// Fails unless there is a lab file.
    pub fn required(self) -> Result<Self> {
        match self {
            Self {
                example: None,
                file: None,
                text: None,
            } => Err(ApiError::invalid(
                "give one of `example`, `file` and `text`",
            )),
            source => Ok(source),
        }
    }

    /// The path of the example or the file. Fails if the lab file is given twice.
    pub fn path(&self, server: &Server) -> Result<Option<PathBuf>> {
        match (&self.example, &self.file, &self.text) {
            (Some(name), None, None) => examples::path(&server.examples_folder(), name).map(Some),
            (None, Some(file), None) if file.exists() && !file.is_file() => {
                // Opening a pipe or a terminal could keep the thread for ever.
                Err(ApiError::invalid(format_args!(
                    "{} is not a plain file",
                    file.display()
                )))
            }
            (None, file, None) => Ok(file.clone()),
            (None, None, Some(_)) => Ok(None),
            _ => Err(ApiError::invalid(
                "give only one of `example`, `file` and `text`",
            )),
        }
    }

    /// Plans the lab. Without a lab file, that is the lab of `options` alone.
    pub fn plan(&self, server: &Server, options: Options) -> Result<Plan> {
        let file = self.path(server)?;
        if options.nodes.is_some() && (file.is_some() || self.text.is_some()) {
            return Err(ApiError::invalid(
                "a lab file names its guests, so it takes no `nodes`",
            ));
        }
        match &self.text {
            Some(text) => {
                lab_file::plan_text(text, Path::new(""), &options).map_err(ApiError::invalid)
            }
            None => Ok(cnuas_lab::plan(&Options { file, ..options })?),
        }
    }
}
