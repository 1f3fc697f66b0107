// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A layer is written here as words: `dir/`, `file=text`, `symlink->target` and `link=>target`.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use anyhow::Result;
use tar::{Archive, Builder, EntryType, Header};

use crate::{FileTree, Footprint};

fn header(kind: EntryType, size: usize) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_cksum();
    header
}

/// Names go into PAX records, because the tar crate would tidy or refuse some.
fn layer(words: &str) -> Vec<u8> {
    let mut tarball = Builder::new(Vec::new());
    for word in words.split_whitespace() {
        let (path, kind, target, text) = if let Some((path, target)) = word.split_once("->") {
            (path, EntryType::Symlink, target, "")
        } else if let Some((path, target)) = word.split_once("=>") {
            (path, EntryType::Link, target, "")
        } else if word.ends_with('/') {
            (word, EntryType::Directory, "", "")
        } else {
            let (path, text) = word.split_once('=').unwrap_or((word, ""));
            (path, EntryType::Regular, "", text)
        };
        let records = [("path", path.as_bytes()), ("linkpath", target.as_bytes())];
        tarball.append_pax_extensions(records).unwrap();
        let header = header(kind, text.len());
        tarball.append(&header, text.as_bytes()).unwrap();
    }
    tarball.into_inner().unwrap()
}

fn merge(layers: impl IntoIterator<Item = Vec<u8>>) -> Result<(Vec<u8>, Footprint)> {
    let (mut tree, mut tarball) = (FileTree::default(), Vec::new());
    for layer in layers {
        tree.add_layer(Cursor::new(layer))?;
    }
    let footprint = tree.write(&mut tarball)?;
    Ok((tarball, footprint))
}

/// The words of the merged `layers`, sorted.
fn flatten(layers: &[&str]) -> Result<String> {
    let (tarball, _) = merge(layers.iter().map(|words| layer(words)))?;
    let mut words = Vec::new();
    for entry in Archive::new(&tarball[..]).entries()? {
        let (mut entry, mut text) = (entry?, String::new());
        entry.read_to_string(&mut text)?;
        let path = String::from_utf8(entry.path_bytes().into())?;
        let target = String::from_utf8(entry.link_name_bytes().unwrap_or_default().into())?;
        words.push(match entry.header().entry_type() {
            EntryType::Directory => format!("{path}/"),
            EntryType::Symlink => format!("{path}->{target}"),
            EntryType::Link => format!("{path}=>{target}"),
            _ => format!("{path}={text}"),
        });
    }
    words.sort();
    Ok(words.join(" "))
}

#[track_caller]
fn check(layers: &[&str], expected: &str) {
    assert_eq!(flatten(layers).unwrap(), expected);
}

#[test]
fn a_later_entry_replaces_an_earlier_one_unless_both_are_folders() {
    check(&["./ /a=1 ./d//x=1", "a=2 d/ d/y=2"], "a=2 d/ d/x=1 d/y=2");
    check(&["d/x=1 f=1 l->d", "d=2 f/ l/"], "d=2 f/ l/");
}

#[test]
fn a_whiteout_hides_only_what_lower_layers_have() {
    check(&["a=1 d/x=1 b=1", ".wh.a .wh.d no/.wh.such"], "b=1");
    check(&["d/x=1", "d/y=2 .wh.d"], "d/ d/y=2");
    check(&["a=1", ".wh.a", "a=3"], "a=3");
}

#[test]
fn an_opaque_folder_keeps_only_its_own_layers_files() {
    let upper = "d/e/y=2 d/.wh..wh..opq d/z=2";
    check(&["d/e/x=1 b=1", upper], "b=1 d/ d/e/ d/e/y=2 d/z=2");
    let lower = "usr/x=1 lib->usr";
    check(&[lower, "lib/ lib/.wh..wh..opq"], "lib/ usr/ usr/x=1");
}

#[test]
fn a_hard_link_outlives_its_first_name() {
    check(&["z=1 a=>z"], "a=1 z=>a");
    check(&["a=1 b=>a c=>./a", ".wh.a"], "b=1 c=>b");
    check(&["a=1", "b=>a", "a=3"], "a=3 b=1");
}

#[test]
fn symbolic_links_are_followed_within_the_image() {
    let expected = "d/ d/l->/e e/ e/x=2 up->../../e";
    check(&["d/l->/e up->../../e", "d/l/x=1 up/x=2"], expected);
}

#[test]
fn long_names_and_untidy_targets_are_kept_exactly() {
    let long = "é".repeat(120);
    let words = format!("a->.//b/. c->{long}/./d {long}/ {long}/x=1 {long}/y=>{long}/x");
    check(&[&words], &words);
}

#[test]
fn a_long_name_need_not_be_utf8() {
    let (mut tarball, name) = (Builder::new(Vec::new()), [0xff; 200]);
    let records = [("path", &name[..])];
    tarball.append_pax_extensions(records).unwrap();
    let file = header(EntryType::Regular, 0);
    tarball.append(&file, &[][..]).unwrap();
    let (merged, _) = merge([tarball.into_inner().unwrap()]).unwrap();
    let mut merged = Archive::new(&merged[..]);
    let entry = merged.entries().unwrap().next().unwrap().unwrap();
    assert_eq!(*entry.path_bytes(), name);
}

#[test]
fn owners_modes_times_and_extended_attributes_are_kept() {
    let mut tarball = Builder::new(Vec::new());
    let xattr = ("SCHILY.xattr.user.a", &b"\0\xff"[..]);
    let records = [xattr, ("uid", b"3000000")];
    tarball.append_pax_extensions(records).unwrap();
    let mut file = header(EntryType::Regular, 3);
    file.set_mode(0o4711);
    file.set_gid(7);
    file.set_mtime(1_000_000_000);
    tarball.append_data(&mut file, "a", &b"abc"[..]).unwrap();
    let mut device = header(EntryType::Char, 0);
    tarball.append_data(&mut device, "b", &[][..]).unwrap();

    let (merged, footprint) = merge([layer("b=1"), tarball.into_inner().unwrap()]).unwrap();
    assert_eq!((footprint.entries, footprint.bytes), (1, 3));
    let mut merged = Archive::new(&merged[..]);
    let mut entry = merged.entries().unwrap().next().unwrap().unwrap();
    let record = entry.pax_extensions().unwrap().unwrap().next();
    let record = record.unwrap().unwrap();
    assert_eq!((record.key().unwrap(), record.value_bytes()), xattr);
    let header = entry.header();
    let numbers = [header.uid(), header.gid(), header.mtime()].map(Result::unwrap);
    assert_eq!(numbers, [3_000_000, 7, 1_000_000_000]);
    assert_eq!(header.mode().unwrap(), 0o4711);
}

#[test]
fn a_bad_entry_is_refused_by_name() {
    let (long_name, deep) = ("n".repeat(256), "d/".repeat(1500));
    for (words, cause) in [
        ("../a=1", r#""../a": a path in a layer cannot hold .."#),
        ("a=>b", r#""a": it is a hard link to "b", which is no file"#),
        ("d/ a=>d", "which is no file"),
        ("a=1 a/b=1", r#""a/b": "a" is no folder"#),
        ("a->b b->a a/c=1", "form a loop"),
        ("a->", "no symbolic link can have its target"),
        (".=1", "the root must be a folder"),
        ("d/.wh...", "it removes no name"),
        (&long_name, "no file can have such a name"),
        (&format!("l->{long_name} l/a"), "such a name"),
        (&format!("l->{deep} l/{deep}"), "the path is too long"),
    ] {
        let error = format!("{:#}", flatten(&[words]).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_layer_that_is_cut_short_or_is_no_tarball_is_refused() {
    let mut cut = layer(&format!("a={}", "x".repeat(2000)));
    cut.truncate(2048);
    for (layer, cause) in [(cut, "ends within it"), (vec![b'x'; 1024], "is damaged")] {
        let error = format!("{:#}", merge([layer]).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

/// Compares the tree with a plain map from paths to texts, on random files and whiteouts.
#[test]
fn random_layers_leave_the_files_that_a_model_predicts() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut model, mut layers) = (BTreeMap::<String, usize>::new(), Vec::new());
        for number in 0..4 {
            let (mut words, mut added) = (Vec::new(), Vec::new());
            for _ in 0..6 {
                let folder = random.choice(["", "a/", "b/", "a/b/"]).unwrap();
                let (file, any) = (random.char('x'..='z'), random.choice(["a", "b", "x", "y"]));
                let (word, removed) = match (random.u8(..8), any.unwrap()) {
                    (0, _) => (".wh..wh..opq".into(), folder.into()),
                    (1 | 2, name) => (format!(".wh.{name}"), format!("{folder}{name}")),
                    _ => {
                        added.push((format!("{folder}{file}"), number));
                        (format!("{file}={number}"), format!("{folder}{file}"))
                    }
                };
                model.retain(|path, _| !path.starts_with::<&String>(&removed));
                words.push(format!("{folder}{word}"));
            }
            model.extend(added);
            layers.push(words.join(" "));
        }
        let merged = flatten(&layers.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
        let files = merged.split(' ').filter(|word| word.contains('='));
        let expected = model.iter().map(|(path, text)| format!("{path}={text}"));
        assert!(files.eq(expected), "{layers:?} gave {merged}");
    }
}
