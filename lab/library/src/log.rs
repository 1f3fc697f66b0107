// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab's logs, each of bounded size.
//!
//! A program writes to the named pipe `NAME.pipe`. A helper process, the log's writer, moves the
//! bytes from there to `NAME.log`, and rotates that file. A reader first moves any bytes that are
//! still in the pipe, so that it sees all that the program has written. Writer and readers lock the
//! pipe while they move bytes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use cnuas_guest_init::rotation::{append, older_part};
use fs_err as fs;
use rustix::event::{poll, PollFd, PollFlags};
use rustix::fs::{flock, mkfifoat, open, FlockOperation, Mode, OFlags, CWD};
use rustix::io::retry_on_intr;

use crate::error::Context;
use crate::files::unless_absent;
use crate::process::PidFile;
use crate::{helpers, CancelToken, Lab, Progress, ProgressSink, Result};

/// The size of each of a log's two files.
const PART_BYTES: u32 = 4 << 20;
/// The capacity of a pipe. One read of this size empties it.
const PIPE_BYTES: usize = 64 * 1024;

/// A log, named by the path of its newer file, `NAME.log`.
pub struct Log(PathBuf);

impl Log {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    fn pipe(&self) -> PathBuf {
        self.0.with_extension("pipe")
    }

    fn writer(&self) -> PidFile {
        let stem = self.0.file_stem().unwrap_or_default().to_string_lossy();
        PidFile::new(
            self.0.parent().unwrap_or(Path::new("/")),
            &format!("{stem}-logger"),
        )
    }

    /// Empties the log and starts its writer. The writer ends once a program has opened and closed
    /// the pipe.
    pub fn start(&self, lab: &Lab) -> Result<()> {
        for file in [self.pipe(), older_part(&self.0)] {
            unless_absent(fs::remove_file(file))?;
        }
        fs::write(&self.0, "")?;
        let made =
            mkfifoat(CWD, self.pipe(), Mode::RUSR | Mode::WUSR).and_then(|()| self.open_pipe());
        let pipe = made.context(format_args!("cannot make {}", self.pipe().display()))?;
        let mut command = helpers::command(lab.host(), "logger", pipe);
        command.arg(&self.0);
        self.writer().start(command, &lab.id()?)
    }

    /// Opens the pipe, for use as a program's output.
    pub fn open_for_writing(&self) -> Result<File> {
        // Opening a pipe for writing waits for a reader, so be one in case the writer has died.
        let _reader = self.open_pipe()?;
        Ok(fs::OpenOptions::new()
            .write(true)
            .open(self.pipe())?
            .into_file())
    }

    /// Ends the writer. Call this after the program that is logged has ended.
    pub fn stop(&self) -> Result<()> {
        self.drain_pipe();
        self.writer().stop()
    }

    /// The loop of the writer process, whose standard input is the pipe.
    pub fn run_writer(&self) -> Result<()> {
        let pipe = io::stdin();
        loop {
            let mut fds = [PollFd::new(&pipe, PollFlags::IN)];
            retry_on_intr(|| poll(&mut fds, None))?;
            if !fds.iter().all(|fd| fd.revents().contains(PollFlags::IN)) {
                return Ok(());
            }
            let (_, count) = self
                .drain_pipe()
                .ok_or_else(|| error!(Internal, "the pipe is gone"))?;
            // QEMU writes a serial port's output byte by byte, so let some bytes collect.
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
    fn drain_pipe(&self) -> Option<(File, usize)> {
        let mut pipe = self.open_pipe().ok()?;
        retry_on_intr(|| flock(&pipe, FlockOperation::LockExclusive)).ok()?;
        let mut bytes = vec![0; PIPE_BYTES];
        let count = pipe.read(&mut bytes).unwrap_or(0);
        bytes.truncate(count);
        // On a full disk the bytes are lost, and the program that wrote them goes on.
        let _ = append(&self.0, &bytes, PART_BYTES as usize);
        Some((pipe, count))
    }

    /// The parts that exist now, the older one first.
    fn parts(&self) -> Vec<File> {
        let _lock = self.drain_pipe();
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
            // Read no more than the limit, in case another program has made the file longer.
            let _ = part.seek(SeekFrom::End(-i64::from(PART_BYTES)));
            let _ = part.take(PART_BYTES.into()).read_to_end(&mut bytes);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Copies the log to `out` without carriage returns, and goes on while `may_grow` says so.
    pub fn follow(
        &self,
        out: &mut impl Write,
        may_grow: impl Fn() -> bool,
        cancel: &CancelToken,
        progress: ProgressSink,
    ) -> Result<()> {
        let inode = |file: &File| file.metadata().map(|it| it.ino()).ok();
        // The file that was copied last. Its offset is where copying stopped.
        let mut newest: Option<File> = None;
        cancel.poll(|| {
            let is_last_round = !may_grow();
            let mut parts = self.parts();
            if let Some(newest) = newest.take() {
                match parts.iter().position(|part| inode(part) == inode(&newest)) {
                    Some(place) => drop(parts.drain(..=place)),
                    None if parts.is_empty() => {}
                    None => progress(Progress::Warning(
                        "the log grew faster than it was read; some may be missing".into(),
                    )),
                }
                parts.insert(0, newest);
            }
            for mut part in parts {
                copy_without_returns(&mut part, out).context("cannot copy the log")?;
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
        log.follow(&mut out, write_next, &CancelToken::default(), &drop)
            .unwrap();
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
