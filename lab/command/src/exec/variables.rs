// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The option `--env`.

use std::env;
use std::ffi::OsString;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::Args;
use cnuas_guest_init::job::split_assignment;

#[derive(Args)]
pub struct VariableOptions {
    /// Set a variable for the command; NAME alone passes your own value, if you have one
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(named))]
    env: Vec<OsString>,
}

impl VariableOptions {
    /// The names and values, in the order given.
    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        let own = |name: &OsString| Some((name.clone(), env::var_os(name)?));
        let variable = |text: &OsString| split_assignment(text).or_else(|| own(text));
        self.env.iter().filter_map(variable).collect()
    }
}

fn named(text: OsString) -> Result<OsString, &'static str> {
    match text.as_encoded_bytes() {
        [] | [b'=', ..] => Err("the variable has no name"),
        _ => Ok(text),
    }
}
