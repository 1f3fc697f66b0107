// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Logs of bounded size. A log is two files: `NAME`, and the part before it in `NAME.1`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The file that holds the older part of the log at `path`.
pub fn older_part(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".1");
    name.into()
}

/// Appends `bytes` to the log at `path`. When that file reaches `limit` bytes, it replaces the
/// older part and a new file begins. Callers must not append to one log at the same time.
pub fn append(path: &Path, mut bytes: &[u8], limit: usize) -> io::Result<()> {
    while !bytes.is_empty() {
        let mut file = File::options().append(true).create(true).open(path)?;
        let length = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
        if length >= limit {
            fs::rename(path, older_part(path))?;
            continue;
        }
        let (fitting, rest) = bytes.split_at(bytes.len().min(limit - length));
        file.write_all(fitting)?;
        bytes = rest;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_bytes_are_kept_and_neither_part_passes_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("x.log");
        let parts = || {
            [older_part(&path), path.clone()].map(|it| fs::read_to_string(it).unwrap_or_default())
        };
        for (text, expected) in [
            ("abc", ["", "abc"]),
            ("d", ["", "abcd"]),
            ("e", ["abcd", "e"]),
            ("fghijklmnopqr", ["mnop", "qr"]),
        ] {
            append(&path, text.as_bytes(), 4).unwrap();
            assert_eq!(parts(), expected);
        }
    }
}
