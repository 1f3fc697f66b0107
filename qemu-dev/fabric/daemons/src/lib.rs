// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The two daemons: [`switchd`], which runs switches and their built-in adapters, and [`vnic`],
//! which runs one adapter. They add sockets and a clock to `cnuas-engine`.
//!
//! By default each daemon is one thread that sleeps in epoll. Guests spin on their completion
//! queues, so on a small host each further thread on a packet's path would wait for a time slice.
//! With one thread, a doorbell costs one wake-up and one read. The frames that it causes cross the
//! switch and land in the other guest before the thread sleeps again.

mod adapter_node;
mod adapter_reports;
mod debugging;
mod event_loop;
mod keeper;
mod link;
mod listener;
mod management;
mod poller;
mod run_dir;
mod spare_core;
pub mod switchd;
mod vm;
pub mod vnic;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Result;
use clap::Parser;
use log::LevelFilter;
use rustix::process::{getrlimit, setrlimit, Resource};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs `daemon` as the program `name`.
fn run_as<Options: Parser>(name: &str, daemon: impl FnOnce(&Options) -> Result<()>) -> ExitCode {
    keeper::take_over();
    let options = Options::parse();
    env_logger::Builder::new()
        .filter_level(LevelFilter::Info)
        .format(|out, record| {
            let time = humantime::format_rfc3339_millis(SystemTime::now());
            writeln!(out, "{time} {} {}", record.level(), record.args())
        })
        .init();

    // Each guest passes a file descriptor for every memory map and interrupt vector.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    if let Err(errno) = setrlimit(Resource::Nofile, files) {
        log::warn!("cannot raise the limit on open files: {errno}");
    }

    match daemon(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // `eprintln!` would panic if the log's disk is full.
            let _ = writeln!(io::stderr(), "{name}: {error:#}");
            ExitCode::FAILURE
        }
    }
}
