// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `--root`: what is refused, and the disk that the real skopeo and mke2fs make of an image.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use serde_json::Value;

use crate::install::{Install, Outcome, BOOTS};

const MAKE_IMAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/roots/make-image");

/// Makes three layers, each with another compression. `image NAME ARCHITECTURE LAYER…` makes an image.
const LAYERS: &str = r#"
    image() { "$0" "$1" "\"architecture\": \"$2\", \"os\": \"linux\"" $3; }
    mkdir -p 1/opaque 1/kept 2/opaque 3
    echo old | tee 1/gone 1/opaque/old 1/replaced >1/kept/Főtanúsítvány; ln 1/gone 1/twin
    ln -s kept/./$(printf %0120d 0) 1/link; chmod 4711 1/twin
    touch 2/.wh.gone 2/opaque/.wh..wh..opq 2/opaque/new; echo new >3/replaced
    tar --create --owner=7 --group=8 --file 1.tar.gz --gzip --directory 1 .
    tar --create --format=pax --file 2.tar.zst --zstd --directory 2 .
    tar --create --file 3.tar --directory 3 replaced
    all='1.tar.gz 2.tar.zst 3.tar'"#;

/// An installation with the real image tools, in whose folder `script` has run after [`LAYERS`].
fn install(script: &str) -> Install {
    let qemu = format!("printf '%s\\n' \"$@\" >\"$PREFIX/arguments\"; {BOOTS}");
    let cnuas = Install::new(&[
        ("qemu", &qemu),
        ("skopeo", r#"exec skopeo "$@""#),
        ("mke2fs", r#"echo >>"$PREFIX/builds"; exec mke2fs "$@""#),
    ]);
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{LAYERS}\n{script}"), MAKE_IMAGE]);
    let outcome = Outcome::of(shell.current_dir(cnuas.file("")));
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    cnuas
}

/// `lab up` with `options`, in the installation's folder and with a cache there.
fn up(cnuas: &Install, options: &str) -> Command {
    let mut command = cnuas.command(&format!("lab up UP --nodes 1 {options}"));
    command.current_dir(cnuas.file(""));
    command.env("XDG_CACHE_HOME", cnuas.file("cache"));
    command
}

/// The entries that roots have left in the cache.
fn cached(cnuas: &Install) -> Vec<PathBuf> {
    let entries = fs::read_dir(cnuas.file("cache/cnuas"));
    let entries = entries.into_iter().flatten().map(|it| it.unwrap().path());
    entries.filter(|it| !it.ends_with("locks")).collect()
}

/// Checks that the one cached disk holds what [`LAYERS`] add up to.
fn check_disk(cnuas: &Install) {
    let [entry] = <[_; 1]>::try_from(cached(cnuas)).unwrap();
    let script = "e2fsck -fn root.ext4 >&2; debugfs -R 'stat twin' root.ext4 | grep -o 'Mode: *[0-9]*\\|User: *[0-9]*'
        mkdir files; debugfs -R 'rdump / files' root.ext4; cd files
        find . -type f | LC_ALL=C sort; cat twin replaced; readlink link";
    let outcome = Outcome::of(Command::new("sh").args(["-ec", script]).current_dir(entry));
    let expected = format!(
        "Mode: 04711 User: 7 ./kept/Főtanúsítvány ./opaque/new ./replaced ./twin old new kept/./{:0120}",
        0
    );
    let words: Vec<_> = outcome.stdout.split_whitespace().collect();
    assert_eq!(words.join(" "), expected, "{}", outcome.stderr);
}

#[test]
fn labs_that_start_at_once_make_an_images_disk_once() {
    let cnuas = install("image image amd64 \"$all\"");
    let start = |lab| up(&cnuas, &format!("--root oci:image --lab {lab}")).spawn();
    for lab in ["default", "other"].map(start) {
        assert!(lab.unwrap().wait().unwrap().success());
    }
    assert_eq!(fs::read(cnuas.file("builds")).unwrap(), b"\n");
    check_disk(&cnuas);
    let arguments = fs::read_to_string(cnuas.file("arguments")).unwrap();
    assert!(arguments.contains("/root.ext4"), "{arguments}");
}

#[test]
fn every_local_transport_gives_the_same_files() {
    for name in ["docker-archive:saved", "oci-archive:saved", "dir:saved"] {
        let copy = format!("skopeo --insecure-policy --tmpdir . copy oci:image {name}");
        let cnuas = install(&format!("image image amd64 \"$all\"; {copy}"));
        let outcome = Outcome::of(&mut up(&cnuas, &format!("--root {name}")));
        assert_eq!(outcome.code, Some(0), "{name}: {}", outcome.stderr);
        check_disk(&cnuas);
    }
}

/// Answers one request as a registry would, if it held only the image in the OCI `layout`.
fn answer_as_registry(mut stream: TcpStream, layout: &Path) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    // skopeo tries TLS first, and plain HTTP when that fails.
    if !reader.fill_buf()?.starts_with(b"G") {
        return Ok(());
    }
    let lines = reader.lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|it| !it.is_empty()).collect();
    let index: Value = serde_json::from_slice(&fs::read(layout.join("index.json"))?)?;
    let manifest = |field: &str| index["manifests"][0][field].as_str().unwrap();
    let blob = |digest: &str| fs::read(layout.join("blobs").join(digest.replace(':', "/")));
    let body = match head[0].split(' ').nth(1).unwrap().rsplit('/').next() {
        Some("latest") => blob(manifest("digest"))?,
        Some("") | None => Vec::new(),
        Some(digest) => blob(digest)?,
    };
    let (kind, length) = (manifest("mediaType"), body.len());
    let head =
        format!("HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), &body].concat())
}

#[test]
fn an_image_comes_from_a_registry() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let cnuas = install(&format!(
        r#"image image amd64 "$all"; mkdir -p .config/containers; cd .config/containers
        printf '[[registry]]\nlocation = "{address}"\ninsecure = true\n' >registries.conf"#
    ));
    let layout = cnuas.file("image");
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let _ = answer_as_registry(stream, &layout);
        }
    });
    let mut up = up(&cnuas, &format!("--root docker://{address}/image"));
    up.env("HOME", cnuas.file(""));
    let outcome = Outcome::of(&mut up);
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    check_disk(&cnuas);
}

#[test]
fn a_root_that_cannot_work_is_refused_before_anything_boots() {
    let cnuas = install(
        r#"blob() { echo $1/blobs/sha256/$(sha256sum <$2 | cut -c1-64); }
        image arm arm64 3.tar; image empty amd64
        "$0" windows '"architecture": "amd64", "os": "windows"' 3.tar
        image flipped amd64 "$all"; sed -i s/new/now/ $(blob flipped 3.tar)
        image cut amd64 "$all"; truncate --size=100 $(blob cut 1.tar.gz)
        image lacking amd64 "$all"; rm $(blob lacking 2.tar.zst)
        cp 1.tar.gz mislabelled.tar; image mislabelled amd64 '3.tar mislabelled.tar'
        yes | head -c 2000 >text.tar; image text amd64 text.tar
        mkdir -p foreign/usr/bin; cd foreign/usr/bin; cp /bin/true emulator
        printf '\177ELF\2\1\1.........\2\0\267\0' | tee sh >env; chmod +x sh env"#,
    );
    for (root, cause) in [
        ("oci:arm", "it is for arm64, and guests are amd64"),
        ("oci:windows", "it is for windows"),
        ("oci:empty", "it has 0 layers"),
        ("oci:flipped", "igest did not match"),
        ("oci:cut", "skopeo failed"),
        ("oci:lacking", "no such file"),
        ("oci:mislabelled", "layer 2 is damaged"),
        ("oci:text", "cannot read layer 1: the tarball is damaged"),
        ("oci:absent", "skopeo failed"),
        ("foreign", "it is for arm64, and guests are amd64"),
        ("3", "it holds no program"),
        ("host --packages gdb", "only to the standard root"),
    ] {
        let Outcome { code, stderr, .. } = Outcome::of(&mut up(&cnuas, &format!("--root {root}")));
        let name = root.split(' ').next().unwrap();
        assert_eq!(code, Some(1), "{root}: {stderr}");
        assert!(stderr.contains(name) && stderr.contains(cause), "{stderr}");
        assert!(!cnuas.file("arguments").exists() && cached(&cnuas).is_empty());
        cnuas.assert_nothing_left();
    }
}

#[test]
fn a_working_folder_that_guests_cannot_see_is_refused() {
    let cnuas = Install::new(&[]);
    let outcome = Outcome::of(up(&cnuas, "--root host").current_dir("/dev"));
    let cause = "guests cannot see the working folder, /dev";
    assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
}

#[test]
fn only_private_files_hold_the_callers_variables() {
    let cnuas = install("");
    let outcome = Outcome::of(up(&cnuas, "--root host").env("TOKEN", "sesame"));
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    let mut search = Command::new("grep");
    search.args(["-rl", "sesame"]).arg(cnuas.file("arguments"));
    let found = Outcome::of(search.arg(cnuas.lab_folder("default"))).stdout;
    let archive = cnuas.lab_folder("default").join("vm-a/boot.cpio");
    assert_eq!(found, format!("{}\n", archive.display()));
    for file in [archive, cnuas.lab_folder("default").join("settings.json")] {
        assert_eq!(fs::metadata(file).unwrap().mode() & 0o77, 0);
    }
}
