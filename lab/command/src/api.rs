// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas api`: hands over to the HTTP server.

use std::env::{self, VarError};

use anyhow::{Context, Result};
use clap::Args;
use cnuas_lab::{ApiSettings, Host, LabName, API_TOKEN_VARIABLE};

#[derive(Args)]
#[command(after_help = "CNUAS_API_TOKEN sets the token; without it, each start makes a new one.")]
pub struct ApiArguments {
    /// The address or name to listen on; other machines then reach it, without TLS
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The TCP port; 0 takes a free one
    #[arg(long, default_value_t = 8470)]
    port: u16,
    /// Print the OpenAPI document, and serve nothing
    #[arg(long)]
    openapi: bool,
}

pub fn run(host: &Host, lab: Option<&LabName>, arguments: ApiArguments, json: bool) -> Result<()> {
    let token = match env::var(API_TOKEN_VARIABLE) {
        Err(VarError::NotPresent) => None,
        token => Some(token.context(API_TOKEN_VARIABLE)?),
    };
    match host.exec_api_server(&ApiSettings {
        prefix: host.prefix.clone(),
        host: arguments.host,
        port: arguments.port,
        token,
        lab: lab.map(LabName::to_string),
        print_openapi: arguments.openapi,
        json,
    })? {}
}
