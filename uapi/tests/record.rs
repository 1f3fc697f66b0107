// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks `cnuas-abi.h`, as a C compiler reads it, against the record of ABI 1.

#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};

const HEADER: &str = include_str!("../cnuas-abi.h");

macro_rules! record {
    (
        constants { $($constant:ident = $value:literal,)* }
        $($name:ident: $size:literal { $($field:ident: $offset:literal + $length:literal,)* })*
    ) => {
        const CONSTANTS: &[&str] = &[$(stringify!($constant)),*];
        const STRUCTURES: &[&str] = &[$(stringify!($name)),*];
        /// The assertions, written in C.
        const FACTS: &[&str] = &[
            $(stringify!($constant == $value),)*
            $(
                stringify!(sizeof(struct $name) == $size),
                stringify!($($length +)* 0 == $size),
                $(
                    stringify!(__builtin_offsetof(struct $name, $field) == $offset),
                    stringify!(sizeof((struct $name){}.$field) == $length),
                )*
            )*
        ];
    };
}

include!("../abi-1.record");

/// The errors that the C compiler reports when it checks `header` against the record.
fn objections(header: &str, word_size: &str) -> String {
    let mut compiler = Command::new("cc")
        .args([word_size, "-fsyntax-only", "-xc", "-"])
        .arg("-I/usr/include/x86_64-linux-gnu")
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut source = compiler.stdin.take().unwrap();
    source.write_all(header.as_bytes()).unwrap();
    for fact in FACTS {
        writeln!(source, "_Static_assert({fact}, {fact:?});").unwrap();
    }
    drop(source);
    let output = compiler.wait_with_output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn programs_of_both_word_sizes_see_what_is_recorded() {
    assert_eq!(objections(HEADER, "-m64"), "");
    assert_eq!(objections(HEADER, "-m32"), "");
}

#[test]
fn a_change_of_any_kind_is_noticed() {
    for (old, new, name) in [
        ("0x808", "0x804", "CNUAS_DOORBELL_RECEIVE"),
        ("__u16 vendor_error", "__u8 vendor_error", "vendor_error"),
        (
            "__u32 cqn;",
            "__u32 flags, cqn;",
            "cnuas_create_cq_response",
        ),
    ] {
        assert!(objections(&HEADER.replace(old, new), "-m64").contains(name));
    }
}

/// Fields need no such check: the recorded ones fill their structure, so none can be missing.
#[test]
fn the_record_names_all_that_the_header_has() {
    let names = |keyword| {
        let rests = HEADER.lines().filter_map(|it| it.strip_prefix(keyword));
        let names = rests.filter_map(|rest| rest.split_whitespace().next());
        names.filter(|&it| it != "CNUAS_ABI_H").collect::<Vec<_>>()
    };
    assert_eq!(names("#define "), CONSTANTS);
    assert_eq!(names("struct "), STRUCTURES);
}
