// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Guests with GPUs.

use std::fs;

use serde_json::{json, Value};

use crate::install::{Install, BOOTS};

const MODULE: &str = "usr/lib/cnuas/cnuasgpu.ko";
const LIBRARY: &str = "usr/lib/libcnuasdev.so.1";

fn add_file(cnuas: &Install, tree: &str, file: &str) {
    let path = cnuas.file(tree).join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, "").unwrap();
}

/// An installation whose QEMU writes its arguments into the guest's folder.
fn with_gpu_files() -> Install {
    let qemu = format!("printf '%s\\n' \"$@\" >arguments; {BOOTS}");
    let cnuas = Install::new(&[("qemu", &qemu)]);
    add_file(&cnuas, "overlay", MODULE);
    for file in [LIBRARY, "usr/lib/cnuas/rocm/libamdhip64.so.5"] {
        add_file(&cnuas, "gpu-overlay", file);
    }
    cnuas
}

fn guest_file(cnuas: &Install, path: &str) -> String {
    let bytes = fs::read(cnuas.lab_folder("default").join(path)).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

fn gpu_ids(cnuas: &Install) -> Vec<Value> {
    cnuas.column("gpu list", "gpu_id")
}

#[test]
fn gpus_follow_the_adapters_and_share_their_plugin() {
    let cnuas = with_gpu_files();
    cnuas.ok("lab up UP --adapters 2 --gpus 2");
    let arguments = guest_file(&cnuas, "vm-b/arguments");
    for expected in [
        r#""bus":"rp1","driver":"vfio-user-pci","socket":{"path":"/nic,0.sock""#,
        r#""bus":"rp2","driver":"vfio-user-pci","socket":{"path":"/gpu_8.sock""#,
        r#""bus":"rp3","driver":"vfio-user-pci","socket":{"path":"/gpu_9.sock""#,
        "0.sock,adapter=/gpu_8.sock,adapter=/gpu_9.sock\n",
    ] {
        assert!(arguments.contains(expected), "{expected} in {arguments}");
    }
}

#[test]
fn only_a_guest_with_gpus_gets_their_files_and_variables() {
    let cnuas = with_gpu_files();
    let file = "gpu_compat = 'rocm'\n[[guest]]\ngpus = 1\n[[guest]]";
    fs::write(cnuas.file("lab.toml"), file).unwrap();
    let mut up = cnuas.command("lab up UP --file lab.toml");
    assert!(up.current_dir(cnuas.file("")).status().unwrap().success());
    let [with, without] = ["vm-a", "vm-b"].map(|vm| guest_file(&cnuas, &format!("{vm}/boot.cpio")));
    for text in [MODULE, LIBRARY, "=/usr/lib/cnuas/rocm\n", "UCX_TLS"] {
        assert!(with.contains(text) && !without.contains(text), "{text}");
    }
}

#[test]
fn a_part_that_is_not_built_is_named_with_the_remedy() {
    let cnuas = Install::new(&[]);
    for file in ["usr/lib/cnuas/cnuas_net.ko", "usr/lib/cnuas/cnuas_ib.ko"] {
        add_file(&cnuas, "overlay", file);
    }
    add_file(&cnuas, "overlay", "etc/libibverbs.d/cnuas.driver");
    let health = cnuas.rows("system health");
    assert!(health[1].starts_with(&format!("installation ok only {MODULE} is missing")));
    for (tree, file) in [("overlay", MODULE), ("gpu-overlay", LIBRARY)] {
        cnuas.fails("lab up --accel tcg --gpus 1", 1, &[file, "make build"]);
        add_file(&cnuas, tree, file);
    }
    assert_eq!(
        cnuas.rows("system health")[1],
        "installation ok all parts are there"
    );
    cnuas.ok("lab up --accel tcg --gpus 1");
    cnuas.ok("vm down vm-a");
    cnuas.fails("vm up vm-a --gpu-compat cuda", 1, &["usr/lib/cnuas/cuda"]);
}

#[test]
fn the_options_of_vm_up_hold_for_one_start() {
    let cnuas = with_gpu_files();
    cnuas.ok("lab up UP --gpus 1 --gpu-memory 1G");
    cnuas.fails("vm up vm-a --gpus 2", 1, &["already running"]);
    assert_eq!(gpu_ids(&cnuas), [0, 8]);
    for (options, ids) in [
        ("--gpus 3", &[0, 1, 2, 8][..]),
        ("--gpus 0", &[8]),
        ("", &[0, 8]),
    ] {
        cnuas.ok("vm down vm-a");
        assert_eq!(gpu_ids(&cnuas), [8]);
        cnuas.ok(&format!("vm up vm-a {options}"));
        assert_eq!(gpu_ids(&cnuas), ids);
    }
    cnuas.ok("vm down vm-b");
    cnuas.fails("vm up vm-b --gpus 0 --gpu-compat rocm", 1, &["needs a GPU"]);
    cnuas.ok("vm up vm-b --gpu-memory 64");
    assert_eq!(
        cnuas.column("gpu list", "memory_bytes"),
        [1 << 30, 64 << 20]
    );
}

#[test]
fn a_start_that_fails_leaves_no_gpu() {
    let qemu = format!("case \"$*\" in *gpu_2.sock*) exit 1 ;; esac; {BOOTS}");
    let cnuas = Install::new(&[("qemu", &qemu)]);
    cnuas.ok("lab up UP --gpus 1");
    cnuas.ok("vm down vm-a");
    for (count, cause) in [(3, "QEMU ended"), (8, "cannot give vm-a a GPU: no room")] {
        cnuas.fails(&format!("vm up vm-a --gpus {count}"), 1, &[cause]);
        assert_eq!(gpu_ids(&cnuas), [8]);
    }
}

#[test]
fn listings_name_each_gpu_and_keep_a_process_name_off_the_terminal() {
    let cnuas = with_gpu_files();
    cnuas.ok("lab up UP --gpus 3");
    let rows = cnuas.rows("gpu list");
    assert_eq!(rows[5], "vm-b 1 9 4 256M 3M 50% 5 6 7 up");
    assert_eq!(rows[9..], ["vm-a 1 1 77 1M a?b?[2J?"]);
    assert_eq!(cnuas.column("gpu list", "device")[5], "cnuasgpu2");
    assert!(cnuas.rows("system inventory")[7].starts_with("default gpu vm-b:cnuasgpu2 -"));
    assert_eq!(
        cnuas.column("system health", "finding")[4],
        "up, but QEMU has lost its connection to cnuasgpu2"
    );
}

#[test]
fn artifacts_list_the_gpus_only_while_there_are_some() {
    let cnuas = with_gpu_files();
    let save = || {
        let mut command = cnuas.command("lab artifacts");
        assert!(command.arg(cnuas.file("out")).status().unwrap().success());
        fs::read_to_string(cnuas.file("out/gpus.json")).ok()
    };
    cnuas.ok("lab up UP --nodes 1 --gpus 2");
    assert_eq!(save(), Some(cnuas.ok("gpu list --json")));
    cnuas.ok("vm down vm-a");
    assert_eq!(save(), None);
}

#[test]
fn a_users_own_vm_gets_gpus_with_its_adapter_and_loses_them_with_it() {
    let cnuas = with_gpu_files();
    cnuas.ok("lab up UP --nodes 1 --gpus 1");
    let arguments = cnuas.ok("switch attach 3 --gpus 2 --gpu-memory 1G");
    assert_eq!(arguments.matches("vfio-user-pci").count(), 3);
    assert_eq!(gpu_ids(&cnuas), [0, 2072, 2073]);
    assert_eq!(cnuas.column("gpu list", "guest")[1], Value::Null);
    cnuas.ok("switch detach 3");
    assert_eq!(gpu_ids(&cnuas), [0]);
}

#[test]
fn lab_check_shows_the_guests_that_have_gpus() {
    let cnuas = Install::new(&[]);
    let path = cnuas.file("lab.toml");
    let file = "gpu_compat = 'rocm, cuda'\n[[guest]]\n[[guest]]\ngpus = 2\ngpu_memory = '1G'";
    fs::write(&path, file).unwrap();
    let line = format!(
        "lab check {}",
        shlex::try_quote(path.to_str().unwrap()).unwrap()
    );
    assert_eq!(cnuas.rows(&line)[8..10], ["vm-b 2 1024M cuda,rocm", ""]);
    let plan: Value = serde_json::from_str(&cnuas.ok(&format!("{line} --json"))).unwrap();
    let guest = &plan["guests"][1];
    assert_eq!(
        json!([guest["gpus"], guest["gpu_memory_mib"], guest["gpu_compat"]]),
        json!([2, 1024, ["cuda", "rocm"]])
    );
}
