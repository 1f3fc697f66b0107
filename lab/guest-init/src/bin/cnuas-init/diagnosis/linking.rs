// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Recognises, by the text in them, the files that cannot load the provider however they are run.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cnuas_guest_init::diagnosis::{Cause, Finding};
use memchr::memmem;

use super::{processes, search};

/// The most bytes that are read from one file.
const MAX_FILE_BYTES: u64 = 32 << 20;
/// The most bytes that are read from all programs together.
const MAX_TOTAL_BYTES: u64 = 64 << 20;
/// A message that every release of libibverbs has.
const LIBIBVERBS_TEXT: &[u8] = b"libibverbs: Fatal: kernel ABI version";

/// Whether `library` was built for musl.
pub fn needs_musl(library: &Path) -> bool {
    has_text(library, b"libc.musl-")
}

/// Finds the programs that have libibverbs linked in, among those that are running and those in the
/// working folders. The system's own programs never have.
pub fn static_programs(has_time: impl Fn() -> bool) -> Vec<Finding> {
    let nearby = search::working_folders().flat_map(|folder| search::entries(&folder));
    let programs = processes::programs().chain(nearby).filter(|path| {
        let is_systems = path.starts_with("/usr") && !path.starts_with("/usr/local");
        !is_systems && !search::is_libibverbs(path)
    });
    let programs = programs.take_while(|_| has_time());
    let mut allowance = MAX_TOTAL_BYTES;
    let mut is_affordable = |path: &Path| {
        let rest = program_size(path).and_then(|size| allowance.checked_sub(size));
        rest.inspect(|&rest| allowance = rest).is_some()
    };
    search::distinct(programs.filter(|path| program_size(path).is_some()))
        .into_iter()
        .take_while(|_| has_time())
        .filter(|path| is_affordable(path) && has_text(path, LIBIBVERBS_TEXT))
        .map(|path| Finding::new(Cause::StaticProgram, path.display()))
        .collect()
}

/// How much would be read of `path`, if that is an executable file.
fn program_size(path: &Path) -> Option<u64> {
    let file = fs::metadata(path).ok()?;
    let is_program = file.is_file() && file.permissions().mode() & 0o111 != 0;
    is_program.then_some(file.len().min(MAX_FILE_BYTES))
}

/// Whether `path` is an ELF file that holds `text`.
fn has_text(path: &Path, text: &[u8]) -> bool {
    let mut bytes = Vec::new();
    // A FIFO would make `open` wait.
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    file.is_some_and(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).is_ok())
        && bytes.starts_with(b"\x7fELF")
        && memmem::find(&bytes, text).is_some()
}
