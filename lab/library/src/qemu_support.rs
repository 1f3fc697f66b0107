// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whether the installed QEMU has what a lab needs.
//!
//! A distribution may leave a device out, and QEMU may drop an `x-` property in any release.

use std::process::{Child, Stdio};

use anyhow::{ensure, Context, Result};

use crate::manifest::Program;

/// The first release that takes our plugin, and the adapter's requests to write memory.
const OLDEST: (u32, u32) = (11, 1);

/// Each device, with the properties that a lab sets on it.
const DEVICES: [(&str, &[&str]); 3] = [
    ("vfio-user-pci", &["socket", "x-msg-timeout"]),
    ("pcie-root-port", &["x-speed", "x-width"]),
    ("vhost-user-fs-pci", &["tag"]),
];

/// What mends an unsuitable QEMU.
pub const REMEDY: &str = "install qemu-system-x86 from Debian's trixie-backports";

/// Fails with what `qemu` lacks, if it lacks anything.
pub fn check(qemu: &Program) -> Result<()> {
    let ask = |arguments: &[&str]| {
        let mut command = qemu.command();
        command.args(arguments).stdin(Stdio::null());
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    // All four run at once, since each takes tens of milliseconds.
    let options = ask(&["-help"]);
    let devices = DEVICES.map(|(device, _)| ask(&["-device", &format!("{device},help")]));
    let options = options.and_then(Child::wait_with_output);
    let devices = devices.map(|child| child.and_then(Child::wait_with_output));

    let options = options.context("cannot run QEMU")?;
    let complaint = String::from_utf8_lossy(&options.stderr);
    ensure!(
        options.status.success(),
        "cannot run QEMU: {}",
        complaint.trim_end()
    );
    check_options(&String::from_utf8_lossy(&options.stdout))?;
    for ((device, properties), help) in DEVICES.into_iter().zip(devices) {
        let help = help.context("cannot run QEMU")?.stdout;
        let help = String::from_utf8_lossy(&help);
        ensure!(help.contains("=<"), "this QEMU has no device {device}");
        for property in properties {
            let is_listed = help.contains(&format!(" {property}=<"));
            ensure!(is_listed, "this QEMU's {device} has no property {property}");
        }
    }
    Ok(())
}

/// Checks the output of `-help`, which starts like `QEMU emulator version 11.1.4`.
fn check_options(help: &str) -> Result<()> {
    let mut words = help
        .split_whitespace()
        .skip_while(|&word| word != "version");
    let version = words.nth(1).context("QEMU does not tell its version")?;
    let mut numbers = version.split('.').map(|part| part.parse().unwrap_or(0));
    let (major, minor) = OLDEST;
    ensure!(
        numbers.next().zip(numbers.next()) >= Some(OLDEST),
        "labs need QEMU {major}.{minor} or later, and this is {version}"
    );
    ensure!(
        help.contains("\n-plugin "),
        "this QEMU was built without plugins"
    );
    Ok(())
}
