// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whether a folder's programs are ones that a guest can run.

use std::collections::VecDeque;
use std::fs::{self, DirEntry, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Result;

/// The guests' architecture, as OCI images and Debian name it.
pub const GUESTS: &str = "amd64";
/// How many programs are looked at. One is too few: a foreign root often holds a native emulator.
const SAMPLE: usize = 9;
/// How many files the search for programs may pass.
const MAX_FILES: usize = 10_000;

/// Fails if most of the programs in `folder` are for another processor, or if it has none.
pub fn check_folder(folder: &Path) -> Result<()> {
    fs_err::read_dir(folder)?;
    // A symbolic link is not followed, since an absolute one would lead to the host's own programs.
    let is_folder = |path: &PathBuf| fs::symlink_metadata(path).is_ok_and(|it| it.is_dir());
    let first = ["usr/bin", "bin"].map(|it| folder.join(it));
    let mut queue: VecDeque<_> = first.into_iter().filter(is_folder).collect();
    queue.push_back(folder.into());

    let (mut found, mut files) = (Vec::new(), 0);
    'search: while let Some(folder) = queue.pop_front() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => queue.push_back(entry.path()),
                _ => found.extend(architecture_of(&entry)),
            }
            files += 1;
            if found.len() == SAMPLE || files == MAX_FILES {
                break 'search;
            }
        }
    }
    let votes = |name: &&&str| found.iter().filter(|it| it == name).count();
    match found.iter().max_by_key(votes) {
        Some(name) => check(name),
        None if files == MAX_FILES => Ok(()),
        None => bail!(InvalidInput, "it holds no program"),
    }
}

/// Fails unless `name` is the guests' architecture.
pub fn check(name: &str) -> Result<()> {
    ensure!(
        name == GUESTS,
        InvalidInput,
        "it is for {}, and guests are {GUESTS}",
        name.escape_debug()
    );
    Ok(())
}

/// The architecture of a file, if that is an ELF program.
fn architecture_of(file: &DirEntry) -> Option<&'static str> {
    let is_program = |it: &fs::Metadata| it.is_file() && it.mode() & 0o111 != 0;
    file.metadata().ok().filter(is_program)?;
    let mut header = [0; 20];
    File::open(file.path()).ok()?.read_exact(&mut header).ok()?;
    let [0x7f, b'E', b'L', b'F', _, byte_order, .., first, second] = header else {
        return None;
    };
    let machine = match byte_order {
        2 => u16::from_be_bytes([first, second]),
        _ => u16::from_le_bytes([first, second]),
    };
    Some(match machine {
        3 => "i386",
        8 => "mips",
        20 | 21 => "powerpc",
        22 => "s390x",
        40 => "arm",
        62 => GUESTS,
        183 => "arm64",
        243 => "riscv",
        258 => "loong64",
        _ => "an unknown architecture",
    })
}
