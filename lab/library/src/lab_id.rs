// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab's identity, and finding its processes by that.
//!
//! Pid files do not cover all of a lab's processes. The image builder has none, a process's starter
//! may be killed before it writes one, and a pid file may be damaged or deleted. So each process
//! also has the lab's id in its environment, where its children inherit it.

use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{iter, thread};

use fs_err as fs;
use procfs::process::Process;
use serde::{Deserialize, Serialize};

use crate::error::WithKind;
use crate::process::{self, ProcessHandle};
use crate::{ErrorKind, Result};

const VARIABLE: &str = "CNUAS_LAB_MARK";
/// How long a process has to end by itself. The image builder may have a half-made image to remove.
const GRACE: Duration = Duration::from_secs(30);

/// A random UUID that tells a lab from all others, past and present.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabId(String);

impl LabId {
    pub(crate) fn random() -> Result<Self> {
        let uuid = procfs::sys::kernel::random::uuid().with_kind(ErrorKind::Internal)?;
        Ok(Self(uuid.trim_end().into()))
    }

    /// Marks the process that `command` starts as one of this lab's.
    pub(crate) fn mark<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env(VARIABLE, &self.0)
    }

    /// The labs that still have processes working in `folder`, although that has been deleted.
    pub(crate) fn of_orphans(folder: &Path) -> Vec<Self> {
        // /proc shows paths with their symbolic links resolved.
        let parent = folder.parent().and_then(|it| fs::canonicalize(it).ok());
        let folder = parent
            .zip(folder.file_name())
            .map(|(it, name)| it.join(name));
        let is_orphan = |process: &Process| {
            let cwd = process.cwd().unwrap_or_default();
            let deleted = cwd.to_str().and_then(|it| it.strip_suffix(" (deleted)"));
            let paths = deleted.map(Path::new).zip(folder.as_ref());
            paths.is_some_and(|(cwd, folder)| cwd.starts_with(folder))
        };
        let orphans = all_processes().filter(is_orphan);
        orphans.filter_map(|process| Self::of(&process)).collect()
    }

    /// Ends every process of this lab.
    pub(crate) fn stop_all(&self) -> Result<()> {
        let if_ours = |process: Process| {
            ProcessHandle::open(process.pid(), || Self::of(&process).as_ref() == Some(self))
        };
        // A process may fork while /proc is being read, so search again until none is found.
        iter::repeat_with(|| all_processes().filter_map(if_ours).collect::<Vec<_>>())
            .take_while(|found| !found.is_empty())
            .try_for_each(|found| process::stop(&found, GRACE))
    }

    /// The lab that `process` belongs to.
    fn of(process: &Process) -> Option<Self> {
        let environment = environment(process)?;
        let mut variables = environment.split('\0').filter_map(|it| it.split_once('='));
        let (_, value) = variables.find(|&(name, _)| name == VARIABLE)?;
        Some(Self(value.into()))
    }
}

/// A process's environment, even if the process is in the middle of an `exec`.
///
/// `Process::environ` reads in several pieces, and an `exec` between two would cut the text short.
fn environment(process: &Process) -> Option<String> {
    for _ in 0..100 {
        let is_asleep = process.stat().is_ok_and(|stat| stat.state == 'S');
        let mut bytes = vec![0; 256 * 1024];
        let length = process
            .open_relative("environ")
            .ok()?
            .read(&mut bytes)
            .ok()?;
        bytes.truncate(length);
        // The environment looks empty during `exec`. It really is if the process sleeps, or has no
        // executable, like a kernel thread or a zombie. Otherwise try again.
        if length > 0 || is_asleep || process.exe().is_err() {
            return Some(String::from_utf8_lossy(&bytes).into_owned());
        }
        thread::sleep(Duration::from_millis(5));
    }
    None
}

fn all_processes() -> impl Iterator<Item = Process> {
    procfs::process::all_processes()
        .into_iter()
        .flatten()
        .flatten()
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use super::*;

    #[test]
    fn a_process_cannot_hide_by_changing_its_program() {
        let id = LabId::random().unwrap();
        let again = "[ $1 = 0 ] && exec cat; exec sh -c \"$0\" \"$0\" $(($1 - 1))";
        let mut shell = Command::new("sh");
        shell.args(["-c", again, again, "50"]).stdin(Stdio::piped());
        let mut shell = id.mark(&mut shell).spawn().unwrap();
        let process = Process::new(shell.id().try_into().unwrap()).unwrap();
        while process.stat().unwrap().comm != "cat" {
            assert_eq!(LabId::of(&process).as_ref(), Some(&id));
        }
        shell.kill().unwrap();
        shell.wait().unwrap();
    }
}
