// SPDX-License-Identifier: GPL-2.0-only OR MIT

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{symlink, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use super::*;

/// A folder with the file `from/tree/file`, and the empty folder `to`.
struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        let scene = Self(tempfile::tempdir().unwrap());
        for folder in ["from/tree", "to"] {
            fs::create_dir_all(scene.at(folder)).unwrap();
        }
        fs::write(scene.at("from/tree/file"), "new").unwrap();
        scene
    }

    fn at(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.at(path)).unwrap()
    }

    fn names(&self, folder: &str) -> Vec<OsString> {
        let entries = fs::read_dir(self.at(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|it| it.unwrap().file_name()).collect();
        names.sort();
        names
    }

    /// Returns the warnings.
    fn copy(&self, sources: &[&str], destination: &str) -> Result<Vec<String>> {
        let sources: Vec<_> = sources.iter().map(|path| self.at(path)).collect();
        let (mut stream, mut warnings) = (Vec::new(), Vec::new());
        send(&sources, &mut stream, &mut |text| warnings.push(text))?;
        receive(stream.as_slice(), &sources, &self.at(destination))?;
        Ok(warnings)
    }

    /// Receives `pieces` in `to`, as the source `/asked`.
    fn take(&self, pieces: &[Piece]) -> Result<()> {
        let stream: Vec<_> = pieces.iter().flat_map(|it| it.frame(0)).collect();
        receive(stream.as_slice(), &["/asked".into()], &self.at("to"))
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, complaint: &str) {
    let error = format!("{:#}", result.unwrap_err());
    assert!(error.contains(complaint), "{error}");
}

fn begin(kind: ItemKind, name: &str) -> Piece {
    Piece::Begin(kind, name.into())
}

fn end(mode: u16) -> Piece {
    Piece::End(Attributes {
        mode,
        ..Attributes::default()
    })
}

fn link(name: &str, target: &Path) -> [Piece; 3] {
    let target = Piece::Data(target.as_os_str().as_bytes().into());
    [begin(ItemKind::Link, name), target, end(0o777)]
}

#[test]
fn a_tree_keeps_its_data_links_permissions_and_times() {
    let scene = Scene::new();
    let (from, to) = (scene.at("from/tree"), scene.at("to/tree"));
    let odd = OsStr::from_bytes(b"-a b\n\xff");
    let data: Vec<u8> = (0..=250).cycle().take(100_000).collect();
    fs::write(from.join(odd), &data).unwrap();
    fs::write(from.join("empty"), "").unwrap();
    fs::create_dir(from.join("folder")).unwrap();
    symlink("../nowhere", from.join("link")).unwrap();
    UnixListener::bind(from.join("socket")).unwrap();
    let time = SystemTime::UNIX_EPOCH + Duration::new(1_000_000_000, 123);
    let modes = [("file", 0o4751), ("folder", 0o3550), ("", 0o750)];
    for (name, mode) in modes {
        File::open(from.join(name))
            .unwrap()
            .set_modified(time)
            .unwrap();
        fs::set_permissions(from.join(name), Permissions::from_mode(mode)).unwrap();
    }

    let warnings = scene.copy(&["from/tree"], "to").unwrap();
    assert!(matches!(&warnings[..], [only] if only.contains("tree/socket")));
    assert_eq!(scene.names("to/tree").len(), 5);
    assert!(fs::read(to.join(odd)).unwrap() == data);
    assert_eq!(scene.read("to/tree/empty"), "");
    assert_eq!(
        fs::read_link(to.join("link")).unwrap(),
        Path::new("../nowhere")
    );
    for (name, mode) in modes {
        let metadata = fs::metadata(to.join(name)).unwrap();
        assert_eq!(metadata.mode() & 0o7777, mode & 0o777, "{name}");
        assert_eq!(metadata.modified().unwrap(), time, "{name}");
    }
}

#[test]
fn sources_land_where_cp_would_put_them() {
    for (sources, destination, result) in [
        (&["from/tree/file"][..], "to", "to/file"),
        (&["from/tree/file"], "to/other", "to/other"),
        (&["from/tree/"], "to/", "to/tree/file"),
        (&["from/tree"], "to/other/", "to/other/file"),
        (&["from/tree/."], "to", "to/file"),
        (&["from/tree/."], "to/other", "to/other/file"),
        (&["from/tree/.."], "to", "to/tree/file"),
        (&["from/tree", "from/link"], "to", "to/link"),
    ] {
        let scene = Scene::new();
        symlink("tree/file", scene.at("from/link")).unwrap();
        scene.copy(sources, destination).unwrap();
        assert_eq!(scene.read(result), "new", "{sources:?} {destination}");
    }
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    let scene = Scene::new();
    fs::create_dir(scene.at("to/file")).unwrap();
    fs::write(scene.at("to/tree"), "old").unwrap();
    symlink("tree", scene.at("to/link")).unwrap();
    UnixListener::bind(scene.at("to/socket")).unwrap();
    let file = "from/tree/file";
    for (sources, destination, complaint) in [
        (&["from/none"][..], "to", "from/none\": No such file"),
        (
            &["to/socket"],
            "to/new",
            "neither a regular file nor a folder",
        ),
        (&[file], "to/none/file", "No such file"),
        (&[file], "to/none/", "no such folder"),
        (&[file], "to/none/.", "No such file"),
        (&[file], "to", "to/file\": a file cannot replace a folder"),
        (&[file], "to/link", "symbolic link"),
        (&[file], "to/socket", "device, pipe or socket"),
        (&["from/tree"], "to", "a folder cannot replace a file"),
        (&[file, "from/tree"], "to/tree", "Not a directory"),
        (&[file, file], "to/file", "two sources are called \"file\""),
    ] {
        assert_fails(scene.copy(sources, destination), complaint);
        assert_eq!(scene.names("to"), ["file", "link", "socket", "tree"]);
        assert_eq!(scene.read("to/tree"), "old");
    }
}

#[test]
fn a_copy_that_is_cut_anywhere_leaves_the_old_file_and_nothing_else() {
    let (scene, mut stream) = (Scene::new(), Vec::new());
    let (sources, to) = ([scene.at("from/tree/file")], scene.at("to"));
    fs::write(to.join("file"), "old").unwrap();
    send(&sources, &mut stream, &mut drop).unwrap();
    for length in 0..stream.len() {
        assert_fails(receive(&stream[..length], &sources, &to), "end of file");
        assert_eq!(scene.names("to"), ["file"]);
        assert_eq!(scene.read("to/file"), "old");
    }
    receive(stream.as_slice(), &sources, &to).unwrap();
    assert_eq!(scene.read("to/file"), "new");
}

#[test]
fn the_sender_cannot_choose_a_sources_name_or_make_it_a_link() {
    let scene = Scene::new();
    assert_fails(scene.take(&link("asked", &scene.at("from"))), "order");
    scene
        .take(&[begin(ItemKind::File, ".profile"), end(0o644)])
        .unwrap();
    assert_eq!(scene.names("to"), ["asked"]);
}

#[test]
fn a_name_cannot_lead_out_of_its_folder() {
    let scene = Scene::new();
    let absolute = scene.at("from/new");
    for name in ["", ".", "..", "../new", "a/b", absolute.to_str().unwrap()] {
        let pieces = [
            begin(ItemKind::Folder, "asked"),
            begin(ItemKind::Folder, name),
        ];
        assert_fails(scene.take(&pieces), "not the name of a file");
    }
}

#[test]
fn the_senders_links_are_never_followed() {
    let scene = Scene::new();
    let top = [begin(ItemKind::Folder, "asked")];
    let folder = [begin(ItemKind::Folder, "a"), end(0o777), end(0o755)];
    let pieces = [&top[..], &link("a", &scene.at("from/tree")), &folder].concat();
    assert_fails(scene.take(&pieces), "cannot replace a file or a link");

    let file = [begin(ItemKind::File, "b"), end(0o644), end(0o755)];
    let pieces = [&top[..], &link("b", &scene.at("from/tree/file")), &file].concat();
    scene.take(&pieces).unwrap();
    assert_eq!(scene.read("to/asked/b"), "");
    assert_eq!(scene.read("from/tree/file"), "new");
}

#[test]
fn set_id_bits_and_endless_nesting_are_refused() {
    let scene = Scene::new();
    assert_fails(
        scene.take(&[begin(ItemKind::File, "a"), end(0o4755)]),
        "mode 4755",
    );
    assert!(scene.names("to").is_empty());
    let nested = vec![begin(ItemKind::Folder, "a"); 2 * MAX_DEPTH];
    assert_fails(scene.take(&nested), "256 folders deep");
}
