// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `vm exec` and `vm shell`, through the real relay to the real agent, which here runs on the host.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;

use cnuas_guest_init::protocol::{Decoder, Message, Reply, Request};
use rustix::fs::{fcntl_getfl, OFlags};
use rustix::pty::{ioctl_tiocgptpeer, openpt, unlockpt, OpenptFlags};
use rustix::termios::{tcgetattr, tcsetwinsize, Winsize};

use crate::install::{eventually, is_running, Install, Outcome};

fn lab() -> Install {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP --nodes 1");
    cnuas
}

fn exec(cnuas: &Install, script: &str) -> Command {
    let mut command = cnuas.command("vm exec vm-a -- sh -c");
    command.arg(script).stdout(Stdio::piped());
    command
}

fn first_line(child: &mut Child) -> String {
    BufReader::new(child.stdout.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
}

fn kill(child: &mut Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn the_status_is_the_commands_own() {
    let cnuas = lab();
    for (script, status) in [
        ("exit 42", 42),
        ("kill -KILL $$", 137),
        ("sleep 600 & kill 0", 143),
        ("sleep 600 & trap '' TERM; kill 0; exit 3", 3),
    ] {
        let outcome = Outcome::of(&mut exec(&cnuas, script));
        assert_eq!(
            (outcome.code, &*outcome.stderr),
            (Some(status), ""),
            "{script}"
        );
    }
}

#[test]
fn variables_arrive_as_they_are_given_and_override_the_login() {
    let cnuas = lab();
    let mut command = cnuas.command(
        r#"vm exec -e A=first --env 'A=a b=$c
d' -e EMPTY= -e OWN -e ABSENT -e HOME=/h vm-a --
        sh -c 'printf [%s] "$A" "${EMPTY-unset}" "$OWN" "${ABSENT-unset}" "${OTHER-unset}" "$HOME"'"#,
    );
    command.envs([("OWN", "mine"), ("OTHER", "private")]);
    let printed = Outcome::of(command.env_remove("ABSENT")).stdout;
    assert_eq!(printed, "[a b=$c\nd][][mine][unset][unset][/h]");
    cnuas.fails("vm exec -e =b vm-a -- true", 2, &["has no name"]);
}

#[test]
fn a_relative_working_folder_starts_at_the_logins() {
    let cnuas = lab();
    let expected = format!("{}\n", cnuas.file("share").display());
    assert_eq!(
        cnuas.ok("vm exec -w ./share/ vm-a -- printenv PWD"),
        expected
    );
    assert_eq!(cnuas.ok("vm exec -w bin/../share vm-a -- ls"), "cnuas\n");
    assert_eq!(cnuas.ok("vm exec --workdir / vm-a -- pwd"), "/\n");
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

#[test]
fn all_guests_run_at_once_with_no_input_and_their_lines_stay_whole() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP");
    // Each guest starts a line, and ends it only after the other has started one too.
    let script = "cat; printf 'one '; touch started.$$
        until [ $(ls started.* | wc -l) = 2 ]; do sleep 0.01; done; echo $WORD; printf cut >&2";
    let mut command = cnuas.command("vm exec --all -e WORD=line -- sh -c");
    let outcome = Outcome::of(command.arg(script).stdin(File::open("/dev/zero").unwrap()));
    assert_eq!(outcome.code, Some(0));
    assert_eq!(
        sorted_lines(&outcome.stdout),
        ["vm-a: one line", "vm-b: one line"]
    );
    assert_eq!(sorted_lines(&outcome.stderr), ["vm-a: cut", "vm-b: cut"]);

    let mut endless = cnuas.command("vm exec --all -- yes");
    let mut child = endless.stdout(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().code(), Some(141));
    cnuas.fails("vm exec --all vm-a -- true", 2, &["cannot be used with"]);
    cnuas.fails("vm exec -- true", 2, &["VM"]);
}

#[test]
fn the_status_of_all_guests_is_that_of_the_first_that_failed() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP");
    cnuas.ok("vm down vm-b");
    let both = ["exited with 3 on vm-a", "vm-b: ", "it is down"];
    cnuas.fails("vm exec --all -- sh -c 'exit 3'", 3, &both);
    let outcome = cnuas.run("vm exec --all -- echo ran");
    assert_eq!((outcome.code, &*outcome.stdout), (Some(255), "vm-a: ran\n"));
}

#[test]
fn streams_arrive_whole_and_apart_even_through_descriptors_that_do_not_block() {
    let cnuas = lab();
    let data: Vec<u8> = (0..=250).cycle().take(3_000_000).collect();
    let (mut near, far) = UnixStream::pair().unwrap();
    far.set_nonblocking(true).unwrap();
    let mut command = exec(&cnuas, "cat; printf 'no line end' >&2");
    command
        .stdin(OwnedFd::from(far.try_clone().unwrap()))
        .stdout(OwnedFd::from(far));
    let child = command.stderr(Stdio::piped()).spawn().unwrap();
    drop(command);

    let (mut writer, mut echoed) = (near.try_clone().unwrap(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            writer.write_all(&data).unwrap();
            writer.shutdown(std::net::Shutdown::Write).unwrap();
        });
        near.read_to_end(&mut echoed).unwrap();
    });
    assert!(echoed == data);
    assert_eq!(child.wait_with_output().unwrap().stderr, b"no line end");
}

#[test]
fn shared_descriptors_keep_their_flags() {
    let cnuas = lab();
    let (near, far) = UnixStream::pair().unwrap();
    let shared = || OwnedFd::from(far.try_clone().unwrap());
    let mut command = exec(&cnuas, "echo started; exec sleep 600");
    let mut child = command
        .stdin(shared())
        .stdout(shared())
        .stderr(shared())
        .spawn()
        .unwrap();
    assert_eq!(
        BufReader::new(&near).lines().next().unwrap().unwrap(),
        "started"
    );
    assert!(!fcntl_getfl(&far).unwrap().contains(OFlags::NONBLOCK));
    kill(&mut child);
}

#[test]
fn a_killed_client_takes_its_session_along_however_full_its_streams_are() {
    let cnuas = lab();
    // `timeout` is in the job's session but in another process group, so it must be killed. The
    // child of `setsid` has left the session, so it must survive.
    let script =
        "timeout 600 sleep 600 & a=$!; setsid sh -c 'touch left; exec sleep 600' >/dev/null 2>&1 &
        until [ -e left ]; do sleep 0.01; done; echo $a $$ $!; exec yes";
    let mut child = exec(&cnuas, script)
        .stdin(File::open("/dev/zero").unwrap())
        .spawn()
        .unwrap();
    let line = first_line(&mut child);
    let pids: Vec<_> = line.split(' ').collect();
    assert_eq!(
        cnuas.ok("vm exec vm-a -- echo not held up"),
        "not held up\n"
    );
    kill(&mut child);
    eventually(|| !is_running(pids[0]) && !is_running(pids[1]));
    cnuas.ok(&format!("vm exec vm-a -- kill {}", pids[2]));
}

#[test]
fn a_closed_output_ends_the_command() {
    let cnuas = lab();
    let mut child = exec(&cnuas, "trap '' PIPE; while :; do echo $$; done")
        .spawn()
        .unwrap();
    let pid = first_line(&mut child);
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().code(), Some(141));
    eventually(|| !is_running(&pid));
}

#[test]
fn what_has_redirected_its_outputs_is_left_running_and_the_rest_is_waited_for() {
    let cnuas = lab();
    let script =
        "sleep 600 >/dev/null 2>&1 & echo $!; (while [ -d /proc/$$ ]; do :; done; echo late >&2) &";
    let outcome = Outcome::of(&mut exec(&cnuas, script));
    assert_eq!(outcome.stderr, "late\n");
    cnuas.ok(&format!("vm exec vm-a -- kill {}", outcome.stdout));
}

#[test]
fn a_guest_runs_256_commands_and_has_room_again_as_soon_as_one_ends() {
    let cnuas = lab();
    let start = |_| exec(&cnuas, "echo $$; exec sleep 600").spawn().unwrap();
    let mut children: Vec<_> = (0..256).map(start).collect();
    let pids: Vec<_> = children.iter_mut().map(first_line).collect();
    cnuas.fails("vm exec vm-a -- true", 255, &["256 commands"]);
    kill(&mut children.remove(0));
    cnuas.ok("vm exec vm-a -- true");
    children.iter_mut().for_each(kill);
    eventually(|| !pids.iter().any(|pid| is_running(pid)));
}

#[test]
fn a_guest_that_goes_down_breaks_its_commands() {
    let cnuas = lab();
    let mut child = exec(&cnuas, "echo $$; exec sleep 600")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    first_line(&mut child);
    cnuas.ok("vm down vm-a");
    assert_eq!(child.wait().unwrap().code(), Some(255));
}

#[test]
fn the_lab_keeps_no_descriptor_of_its_starter() {
    let cnuas = Install::new(&[]);
    let script = r#"flock "$PREFIX/lock" "$0" lab up --no-driver --accel tcg && flock -n "$PREFIX/lock" true"#;
    let outcome = Outcome::of(&mut cnuas.under(&["sh", "-c", script], ""));
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
}

/// Answers pings, and meets each job with the bytes of the file `answer`.
fn hostile_agent(mut stream: UnixStream, prefix: PathBuf) {
    let mut decoder = Decoder::default();
    while decoder.read_from(&stream).is_ok() {
        while let Some((channel, request)) = decoder.take().unwrap() {
            let _ = stream.write_all(&match request {
                Request::Ping => Reply::Pong.frame(channel),
                Request::Run(_) => fs::read(prefix.join("answer")).unwrap(),
                _ => Vec::new(),
            });
        }
    }
}

#[test]
fn nonsense_from_a_guest_is_named_and_the_next_command_starts_afresh() {
    let cnuas = Install::with_agent(&[], hostile_agent);
    cnuas.ok("lab up UP --nodes 1");
    for (answer, complaint) in [
        (vec![0xff; 64], "a frame is 4294967295 bytes long"),
        (Request::Close.frame(1), "no reply is of kind 120"),
        (
            Reply::Stdout(vec![0; 40_000]).frame(1),
            "a chunk is 40000 bytes long",
        ),
    ] {
        fs::write(cnuas.file("answer"), answer).unwrap();
        cnuas.fails("vm exec vm-a -- true", 255, &["nonsense", complaint]);
    }
}

/// A terminal, from the side of the person at it.
struct Terminal {
    master: File,
    shown: String,
}

impl Terminal {
    /// Runs [`Install::under`] as a new terminal's session.
    fn start(cnuas: &Install, wrapper: &[&str], line: &str) -> (Self, Child) {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let slave = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut session = cnuas.under(&[&["setsid", "--ctty"], wrapper].concat(), line);
        session.stdin(slave()).stdout(slave()).stderr(slave());
        let terminal = Self {
            master,
            shown: String::new(),
        };
        terminal.resize(24, 80);
        (terminal, session.spawn().unwrap())
    }

    fn resize(&self, ws_row: u16, ws_col: u16) {
        tcsetwinsize(
            &self.master,
            Winsize {
                ws_row,
                ws_col,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
    }

    /// Types `keys`, and waits until `expected` is shown.
    fn converse(&mut self, keys: &str, expected: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
        self.shown.clear();
        while !self.shown.contains(expected) {
            let read = (&mut self.master).take(1).read_to_string(&mut self.shown);
            assert!(matches!(read, Ok(1)), "no {expected:?} in {:?}", self.shown);
        }
    }
}

#[test]
fn a_shell_follows_the_window_gets_ctrl_c_and_puts_the_terminal_back() {
    let cnuas = lab();
    let (mut terminal, mut child) = Terminal::start(&cnuas, &[], "vm shell vm-a");
    terminal.converse("stty size\n", "24 80");
    terminal.resize(50, 132);
    terminal.converse(
        "until [ \"$(stty size)\" = '50 132' ]; do :; done; echo $((6 * 7))\n",
        "42",
    );
    terminal.converse(
        "sh -c 'trap \"echo caught $((7 * 7)); exit\" INT; echo $((8 * 8)); while :; do :; done'\n",
        "64",
    );
    terminal.converse("\x03", "caught 49");
    terminal.converse("exit 5\n", "exit 5");
    let _ = io::copy(&mut terminal.master, &mut io::sink());
    assert_eq!(child.wait().unwrap().code(), Some(5));
    let modes = tcgetattr(&terminal.master).unwrap().local_modes;
    assert!(modes.contains(rustix::termios::LocalModes::ICANON));
}

#[test]
fn a_background_command_leaves_the_keyboard_to_the_foreground() {
    let cnuas = lab();
    let script = r#""$0" vm exec vm-a -- sh -c 'echo started; until [ -e typed ]; do sleep 0.01; done; exit 7' &
        until read -t 0; do sleep 0.01; done; touch "$PREFIX/typed"; wait $!; status=$?; read line; echo "$status $line""#;
    let (mut terminal, mut child) = Terminal::start(&cnuas, &["bash", "-mc", script], "");
    terminal.converse("", "started");
    terminal.converse("mine\n", "7 mine");
    child.wait().unwrap();
}
