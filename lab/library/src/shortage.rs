// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the host has run out of.
//!
//! A program that meets a full disk cannot log that, and one that is killed for its memory cannot
//! either. So when a part of a lab fails, the host is asked.

use std::fmt;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, Error};

use crate::guest::State;
use crate::lab::Lab;
use crate::memory;

/// More than a program that failed to write a small file can have given back.
const PROBE_BYTES: usize = 64 * 1024;

pub enum Shortage {
    /// Of room in this folder.
    Disk(PathBuf),
    Memory,
}

impl Shortage {
    /// Tries a write, because a file system's own figures know nothing of quotas.
    pub fn of_disk(folder: &Path) -> Option<Self> {
        let probe = tempfile::tempfile_in(folder);
        let error = probe.and_then(|mut it| it.write_all(&vec![0; PROBE_BYTES]));
        let full = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded];
        full.contains(&error.err()?.kind())
            .then(|| Self::Disk(folder.to_owned()))
    }

    /// The host only counts its victims, so it takes a death in the lab too.
    fn of_memory(lab: &Lab) -> Option<Self> {
        let has_died =
            lab.dead_switch().is_some() || lab.places().any(|guest| guest.state() == State::Dead);
        (has_died && memory::kills() > lab.birth()?.memory_kills).then_some(Self::Memory)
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

/// Adds a shortage to `error`. It goes last, so that no log's tail hides it.
pub fn explain(error: Error, shortage: Option<Shortage>) -> Error {
    match shortage {
        Some(it) => anyhow!("{error:#}\nnote: {it}; {}", it.remedy()),
        None => error,
    }
}
