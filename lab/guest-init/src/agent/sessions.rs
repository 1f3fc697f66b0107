// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Killing sessions, for which Linux has no system call.

use std::collections::HashSet;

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
    // A process may fork while /proc is being read, so search again until no new member is found.
    let mut killed = HashSet::new();
    loop {
        let found: Vec<_> = members(sessions)
            .filter(|pid| !killed.contains(pid))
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

/// The processes that belong to `sessions`.
fn members(sessions: &HashSet<Pid>) -> impl Iterator<Item = Pid> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    let stats = processes.filter_map(|process| process.ok()?.stat().ok());
    // Init and the kernel's threads are in session 0, which is no `Pid`.
    let is_member =
        |session| session > 0 && Pid::from_raw(session).is_some_and(|it| sessions.contains(&it));
    stats
        .filter(move |stat| is_member(stat.session))
        .filter_map(|stat| Pid::from_raw(stat.pid))
}
