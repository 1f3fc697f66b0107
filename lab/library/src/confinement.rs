// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Confining a virtiofsd with Landlock, which needs neither root nor a namespace.
//!
//! virtiofsd looks each name up with `RESOLVE_IN_ROOT`, so a guest can get no handle for a file
//! outside the served folder. But it passes the names in `mkdir`, `unlink`, `rename` and the like to
//! the kernel unchecked, and a guest's kernel could put `../` in them. Landlock refuses those.
//!
//! A process can confine only itself, so the helper `cnuas confine` does that, and then becomes
//! virtiofsd.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use landlock::{AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, ABI};
use landlock::{Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError};
use rustix::fs::{open, Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::error::{Context, WithKind};
use crate::{helpers, ErrorKind, Host, Result};

/// What virtiofsd itself reads in `/proc` as it starts.
const NEEDED_IN_PROC: [&str; 7] = [
    "/proc/self/gid_map",
    "/proc/self/mountinfo",
    "/proc/self/setgroups",
    "/proc/self/status",
    "/proc/self/uid_map",
    "/proc/sys/fs/nr_open",
    "/proc/sys/kernel/cap_last_cap",
];

/// What a process may do with the host's files. All paths are free of symbolic links.
#[derive(Serialize, Deserialize)]
pub enum Confinement {
    /// It may change only what is below this folder.
    WritesBelow(PathBuf),
    /// It may change nothing, and may not read some files.
    ReadOnly {
        /// Folders whose files it may not read.
        hidden: Vec<PathBuf>,
        /// Folders that hold labs. It may not read the files of any lab there, present or future.
        run_dirs: Vec<PathBuf>,
    },
}

impl Confinement {
    /// Whether this host's kernel can enforce the confinement.
    pub fn is_supported(&self) -> bool {
        self.empty_ruleset().is_ok()
    }

    /// A command that runs `program` confined. Only the program's arguments are carried over.
    pub fn apply_to(&self, program: &Command, host: &Host) -> Result<Command> {
        let mut command = helpers::command(host, "confine", Stdio::null());
        command.arg(serde_json::to_string(self).map_err(io::Error::from)?);
        command.arg("--").arg(program.get_program());
        command.args(program.get_args());
        Ok(command)
    }

    /// The rights that the process loses wherever no rule grants them.
    fn restricted_rights(&self) -> BitFlags<AccessFs> {
        match self {
            // The first version of Landlock (before Linux 5.19) forbids every move between folders.
            Self::WritesBelow(_) => AccessFs::from_write(ABI::V2),
            Self::ReadOnly { .. } => AccessFs::from_write(ABI::V1) | AccessFs::ReadFile,
        }
    }

    fn empty_ruleset(&self) -> Result<RulesetCreated, RulesetError> {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(self.restricted_rights())?
            .create()
    }

    /// Confines the calling thread, and every program that it becomes.
    fn enter(&self) -> anyhow::Result<Vec<OwnedFd>> {
        let mut ruleset = self.empty_ruleset()?;
        let mut pinned = Vec::new();
        match self {
            Self::WritesBelow(folder) => {
                let folder = open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
                ruleset = ruleset.add_rule(PathBeneath::new(folder, self.restricted_rights()))?;
            }
            Self::ReadOnly { hidden, run_dirs } => {
                let readable = readable_paths(hidden, run_dirs);
                let flags = OFlags::PATH | OFlags::NOFOLLOW;
                let open_path = |path: &Path, flags| open(path, flags, Mode::empty()).ok();
                // A file that has gone meanwhile needs no rule.
                let files = readable.iter();
                for file in files.filter_map(|path| open_path(path, flags | OFlags::CLOEXEC)) {
                    ruleset = ruleset.add_rule(PathBeneath::new(file, AccessFs::ReadFile))?;
                }
                // A rule names an inode, and /proc makes a new inode for a file that nobody has open.
                // So the confined program inherits these descriptors.
                let files = NEEDED_IN_PROC.iter().map(Path::new);
                pinned.extend(files.filter_map(|path| open_path(path, flags)));
                for file in &pinned {
                    ruleset = ruleset.add_rule(PathBeneath::new(file, AccessFs::ReadFile))?;
                }
            }
        }
        ruleset.restrict_self()?;
        Ok(pinned)
    }
}

/// The fewest paths that cover all files, except those below `hidden` and those of labs.
///
/// A Landlock rule can only grant, and holds for all that is below its path. So hiding `/tmp/lab`
/// takes a rule for each other entry of `/` and of `/tmp`.
fn readable_paths(hidden: &[PathBuf], run_dirs: &[PathBuf]) -> Vec<PathBuf> {
    let is_lab = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        run_dirs.iter().any(|it| path.parent() == Some(it)) && is_name_of_lab(&name)
    };
    let is_hidden = |path: &Path| hidden.iter().any(|it| path.starts_with(it)) || is_lab(path);

    let parents = hidden.iter().filter_map(|it| it.parent());
    let parents = parents.chain(run_dirs.iter().map(PathBuf::as_path));
    let partly_hidden: BTreeSet<&Path> = parents.flat_map(Path::ancestors).collect();
    if partly_hidden.is_empty() {
        return vec!["/".into()];
    }
    let entries = partly_hidden.iter().flat_map(fs::read_dir).flatten();
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| !is_hidden(path) && !partly_hidden.contains(path.as_path()))
        .collect()
}

/// Whether `name` is that of any user's lab folder, `cnuas-UID.NAME`, or of one that is being made.
fn is_name_of_lab(name: &str) -> bool {
    let user = name
        .strip_prefix("cnuas-")
        .and_then(|it| it.split_once('.'));
    name.starts_with(".cnuas-") || user.is_some_and(|(uid, _)| uid.parse::<u32>().is_ok())
}

/// The body of `cnuas confine CONFINEMENT -- COMMAND…`. It returns only if it has failed.
pub fn run_confined(confinement: &str, command: &[OsString]) -> Result<()> {
    let confinement: Confinement = serde_json::from_str(confinement).map_err(io::Error::from)?;
    let [program, arguments @ ..] = command else {
        bail!(InvalidInput, "there is no command to confine");
    };
    let entered = confinement.enter().with_kind(ErrorKind::Internal);
    let _pinned = entered.context("cannot confine this process with Landlock")?;
    Err(Command::new(program).args(arguments).exec())
        .context(format_args!("cannot run {}", program.display()))
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    /// A folder with these files in it.
    fn folder_with(files: &[&str]) -> tempfile::TempDir {
        let top = tempfile::tempdir().unwrap();
        for file in files.iter().map(|it| top.path().join(it)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "text").unwrap();
        }
        top
    }

    fn while_confined(confinement: &Confinement, body: impl FnOnce() + Send) {
        thread::scope(|scope| {
            scope.spawn(|| {
                confinement.enter().unwrap();
                body();
            });
        });
    }

    #[test]
    fn no_name_changes_anything_outside_the_shared_folder() {
        let top = folder_with(&["share/a/file", "outside"]);
        let share = top.path().join("share");
        let at = |name| share.join(name);
        while_confined(&Confinement::WritesBelow(share.clone()), || {
            fs::rename(at("a/file"), at("file")).unwrap();
            std::os::unix::fs::symlink("..", at("up")).unwrap();
            for (new, old) in [("../new", "../outside"), ("up/new", "up/outside")] {
                fs::create_dir(at(new)).unwrap_err();
                fs::rename(at("file"), at(new)).unwrap_err();
                fs::rename(at(old), at("taken")).unwrap_err();
                fs::hard_link(at(old), at("taken")).unwrap_err();
                fs::remove_file(at(old)).unwrap_err();
                fs::write(at(old), "changed").unwrap_err();
            }
        });
        assert_eq!(fs::read(top.path().join("outside")).unwrap(), b"text");
    }

    #[test]
    fn a_root_is_readable_except_for_hidden_folders_and_labs() {
        let readable = ["file", "labs/project/file", "labs/cnuas-test.1/file"];
        let unreadable = ["run/file", "labs/cnuas-7.a/key", "labs/.cnuas-x/key"];
        let top = folder_with(&[readable, unreadable].concat());
        let at = |name| top.path().join(name);
        let confinement = Confinement::ReadOnly {
            hidden: vec![at("run"), "/proc".into()],
            run_dirs: vec![at("labs")],
        };
        while_confined(&confinement, || {
            for file in readable.map(at) {
                assert_eq!(fs::read(&file).unwrap(), b"text");
                fs::remove_file(file).unwrap_err();
            }
            for file in unreadable.map(at) {
                fs::read(file).unwrap_err();
            }
            fs::read("/proc/self/environ").unwrap_err();
        });
    }
}
