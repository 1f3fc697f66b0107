// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Generates the Rust view of `cnuasdev.h`.

use std::{env, error::Error, path::Path, process::Command};

const HEADER: &str = "../include/cnuasdev.h";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={HEADER}");
    let status = Command::new("bindgen")
        .args([HEADER, "--use-core", "--rust-target=1.85"])
        .args([
            "--allowlist-item=(cnuasdev|CNUASDEV)_.*",
            "--with-derive-default",
        ])
        .args(["--no-prepend-enum-name", "--no-layout-tests", "--output"])
        .arg(Path::new(&env::var("OUT_DIR")?).join("cnuasdev.rs"))
        .status()
        .map_err(|error| format!("cannot run bindgen: {error}"))?;
    if !status.success() {
        return Err(format!("bindgen failed: {status}").into());
    }
    Ok(())
}
