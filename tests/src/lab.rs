// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A running lab, and the checks of its guests' kernel logs.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::{bail, ensure, Context, Result};
use rustix::process::Pid;

use crate::checks::count;
use crate::{debug_kernel, kernel_log, Guest, Host, Process};

/// A lab with a [`Host`] of its own. Dropping the `Lab` takes it down; on the debug kernel it is
/// audited first.
pub struct Lab {
    host: Host,
    nodes: u8,
    /// Whether a test has failed in this lab. The lab may then be in any state, so it is not
    /// audited.
    is_spoiled: AtomicBool,
}

impl Lab {
    /// Runs `cnuas lab up` for `nodes` guests with these options, and checks each guest's boot log.
    pub fn up(nodes: u8, options: &[&str]) -> Result<Self> {
        Self::start(nodes, &[&["--nodes", &nodes.to_string()], options].concat())
    }

    /// Like [`Lab::up`], for a lab file that describes `nodes` guests.
    pub fn of_file(nodes: u8, file: &Path, options: &[&str]) -> Result<Self> {
        let file = file.to_str().context("the path is not UTF-8")?;
        Self::start(nodes, &[&["--file", file], options].concat())
    }

    fn start(nodes: u8, options: &[&str]) -> Result<Self> {
        let host = Host::new()?;
        let options = debug_kernel::lab_options(options);
        Process::start(host.cnuas("lab up").args(&options))?.succeed()?;
        let lab = Self {
            host,
            nodes,
            is_spoiled: AtomicBool::new(false),
        };
        for guest in lab.guests() {
            lab.check_boot(guest)?;
            // Under emulation, a guest that does not clear new pages cannot run programs from
            // virtiofs. Give it a local copy of the share.
            if options.iter().any(|it| it.contains("init_on_alloc=0")) {
                guest.run("cp -r /share /tmp/share && mount --bind /tmp/share /share")?;
            }
        }
        Ok(lab)
    }

    /// The host that the lab runs on.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The process id of the daemon that runs the lab's first switch.
    pub fn daemon(&self) -> Result<Pid> {
        let pid = count(&self.host.list("lab list")?.into(), "/0/switch_pid")?;
        Pid::from_raw(pid.try_into()?).context("no process has the id 0")
    }

    /// `vm-a`.
    pub fn a(&self) -> Guest<'_> {
        Guest::new(&self.host, 1)
    }

    /// `vm-b`.
    pub fn b(&self) -> Guest<'_> {
        Guest::new(&self.host, 2)
    }

    /// All guests, in order.
    pub fn guests(&self) -> impl Iterator<Item = Guest<'_>> {
        (1..=self.nodes).map(|number| Guest::new(&self.host, number))
    }

    /// Runs `work`, and also fails if a guest's kernel has logged a fault meanwhile.
    pub fn watch<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let result = work(self).inspect_err(|_| self.is_spoiled.store(true, Relaxed));
        match (result, self.check_kernel_logs()) {
            (Err(error), Err(logs)) => bail!("{error:#}\nAlso: {logs:#}"),
            (result, logs) => logs.and(result),
        }
    }

    /// Checks what each guest's kernel has logged since the last check.
    pub fn check_kernel_logs(&self) -> Result<()> {
        self.check_logs_of(&self.guests().collect::<Vec<_>>())
    }

    fn check_logs_of(&self, guests: &[Guest]) -> Result<()> {
        let readers: Vec<_> = guests.iter().copied().map(take_log).collect();
        // Read every log before judging any. Otherwise an early return would leave another guest's
        // fault to be blamed on the next test.
        let logs: Vec<_> = readers.into_iter().map(|log| log?.succeed()).collect();
        let mut logs = guests.iter().zip(logs);
        logs.try_for_each(|(&guest, log)| self.judge(guest, log))
    }

    /// Checks the log of a guest that the test has booted or rebooted on purpose.
    pub fn check_boot(&self, guest: Guest) -> Result<()> {
        let log = take_log(guest)?.succeed()?;
        let ours = kernel_log::since_init(&log).context("the log holds no boot")?;
        self.judge(guest, Ok(ours))
    }

    /// Runs `audit.sh` in each guest that is up, to find faults that the debug kernel does not log
    /// by itself. The audit unbinds the adapter's driver.
    pub fn audit(&self) -> Result<()> {
        let answers = |guest: &Guest| guest.run("true").is_ok();
        let guests: Vec<_> = self.guests().filter(answers).collect();
        let start = |guest: &Guest| guest.start(include_str!("audit.sh"));
        let audits: Vec<_> = guests.iter().map(start).collect();
        for (guest, audit) in guests.iter().zip(audits) {
            let (name, report) = (guest.name(), audit?.succeed()?);
            ensure!(report.is_empty(), "the audit of {name} found:\n{report}");
        }
        self.check_logs_of(&guests)
    }

    fn judge(&self, guest: Guest, log: Result<String>) -> Result<()> {
        let name = guest.name();
        let verdict = log.and_then(|log| {
            let faults = kernel_log::faults(&log).join("\n");
            ensure!(faults.is_empty(), "{name}'s kernel logged:\n{faults}");
            Ok(())
        });
        // Add the console to the error. A kernel that has died or rebooted has lost its log, and
        // only the console still has its last messages.
        verdict.or_else(|error| {
            self.is_spoiled.store(true, Relaxed);
            let console = self.host.attempt(&format!("vm console {name}"))?;
            bail!("{error:#}\nIts console, from {console}")
        })
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if debug_kernel::is_in_use() && !self.is_spoiled.load(Relaxed) && !thread::panicking() {
            debug_kernel::note_audit(self.audit());
        }
    }
}

fn take_log(guest: Guest) -> Result<Process> {
    Process::start(&mut guest.exec(kernel_log::TAKE))
}
