// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Takes possession of the run folder.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{self, Path};

use anyhow::{bail, ensure, Context, Result};
use cnuas_code_map::Mailbox;
use cnuas_management_protocol::RunDir;
use cnuas_wire::MAX_PORTS;
use rustix::fs::{flock, FlockOperation};
use rustix::io::Errno;
use rustix::process::geteuid;

/// Anyone who reaches the sockets can read all traffic. The folder's mode is what keeps others out.
const OWNER_ONLY: u32 = 0o700;

/// A run folder that no other user can enter and no other daemon can claim.
pub struct LockedDir {
    dir: RunDir,
    /// The lock is on the folder itself, so that no file stays behind.
    _lock: File,
}

impl LockedDir {
    pub fn claim(path: &Path) -> Result<Self> {
        Self::lock(path).with_context(|| format!("cannot use the folder {}", path.display()))
    }

    pub fn dir(&self) -> &RunDir {
        &self.dir
    }

    fn lock(path: &Path) -> Result<Self> {
        let path = path::absolute(path)?;
        ensure!(path.to_str().is_some(), "its name is not UTF-8");
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(OWNER_ONLY).create(&path)?;
        let folder = File::open(&path)?;
        let metadata = folder.metadata()?;
        ensure!(metadata.uid() == geteuid().as_raw(), "another user owns it");
        match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => {
                bail!("another cnuas-vswitchd or cnuas-vnic is running in it")
            }
            outcome => outcome?,
        }
        if metadata.mode() & 0o077 != 0 {
            // Change the mode only of an empty folder. Doing it to one that is in use, such as
            // /tmp, would do harm.
            ensure!(
                fs::read_dir(&path)?.next().is_none(),
                "it holds files and is open to other users; choose a new folder, or chmod 700 this one"
            );
            folder.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
        }

        let dir = RunDir::new(path);
        remove_stale_sockets(&dir)?;
        Ok(Self { dir, _lock: folder })
    }
}

/// Removes the sockets that a killed daemon has left.
fn remove_stale_sockets(dir: &RunDir) -> Result<()> {
    let of_ports = (0..MAX_PORTS).flat_map(|port| {
        let adapter = dir.nic_socket(port);
        [dir.port_socket(port), Mailbox::path(&adapter), adapter]
    });
    let files = fs::read_dir(dir.path())?.flatten();
    let of_gpus = files.filter(|file| file.file_name().as_encoded_bytes().starts_with(b"gpu_"));
    let of_gpus = of_gpus.map(|file| file.path());
    for path in of_ports.chain(of_gpus).chain([dir.management_socket()]) {
        if fs::symlink_metadata(&path).is_ok_and(|file| file.file_type().is_socket()) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
