// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the processes of a lab that no record names: the image builder's, one whose starter was
//! killed before it could record it, and one whose record is damaged or deleted.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{iter, thread};

use anyhow::Result;
use fs_err as fs;
use rustix::process::getpid;
use serde::{Deserialize, Serialize};

use crate::files::read_lossy;
use crate::process::{self, Running};

const VARIABLE: &str = "CNUAS_LAB_MARK";
/// The seconds that a process has to end by itself. It may have a half-made image to remove.
const GRACE: i64 = 30;

/// A value in the environment of all that one lab starts, and so of their children too.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Mark(String);

impl Mark {
    /// A mark that no other process can make.
    pub fn new() -> Result<Self> {
        Ok(Self(process::identity(getpid())?.trim_end().into()))
    }

    pub fn put_on<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env(VARIABLE, &self.0)
    }

    /// The marks of processes that work in `folder` or below, where that has been deleted.
    pub fn of_orphans(folder: &Path) -> Vec<Self> {
        // /proc shows paths without symbolic links.
        let parent = folder.parent().and_then(|it| fs::canonicalize(it).ok());
        let folder = parent
            .zip(folder.file_name())
            .map(|(it, name)| it.join(name));
        let is_orphan = |pid: &String| {
            let cwd = fs::read_link(proc_file(pid, "cwd")).unwrap_or_default();
            let deleted = cwd.to_str().and_then(|it| it.strip_suffix(" (deleted)"));
            let places = deleted.map(Path::new).zip(folder.as_ref());
            places.is_some_and(|(cwd, folder)| cwd.starts_with(folder))
        };
        let orphans = pids().filter(is_orphan);
        orphans.filter_map(|pid| Self::of(&pid)).collect()
    }

    /// Ends every process that bears the mark.
    pub fn stop_all(&self) -> Result<()> {
        let bearer = |pid: String| Running::find(&pid, |_| Self::of(&pid).as_ref() == Some(self));
        // A process may start another while the list is made.
        iter::repeat_with(|| pids().filter_map(bearer).collect::<Vec<_>>())
            .take_while(|bearers| !bearers.is_empty())
            .try_for_each(|bearers| process::stop(&bearers, GRACE))
    }

    fn of(pid: &str) -> Option<Self> {
        let environment = environment(pid)?;
        let mut variables = environment.split('\0').filter_map(|it| it.split_once('='));
        let (_, value) = variables.find(|&(name, _)| name == VARIABLE)?;
        Some(Self(value.into()))
    }
}

/// During `exec` a process seems to have no environment, so one that is awake gets more tries.
fn environment(pid: &str) -> Option<String> {
    for _ in 0..100 {
        let is_asleep = read_lossy(&proc_file(pid, "stat")).contains(") S ");
        // In one read, because an `exec` between two would cut it short.
        let mut bytes = vec![0; 256 * 1024];
        let mut file = fs::File::open(proc_file(pid, "environ")).ok()?;
        let length = file.read(&mut bytes).ok()?;
        bytes.truncate(length);
        // The kernel's threads and processes that have ended run no program.
        if length > 0 || is_asleep || !proc_file(pid, "exe").exists() {
            return Some(String::from_utf8_lossy(&bytes).into_owned());
        }
        thread::sleep(Duration::from_millis(5));
    }
    None
}

fn pids() -> impl Iterator<Item = String> {
    let files = fs::read_dir("/proc").into_iter().flatten().flatten();
    let names = files.filter_map(|file| file.file_name().into_string().ok());
    names.filter(|name| name.bytes().all(|it| it.is_ascii_digit()))
}

fn proc_file(pid: &str, name: &str) -> PathBuf {
    ["/proc", pid, name].into_iter().collect()
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use super::*;

    #[test]
    fn a_process_cannot_hide_by_changing_its_program() {
        let mark = Mark("restless".into());
        let again = "[ $1 = 0 ] && exec cat; exec sh -c \"$0\" \"$0\" $(($1 - 1))";
        let mut shell = Command::new("sh");
        shell.args(["-c", again, again, "50"]).stdin(Stdio::piped());
        let mut shell = mark.put_on(&mut shell).spawn().unwrap();
        let pid = shell.id().to_string();
        while !read_lossy(&proc_file(&pid, "comm")).starts_with("cat") {
            assert!(Mark::of(&pid).as_ref() == Some(&mark));
        }
        shell.kill().unwrap();
        shell.wait().unwrap();
    }
}
