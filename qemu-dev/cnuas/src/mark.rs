// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the processes of a lab that no record names: the image builder's, one whose starter was
//! killed before it could record it, and one whose record is damaged or deleted.

use std::iter;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use fs_err as fs;
use rustix::process::getpid;
use serde::{Deserialize, Serialize};

use crate::process::{self, read_lossy, Running};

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
        let environment = read_lossy(&proc_file(pid, "environ"));
        let mut variables = environment.split('\0').filter_map(|it| it.split_once('='));
        let (_, value) = variables.find(|&(name, _)| name == VARIABLE)?;
        Some(Self(value.into()))
    }
}

fn pids() -> impl Iterator<Item = String> {
    let files = fs::read_dir("/proc").into_iter().flatten().flatten();
    let names = files.filter_map(|file| file.file_name().into_string().ok());
    names.filter(|name| name.bytes().all(|it| it.is_ascii_digit()))
}

fn proc_file(pid: &str, name: &str) -> PathBuf {
    ["/proc", pid, name].into_iter().collect()
}
