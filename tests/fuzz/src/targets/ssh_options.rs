// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The arguments of the guests' `ssh`, with a zero byte between them, and `/etc/hosts`.
//!
//! The command must be the last arguments, joined by spaces and otherwise unchanged.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use cnuas_guest_init::ssh_options::SshOptions;

use crate::RequestCounts;

pub fn run(input: &[u8]) -> RequestCounts {
    let words = input.split(|&byte| byte == 0);
    let words: Vec<OsString> = words.map(|word| OsStr::from_bytes(word).into()).collect();
    let (options, mut counts) = (SshOptions::parse(&words), RequestCounts::default());
    counts.count(options.is_ok());
    if let Ok(options) = options {
        let _ = options.address(&String::from_utf8_lossy(input));
        if let Some(line) = options.line {
            let spaced = words.join(OsStr::new(" "));
            assert!(spaced
                .as_bytes()
                .ends_with(&[b" ", line.as_bytes()].concat()));
        }
    }
    counts
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![
        b"-xntt\0-lroot\0-p\x0022\0root@vm-b\0-o\0ConnectTimeout=5\0--\0ls\0-l".into(),
        b"-f\0-oHostName vm-b\0alias\0\n192.0.2.2 vm-b # a comment\n".into(),
    ]
}
