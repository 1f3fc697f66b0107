// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Mounts that a test makes for itself, with no privilege.

use std::any::type_name_of_val;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{ensure, Context, Result};
use rustix::mount::{mount, MountFlags};

/// Tells a test that it is in its namespace, and names a folder that it can mount on.
const MOUNT_POINT: &str = "CNUAS_TEST_MOUNT_POINT";

/// Runs the calling test again in a new process, with a mount namespace of its own. That process
/// calls `body` with a tmpfs of `mib` MiB, which also holds its temporary files.
///
/// `body` must be a closure in the test's function, because the test's name is taken from its type.
pub fn in_namespace(mib: u32, body: impl FnOnce(&SmallDisk) -> Result<()>) -> Result<()> {
    if let Some(folder) = env::var_os(MOUNT_POINT) {
        let disk = SmallDisk(folder.into());
        mount_tmpfs(&disk.0, mib)?;
        fs::create_dir(disk.path())?;
        return body(&disk);
    }
    let path = type_name_of_val(&body).trim_end_matches("::{{closure}}");
    let (_, test) = path.split_once("::").context("no test")?;
    let folder = tempfile::tempdir_in("/tmp")?;
    let output = Command::new("unshare")
        .args(["--map-root-user", "--mount"])
        .arg(env::current_exe()?)
        .args(["--exact", test])
        .envs([(MOUNT_POINT, folder.path()), ("TMPDIR", folder.path())])
        .output()?;
    let said = [output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    ensure!(said.contains("ok. 1 passed"), "{said}");
    Ok(())
}

pub fn mount_tmpfs(folder: &Path, mib: u32) -> Result<()> {
    let options = CString::new(format!("size={mib}M"))?;
    Ok(mount(
        "small",
        folder,
        "tmpfs",
        MountFlags::empty(),
        &*options,
    )?)
}

/// A disk that a test can fill.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    /// A folder on it, which is empty at first.
    pub fn path(&self) -> PathBuf {
        self.0.join("folder")
    }

    /// Leaves just `kib` of room, whether there was more or less.
    pub fn leave(&self, kib: u64) -> Result<()> {
        let mut filler = File::create(self.0.join("filler"))?;
        let end = io::copy(&mut io::repeat(0), &mut filler);
        ensure!(end.is_err_and(|error| error.kind() == ErrorKind::StorageFull));
        Ok(filler.set_len(filler.metadata()?.len().saturating_sub(kib * 1024))?)
    }
}
