// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Generates the bindings of libibverbs' private interface from rdma-core's source.
//!
//! No package ships `driver.h`, and rdma-core's own build assembles its include tree with CMake.
//! This script makes the small part of that tree which the header needs.

use std::{env, error::Error, fs, os::unix::fs::symlink, path::Path, process::Command};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SOURCE_VARIABLE: &str = "RDMA_CORE_SOURCE";
const DEFAULT_SOURCE: &str = "/usr/src/rdma-core";
/// Functions that have gained a parameter since rdma-core 56. If the header has the parameter, a
/// `cfg` of the same name is set.
const NEWER_PARAMETERS: [(&str, &str); 2] = [
    ("ibv_cmd_get_context", "fd_arr"),
    ("ibv_cmd_create_cq_ex", "prov_attr"),
];

fn main() -> Result<()> {
    println!("cargo::rerun-if-env-changed={SOURCE_VARIABLE}");
    let source = env::var_os(SOURCE_VARIABLE).unwrap_or(DEFAULT_SOURCE.into());
    let source = std::path::absolute(source)?;
    let cmake_lists = source.join("CMakeLists.txt");
    println!("cargo::rerun-if-changed={}", cmake_lists.display());
    let settings = fs::read_to_string(&cmake_lists).map_err(|error| {
        format!(
            "cannot read {}: {error}; set {SOURCE_VARIABLE} to the source of the installed rdma-core",
            cmake_lists.display()
        )
    })?;
    let release = setting(&settings, "PACKAGE_VERSION")?;
    let private_abi = setting(&settings, "IBVERBS_PABI_VERSION")?;

    generate_bindings(&source, Path::new(&env::var("OUT_DIR")?))?;
    let header = fs::read_to_string(source.join("libibverbs/driver.h"))?;
    for (function, parameter) in NEWER_PARAMETERS {
        println!("cargo::rustc-check-cfg=cfg({parameter})");
        if parameters(&header, function)?.contains(parameter) {
            println!("cargo::rustc-cfg={parameter}");
        }
    }

    println!("cargo::rustc-env=RDMA_CORE_RELEASE={release}");
    println!("cargo::rustc-env=IBVERBS_PABI_VERSION={private_abi}");
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcnuas-rdmav{private_abi}.so");
    // The header declares some functions that the library does not export. Make a use of one fail
    // at link time.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,defs");
    Ok(())
}

/// The value in CMake's `set(NAME "value")`.
fn setting<'a>(settings: &'a str, name: &str) -> Result<&'a str> {
    let start = format!("set({name} \"");
    settings
        .lines()
        .find_map(|line| line.strip_prefix(&start)?.strip_suffix("\")"))
        .ok_or_else(|| format!("rdma-core's CMakeLists.txt does not set {name}").into())
}

fn parameters<'a>(header: &'a str, function: &str) -> Result<&'a str> {
    let declaration = header.split_once(&format!("{function}("));
    let list = declaration.and_then(|(_, rest)| Some(rest.split_once(')')?.0));
    list.ok_or_else(|| format!("rdma-core's driver.h does not declare {function}").into())
}

fn generate_bindings(source: &Path, out: &Path) -> Result<()> {
    let include = out.join("include");
    if include.exists() {
        fs::remove_dir_all(&include)?;
    }
    // Two of rdma-core's folders are published as <infiniband/...>.
    let second = include.join("second");
    fs::create_dir_all(&second)?;
    symlink(source.join("libibverbs"), include.join("infiniband"))?;
    symlink(
        source.join("kernel-headers/rdma"),
        second.join("infiniband"),
    )?;
    fs::write(include.join("config.h"), "#define HAVE_TYPEOF 1\n")?;
    fs::create_dir(include.join("kernel-abi"))?;
    run(Command::new("python3")
        .arg(source.join("buildlib/make_abi_structs.py"))
        .arg(source.join("kernel-headers/rdma/ib_user_verbs.h"))
        .arg(include.join("kernel-abi/ib_user_verbs.h")))?;

    let mut bindgen = Command::new("bindgen");
    bindgen
        .arg(source.join("libibverbs/driver.h"))
        .args(["--use-core", "--rust-target=1.85", "--rust-edition=2024"])
        .args(["--with-derive-default", "--no-prepend-enum-name"])
        .args(["--no-doc-comments", "--no-derive-debug"])
        .args(["--allowlist-function=ibv_cmd_.*|_?verbs_.*"])
        .args([
            "--allowlist-type=(ibv|verbs)_.*",
            "--allowlist-var=VERBS_.*",
        ])
        .arg("--output")
        .arg(out.join("driver.rs"))
        .arg("--");
    for folder in [&include, &second, &source.join("kernel-headers"), source] {
        bindgen.arg("-I").arg(folder);
    }
    run(&mut bindgen)
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{program} failed: {status}").into()),
        Err(error) => Err(format!("cannot run {program}: {error}").into()),
    }
}
