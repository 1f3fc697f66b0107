// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Processes that outlive the process that started them.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use fs_err as fs;
use procfs::process::Process;
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use crate::error::{Context, WithKind};
use crate::files::unless_absent;
use crate::log::Log;
use crate::{ErrorKind, Lab, LabId, Result};

/// How long a process has to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
/// How long a process has to end after SIGKILL.
const DEATH: Duration = Duration::from_secs(60);

/// The file `STEM.pid`, which identifies one of a lab's processes. `STEM.log` holds its output.
///
/// Linux reuses pids, so the file also holds the process's start time and the host's boot id.
pub struct PidFile(PathBuf);

impl PidFile {
    pub fn new(folder: &Path, stem: &str) -> Self {
        Self(folder.join(stem).with_extension("pid"))
    }

    pub fn log(&self) -> PathBuf {
        self.0.with_extension("log")
    }

    /// Like [`PidFile::start`], with `input` as the standard input and both outputs going to the log.
    pub fn start_logged(&self, mut command: Command, input: Stdio, lab: &Lab) -> Result<()> {
        let log = Log::at(self.log());
        log.start(lab)?;
        let pipe = log.open_for_writing()?;
        command.stdin(input).stdout(pipe.try_clone()?).stderr(pipe);
        self.start(command, &lab.id()?)
    }

    /// Starts `command` in this file's folder, and writes the file. The process gets a process group
    /// of its own, so that Ctrl-C at the terminal does not reach it.
    pub fn start(&self, mut command: Command, lab: &LabId) -> Result<()> {
        let program = command.get_program().to_string_lossy().into_owned();
        let mut child = lab
            .mark(&mut command)
            .current_dir(self.0.parent().unwrap_or(Path::new("/")))
            .process_group(0)
            .spawn()
            .context(format_args!("cannot run {program}"))?;
        let pid = Pid::from_child(&child);
        self.write(pid)
            .and_then(|()| reap_later(pid))
            .inspect_err(|_| {
                let _ = child.kill().and_then(|()| child.wait());
            })
    }

    fn write(&self, pid: Pid) -> Result<()> {
        let partial = self.0.with_extension("partial");
        fs::write(&partial, identity(pid.as_raw_nonzero().get())?)?;
        Ok(fs::rename(partial, &self.0)?)
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// The process, if it still runs.
    pub fn running(&self) -> Option<ProcessHandle> {
        let recorded = fs::read_to_string(&self.0).ok()?;
        let pid = recorded.split(' ').next()?.parse().ok()?;
        ProcessHandle::open(pid, || identity(pid).is_ok_and(|it| it == recorded))
    }

    /// Whether the process was started, and has ended without [`PidFile::stop`].
    pub fn has_died(&self) -> bool {
        self.exists() && self.running().is_none()
    }

    /// Ends the process if it runs, and deletes the file.
    pub fn stop(&self) -> Result<()> {
        if let Some(running) = self.running() {
            stop(&[running], GRACE)?;
        }
        unless_absent(fs::remove_file(&self.0))
    }
}

/// Starts a thread that waits for a child. Without it, a caller that runs for long would collect a
/// zombie for each child that ends by itself or is stopped by another process.
fn reap_later(child: Pid) -> Result<()> {
    let pidfd = process::pidfd_open(child, PidfdFlags::empty())?;
    let wait = move || {
        let _ =
            retry_on_intr(|| process::waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED));
    };
    thread::Builder::new().stack_size(64 * 1024).spawn(wait)?;
    Ok(())
}

/// Sends SIGTERM to all `processes`. Then waits up to `grace` for each in turn, and kills it if it
/// has not ended.
pub fn stop(processes: &[ProcessHandle], grace: Duration) -> Result<()> {
    for running in processes {
        running.signal(Signal::TERM);
        // A suspended process must run to see its signal.
        running.signal(Signal::CONT);
    }
    for running in processes.iter().filter(|it| !it.ends_within(grace)) {
        running.signal(Signal::KILL);
        let pid = running.pid();
        ensure!(
            running.ends_within(DEATH),
            TimedOut,
            "process {pid} does not end"
        );
    }
    Ok(())
}

/// A running process. Signals go through a pidfd, so they cannot reach a later user of its pid.
pub struct ProcessHandle {
    pid: Pid,
    pidfd: OwnedFd,
}

impl ProcessHandle {
    /// The process `pid`, if it runs and `is_wanted` returns true.
    pub fn open(pid: i32, is_wanted: impl Fn() -> bool) -> Option<Self> {
        let pid = Pid::from_raw(pid.max(0))?;
        // Open the pidfd first. If its process still runs afterwards, the pid was not reused while
        // `is_wanted` looked at it.
        let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
        let handle = Self { pid, pidfd };
        (is_wanted() && !handle.ends_within(Duration::ZERO)).then_some(handle)
    }

    pub fn pid(&self) -> i32 {
        self.pid.as_raw_nonzero().get()
    }

    /// Makes every thread of a process from [`PidFile::start`] `steps` nicer than the caller.
    pub fn lower_priority(&self, steps: i32) {
        let own = process::getpriority_process(None).unwrap_or_default();
        let _ = process::setpriority_pgrp(Some(self.pid), own + steps);
    }

    fn signal(&self, signal: Signal) {
        // This fails only if the process has ended.
        let _ = process::pidfd_send_signal(&self.pidfd, signal);
    }

    /// Waits for the process to end, and reaps it if it is a child.
    fn ends_within(&self, limit: Duration) -> bool {
        let timeout = Timespec::try_from(limit).ok();
        let mut fds = [PollFd::new(&self.pidfd, PollFlags::IN)];
        let ended = retry_on_intr(|| poll(&mut fds, timeout.as_ref())) == Ok(1);
        if ended {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
            let _ = process::waitid(WaitId::PidFd(self.pidfd.as_fd()), options);
        }
        ended
    }
}

/// The text of a pid file: the pid, the process's start time, and the host's boot id.
fn identity(pid: i32) -> Result<String> {
    let stat = Process::new(pid).and_then(|process| process.stat());
    let start_time = stat.with_kind(ErrorKind::Internal)?.starttime;
    Ok(format!("{pid} {start_time} {}", boot_id()?))
}

/// Text that changes when the host restarts.
pub fn boot_id() -> Result<String> {
    procfs::sys::kernel::random::boot_id().with_kind(ErrorKind::Internal)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CancelToken;

    fn sleeper(folder: &Path) -> PidFile {
        let pid_file = PidFile::new(folder, "sleeper");
        let mut command = Command::new("sleep");
        command.arg("600");
        pid_file.start(command, &LabId::random().unwrap()).unwrap();
        pid_file
    }

    #[test]
    fn stop_ends_even_a_stopped_process() {
        let folder = tempfile::tempdir().unwrap();
        let pid_file = sleeper(folder.path());
        let running = pid_file.running().unwrap();
        running.signal(Signal::STOP);
        pid_file.stop().unwrap();
        assert!(running.ends_within(Duration::ZERO));
        assert!(!pid_file.exists());
    }

    #[test]
    fn a_pid_that_went_to_another_process_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let stranger = sleeper(folder.path());
        let real = fs::read_to_string(&stranger.0).unwrap();
        let [pid, start_time, boot] = real.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{real}");
        };
        let stale = PidFile::new(folder.path(), "stale");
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

    #[test]
    fn a_child_that_ends_by_itself_leaves_no_zombie() {
        let folder = tempfile::tempdir().unwrap();
        let running = sleeper(folder.path()).running().unwrap();
        let process = Process::new(running.pid()).unwrap();
        running.signal(Signal::KILL);
        let is_reaped = || Ok(process.stat().is_err());
        CancelToken::default().wait_until(DEATH, is_reaped).unwrap();
    }
}
