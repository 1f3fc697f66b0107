// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! `/share` behaves as a local disk does, whoever runs the lab.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use cnuas_tests::{built, wait_until, Host, Lab, Process};
use rustix::fs::{flock, FlockOperation};
use rustix::process::{geteuid, kill_process, Pid, Signal};

use crate::checks::count;
use crate::life_cycle::check_nothing_is_left;
use crate::suite::Suite;

pub fn add(suite: &mut Suite) {
    suite.add_alone(a_guest_follows_the_hosts_files_until_it_ends);
    suite.add_alone(files_work_for_an_ordinary_user);
    suite.add_alone(slow::files_work_for_the_root_of_a_user_namespace);
}

/// A C program that prints `VERSION`. Given an argument, it then waits for a signal.
const VERSIONED: &str = r#"
    #include <stdio.h>
    #include <unistd.h>
    int main(int count, char **arguments) {
        printf("version %d\n", VERSION);
        fflush(stdout);
        return count > 1 ? pause() : 0;
    }"#;

/// A C program that maps its standard input as shared memory, and capitalises the first letter.
const CAPITALISE: &str = r#"
    #include <sys/mman.h>
    int main(void) {
        char *text = mmap(0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, 0, 0);
        if (text == MAP_FAILED)
            return 1;
        *text -= 'a' - 'A';
    }"#;

fn compile(source: &str, version: u32, program: &Path) -> Result<()> {
    let mut compiler = Command::new("cc");
    compiler.args([&format!("-DVERSION={version}"), "-xc", "-", "-o"]);
    Process::start_with_input(compiler.arg(program), source.into())?.succeed()?;
    Ok(())
}

/// Runs `share.sh` through `run`, in a guest whose `/share` is `folder`. Then checks the script's
/// output, and the files that it has left on the host.
fn check_files(folder: &Path, run: impl FnOnce(&str) -> Result<String>) -> Result<()> {
    compile(CAPITALISE, 0, &folder.join("capitalise"))?;
    fs::write(folder.join("mapped"), "mapped")?;
    let printed = run(include_str!("share.sh"))?;
    let expected = "owner 0\n\
                    copied 444 1000000000 2 file 1000000000 data\n\
                    unpacked 444 1000000000 2 file 1000000000 data\n\
                    second lock 1\n\
                    lock after release 0\n";
    ensure!(printed == expected, "the guest printed:\n{printed}");
    ensure!(fs::read_to_string(folder.join("mapped"))? == "Mapped");
    ensure!(fs::metadata(folder.join("core"))?.uid() == geteuid().as_raw());
    let core = fs::read(folder.join("core"))?;
    let holds_memory = core.windows(13).any(|bytes| bytes == b"CLUE=in-core\0");
    ensure!(core.starts_with(b"\x7fELF") && holds_memory);
    Ok(())
}

/// Runs [`check_files`] in a lab that is started under `unshare` with these `options`.
fn check_files_in_namespace(options: &[&str]) -> Result<()> {
    let host = Host::new()?;
    let folder = host.scratch("share")?;
    check_files(&folder, |script| {
        let mut command = host.command("unshare");
        command.args(options).arg(built("bin/cnuas"));
        command.args(["lab", "run", "--nodes", "1", "--no-driver", "--share"]);
        Process::start(command.arg(&folder).args(["--", "sh", "-ec", script]))?.succeed()
    })?;
    check_nothing_is_left(&host)
}

fn files_work_for_an_ordinary_user() -> Result<()> {
    check_files_in_namespace(&["--map-user=4242", "--map-group=100"])
}

mod slow {
    pub fn files_work_for_the_root_of_a_user_namespace() -> anyhow::Result<()> {
        super::check_files_in_namespace(&["--map-root-user"])
    }
}

fn a_guest_follows_the_hosts_files_until_it_ends() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let path = folder.to_str().context("the path is not UTF-8")?;
    let lab = Lab::up(1, &["--no-driver", "--share", path])?;
    lab.watch(|lab| {
        check_files(folder, |script| lab.a().run(script))?;
        check_rebuilds(lab, folder)?;
        check_programs_in_turn(lab, folder)?;
        // A lock on the host does not block the guest, as the manual says.
        let held_by_the_host = File::open(folder.join("lock"))?;
        flock(&held_by_the_host, FlockOperation::LockExclusive)?;
        lab.a().run("flock --nonblock /share/lock true")
    })?;

    lab.a().run("reboot")?;
    ensure!(lab.a().run("cat /share/mapped")? == "Mapped");
    lab.check_boot(lab.a())?;
    check_virtiofsd_ends(&lab)
}

/// Rebuilds a program on the host while its earlier versions still run in the guest. The guest must
/// run the new version each time.
fn check_rebuilds(lab: &Lab, folder: &Path) -> Result<()> {
    let mut running = Vec::new();
    for version in 1..=6 {
        // Rename the new file over the old one just after the guest has looked the old one up.
        compile(VERSIONED, version, &folder.join("next"))?;
        lab.a().attempt("/share/program")?;
        fs::rename(folder.join("next"), folder.join("program"))?;
        ensure!(lab.a().run("/share/program")? == format!("version {version}\n"));

        // Now build in place. The linker unlinks the old file first, so the new file may get the
        // same inode number.
        compile(VERSIONED, 10 + version, &folder.join("program"))?;
        let mut copy = lab.a().start("exec /share/program wait")?;
        copy.wait_for(&format!("version {}\n", 10 + version))?;
        running.push(copy);
    }
    Ok(())
}

/// Runs several programs in turn. Each is read into pages from which another has just run, so QEMU
/// must discard the code that it has translated from them.
fn check_programs_in_turn(lab: &Lab, folder: &Path) -> Result<()> {
    let mut expected = String::new();
    for version in 1..=4 {
        compile(VERSIONED, version, &folder.join(format!("turn{version}")))?;
        expected += &format!("version {version}\n");
    }
    let printed = lab
        .a()
        .run("for round in 1 2 3 4; do for it in /share/turn?; do $it; done; done")?;
    ensure!(printed == expected.repeat(4), "{printed}");
    Ok(())
}

fn check_virtiofsd_ends(lab: &Lab) -> Result<()> {
    let host = lab.host();
    let servers = || {
        let processes = host.leftovers()?;
        anyhow::Ok(
            processes
                .iter()
                .filter(|it| it.contains("--shared-dir"))
                .count(),
        )
    };
    ensure!(servers()? == 1);
    let qemu = count(&host.list("vm list")?.into(), "/0/pid")?;
    kill_process(
        Pid::from_raw(qemu.try_into()?).context("no process id")?,
        Signal::KILL,
    )?;
    wait_until("virtiofsd has ended with its guest", || Ok(servers()? == 0))?;

    host.run("vm up vm-a")?;
    ensure!(lab.a().run("cat /share/mapped")? == "Mapped");
    host.run("vm down vm-a")?;
    ensure!(servers()? == 0);
    host.run("lab down")?;
    check_nothing_is_left(host)
}
