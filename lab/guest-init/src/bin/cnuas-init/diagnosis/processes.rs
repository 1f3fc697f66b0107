// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The running processes that have loaded a libibverbs.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use cnuas_guest_init::diagnosis::{Cause, Finding, PROVIDER};
use procfs::process::{all_processes, LimitValue, MMapPath, Process};

use super::search;

/// The most processes that are examined, not counting the kernel's threads.
const MAX_PROCESSES: usize = 512;
/// A smaller limit on locked memory is a fault. Distributions set 64 KiB or 8 MiB.
const ENOUGH_LOCKED_BYTES: u64 = 64 << 20;
/// The bit of `CAP_IPC_LOCK`, which lifts that limit.
const CAP_IPC_LOCK: u64 = 1 << 14;

/// A process that has loaded a libibverbs. It displays as its name and id.
pub struct LibraryUser {
    process: Process,
    libraries: Vec<PathBuf>,
    has_provider: bool,
}

/// The file of each running program.
pub fn programs() -> impl Iterator<Item = PathBuf> {
    user_processes().filter_map(|process| process.exe().ok())
}

fn user_processes() -> impl Iterator<Item = Process> {
    let processes = all_processes().into_iter().flatten().flatten();
    processes.filter(|it| it.exe().is_ok()).take(MAX_PROCESSES)
}

fn provider_folder() -> &'static Path {
    Path::new(PROVIDER).parent().unwrap_or(Path::new("/"))
}

impl LibraryUser {
    pub fn all() -> Vec<Self> {
        user_processes().filter_map(Self::new).collect()
    }

    fn new(process: Process) -> Option<Self> {
        let file = |path| match path {
            MMapPath::Path(path) => Some(path),
            _ => None,
        };
        let maps = process.maps().ok()?.into_iter();
        let mut files: Vec<_> = maps.filter_map(|map| file(map.pathname)).collect();
        let has_provider = files.iter().any(|it| it.starts_with(provider_folder()));
        files.retain(|it| search::is_libibverbs(it));
        files.dedup();
        (!files.is_empty()).then_some(Self {
            process,
            libraries: files,
            has_provider,
        })
    }

    /// Its copies of libibverbs, as far as their paths mean the same to us.
    pub fn libraries(&self) -> impl Iterator<Item = &PathBuf> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        self.libraries.iter().filter(move |library| {
            library.is_file() && identity(library) == identity(&self.in_its_root(library))
        })
    }

    /// Whether it uses `library`, and has neither the provider nor the variable that names it.
    pub fn lacks_provider_for(&self, library: &Path) -> bool {
        let has_variable = || {
            let environment = self.process.environ().unwrap_or_default();
            let drivers = environment.get(OsStr::new("RDMAV_DRIVERS"));
            drivers.is_some_and(|it| it.to_string_lossy().contains(PROVIDER))
        };
        self.libraries().any(|it| it == library) && !self.has_provider && !has_variable()
    }

    /// What is wrong with the process itself.
    pub fn fault(&self) -> Option<Finding> {
        if provider_folder().exists() && !self.in_its_root(provider_folder()).exists() {
            return Some(Finding::new(Cause::OtherRoot, self));
        }
        let is_exempt = self.process.status().ok()?.capeff & CAP_IPC_LOCK != 0;
        match self.process.limits().ok()?.max_locked_memory.soft_limit {
            LimitValue::Value(bytes) if bytes < ENOUGH_LOCKED_BYTES && !is_exempt => {
                let detail = format_args!("{self} may lock only {} KiB", bytes >> 10);
                Some(Finding::new(Cause::LockedMemory, detail))
            }
            _ => None,
        }
    }

    /// Our path to the file that the process knows as `path`.
    fn in_its_root(&self, path: &Path) -> PathBuf {
        let root = PathBuf::from(format!("/proc/{}/root", self.process.pid));
        root.join(path.strip_prefix("/").unwrap_or(path))
    }
}

impl fmt::Display for LibraryUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.process.stat().map(|it| it.comm).unwrap_or_default();
        write!(f, "{name} (process {})", self.process.pid)
    }
}
