// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The layers of an OCI image: any bytes must give an error, or a tarball that is already flat.

use std::io::Cursor;

use cnuas_image_layers::FileTree;
use tar::{Builder, EntryType, Header};

use crate::RequestCounts;

const BLOCK_BYTES: usize = 512;

/// The input is laid over itself, so that its whiteouts and links also meet a lower layer.
pub fn run(input: &[u8]) -> RequestCounts {
    let (layer, mut counts) = (with_checksums(input), RequestCounts::default());
    let flat = flatten(&[&layer, &layer]);
    counts.count(flat.is_some());
    if let Some(flat) = flat {
        assert!(
            flatten(&[&flat]) == Some(flat),
            "it changes when flattened again"
        );
    }
    counts
}

fn flatten(layers: &[&[u8]]) -> Option<Vec<u8>> {
    let (mut tree, mut tarball) = (FileTree::default(), Vec::new());
    for layer in layers {
        tree.add_layer(Cursor::new(layer)).ok()?;
    }
    tree.write(&mut tarball).unwrap();
    Some(tarball)
}

/// Corrects the checksum of each block that looks like a header, so that mutations reach past it.
fn with_checksums(input: &[u8]) -> Vec<u8> {
    let mut layer = input.to_vec();
    for block in layer.chunks_exact_mut(BLOCK_BYTES) {
        let mut header = Header::from_byte_slice(block).clone();
        if header.as_gnu().is_some() || header.as_ustar().is_some() {
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    layer
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut tarball, long) = (Builder::new(Vec::new()), "n".repeat(120));
    for (kind, path, text) in [
        (EntryType::Directory, "d", ""),
        (EntryType::Symlink, "l", "../d"),
        (EntryType::XHeader, "pax", "25 SCHILY.xattr.user.a=b\n"),
        (EntryType::Regular, "l/f", "text"),
        (EntryType::Link, &long, "d/f"),
        (EntryType::Regular, "d/.wh..wh..opq", ""),
        (EntryType::Regular, ".wh.p", ""),
        (EntryType::Fifo, "p", ""),
    ] {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        let added = if matches!(kind, EntryType::Symlink | EntryType::Link) {
            header.set_size(0);
            tarball.append_link(&mut header, path, text)
        } else {
            header.set_size(text.len() as u64);
            tarball.append_data(&mut header, path, text.as_bytes())
        };
        added.unwrap();
    }
    vec![tarball.into_inner().unwrap()]
}
