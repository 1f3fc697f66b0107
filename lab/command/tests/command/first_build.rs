// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a first build meets on other people's machines.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{symlink, PermissionsExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::Result;

use crate::install::Outcome;
use crate::mounts::{in_namespace, mount_tmpfs};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts");

const TARBALL: &str = "abc";
const SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const SHA1: &str = "a9993e364706816aba3e25717850c26c9cd0d89d";

/// Serves `file` under [`SHA1`] as the snapshot archive does, by a redirection. Returns its URL.
fn snapshot_archive(file: Option<&'static str>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let moved = format!("302 Found\r\nLocation: {url}/stored");
    thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) = match (request[0].split(' ').nth(1), file) {
                (Some("/stored"), Some(file)) => ("200 OK", file),
                (Some(path), Some(_)) if path == format!("/file/{SHA1}") => (&*moved, ""),
                _ => ("404 Not Found", ""),
            };
            let headers = format!("Content-Length: {}\r\nConnection: close", body.len());
            let response = format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}");
            client.write_all(response.as_bytes()).unwrap();
        }
    });
    url
}

/// Fetches the source into `folder` after Debian's mirror has dropped it.
fn fetch_after_the_sweep(archive: &str, folder: &Path) -> Outcome {
    let programs = tempfile::tempdir().unwrap();
    symlink("/bin/false", programs.path().join("apt-get")).unwrap();
    let mut fetch = Command::new(format!("{SCRIPTS}/fetch-kernel"));
    fetch.args(["6.19.14-1", SHA256, SHA1]).arg(folder);
    fetch.env("PATH", format!("{}:/usr/bin", programs.path().display()));
    fetch.env("CNUAS_SNAPSHOT_ARCHIVE", archive);
    Outcome::of(fetch.env_remove("http_proxy"))
}

#[test]
fn a_kernel_that_the_mirror_has_dropped_comes_from_the_snapshot_archive() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = fetch_after_the_sweep(&snapshot_archive(Some(TARBALL)), folder.path());
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    let fetched = fs::read_to_string(folder.path().join("linux.tar.xz"));
    assert_eq!(fetched.unwrap(), TARBALL);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_missing_or_wrong_kernel_ends_with_where_to_get_the_right_one() {
    for (served, given, cause) in [
        (None, None, "did not serve it either"),
        (Some("another file"), None, "did not serve it either"),
        (Some(TARBALL), Some("another file"), "is not the source"),
    ] {
        let (archive, folder) = (snapshot_archive(served), tempfile::tempdir().unwrap());
        if let Some(given) = given {
            fs::write(folder.path().join("linux.tar.xz"), given).unwrap();
        }
        let outcome = fetch_after_the_sweep(&archive, folder.path());
        assert_eq!(outcome.code, Some(1));
        let page = format!("{archive}/package/linux/6.19.14-1/");
        for part in [cause, "linux_6.19.14.orig.tar.xz", &page, SHA256] {
            assert!(outcome.stdout.contains(part), "{}", outcome.stdout);
        }
    }
}

#[test]
fn a_tun_device_that_the_user_cannot_open_gets_its_remedy() -> Result<()> {
    in_namespace(1, |_| {
        let complaint = || {
            let mut check = Command::new("unshare");
            check.args(["--map-user=1000", &format!("{SCRIPTS}/check-host"), "tests"]);
            let outcome = Outcome::of(check.stdin(Stdio::null()));
            assert_eq!(outcome.code, Some(1));
            outcome.stderr
        };
        mount_tmpfs(Path::new("/dev/net"), 1)?;
        assert!(complaint().contains("mknod -m 666 /dev/net/tun c 10 200"));
        File::create("/dev/net/tun")?.set_permissions(Permissions::from_mode(0o000))?;
        assert!(complaint().contains("run: sudo sh -c 'chmod 666 /dev/net/tun'"));
        Ok(())
    })
}
