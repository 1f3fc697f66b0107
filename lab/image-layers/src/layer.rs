// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads one layer as a list of changes.

use std::io::{self, Read, Seek, SeekFrom};

use anyhow::{bail, ensure, Context, Result};
use tar::{Archive, Entry, EntryType};

use crate::{MAX_BYTES, MAX_ENTRIES, MAX_HEADER_BYTES, MAX_NAME_BYTES, MAX_PATH_BYTES};

/// `.wh.NAME` removes NAME from the layers below.
const WHITEOUT: &[u8] = b".wh.";
/// A file of this name removes all that the layers below have in its folder.
const OPAQUE: &[u8] = b".wh..wh..opq";
/// How the PAX record of an extended attribute begins.
const XATTR: &str = "SCHILY.xattr.";

/// One entry of a layer. `path` has no empty, `.` or `..` name, and is empty for the root.
pub struct Change {
    pub path: Vec<u8>,
    pub action: Action,
}

pub enum Action {
    /// Removes what lower layers have at the path.
    Whiteout,
    /// Removes what lower layers have inside the folder at the path.
    Opaque,
    Add(Content, Attributes),
    /// Gives the file at this other path one more name.
    HardLink(Vec<u8>),
    /// Only removes what it replaces. Guests get their devices from their kernel.
    Device,
}

pub enum Content {
    Folder,
    /// A regular file, whose bytes are at `offset` in the layer.
    File {
        offset: u64,
        size: u64,
    },
    Symlink(Vec<u8>),
    Fifo,
}

#[derive(Default)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: u64,
    /// The PAX records of the extended attributes.
    pub xattrs: Vec<(String, Vec<u8>)>,
}

/// How much of each limit an image has used so far.
#[derive(Default)]
pub struct Usage {
    bytes: u64,
    header_bytes: u64,
    entries: usize,
}

impl Usage {
    pub fn count_entry(&mut self) -> Result<()> {
        count_entry(&mut self.entries)
    }
}

fn count_entry(entries: &mut usize) -> Result<()> {
    *entries += 1;
    ensure!(
        *entries <= MAX_ENTRIES,
        "the image has over {MAX_ENTRIES} entries"
    );
    Ok(())
}

/// The changes in `layer`, in order.
pub fn read(layer: &mut (impl Read + Seek), usage: &mut Usage) -> Result<Vec<Change>> {
    let length = layer.seek(SeekFrom::End(0))?;
    layer.rewind()?;
    usage.bytes = usage.bytes.saturating_add(length);
    ensure!(
        usage.bytes <= MAX_BYTES,
        "the image unpacks to over {} GiB",
        MAX_BYTES >> 30
    );
    let total = &mut usage.header_bytes;
    let mut changes = Vec::new();
    for entry in Archive::new(HeaderReader { layer, total }).entries_with_seek()? {
        let mut entry = entry.context("the tarball is damaged")?;
        count_entry(&mut usage.entries)?;
        if entry.header().entry_type() != EntryType::XGlobalHeader {
            let change = change(&mut entry, length);
            changes.push(change.with_context(|| quoted(&entry.path_bytes()))?);
        }
    }
    Ok(changes)
}

fn change(entry: &mut Entry<impl Read>, layer_length: u64) -> Result<Change> {
    let path = normalise(&entry.path_bytes())?;
    let (folder, name) = split_last(&path);
    if name == OPAQUE {
        let (path, action) = (folder.into(), Action::Opaque);
        return Ok(Change { path, action });
    }
    if let Some(name) = name.strip_prefix(WHITEOUT) {
        ensure!(!matches!(name, b"" | b"." | b".."), "it removes no name");
        let path = normalise(&[folder, name].join(&b'/'))?;
        let action = Action::Whiteout;
        return Ok(Change { path, action });
    }

    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    let add = |entry: &mut _, content| anyhow::Ok(Action::Add(content, attributes(entry)?));
    let action = match entry.header().entry_type() {
        EntryType::Directory => add(entry, Content::Folder)?,
        // The oldest format of tar marks a folder only by the end of its name.
        EntryType::Regular if entry.path_bytes().ends_with(b"/") => add(entry, Content::Folder)?,
        EntryType::Regular | EntryType::Continuous => {
            let (offset, size) = (entry.raw_file_position(), entry.size());
            let end = offset.saturating_add(size);
            ensure!(end <= layer_length, "the tarball ends within it");
            add(entry, Content::File { offset, size })?
        }
        EntryType::Symlink => {
            let is_valid = (1..=MAX_PATH_BYTES).contains(&target.len()) && !target.contains(&0);
            ensure!(is_valid, "no symbolic link can have its target");
            add(entry, Content::Symlink(target))?
        }
        EntryType::Fifo => add(entry, Content::Fifo)?,
        EntryType::Link => Action::HardLink(normalise(&target)?),
        EntryType::Char | EntryType::Block => Action::Device,
        other => bail!("a layer cannot hold an entry of the type {other:?}"),
    };
    Ok(Change { path, action })
}

fn attributes(entry: &mut Entry<impl Read>) -> Result<Attributes> {
    let header = entry.header();
    let id = |id: u64| u32::try_from(id).context("its owner's id is too large");
    let mut attributes = Attributes {
        mode: header.mode()? & 0o7777,
        uid: id(header.uid()?)?,
        gid: id(header.gid()?)?,
        mtime: header.mtime()?,
        xattrs: Vec::new(),
    };
    // The tar crate cuts records at line ends, so it cannot read a value that holds one. Such an
    // attribute is lost, which is better than refusing the image.
    for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
        let key = record.key().unwrap_or_default();
        ensure!(
            !key.starts_with("GNU.sparse."),
            "a layer cannot hold a sparse file"
        );
        if key.starts_with(XATTR) {
            let value = record.value_bytes().into();
            attributes.xattrs.push((key.into(), value));
        }
    }
    Ok(attributes)
}

/// Checks a path, and removes its empty names and its `.`s.
fn normalise(path: &[u8]) -> Result<Vec<u8>> {
    ensure!(path.len() <= MAX_PATH_BYTES, "the path is too long");
    let names: Vec<_> = names(path).collect();
    names.iter().copied().try_for_each(check_name)?;
    Ok(names.join(&b'/'))
}

/// Fails unless a file can have this name.
pub fn check_name(name: &[u8]) -> Result<()> {
    ensure!(name != b"..", "a path in a layer cannot hold ..");
    let is_valid = name.len() <= MAX_NAME_BYTES && !name.contains(&0);
    ensure!(is_valid, "no file can have such a name");
    Ok(())
}

/// The names in `path`, except those that lead nowhere.
pub fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let names = path.split(|&byte| byte == b'/');
    names.filter(|name| !matches!(*name, b"" | b"."))
}

/// The folder and the last name of a [`Change`]'s path.
pub fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = path.rsplitn(2, |&byte| byte == b'/');
    let name = parts.next().unwrap_or_default();
    (parts.next().unwrap_or_default(), name)
}

/// The start of a path, in a form that is safe to print.
pub fn quoted(path: &[u8]) -> String {
    let start = path.get(..200).unwrap_or(path);
    format!("{:?}", String::from_utf8_lossy(start))
}

/// Enforces [`MAX_HEADER_BYTES`]. The content of files is skipped by seeking, so it does not count.
struct HeaderReader<'a, R> {
    layer: R,
    total: &'a mut u64,
}

impl<R: Read> Read for HeaderReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.layer.read(buffer)?;
        *self.total += count as u64;
        if *self.total > MAX_HEADER_BYTES {
            let limit = MAX_HEADER_BYTES >> 30;
            return Err(io::Error::other(format!("its headers pass {limit} GiB")));
        }
        Ok(count)
    }
}

impl<R: Seek> Seek for HeaderReader<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.layer.seek(position)
    }
}
