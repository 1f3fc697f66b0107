// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Killing sessions, for which Linux has no system call.

use std::collections::HashSet;
use std::fs;

use rustix::process::{kill_process, kill_process_group, Pid, Signal};

/// Kills every process of the sessions that have these ids.
pub fn kill(sessions: &HashSet<Pid>) {
    if sessions.is_empty() {
        return;
    }
    // Most sessions are one process group. These calls fail only if their targets have ended.
    for &session in sessions {
        let _ = kill_process_group(session, Signal::KILL);
    }
    // A process may start another while the list is read, but not once it has been killed.
    let mut killed = HashSet::new();
    loop {
        let is_member = |pid: &Pid| session_of(*pid).is_some_and(|it| sessions.contains(&it));
        let found: Vec<_> = processes()
            .filter(|pid| !killed.contains(pid))
            .filter(is_member)
            .collect();
        if found.is_empty() {
            return;
        }
        for pid in found {
            let _ = kill_process(pid, Signal::KILL);
            killed.insert(pid);
        }
    }
}

fn processes() -> impl Iterator<Item = Pid> {
    let files = fs::read_dir("/proc").into_iter().flatten().flatten();
    files.filter_map(|file| Pid::from_raw(file.file_name().to_str()?.parse().ok()?))
}

/// rustix's `getsid` cannot return 0, which is the session of init and of the kernel's threads.
fn session_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The session is field 6. Field 2 is the name, in brackets, which may hold anything.
    let (_, fields) = stat.rsplit_once(") ")?;
    Pid::from_raw(
        fields
            .split(' ')
            .nth(3)?
            .parse::<u32>()
            .ok()?
            .try_into()
            .ok()?,
    )
}
