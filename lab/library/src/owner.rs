// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Who is responsible for removing a lab.
//!
//! A lab has an owner while it starts, and for as long as its [`OwnedLab`] is held. The owner holds
//! a lock on the file `owner.lock`. The lock belongs to the open file and not to the process, so
//! one process can own many labs.
//!
//! - If the owner's process dies, the file is left unlocked, and the lab is stale.
//! - To take a lab from its owner, [`Host::down`] deletes the file. The owner notices at its next
//!   wait, and gives up. No signal is sent, so the owner's other labs are not disturbed.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Duration;

use fs_err as fs;

use crate::files::{unless_absent, write_json};
use crate::lab::CreationRecord;
use crate::shortage::{self, Shortage};
use crate::{memory, CancelToken, Host, Lab, LabId, LabName, Result};

/// A socket's path holds 107 bytes. This leaves room for the longest one below a lab's folder.
const MAX_FOLDER_BYTES: usize = 80;
/// How long an owner has to stop starting its lab. One that is suspended takes for ever.
const EVICTION_GRACE: Duration = Duration::from_secs(5);

/// What a lab's `owner.lock` shows.
pub enum Ownership {
    Owned,
    /// The owner has let the lab run on.
    Unowned,
    /// The owner's process has died.
    Abandoned,
}

impl Lab {
    fn owner_file(&self) -> PathBuf {
        self.folder().join("owner.lock")
    }

    pub(crate) fn ownership(&self) -> Ownership {
        match File::open(self.owner_file()) {
            Ok(file) if is_locked(&file) => Ownership::Owned,
            // Look again, because an owner that lets go deletes the file and then unlocks it.
            Ok(_) if self.owner_file().exists() => Ownership::Abandoned,
            _ => Ownership::Unowned,
        }
    }

    /// Takes the lab from its owner, if it has one.
    pub(crate) fn evict_owner(&self) -> Result<()> {
        let Ok(file) = File::open(self.owner_file()) else {
            return Ok(());
        };
        unless_absent(fs::remove_file(self.owner_file()))?;
        // An owner that is still starting the lab could start processes after we have ended them.
        let is_idle = || Ok(self.has_started() || !is_locked(&file));
        let _ = CancelToken::default().wait_until(EVICTION_GRACE, is_idle);
        Ok(())
    }
}

fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// A lab that is removed when this is dropped, unless [`OwnedLab::keep`] is called.
#[derive(Debug)]
pub struct OwnedLab {
    lab: Lab,
    id: LabId,
    /// The locked `owner.lock`, until the lab is kept or removed.
    lock: Option<File>,
}

impl OwnedLab {
    /// Makes the folder of an empty lab. If two callers race for a name, one fails here.
    pub(crate) fn claim(host: &Host, name: &LabName) -> Result<Self> {
        let lab = host.handle(name);
        let folder = lab.folder().display().to_string();
        ensure!(
            lab.folder().as_os_str().len() <= MAX_FOLDER_BYTES,
            InvalidInput,
            "{folder} is over {MAX_FOLDER_BYTES} bytes, too long for its sockets; \
             shorten CNUAS_RUN_DIR or the lab's name"
        );
        refuse_if_taken(host, name)?;
        Self::make_folder(lab).or_else(|error| {
            refuse_if_taken(host, name)?;
            let error = error.context(format_args!("cannot make {folder}"));
            Err(shortage::explain(error, Shortage::of_disk(&host.run_dir)))
        })
    }

    /// Fills a temporary folder and then renames it, so that nobody sees the lab without its owner
    /// and takes it for stale. The rename fails if another lab has the name.
    fn make_folder(lab: Lab) -> Result<Self> {
        let temporary = tempfile::Builder::new()
            .prefix(".cnuas-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&lab.host().run_dir)?;
        let draft = Lab::new(
            lab.host().clone(),
            lab.name().clone(),
            temporary.path().into(),
        );
        let record = CreationRecord {
            id: LabId::random()?,
            oom_kills: memory::oom_kills(),
        };
        write_json(&draft.creation_file(), &record)?;
        let lock = fs::File::create(draft.owner_file())?.into_file();
        lock.lock()?;
        fs::rename(temporary.path(), lab.folder())?;
        let _ = temporary.keep();
        Ok(Self {
            lab,
            id: record.id,
            lock: Some(lock),
        })
    }

    /// The lab.
    pub fn lab(&self) -> &Lab {
        &self.lab
    }

    /// Fails if the lab has been taken down or deleted. Its name may be another lab's by now.
    pub fn check_ownership(&self) -> Result<()> {
        let held = self.lock.as_ref().and_then(|file| file.metadata().ok());
        let files = held.zip(fs::metadata(self.lab.owner_file()).ok());
        let is_ours = files.is_some_and(|(held, present)| held.ino() == present.ino());
        ensure!(is_ours, Cancelled, "lab {} was taken down", self.lab.name());
        Ok(())
    }

    /// Lets the lab run until [`Host::down`], even after this process has ended.
    pub fn keep(mut self) -> Result<Lab> {
        self.check_ownership()?;
        fs::remove_file(self.lab.owner_file())?;
        self.lock = None;
        Ok(self.lab.clone())
    }

    /// Removes the lab. Dropping does the same, but cannot report a failure.
    pub fn remove(mut self) -> Result<()> {
        self.clean_up()
    }

    fn clean_up(&mut self) -> Result<()> {
        let result = match self.check_ownership() {
            Ok(()) => self.lab.remove(),
            // The folder is no longer ours to touch, but our processes can still be found.
            Err(_) => self.id.stop_all(),
        };
        self.lock = None;
        result
    }
}

impl Drop for OwnedLab {
    fn drop(&mut self) {
        if self.lock.is_some() {
            let _ = self.clean_up();
        }
    }
}

fn refuse_if_taken(host: &Host, name: &LabName) -> Result<()> {
    match host.find(name)? {
        None => Ok(()),
        Some(lab) => bail!(
            Conflict,
            "lab {name} exists and is {}; remove it with {}, or choose another --lab",
            lab.state(),
            lab.down_command()
        ),
    }
}
