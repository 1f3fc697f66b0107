// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Generates the Rust view of the GPU's headers.

use std::{env, error::Error, path::Path, process::Command};

const DERIVES: &str =
    "zerocopy::FromBytes,zerocopy::IntoBytes,zerocopy::Immutable,zerocopy::KnownLayout";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../cnuasgpu-abi.h");
    println!("cargo::rerun-if-changed=../cnuasgpu-hw.h");
    let status = Command::new("bindgen")
        .args(["../cnuasgpu-hw.h", "--use-core", "--rust-target=1.85"])
        .arg("--allowlist-item=(cnuasgpu|CNUASGPU)_.*")
        .args([
            "--with-derive-default",
            "--with-derive-partialeq",
            "--with-derive-eq",
        ])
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
