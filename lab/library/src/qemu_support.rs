// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whether the installed QEMU has what a lab needs.
//!
//! A distribution may leave a device out, and QEMU may drop an `x-` property in any release.

use std::io::Write;
use std::process::Stdio;

use serde_json::{json, Value};

use crate::error::{Context, WithKind};
use crate::manifest::Program;
use crate::{ErrorKind, Result};

/// The first release that loads our plugin, and that serves an adapter's requests to write memory.
const OLDEST: (u64, u64) = (11, 1);

/// Each device, with the properties that a lab sets on it.
const DEVICES: [(&str, &[&str]); 3] = [
    ("vfio-user-pci", &["socket", "x-msg-timeout"]),
    ("pcie-root-port", &["x-speed", "x-width"]),
    ("vhost-user-fs-pci", &["tag"]),
];

/// The remedy for an unsuitable QEMU. The archive's own QEMU is suitable unless it is damaged.
pub const REMEDY: &str = "install qemu-system-x86 from Debian's trixie-backports, \
    or if you use the archive, unpack it again";

/// Fails with what `qemu` lacks, if it lacks anything.
pub fn check(qemu: &Program) -> Result<()> {
    let messages = ask(qemu).context("cannot run QEMU")?;

    // The first message is a greeting with the version.
    let number = |name| {
        let version = messages.first()?.pointer("/QMP/version/qemu")?;
        version.get(name)?.as_u64()
    };
    let [Some(major), Some(minor), Some(micro)] = ["major", "minor", "micro"].map(number) else {
        bail!(Installation, "QEMU does not tell its version");
    };
    ensure!(
        (major, minor) >= OLDEST,
        Installation,
        "labs need QEMU {}.{} or later, and this is {major}.{minor}.{micro}",
        OLDEST.0,
        OLDEST.1
    );

    // The value of `field` in each item of the answer to the request `id`; `None` after an error.
    let listed = |id: &str, field: &str| -> Option<Vec<&str>> {
        let answer = messages
            .iter()
            .find(|it| it.get("id") == Some(&json!(id)))?;
        let items = answer.get("return")?.as_array()?.iter();
        items.map(|item| item.get(field)?.as_str()).collect()
    };
    let has_plugins = listed("options", "option").is_some_and(|it| it.contains(&"plugin"));
    ensure!(
        has_plugins,
        Installation,
        "this QEMU was built without plugins"
    );
    for (device, properties) in DEVICES {
        let Some(present) = listed(device, "name") else {
            bail!(Installation, "this QEMU has no device {device}");
        };
        if let Some(property) = properties.iter().find(|it| !present.contains(it)) {
            bail!(
                Installation,
                "this QEMU's {device} has no property {property}"
            );
        }
    }
    Ok(())
}

/// Puts all questions to one QEMU without a machine, in its management protocol QMP. Returns the
/// messages that QEMU sends.
fn ask(qemu: &Program) -> Result<Vec<Value>> {
    let mut requests = vec![
        json!({ "execute": "qmp_capabilities" }),
        json!({ "execute": "query-command-line-options", "id": "options" }),
    ];
    requests.extend(DEVICES.map(|(device, _)| {
        json!({ "execute": "device-list-properties", "arguments": { "typename": device }, "id": device })
    }));
    requests.push(json!({ "execute": "quit" }));

    let mut command = qemu.command();
    command.args(["-qmp", "stdio", "-machine", "none"]);
    command.args(["-nodefaults", "-no-user-config", "-display", "none"]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().with_kind(ErrorKind::Installation)?;
    // The input stays open until QEMU has ended, because QEMU drops waiting requests when it closes.
    let mut input = child.stdin.take();
    if let Some(input) = &mut input {
        // If QEMU has ended already, its exit status and its complaint say more than this error.
        let _ = requests
            .iter()
            .try_for_each(|it| input.write_all(format!("{it}\n").as_bytes()));
    }
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        Installation,
        "{}",
        complaint.trim_end()
    );
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    messages
        .collect::<Result<_, _>>()
        .with_kind(ErrorKind::Installation)
}
