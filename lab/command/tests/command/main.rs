// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command's handling of arguments, failures and signals, with scripts in place of guests.

// Clippy exempts `#[test]` functions from these, and not their helpers.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

mod adapters;
mod cache;
mod calls;
mod copy;
mod crashes;
mod daemon;
mod exec;
mod first_build;
mod gpus;
mod install;
mod kernel;
mod library;
mod logs;
mod manifest;
mod mounts;
mod qemu_support;
mod roots;
mod run;
mod shortage;
mod switch;

use std::fs;
use std::os::unix::fs::{symlink, PermissionsExt};
use std::os::unix::process::ExitStatusExt;

use install::{crash, eventually, signal, Install, BOOTS, HANGS};
use rustix::process::Signal;

const REACHED: &str = "touch \"$PREFIX/reached\"";

#[test]
fn bad_arguments_are_refused_before_anything_starts() {
    let cnuas = Install::new(&[]);
    for (line, code, phrase) in [
        ("lab up --nodes 0", 2, "1..=8"),
        ("lab up --nodes 9", 2, "1..=8"),
        ("lab up --cpus 9", 2, "1 to 8"),
        ("lab up --adapters 0", 2, "1 to 8 adapters"),
        ("lab up --adapters 9", 2, "1 to 8 adapters"),
        ("lab up --gpus 9", 2, "0 to 8 GPUs"),
        ("lab up --gpus 1 --gpu-memory 63M", 2, "64M to 64G"),
        ("lab up --gpus 1 --gpu-compat hip", 2, "not cuda or rocm"),
        ("lab run --gpu-compat cuda -- true", 1, "needs a GPU"),
        ("lab up --memory 512", 2, "such as 512M"),
        ("lab up --packages gdb,'a;b'", 2, "Debian package"),
        ("lab up --share /dev/null", 2, "not a folder"),
        ("lab up --share /no/such", 2, "No such file"),
        ("lab up --lab ../x", 2, "a lab's name"),
        ("lab up --link fddi", 2, "roce or ib"),
        ("lab up --kernel-arguments 'a -- b'", 2, "lone --"),
        ("lab up --file x --nodes 2", 2, "cannot be used with"),
        ("lab up --file /no/such", 1, "/no/such"),
        ("lab up --file /dev/null", 1, "/dev/null, line 1: "),
        ("lab up --virtio-link --nodes 3", 1, "exactly two"),
        ("lab up", 1, "cnuas_net.ko is missing"),
        ("lab run", 2, "<COMMAND>"),
        ("vm exec ../x -- true", 2, "not a name"),
        ("vm exec vm-a -- true", 1, "no lab named default"),
        ("switch ports --lab other", 1, "no lab named other"),
    ] {
        cnuas.fails(line, code, &[phrase]);
    }
    assert!(!cnuas.file("pids").exists());
    cnuas.assert_nothing_left();
}

#[test]
fn a_missing_manifest_says_how_to_make_one() {
    let cnuas = Install::new(&[]);
    fs::remove_file(cnuas.file("share/cnuas/manifest.json")).unwrap();
    cnuas.fails("lab up", 1, &["manifest.json", "make build"]);
    assert_eq!(cnuas.column("system health", "ok")[0], false);
}

#[test]
fn a_lab_comes_and_goes() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP --nodes 3");
    let folder = fs::metadata(cnuas.lab_folder("default")).unwrap();
    assert_eq!(folder.permissions().mode() & 0o777, 0o700);
    assert_eq!(cnuas.column("lab list", "state"), ["running"]);
    assert_eq!(cnuas.column("vm list", "name"), ["vm-a", "vm-b", "vm-c"]);
    assert_eq!(
        cnuas.ok("switch fdb"),
        "MAC                VLAN  PORT  AGE\n02:43:4e:00:00:02  0     1     7 s\n"
    );
    assert_eq!(cnuas.ok("vm exec VM-C -- printf %s. 'a b' '$x'"), "a b.$x.");
    cnuas.fails(
        "vm exec vm-d -- true",
        1,
        &["no guest vm-d, only vm-a, vm-b, vm-c"],
    );
    cnuas.fails("lab up UP", 1, &["exists and is running"]);
    assert_eq!(cnuas.column("lab list", "guests_up"), [3]);
    cnuas.ok("lab down");
    cnuas.assert_nothing_left();
    cnuas.ok("lab down");
}

#[test]
fn labs_are_picked_by_option_before_environment() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP --nodes 1");
    cnuas.ok("--lab OTHER lab up UP --nodes 1");
    assert_eq!(cnuas.column("lab list", "name"), ["default", "other"]);
    let down = |line, variable| {
        let status = cnuas.command(line).env("CNUAS_LAB", variable).status();
        assert!(status.unwrap().success());
    };
    down("lab down --lab default", "other");
    assert_eq!(cnuas.column("lab list", "name"), ["other"]);
    down("lab down", "Other\r");
    cnuas.assert_nothing_left();
}

#[test]
fn one_guest_goes_down_and_up() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP");
    cnuas.fails("vm up vm-b", 1, &["already running"]);
    cnuas.ok("vm down vm-b");
    assert_eq!(cnuas.column("vm list", "state"), ["up", "down"]);
    cnuas.fails("vm exec vm-b -- true", 1, &["cnuas vm up vm-b"]);
    cnuas.ok("vm up vm-b");
    crash(&cnuas.column("vm list", "pid")[0]);
    eventually(|| cnuas.column("vm list", "state") == ["dead", "up"]);
    // This guest is a script, and has no init to examine it.
    let unexamined = "up; not examined, as /usr/lib/cnuas/init gave no report";
    assert_eq!(
        cnuas.column("system health", "finding")[3..],
        ["dead", unexamined]
    );
    cnuas.ok("vm up vm-a");
    assert_eq!(cnuas.column("vm list", "state"), ["up", "up"]);
    cnuas.ok("lab down");
    cnuas.assert_nothing_left();
}

#[test]
fn lab_run_exits_as_its_command_did() {
    let cnuas = Install::new(&[]);
    let outcome = cnuas.run("lab run UP -- sh -c 'echo out; exit 42'");
    assert_eq!((outcome.code, &*outcome.stdout), (Some(42), "out\n"));
    cnuas.assert_nothing_left();
}

#[test]
fn a_failed_start_names_its_cause_and_leaves_nothing() {
    let hang_after = |script| format!("{script}; {HANGS}");
    let only_vm_b = hang_after("case $PWD in */vm-b) echo clue >&2; exit 1 ;; esac");
    let panics = hang_after("echo 'Kernel panic: clue' >>console.log");
    let starves = hang_after("echo 'clue invoked oom-killer; Kernel panic' >>console.log");
    let init_fails = hang_after("echo clue >>console.log; echo failed >>progress.log");
    let unlinked = hang_after("echo clue >>console.log; echo unlinked >>progress.log");
    let kvm_fails = hang_after("echo 'KVM internal error: clue'");
    let no_agent = hang_after("echo clue >>console.log; echo ready >>progress.log");
    let fails = "echo clue >&2; exit 1";
    for (program, script, cause) in [
        ("switch", fails, "switch did not start"),
        ("qemu", &no_agent, "its agent does not answer"),
        ("qemu", &only_vm_b, "vm-b did not come up: QEMU ended"),
        ("qemu", &panics, "its kernel panicked"),
        ("qemu", &starves, "give it more with --memory"),
        ("qemu", &init_fails, "its init failed"),
        ("qemu", &unlinked, "its link did not come up"),
        ("qemu", &kvm_fails, "--accel tcg"),
    ] {
        let cnuas = Install::new(&[(program, script)]);
        cnuas.fails("lab up UP", 1, &[cause, "clue"]);
        cnuas.assert_nothing_left();
    }
}

#[test]
fn a_signal_at_any_stage_leaves_nothing() {
    let stuck = format!("{REACHED}; {HANGS}");
    let line = format!("lab run UP --packages gdb -- sh -c '{stuck}'");
    for stage in ["image_builder", "switch", "qemu", "the command"] {
        for number in [Signal::INT, Signal::TERM, Signal::HUP] {
            let cnuas = Install::new(&[("image_builder", "echo /dev/null"), (stage, &stuck)]);
            let mut child = cnuas.start_until_reached(&line);
            signal(&child, number);
            assert_eq!(child.wait().unwrap().signal(), Some(number.as_raw()));
            cnuas.assert_nothing_left();
        }
    }
}

#[test]
fn lab_down_ends_a_start_that_is_under_way() {
    let cnuas = Install::new(&[("qemu", &format!("{REACHED}; {HANGS}"))]);
    let mut child = cnuas.start_until_reached("lab up UP");
    assert_eq!(cnuas.column("lab list", "state"), ["starting"]);
    cnuas.ok("lab down");
    assert!(!child.wait().unwrap().success());
    cnuas.assert_nothing_left();
}

#[test]
fn health_reports_a_dead_switch() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP");
    assert_eq!(cnuas.column("system health", "ok")[2..], [true; 3]);
    crash(&cnuas.column("lab list", "switch_pid")[0]);
    eventually(|| cnuas.column("lab list", "state") == ["stale"]);
    let health = cnuas.run("system health");
    assert_eq!(health.code, Some(1));
    assert!(health.stdout.contains("its switch died (it was killed"));
    assert!(health.stdout.contains("its adapter died with the switch"));
    assert!(health.stdout.contains("cnuas lab down --lab default"));
    cnuas.ok("lab down");
    cnuas.assert_nothing_left();
}

#[test]
fn a_lab_from_a_file_has_its_switches_names_and_sizes() {
    let qemu = format!("echo \"$@\" >>\"$PREFIX/arguments\"; {BOOTS}");
    let cnuas = Install::new(&[("qemu", &qemu)]);
    let file = "[[switch]]\nname = 'left'\n[[switch]]\nname = 'right'\n\
                [[uplink]]\nbetween = ['left', 'right:9']\n\
                [[guest]]\nname = 'Store'\nswitch = 'right'\nport = 4\ncpus = 3";
    fs::write(cnuas.file("lab.toml"), file).unwrap();
    let mut up = cnuas.command("lab up UP --file lab.toml --kernel-arguments slab_debug=P");
    assert!(up.current_dir(cnuas.file("")).status().unwrap().success());

    let cable = &cnuas.take_requests("connect")[0];
    let socket = cnuas.lab_folder("default").join("switch2/port_9.sock");
    assert_eq!(
        (&cable["port"], &cable["socket"]),
        (&8.into(), &socket.to_str().into())
    );
    let arguments = fs::read_to_string(cnuas.file("arguments")).unwrap();
    for expected in ["-smp 3", " slab_debug=P rdinit="] {
        assert!(arguments.contains(expected), "{arguments}");
    }
    assert_eq!(cnuas.column("vm list", "switch"), ["right"]);
    assert_eq!(cnuas.column("switch ports STORE", "port"), [4]);
    assert!(cnuas.rows("switch ports --switch Right 9")[1].ends_with("left:8"));
    assert_eq!(cnuas.ok("vm exec store -- echo here"), "here\n");

    let daemon = fs::read_to_string(cnuas.file("daemon-arguments")).unwrap();
    for expected in [
        "/switch --ports 10 --link-ports 8 --name left --guid 0x00434efffe000201 --run-dir ",
        "/switch2 --ports 10 --link-ports 8 --name right --guid 0x00434efffe000202\n",
    ] {
        assert!(daemon.contains(expected), "{daemon}");
    }
    let subjects = [
        "lab default, left",
        "lab default, right",
        "lab default, store",
    ];
    assert_eq!(cnuas.column("system health", "subject")[2..], subjects);
    crash(&cnuas.column("lab list", "switch_pid")[0]);
    eventually(|| cnuas.column("lab list", "state") == ["stale"]);
    assert_eq!(cnuas.column("system health", "ok")[2..], [false, false]);
    cnuas.ok("lab down");
    cnuas.assert_nothing_left();
}

#[test]
fn a_folder_that_others_could_have_made_is_not_touched() {
    let cnuas = Install::new(&[]);
    let open = cnuas.lab_folder("default");
    fs::create_dir(&open).unwrap();
    fs::set_permissions(&open, fs::Permissions::from_mode(0o777)).unwrap();
    symlink(cnuas.file("overlay"), cnuas.lab_folder("other")).unwrap();
    for line in ["lab up UP", "lab down", "lab down --lab other"] {
        cnuas.fails(line, 1, &["only you can enter"]);
    }
    assert!(open.exists());
    assert!(cnuas.column("lab list", "name").is_empty());
}

#[test]
fn guests_give_way_to_their_switch() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP --nodes 1");
    let niceness = |listing, field| {
        let pid = cnuas.column(listing, field)[0].as_i64().unwrap();
        let pid = rustix::process::Pid::from_raw(pid.try_into().unwrap());
        rustix::process::getpriority_process(pid).unwrap()
    };
    let switch = niceness("lab list", "switch_pid");
    assert_eq!(niceness("vm list", "pid"), (switch + 7).min(19));
}

#[test]
fn an_installation_without_an_image_has_the_builder_make_it() {
    let qemu = format!("printf '%s\\n' \"$@\" >\"$PREFIX/arguments\"; {BOOTS}");
    let builder = "echo \"/image-of-$#-packages\"";
    let cnuas = Install::new(&[("image_builder", builder), ("qemu", &qemu)]);
    cnuas.remove_image();
    cnuas.ok("lab up UP --nodes 1");
    let arguments = fs::read_to_string(cnuas.file("arguments")).unwrap();
    assert!(arguments.contains("/image-of-0-packages"), "{arguments}");
}

#[test]
fn packages_and_awkward_paths_reach_their_programs_intact() {
    let builder = "echo \"$@\" >\"$PREFIX/packages\"; echo '/an image,1'";
    let qemu = format!("printf '%s\\n' \"$@\" >\"$PREFIX/arguments\"; {BOOTS}");
    let virtiofsd = format!("printf %s \"$2\" >\"$PREFIX/shared\"; {REACHED}; {HANGS}");
    let cnuas = Install::new(&[
        ("image_builder", builder),
        ("qemu", &qemu),
        ("virtiofsd", &virtiofsd),
    ]);
    let mut up = cnuas.command("lab up UP --nodes 1 --packages 'GDB, g++,' --share .");
    assert!(up.current_dir(cnuas.file("")).status().unwrap().success());

    let read = |name| fs::read_to_string(cnuas.file(name)).unwrap();
    assert_eq!(read("packages"), "gdb g++\n");
    let share = cnuas.file("").canonicalize().unwrap();
    eventually(|| cnuas.file("reached").exists());
    assert_eq!(read("shared"), share.to_str().unwrap());
    for expected in ["\"/an image,1\"", "\"/nic,0.sock\""] {
        assert!(read("arguments").contains(expected), "{expected}");
    }
}
