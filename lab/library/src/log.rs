// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab's logs, each of bounded size.
//!
//! A program writes to a named pipe, `NAME.pipe`, from which a logger process moves the bytes to
//! `NAME.log` and rotates that. Whoever reads a log first moves what is still in the pipe, and so
//! sees all that has been written. A lock on the pipe keeps them apart.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use cnuas_guest_init::rotation::{append, older_part};
use fs_err as fs;
use rustix::event::{poll, PollFd, PollFlags};
use rustix::fs::{flock, mkfifoat, open, FlockOperation, Mode, OFlags, CWD};
use rustix::io::retry_on_intr;

use crate::files::unless_absent;
use crate::mark::Mark;
use crate::process::{set_own_name, this_program, Record};
use crate::{interrupt, listing};

/// The size of each of a log's two files.
const PART_BYTES: u32 = 4 << 20;
/// What a pipe holds, so one read empties it.
const PIPE_BYTES: usize = 64 * 1024;

/// The log whose newer part is at this path.
pub struct Log(PathBuf);

impl Log {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    fn pipe(&self) -> PathBuf {
        self.0.with_extension("pipe")
    }

    fn logger(&self) -> Record {
        let stem = self.0.file_stem().unwrap_or_default().to_string_lossy();
        Record::new(
            self.0.parent().unwrap_or(Path::new("/")),
            &format!("{stem}-logger"),
        )
    }

    /// Empties the log and starts its logger, which ends when a writer has come and gone.
    pub fn start(&self, mark: &Mark) -> Result<()> {
        for file in [self.pipe(), older_part(&self.0)] {
            unless_absent(fs::remove_file(file))?;
        }
        fs::write(&self.0, "")?;
        let made =
            mkfifoat(CWD, self.pipe(), Mode::RUSR | Mode::WUSR).and_then(|()| self.open_pipe());
        let pipe = made.with_context(|| format!("cannot make {}", self.pipe().display()))?;
        let mut command = this_program("logger");
        command
            .arg(&self.0)
            .stdin(pipe)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        self.logger().start(command, mark)
    }

    /// The pipe's other end, for a program's output.
    pub fn open_for_writing(&self) -> Result<File> {
        // The open would wait for ever if the logger had died, and there were no other reader.
        let _reader = self.open_pipe()?;
        Ok(fs::OpenOptions::new()
            .write(true)
            .open(self.pipe())?
            .into_file())
    }

    /// Ends the logger, once the program that writes has ended.
    pub fn stop(&self) -> Result<()> {
        self.take_in();
        self.logger().stop()
    }

    /// The logger. Its standard input is the pipe.
    pub fn keep(&self) -> Result<()> {
        set_own_name("cnuas-logger");
        let pipe = io::stdin();
        loop {
            let mut fds = [PollFd::new(&pipe, PollFlags::IN)];
            retry_on_intr(|| poll(&mut fds, None))?;
            if !fds.iter().all(|fd| fd.revents().contains(PollFlags::IN)) {
                return Ok(());
            }
            let (_, count) = self.take_in().context("the pipe is gone")?;
            // A serial port is written byte by byte.
            if count < PIPE_BYTES / 16 {
                thread::sleep(Duration::from_millis(10));
            }
        }
    }

    fn open_pipe(&self) -> rustix::io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        open(self.pipe(), flags, Mode::empty()).map(File::from)
    }

    /// Moves what the pipe holds to the log. Returns the lock, and the number of bytes.
    fn take_in(&self) -> Option<(File, usize)> {
        let mut pipe = self.open_pipe().ok()?;
        retry_on_intr(|| flock(&pipe, FlockOperation::LockExclusive)).ok()?;
        let mut bytes = vec![0; PIPE_BYTES];
        let count = pipe.read(&mut bytes).unwrap_or(0);
        bytes.truncate(count);
        // On a full disk the bytes are lost, and their writer goes on.
        let _ = append(&self.0, &bytes, PART_BYTES as usize);
        Some((pipe, count))
    }

    /// The parts that exist now, the older one first.
    fn parts(&self) -> Vec<File> {
        let _lock = self.take_in();
        let paths = [older_part(&self.0), self.0.clone()];
        paths
            .iter()
            .filter_map(|path| File::open(path).ok())
            .collect()
    }

    /// The log's text; empty if there is none.
    pub fn read(&self) -> String {
        let mut bytes = Vec::new();
        for mut part in self.parts() {
            // Only somebody else can have made a part longer than the limit.
            let _ = part.seek(SeekFrom::End(-i64::from(PART_BYTES)));
            let _ = part.take(PART_BYTES.into()).read_to_end(&mut bytes);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Copies the log to `out` without carriage returns, and goes on while `may_grow` says so.
    pub fn follow(&self, out: &mut impl Write, may_grow: impl Fn() -> bool) -> Result<()> {
        let inode = |file: &File| file.metadata().map(|it| it.ino()).ok();
        // The newest part that has been copied, open at the place where the copy has got to.
        let mut newest: Option<File> = None;
        interrupt::poll(|| {
            let is_last_round = !may_grow();
            let mut parts = self.parts();
            if let Some(newest) = newest.take() {
                match parts.iter().position(|part| inode(part) == inode(&newest)) {
                    Some(place) => drop(parts.drain(..=place)),
                    None if parts.is_empty() => {}
                    None => listing::note(
                        "warning: the log grew faster than it was read; some may be missing",
                    ),
                }
                parts.insert(0, newest);
            }
            for mut part in parts {
                copy_without_returns(&mut part, out)?;
                newest = Some(part);
            }
            Ok(is_last_round.then_some(()))
        })
    }
}

fn copy_without_returns(part: &mut File, out: &mut impl Write) -> io::Result<()> {
    loop {
        let mut bytes = Vec::new();
        if part.take(PIPE_BYTES as u64).read_to_end(&mut bytes)? == 0 {
            return out.flush();
        }
        bytes.retain(|&byte| byte != b'\r');
        out.write_all(&bytes)?;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// What a follower prints if each of `writes` comes before one of its rounds, with parts of 4 bytes.
    fn followed(writes: &[&str]) -> String {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::at(folder.path().join("x.log"));
        let (writes, mut out) = (RefCell::new(writes.iter()), Vec::new());
        let write_next = || {
            let text = writes.borrow_mut().next();
            text.inspect(|text| append(&log.0, text.as_bytes(), 4).unwrap())
                .is_some()
        };
        log.follow(&mut out, write_next).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_follower_prints_each_byte_once_across_rotations() {
        assert_eq!(
            followed(&["abcdef", "", "g\r", "hi", "jklmn", "opqrstuv"]),
            "abcdefghijklmnopqrstuv"
        );
    }

    #[test]
    fn a_follower_that_falls_behind_goes_on_with_what_is_kept() {
        assert_eq!(followed(&["ab", "cd----efghi", "j"]), "abcdefghij");
    }
}
