// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `--kernel` and `--kernel-config`, with a script in place of the kernel builder.

use std::fs;
use std::process::Command;

use crate::install::{Install, Outcome, BOOTS};

/// Each call makes a new folder, as a build after an edit does.
const BUILDER: &str = r#"printf '%s\n' "$@" >"$PREFIX/asked"; echo building >&2
    [ ! -e "$PREFIX/broken" ] || { echo 'device.c:1: error' >&2; exit 1; }
    echo >>"$PREFIX/builds"; folder="$PREFIX/build-$(wc -l <"$PREFIX/builds")"
    mkdir -p "$folder/guest"; echo "$folder""#;

/// Makes the top of a source tree, and returns its quoted path.
fn tree(cnuas: &Install, patch_level: u8) -> String {
    let tree = cnuas.file(&format!("linux-6.{patch_level}"));
    fs::create_dir(&tree).unwrap();
    fs::write(tree.join("Kconfig"), "").unwrap();
    let makefile = format!("VERSION = 6\nPATCHLEVEL = {patch_level}\n");
    fs::write(tree.join("Makefile"), makefile).unwrap();
    shlex::try_quote(tree.to_str().unwrap()).unwrap().into()
}

#[test]
fn a_kernel_that_cannot_be_had_is_refused_by_name() {
    let cnuas = Install::new(&[]);
    let (old, right) = (tree(&cnuas, 12), tree(&cnuas, 19));
    for (options, phrase) in [
        ("--kernel fulll".into(), "standard, full, debug or"),
        ("--kernel /tmp".into(), "not the top folder"),
        (format!("--kernel {old}"), "holds Linux 6.12"),
        (
            format!("--kernel {right} --kernel-config /no/such"),
            "/no/such",
        ),
        (
            format!("--kernel {right} --kernel-config /dev/zero"),
            "not a regular file",
        ),
        (
            format!("--kernel full --kernel-config {right}/Kconfig"),
            "needs --kernel SOURCE_DIR",
        ),
        ("--kernel full".into(), "only the standard kernel"),
    ] {
        let outcome = cnuas.run(&format!("lab up UP {options}"));
        assert_ne!(outcome.code, Some(0), "{options}");
        assert!(outcome.stderr.contains(phrase), "{}", outcome.stderr);
    }
    cnuas.assert_nothing_left();
}

#[test]
fn a_guest_starts_with_the_newest_build_of_its_kernel() {
    let qemu = format!("printf '%s\\n' \"$@\" >\"$PREFIX/arguments\"; {BOOTS}");
    let cnuas = Install::new(&[("kernel_builder", BUILDER), ("qemu", &qemu)]);
    let read = |name| fs::read_to_string(cnuas.file(name)).unwrap();
    let assert_boots = |folder: &str| {
        for file in ["bzImage", "kernel.ext4"] {
            assert!(read("arguments").contains(&format!("/{folder}/{file}")));
        }
    };
    let quoted = tree(&cnuas, 19);
    cnuas.ok(&format!(
        "lab up UP --nodes 1 --kernel {quoted} --kernel-config {quoted}/Kconfig"
    ));
    let tree = cnuas.file("linux-6.19").canonicalize().unwrap();
    assert_eq!(read("asked"), format!("{0}\n{0}/Kconfig\n", tree.display()));
    assert_boots("build-1");

    cnuas.ok("vm down vm-a");
    fs::write(cnuas.file("broken"), "").unwrap();
    cnuas.fails(
        "vm up vm-a",
        1,
        &["device.c:1: error", "cannot build the kernel in"],
    );
    fs::remove_file(cnuas.file("broken")).unwrap();
    cnuas.ok("vm up vm-a");
    assert_boots("build-2");
}

/// What the build scripts make of a file of options.
fn merge_options(text: &[u8]) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let mut command = Command::new("bash");
    command.args(["-c", ". scripts/kernel-options; merge_options \"$0\""]);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    Outcome::of(command.arg(file.path()))
}

#[test]
fn options_as_people_type_them_read_like_clean_ones() {
    let clean = "CONFIG_A=m\n# CONFIG_B is not set\n# CONFIG_C is not set\n\
                 CONFIG_D=\"a # \\\"$b\"\nCONFIG_E=-1\nCONFIG_F=0x1F\n";
    let lines = [
        "CONFIG_A=y",
        "# CONFIG_B is not set",
        "CONFIG_C=n",
        "CONFIG_D=\"a # \\\"$b\"",
        "#CONFIG_G=y",
        "CONFIG_E = -1",
        "CONFIG_F=0x1F",
        "CONFIG_A=M",
    ];
    for seed in 0..16 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
        let mut text = pick(&["", "\u{feff}"]).to_owned();
        for line in lines {
            text += pick(&["", " ", "\t", "\r\n", "# Größer\n"]);
            text += line;
            text += pick(&["\n", "\r\n", " \n", " # why\r\n"]);
        }
        let outcome = merge_options(text.trim_end().as_bytes());
        assert_eq!(outcome.stdout, clean, "{text:?}: {}", outcome.stderr);
    }
}

#[test]
fn a_line_that_is_no_option_is_named() {
    for line in [
        &b"KASAN=y"[..],
        b"CONFIG_A",
        b"CONFIG_A=",
        b"CONFIG_A=a b",
        b"CONFIG_A=\"",
        b"\xff\0",
    ] {
        let outcome = merge_options(&[b"CONFIG_B=y\n", line].concat());
        assert!(
            outcome.stderr.contains(":2: expected an option"),
            "{}",
            outcome.stderr
        );
        assert!(outcome.code != Some(0) && outcome.stdout.is_empty());
    }
}
