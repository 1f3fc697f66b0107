// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuasrun`: starts the ranks of a program that uses CnuasCCL, here and through `ssh`.

use std::env;
use std::io::{self, Write};
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use clap::{CommandFactory, Parser};

/// How long the other ranks have to notice by themselves that one has failed.
const GRACE: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The status for a rank that a signal has ended, and for a failure of this program's own.
const FAILURE: u8 = 1;

/// Starts a program once for each rank, in the present folder, and waits for all of them.
///
/// Each gets CNUASCCL_RANK, CNUASCCL_RANKS, CNUASCCL_LOCAL_RANK (its number on its host, and so its
/// GPU) and CNUASCCL_COMM_ID, and all variables here that start with CNUASCCL_ or CNUASGPU_. The
/// exit status is that of the first rank to fail.
#[derive(Parser)]
#[command(name = "cnuasrun", version)]
struct Options {
    /// The ranks' hosts, in order, like vm-a,vm-b; vm-a:2 is two ranks there
    #[arg(short = 'H', long, alias = "hosts", required = true, value_delimiter = ',', value_parser = host)]
    host: Vec<(String, u8)>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

fn host(text: &str) -> Result<(String, u8)> {
    let (name, count) = text.trim().split_once(':').unwrap_or((text.trim(), "1"));
    let is_plain = name
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it));
    ensure!(
        is_plain && name.starts_with(char::is_alphanumeric),
        "{name:?} is not a host's name"
    );
    let count = count.parse().ok().filter(|it| (1..=64).contains(it));
    Ok((name.into(), count.context("a host has from 1 to 64 ranks")?))
}

/// The host of each rank, with the variables that tell the rank apart.
fn ranks(hosts: &[(String, u8)]) -> Vec<(&str, Vec<String>)> {
    let hosts = hosts
        .iter()
        .flat_map(|(name, count)| vec![name.as_str(); usize::from(*count)]);
    let hosts = Vec::from_iter(hosts);
    let describe = |(rank, &host): (usize, _)| {
        let local = hosts.iter().take(rank).filter(|&&it| it == host).count();
        let numbers = [
            ("RANK", rank),
            ("RANKS", hosts.len()),
            ("LOCAL_RANK", local),
        ];
        (
            host,
            numbers
                .map(|(name, value)| format!("CNUASCCL_{name}={value}"))
                .into(),
        )
    };
    hosts.iter().enumerate().map(describe).collect()
}

/// `words` are the arguments of `env`.
fn start(host: &str, words: &[String]) -> Result<Child> {
    let is_here = host.as_bytes() == rustix::system::uname().nodename().to_bytes();
    let mut command = Command::new(if is_here { "env" } else { "ssh" });
    if is_here {
        command.args(words);
    } else {
        let folder = env::current_dir()?;
        let folder = shlex::try_quote(
            folder
                .to_str()
                .context("the present folder's name is not UTF-8")?,
        )?;
        let words = shlex::try_join(words.iter().map(String::as_str))?;
        command.args([host, &format!("cd {folder} && exec env {words}")]);
    }
    let child = command.stdin(Stdio::null()).spawn();
    child.with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// Adds the ranks' processes to `running`, and takes them out as they end.
fn run(options: &Options, running: &mut Vec<Child>) -> Result<u8> {
    let ranks = ranks(&options.host);
    // The port lies below those that Linux picks by itself.
    let root = ranks.first().map_or("", |it| it.0);
    let mut shared = vec![format!(
        "CNUASCCL_COMM_ID={root}:{}",
        fastrand::u16(20_000..32_000)
    )];
    let variables =
        env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    shared
        .extend(variables.filter(|it| it.starts_with("CNUASCCL_") || it.starts_with("CNUASGPU_")));
    for (host, own) in &ranks {
        running.push(start(host, &[&shared[..], own, &options.command].concat())?);
    }
    let mut failure: Option<(u8, Instant)> = None;
    while !running.is_empty() && failure.is_none_or(|(_, time)| time.elapsed() < GRACE) {
        thread::sleep(POLL_INTERVAL);
        running.retain_mut(|child| {
            let status = child.try_wait().ok().flatten();
            if let Some(status) = status.filter(|it| !it.success()) {
                let code = status.code().and_then(|it| it.try_into().ok());
                failure.get_or_insert((code.unwrap_or(FAILURE), Instant::now()));
            }
            status.is_none()
        });
    }
    Ok(failure.map_or(0, |it| it.0))
}

/// The command line, for the manual page and the shells' completions.
pub fn command() -> clap::Command {
    Options::command()
}

/// Runs the program.
pub fn main() -> ExitCode {
    let mut running = Vec::new();
    let outcome = run(&Options::parse(), &mut running);
    running.iter_mut().for_each(|child| drop(child.kill()));
    ExitCode::from(outcome.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "cnuasrun: {error:#}");
        FAILURE
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rank_gets_the_next_gpu_of_its_host() {
        let options = Options::parse_from(["cnuasrun", "-H", "a:2, b,a", "./train", "-H"]);
        assert_eq!(options.command, ["./train", "-H"]);
        let ranks = ranks(&options.host)
            .into_iter()
            .map(|(host, it)| format!("{host} {}", it.join(" ")));
        let expected =
            [("a", 0, 0), ("a", 1, 1), ("b", 2, 0), ("a", 3, 2)].map(|(host, rank, local)| {
                format!("{host} CNUASCCL_RANK={rank} CNUASCCL_RANKS=4 CNUASCCL_LOCAL_RANK={local}")
            });
        assert_eq!(Vec::from_iter(ranks), expected);
        for bad in ["", "-oProxyCommand=x", "a b", "a:0", "a:many", "$(a)"] {
            assert!(host(bad).is_err(), "{bad}");
        }
    }
}
