// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands that race, and what crashes leave.

use std::fs;
use std::process::{Command, Stdio};
use std::thread;

use rustix::process::Signal;

use crate::install::{crash, eventually, is_running, signal, Install, Outcome, HANGS};
use crate::REACHED;

#[test]
fn of_commands_that_race_for_a_name_one_wins_and_the_others_are_told() {
    let cnuas = Install::new(&[]);
    let outcomes = thread::scope(|scope| {
        let cnuas = &cnuas;
        let start = |name| scope.spawn(move || cnuas.run(&format!("lab up UP --lab {name}")));
        let racers = ["default", "other"].repeat(4).into_iter().map(start);
        let racers: Vec<_> = racers.collect();
        Vec::from_iter(racers.into_iter().map(|racer| racer.join().unwrap()))
    });
    let losers: Vec<_> = outcomes.iter().filter(|it| it.code != Some(0)).collect();
    assert_eq!(losers.len(), 6);
    for loser in losers {
        let told = |state| loser.stderr.contains(&format!("exists and is {state}"));
        assert!(told("starting") || told("running"), "{}", loser.stderr);
    }
    assert_eq!(cnuas.column("lab list", "guests_up"), [2, 2]);

    cnuas.ok("lab down");
    assert_eq!(cnuas.column("lab list", "state"), ["running"]);
    assert_eq!(cnuas.column("vm list --lab other", "state"), ["up", "up"]);
    cnuas.ok("lab down --lab other");
    cnuas.assert_nothing_left();
}

#[test]
fn down_clears_a_start_that_was_killed_at_any_stage() {
    // The stuck program has a child, as the real image builder does.
    let stuck = format!("sleep 600 & echo $! >>\"$PREFIX/pids\"; {REACHED}; {HANGS}");
    for stage in ["image_builder", "switch", "qemu"] {
        let cnuas = Install::new(&[("image_builder", "echo /dev/null"), (stage, &stuck)]);
        let mut child = cnuas.start_until_reached("lab up UP --nodes 1 --packages gdb");
        signal(&child, Signal::KILL);
        child.wait().unwrap();
        assert_eq!(cnuas.column("lab list", "state"), ["stale"]);
        cnuas.fails("lab up UP", 1, &["is stale", "cnuas lab down"]);
        cnuas.ok("lab down");
        cnuas.assert_nothing_left();
    }
}

#[test]
fn down_needs_no_record_to_be_whole_and_spares_whoever_has_its_process_id_now() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP");
    let folder = cnuas.lab_folder("default");
    let mut stranger = Command::new("cat");
    stranger.current_dir(&folder).stdin(Stdio::piped());
    let mut stranger = stranger.spawn().unwrap();

    let record = fs::read_to_string(folder.join("switch.pid")).unwrap();
    let boot = record.rsplit(' ').next().unwrap();
    crash(&cnuas.column("lab list", "switch_pid")[0]);
    let reused = format!("{} 1 {boot}", stranger.id());
    fs::write(folder.join("switch.pid"), &reused).unwrap();
    fs::write(folder.join("vm-a/relay.pid"), &reused).unwrap();
    fs::write(folder.join("vm-a/qemu.pid"), "").unwrap();
    fs::remove_file(folder.join("vm-b/qemu.pid")).unwrap();
    fs::write(folder.join("settings.json"), "{").unwrap();

    assert_eq!(cnuas.column("lab list", "state"), ["stale"]);
    cnuas.fails("vm exec vm-a -- true", 1, &["not whole", "cnuas lab down"]);
    cnuas.ok("lab down");
    cnuas.assert_nothing_left();
    // `cat` exits with 0 when its input closes, unless `lab down` has signalled it.
    assert!(stranger.wait().unwrap().success());
}

#[test]
fn down_ends_a_lab_whose_folder_was_deleted_and_no_other() {
    let cnuas = Install::new(&[]);
    for name in ["default", "other"] {
        cnuas.ok(&format!("lab up UP --nodes 1 --lab {name}"));
    }
    let spared = cnuas.column("vm list --lab other", "pid")[0].to_string();
    for name in ["default", "other"] {
        fs::remove_dir_all(cnuas.lab_folder(name)).unwrap();
    }
    assert_eq!(cnuas.run("lab down").stderr, "");
    assert!(is_running(&spared));
    cnuas.ok("lab down --lab other");
    cnuas.assert_nothing_left();
}

#[test]
fn a_build_may_replace_the_command_while_it_starts_a_lab() {
    let builder = format!(
        "{REACHED}; until [ -e \"$PREFIX/replaced\" ]; do sleep 0.01; done; echo /dev/null"
    );
    let cnuas = Install::new(&[("image_builder", &builder)]);
    let mut child = cnuas.start_until_reached("lab up UP --nodes 1 --packages gdb");
    fs::remove_file(cnuas.file("bin/cnuas")).unwrap();
    fs::hard_link(env!("CARGO_BIN_EXE_cnuas"), cnuas.file("bin/cnuas")).unwrap();
    fs::write(cnuas.file("replaced"), "").unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn health_reports_a_folder_whose_server_has_died() {
    let cnuas = Install::new(&[("virtiofsd", "exit 1")]);
    for (option, folder) in [("--share /tmp", "/share"), ("--root host", "root")] {
        cnuas.ok(&format!("lab up UP --nodes 1 {option}"));
        let health = || Outcome::of(&mut cnuas.command("system health")).stdout;
        eventually(|| health().contains(&format!("the virtiofsd behind its {folder} died")));
        cnuas.ok("lab down");
    }
}
