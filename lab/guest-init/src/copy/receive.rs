// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The side of a copy that writes the files. It does not trust the sender.
//!
//! - The user's words decide what each source is called. The sender names only what is inside.
//! - Each item is made through its folder's descriptor, and no link in the destination is followed.
//! - A file is written under a temporary name, and takes the place of another only once it is whole.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{bail, ensure, Context, Result};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT};
use rustix::io::Errno;

use super::{Attributes, ItemKind, Piece, MAX_DEPTH};
use crate::protocol::Decoder;

const OUT_OF_ORDER: &str = "the sender has broken the order of a copy";

/// Reads what [`super::send`] has written for `sources`, and places it as `cp -r` would. If
/// `destination` is a folder, each source goes into it. Otherwise the one source takes that name.
pub fn receive(stream: impl Read, sources: &[PathBuf], destination: &Path) -> Result<()> {
    let mut receiver = Receiver {
        stream,
        decoder: Decoder::default(),
        path: destination.into(),
    };
    let received = match (open_folder(destination), sources) {
        (Ok(folder), _) => receiver.put_into(folder.as_fd(), sources),
        (Err(Errno::NOENT | Errno::NOTDIR), [_]) => receiver.put_at(destination),
        (Err(errno), _) => Err(errno.into()),
    };
    received.with_context(|| format!("cannot write {:?}", receiver.path))
}

/// Opens a folder that the user has named, so links on the way are followed.
fn open_folder(path: &Path) -> rustix::io::Result<OwnedFd> {
    fs::open(
        path,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

/// The last part of `path`, unless the path stands for a folder's contents, as `dir/.` and `/` do.
fn own_name(path: &Path) -> Option<&OsStr> {
    let mut parts = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/');
    let last = parts.find(|part| !part.is_empty())?;
    (last != b"." && last != b"..").then(|| OsStr::from_bytes(last))
}

struct Receiver<R> {
    stream: R,
    decoder: Decoder,
    /// The item that is being written, for messages.
    path: PathBuf,
}

impl<R: Read> Receiver<R> {
    fn next(&mut self) -> Result<Piece> {
        self.decoder.receive(&mut self.stream)
    }

    /// Reads the start of a source. A source is never a link: a second copy to the same destination
    /// would follow that link.
    fn begin_source(&mut self) -> Result<ItemKind> {
        match self.next()? {
            Piece::Begin(kind @ (ItemKind::File | ItemKind::Folder), _) => Ok(kind),
            _ => bail!(OUT_OF_ORDER),
        }
    }

    fn put_into(&mut self, folder: BorrowedFd, sources: &[PathBuf]) -> Result<()> {
        let mut names = BTreeSet::new();
        for name in sources.iter().filter_map(|source| own_name(source)) {
            ensure!(names.insert(name), "two sources are called {name:?}");
        }
        for source in sources {
            match (self.begin_source()?, own_name(source)) {
                (kind, Some(name)) => self.child(kind, folder, name, 0)?,
                (ItemKind::Folder, None) => _ = self.contents(folder, 1)?,
                _ => bail!(OUT_OF_ORDER),
            }
        }
        Ok(())
    }

    /// Gives the one source the name `destination`, which is no folder.
    fn put_at(&mut self, destination: &Path) -> Result<()> {
        // Writing through the link is unsafe, since an earlier copy from a guest may have made it.
        // Replacing it would break a link such as /dev/stdout.
        ensure!(
            !destination.is_symlink(),
            "it is a symbolic link; name its target"
        );
        let (parent, name) = destination
            .parent()
            .zip(own_name(destination))
            .ok_or(Errno::NOENT)?;
        let folder = open_folder(&Path::new(".").join(parent))?;
        let kind = self.begin_source()?;
        let must_be_folder = destination.as_os_str().as_bytes().ends_with(b"/");
        ensure!(
            kind == ItemKind::Folder || !must_be_folder,
            "there is no such folder"
        );
        self.item(kind, folder.as_fd(), name, 0)
    }

    /// Like [`Self::item`], for an item in the folder that `self.path` names.
    fn child(
        &mut self,
        kind: ItemKind,
        folder: BorrowedFd,
        name: &OsStr,
        depth: usize,
    ) -> Result<()> {
        self.path.push(name);
        self.item(kind, folder, name, depth)?;
        self.path.pop();
        Ok(())
    }

    /// Reads the rest of an item that has begun, and makes it as `name` in `folder`.
    fn item(
        &mut self,
        kind: ItemKind,
        folder: BorrowedFd,
        name: &OsStr,
        depth: usize,
    ) -> Result<()> {
        ensure!(
            depth <= MAX_DEPTH,
            "it lies more than {MAX_DEPTH} folders deep"
        );
        let existing = match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            stat => Some(FileType::from_raw_mode(stat?.st_mode)),
        };
        match (kind, existing) {
            (ItemKind::Folder, None | Some(FileType::Directory)) => {
                self.folder(folder, name, existing.is_none(), depth)
            }
            (ItemKind::Folder, Some(_)) => bail!("a folder cannot replace a file or a link"),
            (_, Some(FileType::Directory)) => bail!("a file cannot replace a folder"),
            (ItemKind::File, None | Some(FileType::RegularFile | FileType::Symlink)) => {
                self.file(folder, existing.is_some())?.rename_to(name)
            }
            (ItemKind::Link, None | Some(FileType::RegularFile | FileType::Symlink)) => {
                self.link(folder)?.rename_to(name)
            }
            (_, Some(_)) => bail!("it is a device, pipe or socket"),
        }
    }

    /// A folder that exists already keeps its own mode.
    fn folder(
        &mut self,
        parent: BorrowedFd,
        name: &OsStr,
        is_new: bool,
        depth: usize,
    ) -> Result<()> {
        if is_new {
            fs::mkdirat(parent, name, Mode::RWXU)?;
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = fs::openat(parent, name, flags, Mode::empty())?;
        let attributes = self.contents(folder.as_fd(), depth + 1)?;
        if is_new {
            attributes.apply(folder.as_fd())?;
        }
        Ok(())
    }

    /// Fills `folder` with items, and returns the attributes that end them.
    fn contents(&mut self, folder: BorrowedFd, depth: usize) -> Result<Attributes> {
        loop {
            match self.next()? {
                Piece::Begin(kind, name) => self.child(kind, folder, &name, depth)?,
                Piece::End(attributes) => return Ok(attributes),
                Piece::Data(_) => bail!(OUT_OF_ORDER),
            }
        }
    }

    fn file<'a>(
        &mut self,
        folder: BorrowedFd<'a>,
        replaces_another: bool,
    ) -> Result<Temporary<'a>> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = |name: &str| fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR);
        let (temporary, file) = Temporary::make(folder, create)?;
        let mut file = File::from(file);
        let attributes = loop {
            match self.next()? {
                Piece::Data(data) => file.write_all(&data)?,
                Piece::End(attributes) => break attributes,
                Piece::Begin(..) => bail!(OUT_OF_ORDER),
            }
        };
        // A network file system may report a full disk only now.
        if replaces_another {
            file.sync_data()?;
        }
        attributes.apply(file.as_fd())?;
        Ok(temporary)
    }

    fn link<'a>(&mut self, folder: BorrowedFd<'a>) -> Result<Temporary<'a>> {
        let (Piece::Data(target), Piece::End(attributes)) = (self.next()?, self.next()?) else {
            bail!(OUT_OF_ORDER);
        };
        let create = |name: &str| fs::symlinkat(target.as_slice(), folder, name);
        let (temporary, ()) = Temporary::make(folder, create)?;
        fs::utimensat(
            folder,
            &temporary.name,
            &attributes.times(),
            AtFlags::SYMLINK_NOFOLLOW,
        )?;
        Ok(temporary)
    }
}

impl Attributes {
    fn apply(self, file: BorrowedFd) -> Result<()> {
        fs::futimens(file, &self.times())?;
        Ok(fs::fchmod(file, Mode::from_raw_mode(self.mode.into()))?)
    }

    fn times(self) -> Timestamps {
        Timestamps {
            last_access: Timespec {
                tv_sec: 0,
                tv_nsec: UTIME_OMIT,
            },
            last_modification: Timespec {
                tv_sec: self.seconds,
                tv_nsec: self.nanoseconds.into(),
            },
        }
    }
}

/// A file or link under a temporary name. Dropping this removes it.
struct Temporary<'a> {
    folder: BorrowedFd<'a>,
    name: String,
    is_renamed: bool,
}

impl<'a> Temporary<'a> {
    /// Calls `create` with one name after another, until it finds one that is free.
    fn make<T>(
        folder: BorrowedFd<'a>,
        create: impl Fn(&str) -> rustix::io::Result<T>,
    ) -> Result<(Self, T)> {
        for number in 0..1000 {
            let name = format!(".cnuas-cp.{}.{number}", process::id());
            match create(&name) {
                Err(Errno::EXIST) => {}
                created => {
                    let (created, is_renamed) = (created?, false);
                    return Ok((
                        Self {
                            folder,
                            name,
                            is_renamed,
                        },
                        created,
                    ));
                }
            }
        }
        bail!("no temporary name is free")
    }

    fn rename_to(mut self, name: &OsStr) -> Result<()> {
        fs::renameat(self.folder, &self.name, self.folder, name)?;
        self.is_renamed = true;
        Ok(())
    }
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        if !self.is_renamed {
            let _ = fs::unlinkat(self.folder, &self.name, AtFlags::empty());
        }
    }
}
