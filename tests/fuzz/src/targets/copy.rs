// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a guest sends for `cnuas vm cp`, as the host receives it into a real folder.
//!
//! Nothing beside the destination may change, and the destination may hold only folders, links and
//! regular files, with no set-id bit.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use cnuas_guest_init::copy::{receive, Attributes, ItemKind, Piece};
use cnuas_guest_init::protocol::Message;

use crate::RequestCounts;

pub fn run(input: &[u8]) -> RequestCounts {
    let scene = tempfile::tempdir().unwrap();
    let (bystander, destination) = (scene.path().join("b"), scene.path().join("to"));
    fs::create_dir(&bystander).unwrap();
    fs::write(bystander.join("f"), "untouched").unwrap();

    let mut counts = RequestCounts::default();
    counts.count(receive(input, &["source".into()], &destination).is_ok());

    assert_eq!(fs::read(bystander.join("f")).unwrap(), b"untouched");
    assert_eq!(fs::read_dir(&bystander).unwrap().count(), 1);
    assert!(!destination.is_symlink());
    for item in fs::read_dir(scene.path()).unwrap() {
        let path = item.unwrap().path();
        if path != bystander {
            assert_eq!(path, destination);
            check(&path);
        }
    }
    counts
}

/// Also makes each folder writable, so that the scene can be removed.
fn check(path: &Path) {
    let metadata = match fs::symlink_metadata(path) {
        // Folders can be nested deeper than a path can reach.
        Err(error) if error.kind() == ErrorKind::InvalidFilename => return,
        metadata => metadata.unwrap(),
    };
    assert_eq!(metadata.mode() & 0o7000, 0);
    if metadata.is_dir() {
        fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
        for item in fs::read_dir(path).unwrap() {
            check(&item.unwrap().path());
        }
    } else {
        assert!(metadata.is_file() || metadata.is_symlink());
    }
}

/// One tree. Its links lead to the bystander, and one changed bit gives a later item their name.
pub fn seeds() -> Vec<Vec<u8>> {
    let end = Piece::End(Attributes {
        mode: 0o755,
        seconds: 1_000_000_000,
        nanoseconds: 5,
    });
    let leaf = |kind, name: &str, data: &str| {
        vec![
            Piece::Begin(kind, name.into()),
            Piece::Data(data.into()),
            end.clone(),
        ]
    };
    let folder = |name: &str, items: &[Vec<Piece>]| {
        let begin = Piece::Begin(ItemKind::Folder, name.into());
        [vec![begin], items.concat(), vec![end.clone()]].concat()
    };
    let items = [
        leaf(ItemKind::Link, "0", "../b"),
        leaf(ItemKind::Link, "3", "../b/f"),
        folder("1", &[leaf(ItemKind::File, "f", "inner")]),
        leaf(ItemKind::File, "2", "outer"),
    ];
    vec![folder("source", &items)
        .iter()
        .flat_map(|it| it.frame(0))
        .collect()]
}
