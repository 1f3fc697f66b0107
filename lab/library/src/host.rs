// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The host: where Cnuas is installed, and where the user's labs are.

use std::env;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use fs_err as fs;
use rustix::process::geteuid;

use crate::{Lab, LabId, LabName, Result};

/// One installation of Cnuas and one place for labs. A process may use several.
#[derive(Clone, Debug)]
pub struct Host {
    /// The folder that holds `bin/cnuas` and `share/cnuas/manifest.json`, such as `/usr`.
    pub prefix: PathBuf,
    /// The `cnuas` program, which labs run as their [helper processes](crate::helpers).
    pub helper_program: PathBuf,
    /// The absolute path of the folder in which each lab has a folder of its own.
    pub run_dir: PathBuf,
    /// The folder that remembers whether KVM works. Without one, each lab tries KVM again.
    pub cache_dir: Option<PathBuf>,
}

impl Host {
    /// The installation at `prefix`, with the labs and the cache that the `cnuas` command would use
    /// in this process's environment.
    pub fn from_environment(prefix: impl AsRef<Path>) -> Result<Self> {
        let variable = |name| {
            env::var_os(name)
                .filter(|it| !it.is_empty())
                .map(PathBuf::from)
        };
        let prefix = path::absolute(prefix)?;
        // `XDG_RUNTIME_DIR` and `TMPDIR` are ignored. They differ between one user's shells, jobs
        // and sandboxes, which should all see the same labs.
        let run_dir = path::absolute(variable("CNUAS_RUN_DIR").unwrap_or("/tmp".into()))?;
        let cache = variable("XDG_CACHE_HOME")
            .filter(|path| path.is_absolute())
            .or_else(|| Some(variable("HOME")?.join(".cache")));
        Ok(Self {
            helper_program: prefix.join("bin/cnuas"),
            prefix,
            run_dir,
            cache_dir: cache.map(|it| it.join("cnuas")),
        })
    }

    /// A handle for the lab of this name, whether or not it exists.
    pub(crate) fn handle(&self, name: &LabName) -> Lab {
        let folder = self.run_dir.join(format!("{}{name}", folder_prefix()));
        Lab::new(self.clone(), name.clone(), folder)
    }

    /// The lab of this name, if there is one.
    pub fn find(&self, name: &LabName) -> Result<Option<Lab>> {
        let lab = self.handle(name);
        let metadata = match fs::symlink_metadata(lab.folder()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            metadata => metadata?,
        };
        // Anybody can make this name in /tmp, and `down` ends the processes that its pid files name.
        let is_private = metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o77 == 0;
        ensure!(
            metadata.is_dir() && is_private,
            Conflict,
            "{} is not a folder that only you can enter; remove it or choose another --lab",
            lab.folder().display()
        );
        Ok(Some(lab))
    }

    /// The lab of this name, which must exist.
    pub fn lab(&self, name: &LabName) -> Result<Lab> {
        self.find(name)?.ok_or_else(|| {
            error!(
                NotFound,
                "there is no lab named {name}; start it with `cnuas lab up --lab {name}`"
            )
        })
    }

    /// The user's labs, sorted by name.
    pub fn labs(&self) -> Result<Vec<Lab>> {
        let mut labs = Vec::new();
        for entry in fs::read_dir(&self.run_dir)? {
            let file = entry?.file_name();
            let name = file.to_str().and_then(|file| {
                let text = file.strip_prefix(&folder_prefix())?;
                let name: LabName = text.parse().ok()?;
                (name.to_string() == text).then_some(name)
            });
            labs.extend(name.and_then(|name| self.find(&name).ok()?));
        }
        labs.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(labs)
    }

    /// All labs if `only` is `None`. Otherwise that lab, or none if it does not exist.
    pub(crate) fn chosen_labs(&self, only: Option<&LabName>) -> Result<Vec<Lab>> {
        only.map_or_else(|| self.labs(), |name| Ok(Vec::from_iter(self.find(name)?)))
    }

    /// Stops the lab of this name and removes all that it made, whatever its state and whoever
    /// started it. Returns whether there was such a lab.
    pub fn down(&self, name: &LabName) -> Result<bool> {
        let lab = self.find(name)?;
        if let Some(lab) = &lab {
            lab.evict_owner()?;
            lab.remove()?;
        }
        // Somebody who tidies /tmp may have deleted the folder of a running lab.
        let orphans = LabId::of_orphans(self.handle(name).folder());
        orphans.iter().try_for_each(LabId::stop_all)?;
        Ok(lab.is_some() || !orphans.is_empty())
    }
}

fn folder_prefix() -> String {
    format!("cnuas-{}.", geteuid().as_raw())
}
