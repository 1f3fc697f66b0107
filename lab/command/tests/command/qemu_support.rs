// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A QEMU that lacks something is refused by name, before anything starts.

use std::fs;

use crate::install::{Install, Outcome, QEMU_ANSWERS};

#[test]
fn what_qemu_lacks_is_named() {
    for (part, replacement, finding) in [
        ("11,", "10,", "need QEMU 11.1 or later, and this is 10.1.0"),
        (": 1,", ": 0,", "and this is 11.0.0"),
        ("plugin", "other", "built without plugins"),
        (
            "x-msg-timeout",
            "msg-timeout",
            "vfio-user-pci has no property x-msg-timeout",
        ),
        ("x-width", "width", "pcie-root-port has no property x-width"),
        (
            r#"user-pci", "return"#,
            r#"user-pci", "error"#,
            "has no device vfio-user-pci",
        ),
    ] {
        let cnuas = Install::new(&[]);
        fs::write(
            cnuas.file("qemu-answers"),
            QEMU_ANSWERS.replace(part, replacement),
        )
        .unwrap();
        let up = Outcome::of(&mut cnuas.command("lab up UP"));
        let health = Outcome::of(&mut cnuas.command("system health"));
        assert_eq!((up.code, health.code), (Some(1), Some(1)));
        for said in [up.stderr, health.stdout] {
            assert!(
                said.contains(finding) && said.contains("backports"),
                "{said}"
            );
        }
        assert!(!cnuas.file("pids").exists());
    }
}
