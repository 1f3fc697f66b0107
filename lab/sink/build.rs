// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Generates the bindings of librdmacm and libibverbs.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out = env::var("OUT_DIR")?;
    let header = Path::new(&out).join("rdma.h");
    fs::write(&header, "#include <rdma/rdma_cma.h>\n")?;
    let status = Command::new("bindgen")
        .arg(header)
        .args([
            "--rust-target=1.85",
            "--rust-edition=2024",
            "--with-derive-default",
            "--no-prepend-enum-name",
        ])
        .args([
            "--no-doc-comments",
            "--no-derive-debug",
            "--no-layout-tests",
        ])
        .args([
            "--allowlist-function=rdma_.*|ibv_(de)?reg_mr",
            "--allowlist-type=ibv_access_flags",
        ])
        .arg("--output")
        .arg(Path::new(&out).join("rdma.rs"))
        .status()?;
    println!("cargo::rerun-if-changed=build.rs\ncargo::rustc-link-lib=rdmacm\ncargo::rustc-link-lib=ibverbs");
    Ok(status.success().then_some(()).ok_or("bindgen failed")?)
}
