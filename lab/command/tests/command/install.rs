// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An installation of `cnuas` whose other programs are short shell scripts.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use cnuas_guest_init::agent::login::Login;
use cnuas_guest_init::agent::{self, JobLauncher};
use cnuas_lab::Host;
use rustix::process::{getrlimit, kill_process, setrlimit, Pid, Resource, Rlimit, Signal};
use serde_json::{json, Value};
use tempfile::TempDir;

use crate::daemon;

/// A QEMU whose guest boots at once. The test itself is the agent at `$AGENT`.
pub const BOOTS: &str = "ln -sf \"$AGENT\" agent.sock; echo ready >>progress.log; exec sleep 600";
/// A program that never gets anywhere.
pub const HANGS: &str = "exec sleep 600";

/// The start of the installation's and the run folder's names, with characters that need quoting.
const AWKWARD: &str = "a b,\"c\" $d'é% ";

/// How every script begins.
const PREAMBLE: &str = r#"[ "$1" != --version ] || exec echo "$0 version 8.8"
    [ "$1" != -qmp ] || exec cat "$PREFIX/qemu-answers"; echo $$ >>"$PREFIX/pids""#;
/// What a suitable QEMU answers when the lab asks what it supports.
pub const QEMU_ANSWERS: &str = r#"
    {"QMP": {"version": {"qemu": {"major": 11, "minor": 1, "micro": 0}}}}
    {"id": "options", "return": [{"option": "plugin"}]}
    {"id": "vfio-user-pci", "return": [{"name": "socket"}, {"name": "x-msg-timeout"}]}
    {"id": "pcie-root-port", "return": [{"name": "x-speed"}, {"name": "x-width"}]}
    {"id": "vhost-user-fs-pci", "return": [{"name": "tag"}]}"#;
/// A daemon with a run folder for each switch. The test itself answers at `$SWITCH`, for all of them.
const SWITCH: &str = r#"echo "$@" >"$PREFIX/daemon-arguments"
    while [ "$1" = --run-dir ]; do mkdir "$2"; ln -s "$SWITCH" "$2/management.sock"; shift 10; done
    exec sleep 600"#;

pub struct Install {
    prefix: TempDir,
    run_dir: TempDir,
    labs: PathBuf,
    requests: daemon::Log,
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Install {
    /// `scripts` replace programs of the manifest, by name.
    pub fn new(scripts: &[(&str, &str)]) -> Self {
        Self::with_agent(scripts, real_agent)
    }

    /// The same, with `agent` serving each connection to a guest. It gets the installation's folder.
    pub fn with_agent(scripts: &[(&str, &str)], agent: fn(UnixStream, PathBuf)) -> Self {
        // A hard link needs the same file system. A copy could be busy when it is run, if another
        // test forked while it was open.
        let prefix = tempfile::Builder::new()
            .prefix(AWKWARD)
            .tempdir_in(env!("CARGO_TARGET_TMPDIR"))
            .unwrap();
        let root = prefix.path();
        for folder in ["bin", "share/cnuas", "overlay/usr/lib/cnuas"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        fs::write(root.join("overlay/usr/lib/cnuas/init"), "").unwrap();
        fs::write(root.join("qemu-answers"), QEMU_ANSWERS).unwrap();
        fs::hard_link(env!("CARGO_BIN_EXE_cnuas"), root.join("bin/cnuas")).unwrap();

        let run_dir = TempDir::with_prefix_in(AWKWARD, "/tmp").unwrap();
        let [prefix_variable, switch_variable, agent_variable] = [
            ("PREFIX", root.to_owned()),
            ("SWITCH", run_dir.path().join("management.sock")),
            ("AGENT", run_dir.path().join("agent.sock")),
        ]
        .map(|(name, path)| format!("{name}={}", path.display()));
        let mut manifest = json!({
            "image": "/dev/null",
            "kernel": "/dev/null",
            "kernel_disk": "/dev/null",
            "overlays": [root.join("overlay")],
            "gpu_overlay": root.join("gpu-overlay"),
        });
        let defaults = [
            ("qemu", BOOTS),
            ("virtiofsd", HANGS),
            ("switch", SWITCH),
            ("simulator", "exit 1"),
            ("image_builder", "exit 1"),
            ("skopeo", "exit 1"),
            ("mke2fs", "exit 1"),
        ];
        for &(name, script) in defaults.iter().chain(scripts) {
            let script = format!("{PREAMBLE}; {script}");
            manifest[name] = json!([
                "/usr/bin/env",
                prefix_variable,
                switch_variable,
                agent_variable,
                "/bin/sh",
                "-c",
                script,
                name
            ]);
        }
        fs::write(root.join("share/cnuas/manifest.json"), manifest.to_string()).unwrap();

        let switch = UnixListener::bind(run_dir.path().join("management.sock")).unwrap();
        let requests = daemon::Log::default();
        let log = requests.clone();
        thread::spawn(move || daemon::serve(&switch, &log));
        let guests = UnixListener::bind(run_dir.path().join("agent.sock")).unwrap();
        let root = root.to_owned();
        thread::spawn(move || {
            for stream in guests.incoming().flatten() {
                let root = root.clone();
                thread::spawn(move || agent(stream, root));
            }
        });
        Self {
            prefix,
            labs: run_dir.path().to_owned(),
            run_dir,
            requests,
        }
    }

    pub fn with_labs_in(mut self, folder: &Path) -> Self {
        folder.clone_into(&mut self.labs);
        self
    }

    /// The installation and its labs, as the library sees them.
    pub fn host(&self) -> Host {
        let host = Host::from_environment(self.prefix.path()).unwrap();
        Host {
            run_dir: self.labs.clone(),
            cache_dir: None,
            ..host
        }
    }

    /// Takes the ready-made image out of the manifest, so that a lab needs the image builder.
    pub fn remove_image(&self) {
        let path = self.file("share/cnuas/manifest.json");
        let manifest = fs::read_to_string(&path).unwrap();
        fs::write(path, manifest.replace(r#""image":"/dev/null","#, "")).unwrap();
    }

    /// The run folder of the one daemon that stands in for all switches.
    pub fn run_dir(&self) -> &Path {
        self.run_dir.path()
    }

    /// The daemon's requests of one kind since the last call.
    pub fn take_requests(&self, command: &str) -> Vec<Value> {
        let mut requests = self.requests.lock().unwrap();
        requests
            .drain(..)
            .filter(|it| it["command"] == command)
            .collect()
    }

    /// A file of the installation, which scripts know as `$PREFIX/name`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.prefix.path().join(name)
    }

    pub fn lab_folder(&self, name: &str) -> PathBuf {
        let uid = rustix::process::geteuid().as_raw();
        self.labs.join(format!("cnuas-{uid}.{name}"))
    }

    /// `cnuas` with the words of `line` as arguments. `UP` stands for the options with which a lab
    /// needs neither modules nor KVM.
    pub fn command(&self, line: &str) -> Command {
        self.under(&[], line)
    }

    /// Like [`Install::command`], but run by `wrapper`, such as `setsid`.
    pub fn under(&self, wrapper: &[&str], line: &str) -> Command {
        let line = line.replace("UP", "--no-driver --accel tcg");
        let mut words = wrapper
            .iter()
            .map(PathBuf::from)
            .chain([self.file("bin/cnuas")]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(shlex::split(&line).unwrap())
            .env_remove("CNUAS_LAB")
            .env("CNUAS_RUN_DIR", &self.labs)
            .env("PREFIX", self.prefix.path())
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert_eq!(outcome.code, Some(0), "{line}: {}", outcome.stderr);
        outcome.stdout
    }

    /// Expects a failure with `code`, whose message holds each of `phrases`.
    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, phrases: &[&str]) {
        let Outcome {
            code: actual,
            stderr,
            ..
        } = self.run(line);
        assert_eq!(actual, Some(code), "{line}: {stderr}");
        for phrase in phrases {
            assert!(stderr.contains(phrase), "{line}: {stderr}");
        }
    }

    /// The lines of a table, with one space between words.
    pub fn rows(&self, line: &str) -> Vec<String> {
        let tidy = |row: &str| row.split_whitespace().collect::<Vec<_>>().join(" ");
        self.ok(line).lines().map(tidy).collect()
    }

    /// One field of each row of a listing.
    pub fn column(&self, line: &str, field: &str) -> Vec<Value> {
        let text = self.run(&format!("{line} --json")).stdout;
        let rows: Vec<Value> = serde_json::from_str(&text).unwrap();
        rows.iter().map(|row| row[field].clone()).collect()
    }

    /// Starts a command, and returns once a script has made `$PREFIX/reached`.
    pub fn start_until_reached(&self, line: &str) -> Child {
        let child = self.command(line).stderr(Stdio::null()).spawn().unwrap();
        eventually(|| self.file("reached").exists());
        child
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        for file in fs::read_dir(&self.labs).unwrap() {
            let name = file.unwrap().file_name();
            assert!(
                name == "management.sock" || name == "agent.sock",
                "{name:?} is left"
            );
        }
        let pids = fs::read_to_string(self.file("pids")).unwrap_or_default();
        for pid in pids.lines() {
            assert!(!is_running(pid), "process {pid} is left");
        }
    }
}

impl Drop for Install {
    fn drop(&mut self) {
        for name in ["default", "other"] {
            self.run(&format!("lab down --lab {name}"));
        }
    }
}

/// Where the agent of the installation at `prefix` takes calls. A path there may be too long for a
/// socket.
pub fn call_socket(prefix: &Path) -> SocketAddr {
    SocketAddr::from_abstract_name(prefix.file_name().unwrap().as_encoded_bytes()).unwrap()
}

/// The guests' own agent, which here runs its commands on the host, in the installation's folder.
fn real_agent(stream: UnixStream, prefix: PathBuf) {
    // Each command takes four descriptors.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
    .unwrap();
    // The guests all run here, so only the first one gets this socket.
    let callers = UnixListener::bind_addr(&call_socket(&prefix)).ok();
    callers
        .iter()
        .for_each(|it| it.set_nonblocking(true).unwrap());
    let prefix = prefix.into_os_string().into_string().unwrap();
    let login = move || Login::parse(&format!("root:::::{prefix}:"), &format!("PREFIX={prefix}"));
    let launcher = JobLauncher {
        setsid: |folder| {
            let mut command = Command::new("env");
            command.arg("--chdir").arg(folder).arg("setsid");
            command
        },
        login: Box::new(login),
    };
    let _ = agent::serve(stream, &launcher, callers.as_ref());
}

/// A zombie has no working folder, and counts as ended.
pub fn is_running(pid: &str) -> bool {
    Path::new("/proc").join(pid).join("cwd").read_link().is_ok()
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// Kills a process whose id a listing gave.
pub fn crash(pid: &Value) {
    let raw = pid.as_i64().unwrap().try_into().unwrap();
    kill_process(Pid::from_raw(raw).unwrap(), Signal::KILL).unwrap();
}

#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "timed out");
        thread::sleep(Duration::from_millis(10));
    }
}
