// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `system health`: what runs, what is wrong and what to do about it.

use std::fmt::Display;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::accel::{self, Accel};
use crate::files::read_log;
use crate::guest::{self, Guest};
use crate::lab::{self, Lab};
use crate::listing::{self, word};
use crate::manifest::{Manifest, REBUILD};
use crate::names::LabName;
use crate::qemu_support;
use crate::shortage::Shortage;

/// How the kernel opens its reports of trouble.
const KERNEL_FAULTS: [&str; 6] = [
    "Kernel panic",
    "Oops",
    "BUG:",
    "WARNING:",
    "rust_kernel: panicked",
    "blocked for more than",
];

/// What `cnuas_net` logs when it gives its adapter up. A reset may have revived the adapter since.
const ADAPTER_DIED: &str = "the device is dead";

#[derive(Serialize)]
struct Check {
    subject: String,
    ok: bool,
    finding: String,
    remedy: Option<String>,
}

impl Check {
    fn good(subject: impl Display, finding: impl Display) -> Self {
        Self {
            subject: subject.to_string(),
            ok: true,
            finding: finding.to_string(),
            remedy: None,
        }
    }

    fn bad(subject: impl Display, finding: impl Display, remedy: impl Display) -> Self {
        Self {
            ok: false,
            remedy: Some(remedy.to_string()),
            ..Self::good(subject, finding)
        }
    }
}

/// Checks the installation, and the lab `only` or else all labs.
pub fn report(only: Option<&LabName>, json: bool) -> Result<ExitCode> {
    let mut checks = vec![installation(), acceleration()];
    let labs = Lab::chosen(only)?;
    if let Some(name) = only.filter(|_| labs.is_empty()) {
        checks.push(Check::good(format!("lab {name}"), "not started"));
    }
    for lab in &labs {
        checks.extend(fabric(lab));
        checks.extend(lab.guests().iter().map(guest));
        let subject = format!("lab {}", lab.name());
        checks.extend(Shortage::of(lab).map(|it| Check::bad(subject, &it, it.remedy())));
    }

    listing::print(json, &checks, ["SUBJECT", "STATE", "FINDING"], |check| {
        let (state, finding) = match &check.remedy {
            None => ("ok", check.finding.clone()),
            Some(remedy) => ("FAULT", format!("{}; {remedy}", check.finding)),
        };
        [check.subject.clone(), state.into(), finding]
    })?;
    let healthy = checks.iter().all(|check| check.ok);
    Ok(ExitCode::from(u8::from(!healthy)))
}

fn installation() -> Check {
    let subject = "installation";
    let manifest = Manifest::load().and_then(|manifest| manifest.check().map(|()| manifest));
    let manifest = match manifest {
        Ok(manifest) => manifest,
        // The outermost layer of these errors only gives the remedy.
        Err(error) => return Check::bad(subject, error.chain().nth(1).unwrap_or(&*error), REBUILD),
    };
    match (
        qemu_support::check(&manifest.qemu),
        manifest.missing_driver(),
    ) {
        (Err(lack), _) => Check::bad(subject, format!("{lack:#}"), qemu_support::REMEDY),
        (_, Some(file)) => Check::bad(subject, format!("the guests' {file} is missing"), REBUILD),
        (Ok(()), None) => Check::good(subject, "all parts are there"),
    }
}

fn acceleration() -> Check {
    let finding = match accel::known() {
        Some(Accel::Kvm) => "KVM works",
        Some(Accel::Tcg) => "KVM is not usable here, so guests run under software emulation",
        None => "the next lab will try KVM",
    };
    Check::good("acceleration", finding)
}

fn fabric(lab: &Lab) -> Vec<Check> {
    let subject = format!("lab {}", lab.name());
    match (
        lab.state(),
        lab.dead_switch(),
        lab.switch_names().as_slice(),
    ) {
        (lab::State::Starting, ..) => vec![Check::good(subject, "starting")],
        (lab::State::Stale, None, _) => {
            let clear = format!("clear it with {}", lab.down_command());
            vec![Check::bad(
                subject,
                "stale: the command that ran it was killed",
                clear,
            )]
        }
        (.., [] | [_]) => switch(lab, 0, &subject),
        (.., names) => {
            let switches = names.iter().enumerate();
            let check = |(index, name)| switch(lab, index, &format!("{subject}, {name}"));
            switches.flat_map(check).collect()
        }
    }
}

fn switch(lab: &Lab, index: usize, subject: &str) -> Vec<Check> {
    let process = lab.switch_process(index);
    let clear = format!("clear it with {}", lab.down_command());
    let Some(running) = process.running() else {
        let remedy = format!("read {}, then {clear}", process.log().display());
        let cause = cause_of_death(&read_log(&process.log()));
        let finding = format!("stale: its switch died ({cause})");
        return vec![Check::bad(subject, finding, remedy)];
    };
    match lab.switch(index).status() {
        Ok(status) => {
            let finding = format!("the switch has run for {} s", status.uptime_seconds);
            let problems = status.problems.into_iter().map(|problem| {
                let subject = format!("{subject}, port {}", problem.port);
                Check::bad(subject, problem.message, problem.remedy)
            });
            let running = [Check::good(subject, finding)];
            running.into_iter().chain(problems).collect()
        }
        Err(error) => {
            let pid = running.pid();
            let remedy = format!("continue process {pid} if it is stopped, or {clear}");
            vec![Check::bad(subject, error, remedy)]
        }
    }
}

/// How a daemon ended, as the end of its log tells.
fn cause_of_death(log: &str) -> String {
    let mut last_first = log.lines().rev();
    let last_words = last_first.find_map(|line| match line.strip_prefix("cnuas-vswitchd: ") {
        Some(error) => Some(format!("it failed: {error}")),
        None if line.ends_with("stopping on a signal") => Some("a signal told it to stop".into()),
        None if line.contains("panicked at") => Some("it crashed".into()),
        None => None,
    });
    last_words.unwrap_or_else(|| "it was killed, by someone or for lack of memory".into())
}

fn guest(guest: &Guest) -> Check {
    let (name, vm) = (guest.lab.name(), guest.name());
    let subject = format!("lab {name}, {vm}");
    let read_console = format!("read `cnuas vm console {vm} --lab {name}`");
    let console = read_log(&guest.console());
    let switch = guest.lab.switch_process(guest.plan.seat.switch);
    let file_server = guest.file_server();
    match (guest.state(), kernel_fault(&console)) {
        (guest::State::Dead, _) => {
            let (log, up) = (guest.qemu().log(), guest.up_command());
            let remedy = format!("{read_console} and {}, then run {up}", log.display());
            Check::bad(subject, "dead", remedy)
        }
        (guest::State::Booting | guest::State::Up, Some(line)) => {
            Check::bad(subject, format!("its kernel said \"{line}\""), read_console)
        }
        (guest::State::Up, None) if switch.running().is_none() => {
            let remedy = "copy out what you need before you clear the lab";
            Check::bad(subject, "up, but its adapter died with the switch", remedy)
        }
        (guest::State::Up, None) if file_server.exists() && file_server.running().is_none() => {
            let (log, up) = (file_server.log(), guest.up_command());
            let remedy = format!(
                "read {}, then take the guest down and run {up}",
                log.display()
            );
            Check::bad(
                subject,
                "up, but the virtiofsd behind its /share died",
                remedy,
            )
        }
        (guest::State::Up, None) if console.contains(ADAPTER_DIED) => match adapter_fault(guest) {
            Some((finding, remedy)) => Check::bad(subject, format!("up, but {finding}"), remedy),
            None => Check::good(subject, word(guest::State::Up)),
        },
        (state, _) => Check::good(subject, word(state)),
    }
}

/// What the switch knows to be wrong with a running guest's adapter, and the remedy. A switch that
/// does not answer has its own check.
fn adapter_fault(guest: &Guest) -> Option<(String, String)> {
    let seat = guest.plan.seat;
    let switch = guest.lab.switch(seat.switch);
    let mut adapters = switch.inventory().ok()?.adapters.into_iter();
    if !adapters.any(|adapter| adapter.port == seat.port && adapter.vm_connected) {
        let (down, up) = (format!("vm down {}", guest.name()), guest.up_command());
        return Some((
            "QEMU has lost its connection to the adapter".into(),
            format!(
                "restart it with `cnuas {down} --lab {}` and {up}",
                guest.lab.name()
            ),
        ));
    }
    let mut problems = switch.status().ok()?.problems.into_iter();
    let problem = problems.find(|problem| problem.port == seat.port)?;
    Some((problem.message, problem.remedy))
}

/// The first line of the first report of trouble in a kernel's log.
fn kernel_fault(log: &str) -> Option<&str> {
    log.lines()
        .find(|line| KERNEL_FAULTS.iter().any(|fault| line.contains(fault)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_tells_how_its_daemon_ended() {
        let life = "2026-01-01T00:00:00.000Z INFO port 0: link up, Ethernet\n";
        for (end, cause) in [
            ("", "it was killed"),
            (
                "2026-01-01T00:00:01.000Z INFO stopping on a signal\n",
                "a signal told it",
            ),
            ("thread 'main' panicked at x.rs:1:1:\nwhy\n", "it crashed"),
            ("cnuas-vswitchd: no room\n", "it failed: no room"),
        ] {
            assert!(cause_of_death(&format!("{life}{end}")).starts_with(cause));
        }
    }

    #[test]
    fn the_first_fault_in_a_console_is_found() {
        let taint = "[ 1.0] cnuas_net: loading out-of-tree module taints kernel.\r\n";
        assert_eq!(kernel_fault(taint), None);
        let log = format!("{taint}[ 2.0] WARNING: at x.c:1\r\n[ 3.0] Kernel panic\r\n");
        assert_eq!(kernel_fault(&log), Some("[ 2.0] WARNING: at x.c:1"));
    }
}
