// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks `cnuas-abi.h` and `cnuasgpu-abi.h`, as a C compiler reads them, against their records.

#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};

/// What a record says.
struct Record {
    constants: &'static [&'static str],
    structures: &'static [&'static str],
    /// The assertions, written in C.
    facts: &'static [&'static str],
}

macro_rules! record {
    (
        constants { $($constant:ident = $value:literal,)* }
        $($name:ident: $size:literal { $($field:ident: $offset:literal + $length:literal,)* })*
    ) => {
        pub const RECORD: crate::Record = crate::Record {
            constants: &[$(stringify!($constant)),*],
            structures: &[$(stringify!($name)),*],
            facts: &[
                $(stringify!($constant == $value),)*
                $(
                    stringify!(sizeof(struct $name) == $size),
                    stringify!($($length +)* 0 == $size),
                    $(
                        stringify!(__builtin_offsetof(struct $name, $field) == $offset),
                        stringify!(sizeof((struct $name){}.$field) == $length),
                    )*
                )*
            ],
        };
    };
}

mod adapter {
    include!("../abi-1.record");
}

mod gpu {
    include!("../cnuasgpu-abi-1.record");
}

const HEADER: &str = include_str!("../cnuas-abi.h");
const BOTH: [(&str, Record); 2] = [
    (HEADER, adapter::RECORD),
    (include_str!("../cnuasgpu-abi.h"), gpu::RECORD),
];

/// The errors that the C compiler reports when it checks `header` against `record`.
fn objections(header: &str, record: &Record, word_size: &str) -> String {
    let mut compiler = Command::new("cc")
        .args([word_size, "-fsyntax-only", "-xc", "-"])
        .arg("-I/usr/include/x86_64-linux-gnu")
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut source = compiler.stdin.take().unwrap();
    source.write_all(header.as_bytes()).unwrap();
    for fact in record.facts {
        writeln!(source, "_Static_assert({fact}, {fact:?});").unwrap();
    }
    drop(source);
    let output = compiler.wait_with_output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn programs_of_both_word_sizes_see_what_is_recorded() {
    for (header, record) in &BOTH {
        assert_eq!(objections(header, record, "-m64"), "");
        assert_eq!(objections(header, record, "-m32"), "");
    }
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
        let changed = HEADER.replace(old, new);
        assert!(objections(&changed, &adapter::RECORD, "-m64").contains(name));
    }
}

/// Fields need no such check: the recorded ones fill their structure, so none can be missing.
#[test]
fn the_record_names_all_that_the_header_has() {
    // An include guard and a macro with parameters are no constants.
    let is_recorded = |name: &&str| !name.ends_with("_ABI_H") && !name.contains('(');
    for (header, record) in BOTH {
        let names = |keyword| {
            let rests = header.lines().filter_map(|it| it.strip_prefix(keyword));
            let names = rests.filter_map(|rest| rest.split_whitespace().next());
            names.filter(is_recorded).collect::<Vec<_>>()
        };
        assert_eq!(names("#define "), record.constants);
        assert_eq!(names("struct "), record.structures);
    }
}
