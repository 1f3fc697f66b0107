// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `vm cp` out of a guest that misbehaves. The guest tests copy with real guests.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use cnuas_guest_init::copy::{ItemKind, Piece};
use cnuas_guest_init::protocol::{Decoder, Message, Reply, Request};
use rustix::process::Signal;

use crate::install::{eventually, signal, Install, Outcome};

/// Meets each job with the start of a file. It then fails if the file `fail` exists, and otherwise
/// stalls.
fn halting_agent(mut stream: UnixStream, prefix: PathBuf) {
    let mut decoder = Decoder::default();
    while decoder.read_from(&stream).is_ok() {
        while let Some((channel, request)) = decoder.take().unwrap() {
            let pieces = [
                Piece::Begin(ItemKind::File, "a".into()),
                Piece::Data(b"half".into()),
            ];
            let start = Reply::Stdout(pieces.map(|it| it.frame(0)).concat());
            let replies = match request {
                Request::Ping => vec![Reply::Pong],
                Request::Run(_) if prefix.join("fail").exists() => {
                    vec![
                        start,
                        Reply::Stderr(b"no \x1b[2Jluck\n".into()),
                        Reply::Exit(1),
                    ]
                }
                Request::Run(_) => vec![start],
                _ => Vec::new(),
            };
            for reply in replies {
                let _ = stream.write_all(&reply.frame(channel));
            }
        }
    }
}

#[test]
fn a_copy_that_is_interrupted_or_fails_leaves_the_old_file_and_nothing_else() {
    let cnuas = Install::with_agent(&[], halting_agent);
    cnuas.ok("lab up UP --nodes 1");
    let folder = cnuas.file("to");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("file"), "old").unwrap();
    let files = || fs::read_dir(&folder).unwrap().count();
    let mut copy = cnuas.command("vm cp vm-a:file .");
    copy.current_dir(&folder);

    let mut child = copy.spawn().unwrap();
    eventually(|| files() == 2);
    signal(&child, Signal::TERM);
    assert_eq!(child.wait().unwrap().signal(), Some(15));

    fs::write(cnuas.file("fail"), "").unwrap();
    let Outcome { code, stderr, .. } = Outcome::of(&mut copy);
    assert_eq!((code, &*stderr), (Some(1), "error: vm-a: no ?[2Jluck\n"));
    assert_eq!(files(), 1);
    assert_eq!(fs::read_to_string(folder.join("file")).unwrap(), "old");
}

#[test]
fn the_sides_of_a_copy_are_checked() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP --nodes 1");
    cnuas.fails("vm cp vm-a:a", 2, &["DEST"]);
    cnuas.fails("vm cp a b", 1, &["one side must be in a guest"]);
    cnuas.fails("vm cp a vm-a:b c", 1, &["all in one guest"]);
    cnuas.fails("vm cp -r a vm-c:b", 1, &["no guest vm-c"]);
}
