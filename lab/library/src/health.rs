// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Health checks: what runs, what is wrong, and what to do about it.

mod programs;

use std::error::Error;
use std::fmt::Display;
use std::thread;

use cnuas_lab_file::adapter::AdapterPlan;
use serde::Serialize;

use crate::files::read_log;
use crate::manifest::{Manifest, REBUILD};
use crate::shortage::Shortage;
use crate::{accel, gpu, qemu_support};
use crate::{Accel, Guest, GuestState, Host, Lab, LabName, LabState, Result};

/// Text in the first line of each kind of kernel report that means trouble.
const KERNEL_FAULTS: [&str; 6] = [
    "Kernel panic",
    "Oops",
    "BUG:",
    "WARNING:",
    "rust_kernel: panicked",
    "blocked for more than",
];

/// What `cnuas_net` logs when it gives up on an adapter. A reset may have revived the adapter
/// since, so the switch is asked for its present state.
const ADAPTER_DIED: &str = "the device is dead";

/// The result of checking one thing.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HealthCheck {
    /// What was checked, such as `installation` or `lab default, vm-a`.
    pub subject: String,
    /// Whether all is well.
    pub ok: bool,
    /// What was found.
    pub finding: String,
    /// What to do about a fault.
    pub remedy: Option<String>,
}

impl HealthCheck {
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

impl Host {
    /// Checks the installation, and then the lab `only`, or all labs if that is `None`.
    pub fn health(&self, only: Option<&LabName>) -> Result<Vec<HealthCheck>> {
        let mut checks = vec![installation(self), acceleration(self)];
        let labs = self.chosen_labs(only)?;
        if let Some(name) = only.filter(|_| labs.is_empty()) {
            checks.push(HealthCheck::good(format!("lab {name}"), "not started"));
        }
        for lab in &labs {
            checks.extend(fabric(lab));
            checks.extend(guests(lab));
            let subject = format!("lab {}", lab.name());
            checks.extend(Shortage::of(lab).map(|it| HealthCheck::bad(subject, &it, it.remedy())));
        }
        Ok(checks)
    }
}

fn installation(host: &Host) -> HealthCheck {
    let subject = "installation";
    let manifest = Manifest::load(host).and_then(|manifest| manifest.check().map(|()| manifest));
    let manifest = match manifest {
        Ok(manifest) => manifest,
        // The outermost message of these errors only gives the remedy, so report the cause.
        Err(error) => return HealthCheck::bad(subject, error.source().unwrap_or(&error), REBUILD),
    };
    match (
        qemu_support::check(&manifest.qemu),
        manifest.missing_driver(),
    ) {
        (Err(lack), _) => HealthCheck::bad(subject, format!("{lack:#}"), qemu_support::REMEDY),
        (_, Some(file)) => {
            HealthCheck::bad(subject, format!("the guests' {file} is missing"), REBUILD)
        }
        // Labs without GPUs work, so this is no fault.
        (Ok(()), None) if let Some(file) = manifest.missing_gpu_driver() => {
            let finding = format!("only {file} is missing, which GPUs need; for those, {REBUILD}");
            HealthCheck::good(subject, finding)
        }
        (Ok(()), None) => HealthCheck::good(subject, "all parts are there"),
    }
}

fn acceleration(host: &Host) -> HealthCheck {
    let finding = match accel::known(host) {
        Some(Accel::Kvm) => "KVM works",
        Some(Accel::Tcg) => "KVM is not usable here, so guests run under software emulation",
        None => "the next lab will try KVM",
    };
    HealthCheck::good("acceleration", finding)
}

fn fabric(lab: &Lab) -> Vec<HealthCheck> {
    let subject = format!("lab {}", lab.name());
    let clear = format!("clear it with {}", lab.down_command());
    let check = match (lab.state(), lab.daemon().running()) {
        (LabState::Starting, _) => HealthCheck::good(subject, "starting"),
        (LabState::Stale, _) if !lab.has_dead_daemon() => {
            HealthCheck::bad(subject, "stale: the command that ran it was killed", clear)
        }
        (_, None) => {
            let log = lab.daemon().log();
            let finding = format!(
                "stale: its switch died ({})",
                cause_of_death(&read_log(&log))
            );
            HealthCheck::bad(
                subject,
                finding,
                format!("read {}, then {clear}", log.display()),
            )
        }
        (_, Some(daemon)) => {
            let subjects = match lab.switch_names().as_slice() {
                [] | [_] => vec![subject],
                names => names
                    .iter()
                    .map(|name| format!("{subject}, {name}"))
                    .collect(),
            };
            let if_silent = format!(
                "continue process {} if it is stopped, or {clear}",
                daemon.pid()
            );
            let check = |(index, subject): (_, &String)| switch(lab, index, subject, &if_silent);
            return subjects.iter().enumerate().flat_map(check).collect();
        }
    };
    vec![check]
}

/// Checks a switch and its ports. `if_silent` is the remedy if the switch does not answer.
fn switch(lab: &Lab, index: usize, subject: &str, if_silent: &str) -> Vec<HealthCheck> {
    match lab.switch(index).status() {
        Ok(status) => {
            let finding = format!("the switch has run for {} s", status.uptime_seconds);
            let problems = status.problems.into_iter().map(|problem| {
                let subject = format!("{subject}, port {}", problem.port);
                HealthCheck::bad(subject, problem.message, problem.remedy)
            });
            let running = [HealthCheck::good(subject, finding)];
            running.into_iter().chain(problems).collect()
        }
        Err(error) => vec![HealthCheck::bad(subject, error, if_silent)],
    }
}

/// Why the daemon ended, judging by the end of its log.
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

/// Checks a lab's guests side by side, because each one that is up examines itself.
fn guests(lab: &Lab) -> Vec<HealthCheck> {
    let all = |guest: &Guest| match machine(guest) {
        check if check.ok && guest.state() == GuestState::Up => {
            programs::check(guest, &check.subject)
        }
        check => vec![check],
    };
    let guests = lab.guests();
    thread::scope(|scope| {
        let start = |guest| scope.spawn(move || all(guest));
        let threads: Vec<_> = guests.iter().map(start).collect();
        let checks = threads.into_iter().flat_map(|thread| thread.join());
        checks.flatten().collect()
    })
}

/// What the host can tell about a guest without asking it.
fn machine(guest: &Guest) -> HealthCheck {
    let (name, vm) = (guest.lab().name(), guest.name());
    let subject = format!("lab {name}, {vm}");
    let read_console = format!("read `cnuas vm console {vm} --lab {name}`");
    let console = read_log(&guest.console_log());
    let servers = [
        (guest.root_server(), "root"),
        (guest.file_server(), "/share"),
    ];
    let dead_server = servers.into_iter().find(|(server, _)| server.has_died());
    match (guest.state(), kernel_fault(&console)) {
        (GuestState::Dead, _) => {
            let (log, up) = (guest.qemu().log(), guest.up_command());
            let remedy = format!("{read_console} and {}, then run {up}", log.display());
            HealthCheck::bad(subject, "dead", remedy)
        }
        (GuestState::Booting | GuestState::Up, Some(line)) => {
            HealthCheck::bad(subject, format!("its kernel said \"{line}\""), read_console)
        }
        (GuestState::Up, None) if guest.lab().daemon().running().is_none() => {
            let remedy = "copy out what you need before you clear the lab";
            HealthCheck::bad(subject, "up, but its adapter died with the switch", remedy)
        }
        (GuestState::Up, None) if let Some((server, folder)) = dead_server => {
            let (log, up) = (server.log(), guest.up_command());
            let remedy = format!(
                "read {}, then take the guest down and run {up}",
                log.display()
            );
            HealthCheck::bad(
                subject,
                format!("up, but the virtiofsd behind its {folder} died"),
                remedy,
            )
        }
        (GuestState::Up, None) => {
            let mut suspects = guest
                .plan()
                .adapters()
                .filter(|_| console.contains(ADAPTER_DIED));
            let fault = suspects.find_map(|adapter| adapter_fault(guest, adapter));
            match fault.or_else(|| gpu_fault(guest)) {
                Some((finding, remedy)) => {
                    HealthCheck::bad(subject, format!("up, but {finding}"), remedy)
                }
                None => HealthCheck::good(subject, "up"),
            }
        }
        (GuestState::Booting, None) => HealthCheck::good(subject, "booting"),
        (GuestState::Down, _) => HealthCheck::good(subject, "down"),
    }
}

/// What the switch knows to be wrong with one adapter of a running guest, and the remedy. Returns
/// `None` if the switch does not answer, because [`switch`] reports that.
fn adapter_fault(guest: &Guest, adapter: AdapterPlan) -> Option<(String, String)> {
    let (switch, port) = (guest.lab().switch(adapter.port.switch), adapter.port.port);
    let attached = switch.inventory().ok()?.adapters;
    let (finding, remedy) = if attached.iter().any(|it| it.port == port && it.vm_connected) {
        let mut problems = switch.status().ok()?.problems.into_iter();
        let problem = problems.find(|problem| problem.port == port)?;
        (problem.message, problem.remedy)
    } else {
        (
            "QEMU has lost its connection to the adapter".into(),
            restart(guest),
        )
    };
    Some(match guest.plan().ports.len() {
        1 => (finding, remedy),
        _ => (format!("on {}, {finding}", adapter.device()), remedy),
    })
}

/// Like [`adapter_fault`], for the first of a running guest's GPUs that has a fault.
fn gpu_fault(guest: &Guest) -> Option<(String, String)> {
    let gpus = gpu::of_machine(&guest.gpu_switch(), guest.gpu_ids()).ok()?;
    let (index, _) = gpus.into_iter().find(|(_, report)| !report.connected)?;
    let finding = format!(
        "QEMU has lost its connection to {}",
        gpu::device_name(index)
    );
    Some((finding, restart(guest)))
}

fn restart(guest: &Guest) -> String {
    let (vm, lab, up) = (guest.name(), guest.lab().name(), guest.up_command());
    format!("restart it with `cnuas vm down {vm} --lab {lab}` and {up}")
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
