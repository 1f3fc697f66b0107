// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Processes that outlive the command that started them.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use fs_err as fs;
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use crate::files::{read_lossy, unless_absent};
use crate::log::Log;
use crate::mark::Mark;

/// The seconds that a process has to end by itself.
const GRACE: i64 = 5;
/// The seconds that a process has to die of SIGKILL.
const DEATH: i64 = 60;

/// The files `STEM.pid`, which identifies a process, and `STEM.log`, which holds its output.
///
/// A pid alone may since have gone to a stranger, so the record also holds the process's start
/// time and the host's boot id.
pub struct Record(PathBuf);

/// A running process. Signals go through a pidfd, so they can reach no other.
pub struct Running {
    pid: Pid,
    pidfd: OwnedFd,
}

impl Record {
    pub fn new(folder: &Path, stem: &str) -> Self {
        Self(folder.join(stem).with_extension("pid"))
    }

    pub fn log(&self) -> PathBuf {
        self.0.with_extension("log")
    }

    /// Starts `command` with its output going to the record's log.
    pub fn spawn(&self, command: Command, mark: &Mark) -> Result<()> {
        self.spawn_with_input(command, Stdio::null(), mark)
    }

    /// Like [`Record::spawn`], with `input` as the standard input.
    pub fn spawn_with_input(&self, mut command: Command, input: Stdio, mark: &Mark) -> Result<()> {
        let log = Log::at(self.log());
        log.start(mark)?;
        let pipe = log.open_for_writing()?;
        command.stdin(input).stdout(pipe.try_clone()?).stderr(pipe);
        self.start(command, mark)
    }

    /// Starts `command` in the record's folder, out of reach of the terminal's signals.
    pub fn start(&self, mut command: Command, mark: &Mark) -> Result<()> {
        // If the process kept a pipe or a lock of our caller's, that caller would wait for the lab's end.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let mut child = mark
            .put_on(&mut command)
            .current_dir(self.0.parent().unwrap_or(Path::new("/")))
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {}", command.get_program().to_string_lossy()))?;
        self.write(Pid::from_child(&child)).inspect_err(|_| {
            let _ = child.kill().and_then(|()| child.wait());
        })
    }

    /// Records `pid`, which must be this process or a child that has not been waited for.
    pub fn write(&self, pid: Pid) -> Result<()> {
        let partial = self.0.with_extension("partial");
        fs::write(&partial, identity(pid)?)?;
        Ok(fs::rename(partial, &self.0)?)
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// The recorded process, if it still runs.
    pub fn running(&self) -> Option<Running> {
        let recorded = fs::read_to_string(&self.0).ok()?;
        let is_it = |pid| identity(pid).is_ok_and(|it| it == recorded);
        Running::find(recorded.split(' ').next()?, is_it)
    }

    /// Ends the process if it runs, and forgets it.
    pub fn stop(&self) -> Result<()> {
        if let Some(running) = self.running() {
            stop(&[running], GRACE)?;
        }
        self.forget()
    }

    pub fn forget(&self) -> Result<()> {
        unless_absent(fs::remove_file(&self.0))
    }
}

/// This program with one of its hidden subcommands, even if a build has since replaced its file.
pub fn this_program(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("cnuas")
        .arg(subcommand)
        .env_remove("CNUAS_LAB");
    command
}

/// Names a process from [`this_program`] for `top`, which would otherwise call it `exe`.
pub fn set_own_name(name: &str) {
    let _ = fs::write("/proc/self/comm", name);
}

/// Asks all `processes` to end, and kills each that takes over `grace` seconds more than the last.
pub fn stop(processes: &[Running], grace: i64) -> Result<()> {
    for running in processes {
        running.signal(Signal::TERM);
        // A stopped process must run to see its signal.
        running.signal(Signal::CONT);
    }
    for running in processes.iter().filter(|it| !it.ends_within(grace)) {
        running.signal(Signal::KILL);
        let pid = running.pid();
        ensure!(running.ends_within(DEATH), "process {pid} does not end");
    }
    Ok(())
}

impl Running {
    /// Makes each thread of a process from [`Record::spawn`] nicer than this one, if it still runs.
    pub fn lower_priority(&self, steps: i32) {
        let own = process::getpriority_process(None).unwrap_or_default();
        let _ = process::setpriority_pgrp(Some(self.pid), own + steps);
    }

    /// The process with this `number`, if it runs and `is_it` says so.
    pub fn find(number: &str, is_it: impl Fn(Pid) -> bool) -> Option<Self> {
        let pid = Pid::from_raw(number.parse::<u32>().ok()?.try_into().ok()?)?;
        // The pidfd comes first: if the process still runs afterwards, the answer was about it.
        let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
        let running = Self { pid, pidfd };
        (is_it(pid) && !running.ends_within(0)).then_some(running)
    }

    pub fn pid(&self) -> i32 {
        self.pid.as_raw_nonzero().get()
    }

    fn signal(&self, signal: Signal) {
        // This fails only if the process has ended.
        let _ = process::pidfd_send_signal(&self.pidfd, signal);
    }

    /// Waits for the process to end, and reaps it if it is a child.
    fn ends_within(&self, seconds: i64) -> bool {
        let timeout = Timespec {
            tv_sec: seconds,
            tv_nsec: 0,
        };
        let mut fds = [PollFd::new(&self.pidfd, PollFlags::IN)];
        let ended = retry_on_intr(|| poll(&mut fds, Some(&timeout))) == Ok(1);
        if ended {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
            let _ = process::waitid(WaitId::PidFd(self.pidfd.as_fd()), options);
        }
        ended
    }
}

/// Text that no other process ever has. It starts with the pid.
pub fn identity(pid: Pid) -> Result<String> {
    let pid = pid.as_raw_nonzero();
    let stat = read_lossy(Path::new(&format!("/proc/{pid}/stat")));
    // The start time is field 22. Field 2 is the name, in brackets, which may hold anything.
    let start_time = stat
        .rsplit_once(") ")
        .and_then(|(_, fields)| fields.split(' ').nth(19))
        .with_context(|| format!("/proc does not show process {pid}"))?;
    Ok(format!("{pid} {start_time} {}", boot_id()?))
}

/// A line of text that changes when the host restarts.
pub fn boot_id() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sleeper(folder: &Path) -> Record {
        let record = Record::new(folder, "sleeper");
        let mut command = Command::new("sleep");
        command.arg("600");
        record.start(command, &Mark::new().unwrap()).unwrap();
        record
    }

    #[test]
    fn stop_ends_even_a_stopped_process() {
        let folder = tempfile::tempdir().unwrap();
        let record = sleeper(folder.path());
        let running = record.running().unwrap();
        running.signal(Signal::STOP);
        record.stop().unwrap();
        assert!(running.ends_within(0));
        assert!(!record.exists());
    }

    #[test]
    fn a_pid_that_went_to_another_process_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let stranger = sleeper(folder.path());
        let real = fs::read_to_string(&stranger.0).unwrap();
        let [pid, start_time, boot] = real.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{real}");
        };
        let stale = Record::new(folder.path(), "stale");
        for text in [
            format!("{pid} 1{start_time} {boot}"),
            format!("{pid} {start_time} another-boot\n"),
            pid.to_owned(),
            "-1".to_owned(),
            "0".to_owned(),
            String::new(),
        ] {
            fs::write(&stale.0, &text).unwrap();
            assert!(stale.running().is_none(), "{text}");
            stale.stop().unwrap();
        }
        assert!(stranger.running().is_some());
        stranger.stop().unwrap();
    }
}
