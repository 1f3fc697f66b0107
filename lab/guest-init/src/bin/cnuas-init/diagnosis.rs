// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds out why a program in this guest would see no RDMA device or no GPU, for
//! `cnuas system health`.
//!
//! It starts in the folder and the environment that the user's commands get. It checks the kernel's
//! side first, and then tries each libibverbs that those commands, or running processes, may use.

mod driver;
mod linking;
mod processes;
mod search;
mod trial;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use cnuas_guest_init::diagnosis::{Cause, Finding, MAX_FINDINGS};

use self::processes::LibraryUser;
use self::trial::Trial;
use crate::read_settings;

/// No further library or program is examined after this time.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The loader of programs that are built for musl.
const MUSL_LOADER: &str = "/lib/ld-musl-x86_64.so.1";

/// `init diagnose`, which prints a report.
pub fn command(arguments: &[OsString]) -> Result<ExitCode> {
    ensure!(arguments.is_empty(), "usage: init diagnose");
    let settings = read_settings()?;
    let findings = match driver::devices(&settings) {
        Ok(devices) => {
            let mut findings = driver::gpu_faults(&settings);
            findings.extend(driver::node_faults(&devices));
            if findings.iter().all(|it| it.cause != Cause::NoDeviceNode) {
                findings.extend(user_space_faults(devices.len()));
            }
            findings
        }
        Err(finding) => vec![finding],
    };
    for finding in findings.iter().take(MAX_FINDINGS) {
        writeln!(io::stdout(), "{finding}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn user_space_faults(adapters: usize) -> Vec<Finding> {
    let start = Instant::now();
    let has_time = || start.elapsed() < TIME_LIMIT;
    let users = LibraryUser::all();
    let mut libraries = search::libraries(has_time);
    for library in users.iter().flat_map(LibraryUser::libraries) {
        if !libraries.contains(library) {
            libraries.push(library.clone());
        }
    }

    let mut findings = Vec::new();
    if libraries.is_empty() && has_time() {
        findings.push(if Path::new(MUSL_LOADER).exists() {
            Finding::new(Cause::Musl, MUSL_LOADER)
        } else {
            Finding::new(Cause::NoLibibverbs, "")
        });
    }
    for library in libraries.iter().take_while(|_| has_time()) {
        if let Some(fault) = Trial::new(library).fault(adapters) {
            findings.push(fault);
            continue;
        }
        if search::is_bundled(library) {
            findings.push(Finding::new(Cause::BundledLibrary, library.display()));
        }
        // The library works in our environment. A process may have started it in a poorer one.
        let deprived = users.iter().find(|it| it.lacks_provider_for(library));
        if let Some(user) = deprived
            && Trial::new(library)
                .without_variable()
                .fault(adapters)
                .is_some()
        {
            findings.push(Finding::new(Cause::VariableCleared, user));
        }
    }
    findings.extend(users.iter().filter_map(LibraryUser::fault));
    findings.extend(linking::static_programs(has_time));
    if !has_time() {
        let limit = format_args!("{} s", TIME_LIMIT.as_secs());
        findings.push(Finding::new(Cause::SearchCutShort, limit));
    }
    findings
}
