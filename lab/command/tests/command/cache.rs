// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The cache of the build scripts, with short scripts in place of its steps.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use rustix::process::{kill_process_group, Pid, Signal};
use tempfile::TempDir;

use crate::install::{eventually, Outcome};
use crate::mounts::in_namespace;

const WHOLE: &str = "echo whole >\"$1/file\"";

/// A user whose home has a long and awkward path.
struct User {
    home: PathBuf,
    _place: TempDir,
}

impl User {
    fn new() -> Self {
        let place = tempfile::tempdir().unwrap();
        let path = "it's \"größer\", $x=1 *".repeat(8) + &"/é".repeat(600);
        let home = place.path().join(path);
        fs::create_dir_all(&home).unwrap();
        Self {
            home,
            _place: place,
        }
    }

    fn cache(&self) -> PathBuf {
        self.home.join(".cache/cnuas")
    }

    /// Makes the entry `thing` by the shell commands `step`.
    fn build(&self, step: &str) -> Command {
        let script = format!(". scripts/lib.sh; step() {{ {step}; }}; cached thing it 1s step");
        // Reset signals, in case whoever runs the tests ignores them.
        let mut command = Command::new("env");
        command.args(["--default-signal", "bash", "-c", &script]);
        command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
        command.env("HOME", &self.home).env_remove("XDG_CACHE_HOME");
        command.stdin(Stdio::null()).process_group(0);
        command
    }

    /// Starts a step, and returns once it has made `$HOME/reached`.
    fn start(&self, step: &str) -> Child {
        let mut command = self.build(step);
        let child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        eventually(|| fs::remove_file(self.home.join("reached")).is_ok());
        child.unwrap()
    }

    #[track_caller]
    fn assert_builds(&self, command: &mut Command) {
        let (outcome, entry) = (Outcome::of(command), self.cache().join("thing"));
        let path = format!("{}\n", entry.display());
        assert_eq!(outcome.stdout, path, "{}", outcome.stderr);
        assert_eq!(names(&entry), ["file"]);
    }
}

fn names(folder: &Path) -> Vec<String> {
    let files = fs::read_dir(folder).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}

/// Signals the group, and returns once its last process has closed the outputs.
fn interrupt(child: Child, signal: Signal) {
    kill_process_group(Pid::from_child(&child), signal).unwrap();
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.signal(), Some(signal.as_raw()), "{said}");
    assert!(!said.contains("error"), "{said}");
}

#[test]
fn an_interrupted_step_may_clean_up_and_leaves_nothing() {
    // Like mmdebstrap, this step goes on writing after a signal, and then exits with 1.
    let step = r#"bash -c '
        trap "sleep 0.05; mkdir -p \"\$0/late\"; touch ~/clean; exit 1" HUP INT TERM
        touch ~/reached; while :; do sleep 0.01; done' "$1""#;
    let user = User::new();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        interrupt(user.start(step), signal);
        assert_eq!(names(&user.cache()), ["locks", "logs"], "{signal:?}");
        fs::remove_file(user.home.join("clean")).unwrap();
    }
    user.assert_builds(&mut user.build(WHOLE));
}

#[test]
fn what_a_killed_step_left_does_not_reach_the_entry() {
    let user = User::new();
    let step = "touch \"$1/half\" ~/reached; sleep 600";
    interrupt(user.start(step), Signal::KILL);
    user.assert_builds(&mut user.build(WHOLE));
}

#[test]
fn a_second_build_waits_for_the_first_and_takes_its_entry() {
    let user = User::new();
    let step = format!("touch ~/reached; until [ -s ~/said ]; do sleep 0.01; done; {WHOLE}");
    let first = user.start(&step);
    let said = user.home.join("said");
    user.assert_builds(user.build("false").stderr(fs::File::create(&said).unwrap()));
    assert!(fs::read_to_string(said)
        .unwrap()
        .contains("Waiting for another"));
    assert!(first.wait_with_output().unwrap().status.success());
}

#[test]
fn a_full_disk_is_named_even_if_the_log_is_on_it() -> Result<()> {
    in_namespace(1, |disk| {
        let user = User::new();
        let build = |step| Outcome::of(user.build(step).env("XDG_CACHE_HOME", disk.path()));
        for step in [
            "cat /dev/zero >\"$1/large\"",
            "echo begun; cat /dev/zero >\"$1/large\"",
        ] {
            let outcome = build(step);
            assert_eq!(outcome.code, Some(1));
            assert!(
                outcome.stderr.contains("a disk is full"),
                "{}",
                outcome.stderr
            );
            assert_eq!(names(&disk.path().join("cnuas")), ["locks", "logs"]);
        }
        let said = build("echo clue; false; echo too far").stderr;
        assert!(
            said.contains("clue\nerror: could not build it: the whole log"),
            "{said}"
        );
        assert_eq!(build(WHOLE).code, Some(0));
        Ok(())
    })
}

#[test]
fn the_environment_cannot_lead_the_scripts_astray() {
    let user = User::new();
    let mut command = user.build(&format!("[ -e \"$top/Makefile\" ]; {WHOLE}"));
    user.assert_builds(command.env("CDPATH", ".").env("XDG_CACHE_HOME", "relative"));
    for (name, cause) in [
        ("a\nb", "control"),
        ("a\\b", "no \\ or ?"),
        ("a?", "no \\ or ?"),
    ] {
        let outcome = Outcome::of(command.env("XDG_CACHE_HOME", user.home.join(name)));
        assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}
