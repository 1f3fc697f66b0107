// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The arguments that describe a command, for `vm exec` and `lab run`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::Args;
use cnuas_guest_init::job::split_assignment;
use cnuas_lab::{Job, JobEnvironment};

#[derive(Args)]
pub struct JobArguments {
    /// Set a variable for the command; NAME alone passes your own value, if you have one
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(named))]
    env: Vec<OsString>,
    /// The command's working folder in the guest
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

impl JobArguments {
    pub fn job(&self) -> cnuas_lab::Result<Job> {
        let environment = JobEnvironment {
            variables: self.variables(),
            folder: self.workdir.clone().unwrap_or_default(),
        };
        cnuas_lab::command_job_in(environment, &self.command)
    }

    /// The names and values, in the order given.
    fn variables(&self) -> Vec<(OsString, OsString)> {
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
