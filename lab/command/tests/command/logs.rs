// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! No log of a lab grows past its limit, and each keeps its newest part.

use std::fs;
use std::process::Stdio;

use crate::install::{eventually, Install, BOOTS, HANGS};

const MIB: u64 = 1 << 20;
/// Writes 13 MiB and then a last line, which to the progress log means that the guest is up.
const FLOOD: &str = "flood() { yes | head -c 13M; echo ready; }";

#[test]
fn every_log_keeps_only_its_newest_part() {
    let qemu = format!("{FLOOD}; flood; flood >console.pipe; ln -s \"$AGENT\" agent.sock; flood >progress.pipe; {HANGS}");
    let switch = format!("{FLOOD}; flood; mkdir \"$2\"; ln -s \"$SWITCH\" \"$2\"; {HANGS}");
    let virtiofsd = format!("{FLOOD}; flood; {HANGS}");
    let cnuas = Install::new(&[
        ("qemu", &qemu),
        ("switch", &switch),
        ("virtiofsd", &virtiofsd),
    ]);
    cnuas.ok("lab up UP --nodes 1 --share /");

    for log in [
        "switch",
        "vm-a/console",
        "vm-a/progress",
        "vm-a/qemu",
        "vm-a/virtiofsd",
    ] {
        let part = |ending| cnuas.lab_folder("default").join(format!("{log}.{ending}"));
        eventually(|| fs::read(part("log")).is_ok_and(|text| text.ends_with(b"y\nready\n")));
        let sizes = ["log.1", "log"].map(|it| fs::metadata(part(it)).unwrap().len());
        assert_eq!(sizes, [4 * MIB, MIB + 6], "{log}");
    }
    assert!(cnuas.ok("vm console vm-a") == "y\n".repeat(5 << 19) + "ready\n");
    cnuas.ok("lab down");
    cnuas.assert_nothing_left();
}

#[test]
fn a_follower_sees_the_console_until_the_guest_stops() {
    let last_words = "trap 'echo last >&3; exit' TERM; while :; do sleep 0.01; done";
    let boots = BOOTS.replace(HANGS, last_words);
    let cnuas = Install::new(&[(
        "qemu",
        &format!("exec 3>console.pipe; echo first >&3; {boots}"),
    )]);
    cnuas.ok("lab up UP --nodes 1");
    let mut follower = cnuas.command("vm console --follow vm-a");
    let follower = follower.stdout(Stdio::piped()).spawn().unwrap();
    cnuas.ok("vm down vm-a");
    assert_eq!(
        follower.wait_with_output().unwrap().stdout,
        b"first\nlast\n"
    );
}
