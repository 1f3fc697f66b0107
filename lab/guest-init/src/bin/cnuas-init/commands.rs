// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Gives this program the names `cnuas` and `ssh` in the guest's root.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs, io};

use cnuas_guest_init::settings::GuestSettings;
use cnuas_guest_init::PROGRAM;

use crate::complain;

/// The folder that comes first on each job's `PATH`. It exists only on a user's own root, where
/// other programs of the same names may come before `/usr/bin`.
const FIRST_ON_PATH: &str = "/usr/lib/cnuas/bin";

/// Makes the links. A root that has no room for one still boots.
///
/// This must come before the shared folder is mounted, or it could replace a file of the host's.
pub fn install(settings: &GuestSettings) {
    let mut links = Vec::new();
    // Cnuas may be installed in the root. Its `cnuas` then passes `switch fault` on to us.
    if !Path::new("/usr/bin/cnuas").exists() {
        links.push(("/usr/bin", "cnuas"));
    }
    if !settings.standard_root {
        // MPICH runs /usr/bin/ssh by that path, and a login shell sets its own PATH.
        links.extend([
            ("/usr/bin", "ssh"),
            (FIRST_ON_PATH, "ssh"),
            (FIRST_ON_PATH, "cnuas"),
        ]);
    }
    for (folder, name) in links {
        if let Err(error) = link(Path::new(folder), name) {
            complain(format_args!("init: cannot make {folder}/{name}: {error}"));
        }
    }
}

fn link(folder: &Path, name: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let _ = fs::remove_file(folder.join(name));
    symlink(PROGRAM, folder.join(name))
}

/// This process's `PATH` with our commands first, unless it needs no change.
pub fn search_path() -> Option<OsString> {
    let path = env::var_os("PATH").filter(|it| !it.is_empty())?;
    let is_first = env::split_paths(&path).next()? == Path::new(FIRST_ON_PATH);
    (!is_first && Path::new(FIRST_ON_PATH).exists())
        .then(|| [FIRST_ON_PATH.into(), path].join(OsStr::new(":")))
}
