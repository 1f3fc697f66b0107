// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Generates the Rust view of the library's own header, and of the libraries that it calls.

use std::{env, error::Error, fs, path::Path, process::Command};

const HEADERS: [&str; 3] = ["cnuasccl.h", "cnuaspeermem.h", "infiniband/verbs.h"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../include");
    let out = env::var("OUT_DIR")?;
    let all = Path::new(&out).join("all.h");
    fs::write(
        &all,
        HEADERS.map(|it| format!("#include <{it}>\n")).concat(),
    )?;
    let status = Command::new("bindgen")
        .arg(all)
        .args([
            "--rust-target=1.85",
            "--rust-edition=2024",
            "--with-derive-default",
        ])
        .args([
            "--no-prepend-enum-name",
            "--no-doc-comments",
            "--no-layout-tests",
        ])
        .arg("--allowlist-function=_?ibv_.*|cnuaspeermem_reg_mr|cnuasGetDevice")
        .args([
            "--allowlist-type=(ibv_|cnuasccl).*",
            "--allowlist-var=CNUASCCL_.*|IBV_LINK_.*",
        ])
        .arg("--output")
        .arg(Path::new(&out).join("sys.rs"))
        .args(["--", "-I../include"])
        .status()?;
    Ok(status.success().then_some(()).ok_or("bindgen failed")?)
}
