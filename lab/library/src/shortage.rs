// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds out whether the host has run out of disk space or memory.
//!
//! A program cannot log that its disk is full, or that the OOM killer has ended it. So when a part
//! of a lab fails, we look for these causes ourselves.

use std::fmt;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::{memory, Error, GuestState, Lab};

/// The size of a trial write. A program that fails on a full disk may delete its small file, so a
/// smaller write could succeed.
const PROBE_BYTES: usize = 64 * 1024;

pub enum Shortage {
    /// The disk that holds this folder is full.
    Disk(PathBuf),
    Memory,
}

impl Shortage {
    /// Tries a write, because `statfs` does not show quotas.
    pub fn of_disk(folder: &Path) -> Option<Self> {
        let probe = tempfile::tempfile_in(folder);
        let error = probe.and_then(|mut it| it.write_all(&vec![0; PROBE_BYTES]));
        let full = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded];
        full.contains(&error.err()?.kind())
            .then(|| Self::Disk(folder.to_owned()))
    }

    /// Linux counts the OOM killer's victims and does not name them. So memory is blamed only if
    /// the count has risen and one of the lab's processes has died.
    fn of_memory(lab: &Lab) -> Option<Self> {
        let has_died = lab.has_dead_daemon()
            || lab
                .possible_guests()
                .any(|guest| guest.state() == GuestState::Dead);
        (has_died && memory::oom_kills() > lab.creation_record()?.oom_kills).then_some(Self::Memory)
    }

    /// What may have made a part of `lab` fail.
    pub fn of(lab: &Lab) -> Option<Self> {
        Self::of_disk(lab.folder()).or_else(|| Self::of_memory(lab))
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Disk(_) => "free some space, or set CNUAS_RUN_DIR to a folder on another disk",
            Self::Memory => "start fewer guests, or give them less with --memory",
        }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(folder) => write!(f, "the disk that holds {} is full", folder.display()),
            Self::Memory => f.write_str(
                "the host ran out of memory since the lab started, and killed a process",
            ),
        }
    }
}

/// Adds a note about the shortage to `error`. The note goes last, so that the lines of a log do not
/// hide it.
pub fn explain(error: Error, shortage: Option<Shortage>) -> Error {
    match shortage {
        Some(it) if error.kind() != crate::ErrorKind::Cancelled => {
            error!(OutOfResources, "{error:#}\nnote: {it}; {}", it.remedy())
        }
        _ => error,
    }
}
