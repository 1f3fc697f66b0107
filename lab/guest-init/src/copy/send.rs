// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The side of a copy that reads the files.
//!
//! A guest can change a shared folder while the host reads it. So each item is opened through its
//! folder's descriptor, and a link that appears in place of a file is never followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{bail, ensure, Context, Result};
use rustix::fs::{
    fstat, openat, readlinkat, statat, AtFlags, Dir, FileType, Mode, OFlags, Stat, CWD,
};

use super::{Attributes, ItemKind, Piece, MAX_DEPTH, PERMISSIONS};
use crate::protocol::{Message, CHUNK_BYTES};

/// Writes `sources` to `stream`. A source that is a symbolic link is followed, and links within a
/// folder are sent as links. `warn` is told of each device, pipe or socket that is left out.
pub fn send(sources: &[PathBuf], stream: impl Write, warn: &mut dyn FnMut(String)) -> Result<()> {
    let mut sender = Sender {
        stream,
        warn,
        path: PathBuf::new(),
    };
    for source in sources {
        sender.path.clone_from(source);
        let sent = sender.item(CWD, source.as_os_str(), 0);
        sent.with_context(|| format!("cannot read {:?}", sender.path))?;
    }
    Ok(sender.stream.flush()?)
}

struct Sender<'a, W> {
    stream: W,
    warn: &'a mut dyn FnMut(String),
    /// The item that is being sent, for messages.
    path: PathBuf,
}

impl<W: Write> Sender<'_, W> {
    fn put(&mut self, piece: &Piece) -> Result<()> {
        Ok(self.stream.write_all(&piece.frame(0))?)
    }

    /// Sends the item `name` of `folder`. At depth 0, `name` is a source's whole path.
    fn item(&mut self, folder: BorrowedFd, name: &OsStr, depth: usize) -> Result<()> {
        ensure!(
            depth <= MAX_DEPTH,
            "it lies more than {MAX_DEPTH} folders deep"
        );
        let (sent_name, stat_flags, open_flags) = match depth {
            0 => (OsStr::new("source"), AtFlags::empty(), OFlags::empty()),
            _ => (name, AtFlags::SYMLINK_NOFOLLOW, OFlags::NOFOLLOW),
        };
        let begin = |kind| Piece::Begin(kind, sent_name.into());
        let stat = statat(folder, name, stat_flags)?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        let open = || {
            // Without NONBLOCK, a pipe that has just taken the item's place would stop the copy.
            let flags = open_flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = File::from(openat(folder, name, flags, Mode::empty())?);
            let is_same_kind = FileType::from_raw_mode(fstat(&file)?.st_mode) == kind;
            ensure!(is_same_kind, "it has just been replaced");
            Ok(file)
        };
        match kind {
            FileType::RegularFile => {
                let file = open()?;
                self.put(&begin(ItemKind::File))?;
                self.data(&file)?;
            }
            FileType::Directory => {
                let folder = open()?;
                self.put(&begin(ItemKind::Folder))?;
                self.contents(&folder, depth + 1)?;
            }
            FileType::Symlink => {
                let target = readlinkat(folder, name, Vec::new())?;
                self.put(&begin(ItemKind::Link))?;
                self.put(&Piece::Data(target.into_bytes()))?;
            }
            _ if depth == 0 => bail!("it is neither a regular file nor a folder"),
            _ => {
                (self.warn)(format!(
                    "{:?} is a device, pipe or socket, and is left out",
                    self.path
                ));
                return Ok(());
            }
        }
        self.put(&Piece::End(attributes(&stat)?))
    }

    /// Reads until the end, and not up to the file's size, which is wrong in /proc and /sys.
    fn data(&mut self, file: &File) -> Result<()> {
        loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            if file.take(CHUNK_BYTES.try_into()?).read_to_end(&mut chunk)? == 0 {
                return Ok(());
            }
            self.put(&Piece::Data(chunk))?;
        }
    }

    fn contents(&mut self, folder: &File, depth: usize) -> Result<()> {
        // List the folder first, so that a copy into it does not find its own files.
        let entries = Dir::read_from(folder)?.collect::<Result<Vec<_>, _>>()?;
        let names = entries
            .iter()
            .map(|it| OsStr::from_bytes(it.file_name().to_bytes()));
        for name in names.filter(|&name| name != "." && name != "..") {
            self.path.push(name);
            self.item(folder.as_fd(), name, depth)?;
            self.path.pop();
        }
        Ok(())
    }
}

fn attributes(stat: &Stat) -> Result<Attributes> {
    Ok(Attributes {
        mode: (stat.st_mode & u32::from(PERMISSIONS)).try_into()?,
        seconds: stat.st_mtime,
        nanoseconds: stat.st_mtime_nsec.try_into()?,
    })
}
