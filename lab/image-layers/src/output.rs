// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writes a tree as one tarball, in the form that mke2fs needs.
//!
//! Each folder comes before its content, and a file before its hard links. Names are in GNU's format,
//! which holds plain bytes. A reader would convert PAX names to its locale, and fail on some.

use std::collections::hash_map::{Entry, HashMap};
use std::io::{self, Read, Seek, SeekFrom, Write};

use tar::{Builder, EntryType, Header};

use crate::layer::{Attributes, Content};
use crate::tree::{FileTree, InodeId, ROOT};

/// mke2fs makes this folder itself.
const RESERVED: &[u8] = b"lost+found";

/// How much a tarball holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The files, folders and links.
    pub entries: u64,
    /// The sum of the files' sizes.
    pub bytes: u64,
}

#[expect(
    clippy::indexing_slicing,
    reason = "the tree makes every id and layer number"
)]
impl<R: Read + Seek> FileTree<R> {
    /// Writes the whole tree to `output` as a tarball.
    pub fn write(mut self, output: impl Write) -> io::Result<Footprint> {
        let (mut tarball, mut footprint) = (Builder::new(output), Footprint::default());
        let mut first_paths: HashMap<InodeId, Vec<u8>> = HashMap::new();
        self.inodes[ROOT].children.remove(RESERVED);
        let mut folders = vec![(Vec::new(), ROOT)];
        while let Some((prefix, folder)) = folders.pop() {
            for (name, &id) in &self.inodes[folder].children {
                let (path, inode) = ([&prefix[..], name].concat(), &self.inodes[id]);
                let mut header = header(&inode.attributes);
                footprint.entries += 1;
                match first_paths.entry(id) {
                    Entry::Vacant(first) => _ = first.insert(path.clone()),
                    Entry::Occupied(first) => {
                        header.set_entry_type(EntryType::Link);
                        append(&mut tarball, header, &path, first.get(), io::empty())?;
                        continue;
                    }
                }
                let xattrs = inode.attributes.xattrs.iter();
                tarball.append_pax_extensions(xattrs.map(|(key, value)| (&**key, &**value)))?;
                match inode.content {
                    Content::Folder => {
                        header.set_entry_type(EntryType::Directory);
                        append(&mut tarball, header, &path, &[], io::empty())?;
                        folders.push(([&path[..], b"/"].concat(), id));
                    }
                    Content::File { offset, size } => {
                        let layer = &mut self.layers[inode.layer];
                        layer.seek(SeekFrom::Start(offset))?;
                        header.set_size(size);
                        append(&mut tarball, header, &path, &[], layer.take(size))?;
                        footprint.bytes += size;
                    }
                    Content::Symlink(ref target) => {
                        header.set_entry_type(EntryType::Symlink);
                        append(&mut tarball, header, &path, target, io::empty())?;
                    }
                    Content::Fifo => {
                        header.set_entry_type(EntryType::Fifo);
                        append(&mut tarball, header, &path, &[], io::empty())?;
                    }
                }
            }
        }
        tarball.into_inner()?.flush()?;
        Ok(footprint)
    }
}

/// The header of an empty regular file.
fn header(attributes: &Attributes) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::Regular);
    header.set_size(0);
    header.set_mode(attributes.mode);
    header.set_uid(attributes.uid.into());
    header.set_gid(attributes.gid.into());
    header.set_mtime(attributes.mtime);
    header
}

/// Appends an entry with exactly this `path` and link `target`. The tar crate's own functions would
/// tidy a target such as `a/.`, and refuse some long paths that are not UTF-8.
fn append(
    tarball: &mut Builder<impl Write>,
    mut header: Header,
    path: &[u8],
    target: &[u8],
    content: impl Read,
) -> io::Result<()> {
    let fields = header.as_old_mut();
    for (kind, field, text) in [
        (EntryType::GNULongName, &mut fields.name, path),
        (EntryType::GNULongLink, &mut fields.linkname, target),
    ] {
        field
            .iter_mut()
            .zip(text)
            .for_each(|(to, from)| *to = *from);
        // A text that is too long for its field goes into an entry of its own, before this one.
        if text.len() > field.len() {
            let mut long = self::header(&Attributes::default());
            long.set_entry_type(kind);
            long.set_size(text.len() as u64 + 1);
            tarball.append_data(&mut long, "@LongLink", text.chain(&[0][..]))?;
        }
    }
    header.set_cksum();
    tarball.append(&header, content)
}
