// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `lab run` does for a CI job, and `lab check`.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use serde_json::{json, Value};

use crate::install::{signal, Install};

/// The option `--artifacts`, with the installation's folder `out`.
fn artifacts_option(cnuas: &Install) -> String {
    let folder = cnuas.file("out");
    format!(
        "--artifacts {}",
        shlex::try_quote(folder.to_str().unwrap()).unwrap()
    )
}

fn artifact(cnuas: &Install, name: &str) -> String {
    fs::read_to_string(cnuas.file("out").join(name)).unwrap()
}

#[test]
fn the_last_line_counts_rdma_bytes_and_none_fails_only_on_request() {
    let cnuas = Install::new(&[]);
    for (line, code, complains) in [
        ("-- true", 0, false),
        ("--expect-rdma -- true", 1, true),
        ("--expect-rdma -- sh -c 'exit 7'", 7, false),
    ] {
        let outcome = cnuas.run(&format!("lab run UP {line}"));
        assert_eq!(outcome.code, Some(code), "{}", outcome.stderr);
        assert_eq!(outcome.stderr.lines().last(), Some("0 bytes went by RDMA."));
        assert_eq!(outcome.stderr.contains("--expect-rdma"), complains);
        cnuas.assert_nothing_left();
    }
}

#[test]
fn a_command_that_hangs_times_out_and_leaves_its_artifacts() {
    let cnuas = Install::new(&[]);
    let options = artifacts_option(&cnuas);
    let line = format!("lab run UP --timeout 0.2 {options} --capture -- sleep 600");
    cnuas.fails(
        &line,
        124,
        &["timed out after 200ms", "The artifacts are in"],
    );
    cnuas.assert_nothing_left();
    assert!(
        artifact(&cnuas, "queue-pair-errors.txt").contains("vm-b,  queue pair 0: retry exceeded")
    );
    assert_eq!(artifact(&cnuas, "switch.pcapng"), "frames, statistics");
    let ports: Vec<Value> = serde_json::from_str(&artifact(&cnuas, "ports.json")).unwrap();
    assert_eq!(ports[1]["counters"]["drops"]["buffer_full"], 5);
}

#[test]
fn a_cancelled_job_leaves_its_artifacts() {
    let cnuas = Install::new(&[]);
    let options = artifacts_option(&cnuas);
    let line = format!("lab run UP {options} -- sh -c 'touch reached; sleep 600'");
    let mut child = cnuas.start_until_reached(&line);
    signal(&child, Signal::TERM);
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    assert!(artifact(&cnuas, "queue-pairs.json").contains("retry exceeded"));
    cnuas.assert_nothing_left();
}

#[test]
fn a_lab_that_does_not_boot_leaves_its_console_and_no_older_file() {
    let cnuas = Install::new(&[("qemu", "echo 'Kernel panic' >>console.log; exec sleep 600")]);
    fs::create_dir(cnuas.file("out")).unwrap();
    fs::write(cnuas.file("out/vm-a.kernel.log"), "of an earlier run").unwrap();
    let line = format!("lab run UP --nodes 1 {} -- true", artifacts_option(&cnuas));
    cnuas.fails(
        &line,
        1,
        &["its kernel panicked", "vm-a.kernel.log: vm-a is not up"],
    );
    assert_eq!(artifact(&cnuas, "vm-a.console.log"), "Kernel panic\n");
    assert!(!cnuas.file("out/vm-a.kernel.log").exists());
    cnuas.assert_nothing_left();
}

#[test]
fn links_that_a_guest_leaves_do_not_redirect_the_artifacts() {
    let cnuas = Install::new(&[]);
    fs::create_dir(cnuas.file("out")).unwrap();
    fs::create_dir(cnuas.file("elsewhere")).unwrap();
    fs::write(cnuas.file("precious"), "kept").unwrap();
    symlink("../precious", cnuas.file("out/ports.json")).unwrap();
    let options = artifacts_option(&cnuas);
    cnuas.ok(&format!(
        "lab run UP {options} -- sh -c 'mv out moved; ln -s elsewhere out'"
    ));
    assert_eq!(fs::read(cnuas.file("precious")).unwrap(), b"kept");
    assert_eq!(fs::read_dir(cnuas.file("elsewhere")).unwrap().count(), 0);
    assert!(cnuas
        .file("moved/ports.json")
        .symlink_metadata()
        .unwrap()
        .is_file());
}

#[test]
fn a_folder_that_cannot_hold_artifacts_is_refused_before_the_start() {
    let cnuas = Install::new(&[]);
    let line = "lab run UP --artifacts /dev/null/out -- true";
    cnuas.fails(line, 1, &["cannot save artifacts in /dev/null/out"]);
    cnuas.fails("lab run UP --capture -- true", 2, &["--artifacts"]);
    assert!(!cnuas.file("daemon-arguments").exists());
}

#[test]
fn a_kept_lab_runs_on_and_gives_artifacts_later() {
    let cnuas = Install::new(&[]);
    cnuas.fails(
        "lab run UP --keep -- false",
        1,
        &["cnuas lab down --lab default"],
    );
    assert_eq!(cnuas.column("lab list", "state"), ["running"]);
    cnuas.ok(&artifacts_option(&cnuas).replacen("--", "lab ", 1));
    assert!(artifact(&cnuas, "queue-pairs.json").contains("retry exceeded"));
    cnuas.ok("lab down");
    cnuas.assert_nothing_left();
}

#[test]
fn check_prints_the_plan_and_starts_nothing() {
    let cnuas = Install::new(&[]);
    let file = cnuas.file("lab.toml");
    let line = format!(
        "lab check {}",
        shlex::try_quote(file.to_str().unwrap()).unwrap()
    );
    let text = "[[switch]]\nname = 'a'\n[[switch]]\nname = 'b'\n[[uplink]]\nbetween = ['a', 'b']\n\
                [[guest]]\nadapters = ['b', 'a']\nstartup = 'mount -a'\n[port.'b:0']\npfc = [3]\n";
    fs::write(&file, text).unwrap();
    let rows = cnuas.rows(&line);
    for row in [
        "vm-a 1 1024M 192.0.2.1,198.18.1.1 b:0,a:0",
        "a:8 b:8 STRICT_ETH -",
        "b:0 vm-a:0 STRICT_ETH pfc",
        "vm-a mount -a",
    ] {
        assert!(rows.iter().any(|it| it == row), "{row} in {rows:#?}");
    }
    let plan: Value = serde_json::from_str(&cnuas.ok(&format!("{line} --json"))).unwrap();
    assert_eq!(plan["uplinks"], json!([["a:8", "b:8"]]));
    assert_eq!(plan["switches"][1]["ports"][0]["pfc"], json!([3]));
    assert_eq!(plan["guests"][0]["adapters"][1]["switch"], "a");

    for (text, cause) in [
        ("cpus = 99", "line 1: a guest has from 1 to 8 CPUs"),
        (
            "root = 'host'\npackages = ['gdb']",
            "only to the standard root",
        ),
        ("kernel_config = 'lab.toml'", "needs --kernel SOURCE_DIR"),
    ] {
        fs::write(&file, format!("{text}\n[[guest]]")).unwrap();
        cnuas.fails(&line, 1, &[cause]);
    }
    assert!(!cnuas.file("pids").exists());
}
