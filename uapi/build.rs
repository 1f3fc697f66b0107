// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Generates the Rust view of the headers with the same bindgen that the kernel's build uses.

use std::{env, error::Error, path::Path, process::Command};

const DERIVES: &str =
    "zerocopy::FromBytes,zerocopy::IntoBytes,zerocopy::Immutable,zerocopy::KnownLayout";
/// Structures with an array of more than 32 elements, for which bindgen's `Default` is `unsafe`.
const LARGE: [&str; 9] = [
    "command_queue",
    "description",
    "dm_data",
    "eth_filter",
    "local_mad",
    "mad_answer",
    "set_rss",
    "toeplitz_hash",
    "write_dm",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cnuas-abi.h");
    println!("cargo::rerun-if-changed=cnuas-hw.h");
    let status = Command::new("bindgen")
        .args(["cnuas-hw.h", "--use-core", "--rust-target=1.85"])
        .args(["--allowlist-item=(cnuas|CNUAS)_.*"])
        .args([
            "--with-derive-default",
            "--with-derive-partialeq",
            "--with-derive-eq",
        ])
        .arg(format!("--no-default=cnuas_({})", LARGE.join("|")))
        .arg(format!("--with-derive-custom-struct=.*={DERIVES}"))
        .arg("--output")
        .arg(Path::new(&env::var("OUT_DIR")?).join("abi.rs"))
        .status()
        .map_err(|error| format!("cannot run bindgen: {error}"))?;
    if !status.success() {
        return Err(format!("bindgen failed: {status}").into());
    }
    Ok(())
}
