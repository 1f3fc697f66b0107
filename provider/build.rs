// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Generates the bindings of libibverbs' private interface from rdma-core's source, and makes the
//! link independent of this system's glibc.
//!
//! No package ships `driver.h`, and rdma-core's own build assembles its include tree with CMake.
//! This script makes the small part of that tree which the header needs. Any release from 45 on
//! gives the same provider, because `src/release.rs` records all that differs between releases.

use std::process::{Command, Stdio};
use std::{env, error::Error, fs, os::unix::fs::symlink, path::Path};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SOURCE_VARIABLE: &str = "RDMA_CORE_SOURCE";
const DEFAULT_SOURCE: &str = "/usr/src/rdma-core";

/// Patterns for the functions that the provider looks up in libibverbs. Every known release must
/// have all of them.
const FUNCTIONS: [&str; 12] = [
    "_verbs_init_and_alloc_context|verbs_set_ops|verbs_uninit_context|ibv_qp_to_qp_ex",
    "ibv_cmd_(get_context|query_context|query_device_any|query_port)",
    "ibv_cmd_(alloc|dealloc)_(pd|mw)",
    "ibv_cmd_(reg|reg_dm|reg_dmabuf|rereg|advise|query|dereg)_mr",
    "ibv_cmd_(create_cq_ex|resize_cq|req_notify_cq|destroy_cq)",
    "ibv_cmd_(create_srq_ex|modify_srq|query_srq|destroy_srq)",
    "ibv_cmd_(create_qp_ex2?|open_qp|modify_qp|query_qp|destroy_qp|attach_mcast|detach_mcast)",
    "ibv_cmd_(create|destroy)_ah",
    "ibv_cmd_(open|close)_xrcd",
    "ibv_cmd_(alloc|free)_dm",
    "ibv_cmd_(create|destroy)_(flow|wq|rwq_ind_table)",
    "ibv_cmd_modify_wq",
];

/// The parts of glibc that the provider needs, as `-l` names them and as the loader does. Before
/// glibc 2.34, libdl and libpthread held functions that are now in libc.
const GLIBC_PARTS: [(&str, &str); 4] = [
    ("c", "libc.so.6"),
    ("dl", "libdl.so.2"),
    ("pthread", "libpthread.so.0"),
    ("loader", "ld-linux-x86-64.so.2"),
];

fn main() -> Result<()> {
    println!("cargo::rerun-if-env-changed={SOURCE_VARIABLE}");
    let source = env::var_os(SOURCE_VARIABLE).unwrap_or(DEFAULT_SOURCE.into());
    let source = std::path::absolute(source)?;
    let header = source.join("libibverbs/driver.h");
    println!("cargo::rerun-if-changed={}", header.display());
    fs::metadata(&header).map_err(|error| {
        format!(
            "cannot read {}: {error}; set {SOURCE_VARIABLE} to the source of rdma-core 45 or later",
            header.display()
        )
    })?;
    // The tests check the record of releases against this source.
    println!("cargo::rustc-env={SOURCE_VARIABLE}={}", source.display());

    let out = env::var("OUT_DIR")?;
    generate_bindings(&source, Path::new(&out))?;
    link_with_any_glibc(Path::new(&out))
}

/// Links against stand-ins for glibc, which have its symbols but not their versions. The real one
/// would stamp each symbol with its newest version, such as `dlsym@GLIBC_2.34`, and an older glibc
/// would then refuse to load the provider.
fn link_with_any_glibc(out: &Path) -> Result<()> {
    let mut arguments = vec![
        format!("-L{}", out.display()),
        // This has `pthread_atfork`, which glibc links into each caller.
        "-l:libc_nonshared.a".into(),
        "-Wl,-z,defs,--no-as-needed".into(),
    ];
    for (name, soname) in GLIBC_PARTS {
        let real = run(Command::new("cc").arg(format!("-print-file-name={soname}")))?;
        let symbols = run(Command::new("nm").args(["-D", "--defined-only", real.trim_end()]))?;
        // Each line ends in `name@@VERSION`, or with one `@` for a version that is only kept for
        // old programs.
        let assembly: String = symbols
            .lines()
            .filter_map(|line| Some(line.rsplit(' ').next()?.split_once("@@")?.0))
            .map(|symbol| format!(".globl {symbol}\n.type {symbol}, @function\n{symbol}:\n"))
            .collect();
        let source = out.join(format!("{name}.s"));
        fs::write(&source, assembly)?;
        run(Command::new("cc")
            .args(["-shared", "-nostdlib", "-Wl,-z,noexecstack"])
            .arg(format!("-Wl,-soname,{soname}"))
            .arg(source)
            .arg("-o")
            .arg(out.join(format!("lib{name}.so"))))?;
        arguments.push(format!("-l{name}"));
    }
    for argument in arguments {
        println!("cargo::rustc-link-arg-cdylib={argument}");
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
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

    let headers = out.join("headers.h");
    let names = [
        "infiniband/driver.h",
        "rdma/rdma_user_ioctl_cmds.h",
        "rdma/ib_user_ioctl_cmds.h",
    ];
    fs::write(
        &headers,
        names.map(|name| format!("#include <{name}>\n")).concat(),
    )?;

    let mut bindgen = Command::new("bindgen");
    bindgen
        .arg(&headers)
        .args(["--use-core", "--rust-target=1.85", "--rust-edition=2024"])
        .args(["--with-derive-default", "--no-prepend-enum-name"])
        .args(["--no-doc-comments", "--no-derive-debug"])
        .args(["--dynamic-loading=Functions", "--dynamic-link-require-all"])
        .args(FUNCTIONS.map(|pattern| format!("--allowlist-function={pattern}")))
        .args([
            "--allowlist-type=(ibv|verbs)_.*|ib_uverbs_ioctl_hdr|uverbs_default_objects",
            "--allowlist-var=VERBS_.*|UVERBS_ATTR_F_MANDATORY",
        ])
        .arg("--output")
        .arg(out.join("driver.rs"))
        .arg("--");
    for folder in [&include, &second, &source.join("kernel-headers"), source] {
        bindgen.arg("-I").arg(folder);
    }
    run(&mut bindgen).map(drop)
}

/// Returns the command's standard output.
fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    match command.stderr(Stdio::inherit()).output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8(output.stdout)?),
        Ok(output) => Err(format!("{program} failed: {}", output.status).into()),
        Err(error) => Err(format!("cannot run {program}: {error}").into()),
    }
}
