// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `--root host`: what the guests take over from the process that starts the lab.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cnuas_guest_init::root_settings::{RootKind, RootSettings};
use fs_err as fs;

use crate::error::{Context, WithKind};
use crate::share::SYSTEM_FOLDERS;
use crate::{ErrorKind, Result};

/// The variables that would be wrong in a guest. `*` stands for the rest of a name.
const HOST_ONLY_VARIABLES: [&str; 5] = [
    // The caller's account, machine and shell.
    "HOSTNAME LOGNAME MAIL OLDPWD PWD SHELL SHLVL SUDO_* USER USERNAME _",
    // Sockets and descriptors that lead nowhere in a guest.
    "DBUS_* DISPLAY INVOCATION_ID JOURNAL_STREAM LISTEN_* NOTIFY_SOCKET SSH_* STY TMUX TMUX_PANE \
     WAYLAND_DISPLAY XAUTHORITY XDG_RUNTIME_DIR XDG_SESSION_* CARGO_MAKEFLAGS MAKEFLAGS MFLAGS",
    // A guest cannot reach a proxy, and needs none to reach another guest.
    "ALL_PROXY FTP_PROXY HTTPS_PROXY HTTP_PROXY all_proxy ftp_proxy https_proxy http_proxy",
    // With these, mpirun would start its ranks through the host's batch system.
    "LSB_* PBS_* PE_HOSTFILE PMI_* PMIX_* SLURM_*",
    // The host's own labs.
    "CNUAS_LAB CNUAS_LAB_MARK CNUAS_RUN_DIR",
];

/// The usual places of programs and libraries, which may each be on a file system of their own.
const USUAL_FOLDERS: [&str; 6] = ["/etc", "/opt", "/tmp", "/usr/lib", "/usr/local", "/var/tmp"];
/// The variables that name more such places.
const PATH_VARIABLES: [&str; 4] = ["HOME", "LD_LIBRARY_PATH", "PATH", "PYTHONPATH"];

/// The settings with which jobs start in this process's folder and environment.
pub fn settings(share: Option<&Path>) -> Result<RootSettings> {
    let folder = env::current_dir().and_then(fs::canonicalize);
    let folder = folder.with_kind(ErrorKind::InvalidInput);
    let folder = folder.context("cannot reach the working folder")?;
    // The shared folder also appears at its own path, unless that would cover the root, or make a
    // mount point inside /share.
    let share_path = share.filter(|it| it.parent().is_some() && !it.starts_with("/share"));
    let is_covered = is_in_system_folder(&folder)
        || (folder.starts_with("/share") && share.is_some_and(|it| it != Path::new("/share")));
    ensure!(
        !is_covered || share_path.is_some_and(|it| folder.starts_with(it)),
        InvalidInput,
        "guests cannot see the working folder, {}; start the lab from another",
        folder.display()
    );

    let variables = env::vars_os().filter(|(name, value)| is_right_in_guest(name, value));
    let environment: BTreeMap<OsString, OsString> = variables.collect();
    let lists = PATH_VARIABLES.map(|name| environment.get(OsStr::new(name)));
    let places = lists.into_iter().flatten().flat_map(env::split_paths);
    let places = places.chain(USUAL_FOLDERS.map(PathBuf::from));
    Ok(RootSettings {
        kind: RootKind::Host,
        submounts: submounts(places.chain([folder.clone()])),
        share_path: share_path.map(PathBuf::from),
        working_folder: Some(folder),
        environment,
    })
}

fn is_in_system_folder(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|it| path.starts_with(it))
}

fn is_right_in_guest(name: &OsStr, value: &OsStr) -> bool {
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => name.as_bytes().starts_with(start.as_bytes()),
        None => name == pattern,
    };
    let mut patterns = HOST_ONLY_VARIABLES.iter().flat_map(|it| it.split(' '));
    let is_lost_tmpdir = name == "TMPDIR" && is_in_system_folder(Path::new(value));
    !patterns.any(matches) && !is_lost_tmpdir
}

/// The folders on the way to `places` at which another file system begins, outermost first.
///
/// virtiofsd shows all of the host's file systems as one, in which two files can have the same inode
/// number. The dynamic loader would take two such libraries for one. So the guest mounts each of
/// these folders by itself, which gives it a device number of its own. The host's other mounts are
/// not looked at, because a single dead NFS server would then stop every boot.
fn submounts(places: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let device = |path: &Path| Some(fs::metadata(path).ok().filter(|it| it.is_dir())?.dev());
    let begins_file_system = |path: &&Path| {
        let devices = device(path).zip(path.parent().and_then(device));
        devices.is_some_and(|(own, parents)| own != parents)
    };
    let mut found = BTreeSet::new();
    for place in places.flat_map(fs::canonicalize) {
        if !is_in_system_folder(&place) {
            let folders = place.ancestors().filter(begins_file_system);
            found.extend(folders.map(PathBuf::from));
        }
    }
    found.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_variables_that_describe_the_host_are_dropped() {
        let is_kept = |text: &str| {
            let (name, value) = text.split_once('=').unwrap();
            is_right_in_guest(name.as_ref(), value.as_ref())
        };
        for kept in ["HOME=/a", "PATH=/run/b", "USERS=c", "TMPDIR=/running"] {
            assert!(is_kept(kept), "{kept}");
        }
        for dropped in ["USER=a", "SSH_AUTH_SOCK=b", "XAUTHORITY=c", "TMPDIR=/run/d"] {
            assert!(!is_kept(dropped), "{dropped}");
        }
    }
}
