// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Small helpers for the files in a lab's folder.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixListener;
use std::path::Path;

use fs_err as fs;
use serde::de::DeserializeOwned;
use serde::Serialize;

use crate::error::Context;
use crate::log::Log;
use crate::Result;

/// Counts the removal of something that is already gone as a success.
pub fn unless_absent(removal: io::Result<()>) -> Result<()> {
    match removal {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?).map_err(io::Error::from)?)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    Ok(fs::write(
        path,
        serde_json::to_vec(value).map_err(io::Error::from)?,
    )?)
}

/// Listens on a socket, in place of any that an earlier process has left at `path`.
pub fn listen(path: &Path) -> Result<UnixListener> {
    unless_absent(fs::remove_file(path))?;
    UnixListener::bind(path).context(format_args!("cannot listen on {}", path.display()))
}

/// The text of a log, as far as it is kept; empty if there is no log.
pub fn read_log(path: &Path) -> String {
    Log::at(path).read()
}

/// The last lines of a log under a heading, to append to an error; empty if the log is empty.
pub fn log_tail(title: &str, path: &Path) -> String {
    const LINES: usize = 40;
    let text = read_log(path);
    let lines: Vec<_> = text.trim_end().lines().collect();
    match lines.rchunks(LINES).next() {
        Some(tail) => format!("\n--- the end of {title} ---\n{}", tail.join("\n")),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_is_the_last_lines_without_carriage_returns() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        assert_eq!(log_tail("it", &path), "");
        let lines = |from| (from..100).map(|n| n.to_string()).collect::<Vec<_>>();
        fs::write(&path, lines(0).join("\r\n")).unwrap();
        let expected = format!("\n--- the end of it ---\n{}", lines(60).join("\n"));
        assert_eq!(log_tail("it", &path), expected);
    }
}
