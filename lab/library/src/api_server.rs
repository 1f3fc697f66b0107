// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starting the server behind `cnuas api`. It is a program of its own, so that the command neither
//! links nor waits for an HTTP stack and the dashboard.

use std::convert::Infallible;
use std::io::{self, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::{memfd_create, MemfdFlags};
use serde::{Deserialize, Serialize};

use crate::error::{Context, WithKind};
use crate::manifest::REBUILD;
use crate::{ErrorKind, Host, Result};

/// The variable that sets the server's token.
pub const API_TOKEN_VARIABLE: &str = "CNUAS_API_TOKEN";

/// What the server reads as JSON from its standard input. Other users could read its arguments, and
/// labs would inherit its environment, so neither may hold the token.
#[derive(Serialize, Deserialize)]
pub struct ApiSettings {
    /// The [`Host::prefix`].
    pub prefix: PathBuf,
    /// The address or the name to listen on.
    pub host: String,
    /// The TCP port, or 0 for a free one.
    pub port: u16,
    /// The token, unless the server is to make one.
    pub token: Option<String>,
    /// The lab that the printed link opens.
    pub lab: Option<String>,
    /// Whether to print the OpenAPI document, and serve nothing.
    pub print_openapi: bool,
    /// Whether to print the link as JSON.
    pub json: bool,
}

impl Host {
    /// Replaces this process with the server.
    pub fn exec_api_server(&self, settings: &ApiSettings) -> Result<Infallible> {
        let mut input = std::fs::File::from(memfd_create("settings", MemfdFlags::CLOEXEC)?);
        serde_json::to_writer(&mut input, settings).map_err(io::Error::from)?;
        input.rewind()?;
        let mut server = Command::new(self.prefix.join("lib/cnuas/cnuas-api"));
        let error = server.env_remove(API_TOKEN_VARIABLE).stdin(input).exec();
        Err(error)
            .with_kind(ErrorKind::Installation)
            .context(format_args!("cannot run the API's server ({REBUILD})"))
    }
}
