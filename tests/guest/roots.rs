// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! `--root`: the host's own root, a folder and an OCI image. Here the host's root is the SDK's.
//! The scripts in `tests/roots` use the real host, and images of other releases of Debian.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use cnuas_tests::{built, checkout, kernel_log, Guest, Host, Process};

use crate::checks::{count, shows};
use crate::life_cycle::check_nothing_is_left;
use crate::suite::Suite;

pub fn add(suite: &mut Suite) {
    suite.add_alone(a_project_runs_on_the_hosts_root);
    suite.add_alone(slow::an_ordinary_user_owns_the_files_as_root);
    suite.add_alone(slow::a_folder_may_have_any_layout);
    suite.add_alone(slow::an_image_needs_nothing_but_its_program);
}

/// A C program that prints its folder, its variables, and the files that its arguments name.
const PROBE: &str = r#"
    #include <stdio.h>
    #include <unistd.h>
    int main(int count, char **arguments, char **variables) {
        printf("folder=%s\n", getcwd(NULL, 0));
        while (*variables)
            puts(*variables++);
        for (int i = 1; i < count; i++) {
            if (!freopen(arguments[i], "r", stdin))
                return perror(arguments[i]), 1;
            for (int byte; (byte = getchar()) != EOF;)
                putchar(byte);
        }
    }"#;

/// Runs a script on the host, in `folder`. `$PROBE` is the source of [`PROBE`], and `$TESTS` is the
/// folder `tests/roots`.
fn prepare(folder: &Path, script: &str) -> Result<()> {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder);
    shell.env("PROBE", PROBE);
    Process::start(shell.env("TESTS", checkout("tests/roots")))?.succeed()?;
    Ok(())
}

/// Runs `words` in `guest` with no shell.
fn run(guest: Guest, words: &str) -> Result<String> {
    Process::start(&mut guest.exec(&words.split(' ').collect::<Vec<_>>()))?.succeed()
}

fn a_project_runs_on_the_hosts_root() -> Result<()> {
    let host = Host::new()?;
    let project = host.scratch("a project")?;
    prepare(
        &project,
        "cc -o transfer $TESTS/transfer.c -lrdmacm -libverbs
         python3 -m venv --without-pip venv
         mkdir results folder; echo first >edited; echo first >replaced",
    )?;
    let mut up = host.cnuas("lab up --root host --share results");
    up.env("PATH", project.join("venv/bin:/usr/bin"));
    up.env("SECRET", OsStr::from_bytes(b"\xff\n"));
    up.env("OMPI_ALLOW_RUN_AS_ROOT", "0").env("DISPLAY", ":0");
    Process::start(up.current_dir(&project))?.succeed()?;
    let guest = Guest::new(&host, 1);

    check_logins(guest, &project)?;
    check_transfer(&host)?;
    check_changes_stay_in_the_guest(guest, &project)?;
    check_edits_reach_the_next_command(guest, &project)?;
    check_hidden_files(guest, &host)?;
    let log = Process::start(&mut guest.exec(kernel_log::TAKE))?.succeed()?;
    let log = kernel_log::since_init(&log).context("the log holds no boot")?;
    ensure!(kernel_log::faults(&log).is_empty(), "{log}");
    host.run("lab down")?;
    check_nothing_is_left(&host)
}

/// A command from the host and one from another guest both get the caller's folder and variables.
fn check_logins(guest: Guest, project: &Path) -> Result<()> {
    let script = r#"echo "$PWD" $(command -v python) $(stat -c %u:%g .)
        echo $(printf %s "$SECRET" | od -An -tx1) $OMPI_ALLOW_RUN_AS_ROOT ${DISPLAY-none} $USER"#;
    let project = project.display();
    let expected = format!("{project} {project}/venv/bin/python 0:0\nff 0a 1 none root\n");
    for words in [["sh", "-c", script], ["ssh", "vm-b", script]] {
        let printed = Process::start(&mut guest.exec(&words))?.succeed()?;
        ensure!(printed == expected, "{printed}");
    }
    let prefix = guest.run("python -c 'import sys; print(sys.prefix)'; command -v cnuas-load")?;
    ensure!(prefix == format!("{project}/venv\n/usr/sbin/cnuas-load\n"));
    Ok(())
}

fn check_transfer(host: &Host) -> Result<()> {
    let server = Guest::new(host, 2).start("./transfer")?;
    let client = Guest::new(host, 1).start("./transfer vm-b")?;
    let [_, server] = client.succeed_with(server)?;
    ensure!(server.text() == "intact\n");
    let counters = host.list("vm counters")?.into();
    ensure!(count(&counters, "/0/rdma_bytes_sent")? == 1 << 20);
    ensure!(count(&counters, "/1/rdma_bytes_received")? == 1 << 20);
    Ok(())
}

fn check_changes_stay_in_the_guest(guest: Guest, project: &Path) -> Result<()> {
    guest.run(
        "echo kept >results/file; echo lost >file; echo lost >transfer; mv folder moved
         test $(cat file) = lost; test $(cat /share/file) = kept; test $(stat -c %a /tmp) = 1777",
    )?;
    ensure!(fs::read(project.join("results/file"))? == b"kept\n");
    ensure!(fs::read(project.join("transfer"))?.starts_with(b"\x7fELF"));
    ensure!(project.join("folder").exists() && !project.join("file").exists());
    Ok(())
}

fn check_edits_reach_the_next_command(guest: Guest, project: &Path) -> Result<()> {
    let read = "cat edited replaced; cat added || true";
    ensure!(guest.run(read)? == "first\nfirst\n");
    prepare(
        project,
        "echo second >edited; echo third >new; mv new replaced; echo fourth >added",
    )?;
    ensure!(guest.run(read)? == "second\nthird\nfourth\n");
    Ok(())
}

/// The host's running system and its labs stay unreadable even where no mount of the guest's covers
/// them. A bind mount of the root shows those places.
fn check_hidden_files(guest: Guest, host: &Host) -> Result<()> {
    let labs = host.scratch("run")?;
    let printed = guest.run(&format!(
        r#"mkdir -p /mnt/root
         python -c 'import ctypes; MS_BIND = 4096; exit(ctypes.CDLL(None).mount(b"/", b"/mnt/root", 0, MS_BIND, 0))'
         for file in /mnt/root/proc/self/environ /mnt/root/sys/kernel/uevent_seqnum {}/*/settings.json
         do cat $file 2>&1 >/dev/null || true; done"#,
        labs.display()
    ))?;
    ensure!(
        printed.matches("Permission denied").count() == 3,
        "{printed}"
    );
    Ok(())
}

/// Starts one guest on `root`, from `folder`. Its cache is in that folder too.
fn up<'a>(host: &'a Host, folder: &Path, root: &str) -> Result<Guest<'a>> {
    let mut up = host.cnuas(&format!("lab up --nodes 1 --root {root}"));
    up.current_dir(folder).env("XDG_CACHE_HOME", folder);
    Process::start(up.env("CALLERS", "1"))?.succeed()?;
    Ok(Guest::new(host, 1))
}

mod slow {
    use super::*;

    pub fn an_ordinary_user_owns_the_files_as_root() -> Result<()> {
        let host = Host::new()?;
        let project = host.scratch("project")?;
        prepare(&project, "mkdir results; echo old >file")?;
        let script = "stat -c %u:%g file results; echo new >>file; cp file results";
        let mut command = host.command("unshare");
        command.args(["--map-user=4242", "--map-group=100"]);
        command.arg(built("bin/cnuas")).current_dir(&project);
        command.args("lab run --nodes 1 --no-driver --root host --share results".split(' '));
        let printed = Process::start(command.args(["--", "sh", "-ec", script]))?.succeed()?;
        ensure!(printed == "0:0\n0:0\n", "{printed}");
        ensure!(fs::read(project.join("file"))? == b"old\n");
        ensure!(fs::read(project.join("results/file"))? == b"old\nnew\n");
        check_nothing_is_left(&host)
    }

    /// The root has links where we have folders and files, and `/lib` is not `/usr/lib`.
    pub fn a_folder_may_have_any_layout() -> Result<()> {
        let host = Host::new()?;
        let root = host.scratch("root")?;
        prepare(
            &root,
            r#"mkdir -p etc lib usr/bin var/roothome
               printf %s "$PROBE" | cc -static -xc - -o usr/bin/probe
               ln -s bin usr/sbin; ln -s /var/roothome root; ln -s /nowhere etc/ssh; ln -s ../note etc/hosts
               echo in-note >note; echo in-home >var/roothome/file; echo in-lib >lib/file
               printf 'OWN=1\nOMPI_ALLOW_RUN_AS_ROOT=0' >etc/environment"#,
        )?;
        let guest = up(&host, &root, ".")?;
        let files = "/note /root/file /lib/file /etc/hosts /proc/modules";
        run(guest, "modprobe dummy")?;
        let printed = run(guest, &format!("/usr/sbin/probe {files}"))?;
        shows(&printed, &["in-note in-home in-lib", "192.0.2.1 vm-a"])?;
        shows(&printed, &["OWN=1", "AS_ROOT=1", "dummy", "cnuas_ib"])?;
        ensure!(!printed.contains("CALLERS"), "{printed}");
        let release = run(guest, "probe /proc/sys/kernel/osrelease")?;
        let release = release.lines().last().unwrap_or_default();
        run(guest, &format!("probe /lib/modules/{release}/modules.dep"))?;
        ensure!(!root.join("etc/cnuas").exists() && root.join("etc/hosts").is_symlink());
        Ok(())
    }

    pub fn an_image_needs_nothing_but_its_program() -> Result<()> {
        let host = Host::new()?;
        let folder = host.scratch("image")?;
        prepare(
            &folder,
            r#"mkdir app; printf %s "$PROBE" | cc -static -xc - -o app/probe; tar -czf layer.tar.gz app
               $TESTS/make-image image '"architecture": "amd64", "os": "linux",
                   "config": {"Env": ["PATH=/app", "A=b c"], "WorkingDir": "/new/folder"}' layer.tar.gz"#,
        )?;
        let guest = up(&host, &folder, "oci:image")?;
        let expected = ["folder=/new/folder", "A=b c", "AS_ROOT=1", "ACTIVE"];
        let probe = "probe /sys/class/infiniband/cnuas0/ports/1/state";
        shows(&run(guest, probe)?, &expected)?;
        run(guest, "reboot")?;
        shows(&run(guest, probe)?, &expected)
    }
}
