// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Starting and stopping labs and guests, which must leave nothing behind.

use std::fs::{self, Permissions};
use std::os::unix::fs::{symlink, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use cnuas_tests::{checkout, wait_until, Host, Lab, Output, Process};
use rustix::process::{kill_process, kill_process_group, Pid, Signal};
use serde_json::{json, Value};

use crate::checks::{count, row_like, shows};
use crate::stock_programs::rping;
use crate::suite::Suite;

pub fn add(suite: &mut Suite) {
    suite.add_alone(guest_down_and_up_then_lab_down);
    suite.add_alone(commands_outlast_the_agent_a_reboot_and_a_reset);
    suite.add_alone(lab_run_passes_files_output_and_status);
    suite.add_alone(init_needs_nothing_of_the_root);
    suite.add_alone(a_dead_switch_is_reported_and_cleared);
    suite.add_alone(an_interrupted_start_leaves_nothing);
    suite.add_alone(a_failed_start_names_its_cause_and_leaves_nothing);
}

pub fn check_nothing_is_left(host: &Host) -> Result<()> {
    let left = host.leftovers()?;
    ensure!(left.is_empty(), "left behind: {left:#?}");
    ensure!(host.list("lab list")?.is_empty());
    Ok(())
}

fn guest_down_and_up_then_lab_down() -> Result<()> {
    let lab = Lab::up(2, &[])?;
    let host = lab.host();
    let guests = || host.list("vm list");

    host.run("vm down vm-b")?;
    row_like(
        &guests()?,
        &json!({ "name": "vm-b", "state": "down", "pid": null }),
    )?;
    let ports = host.list("switch ports")?;
    row_like(&ports, &json!({ "port": 1, "link": "down" }))?;
    let refusal = lab.b().attempt("true")?;
    refusal.exited_with(1)?.complained_of("cnuas vm up vm-b")?;

    host.run("vm up vm-b")?;
    row_like(&guests()?, &json!({ "name": "vm-b", "state": "up" }))?;
    lab.check_boot(lab.b())?;
    lab.watch(|lab| rping(lab.a(), lab.b(), &lab.b().ipv4()))?;

    // Prove that `leftovers` finds a running lab's processes, so that an empty list later means
    // something.
    let running = host.leftovers()?.join("\n");
    shows(
        &running,
        &["qemu-system-x86_64", "cnuas-vswitchd", "/run/cnuas-"],
    )?;
    host.run("lab down")?;
    check_nothing_is_left(host)?;
    host.run("lab down").map(drop)
}

fn commands_outlast_the_agent_a_reboot_and_a_reset() -> Result<()> {
    const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";
    let lab = Lab::up(1, &["--no-driver"])?;
    let (a, mut boot) = (lab.a(), lab.a().run(BOOT_ID)?);
    a.attempt("kill -KILL -1")?.exited_with(255)?;
    ensure!(a.run(BOOT_ID)? == boot);

    for (script, status) in [("reboot", 0), ("echo b >/proc/sysrq-trigger", 255)] {
        let mut bystander = a.start("echo started; exec sleep 86400")?;
        bystander.wait_for("started")?;
        a.attempt(script)?.exited_with(status)?;
        let new_boot = a.run(BOOT_ID)?;
        ensure!(new_boot != boot, "the command did not wait for the boot");
        bystander
            .finish()?
            .exited_with(255)?
            .complained_of("broke")?;
        boot = new_boot;
    }

    a.run("poweroff")?;
    let down = json!({ "state": "down" });
    wait_until("the guest is down", || {
        Ok(row_like(&lab.host().list("vm list")?, &down).is_ok())
    })
}

fn lab_run_passes_files_output_and_status() -> Result<()> {
    let host = Host::new()?;
    let share = host.scratch("a, shared folder")?;
    fs::write(share.join("in"), "from the host")?;

    let mut command = host.cnuas("lab run --nodes 1 --memory 512M --share");
    let script = "cp /share/in /share/out; ls /sys/class/infiniband; exit 7";
    command.arg(&share).args(["--", "sh", "-ec", script]);
    let output = Process::start(&mut command)?.finish()?;
    ensure!(output.exited_with(7)?.text() == "cnuas0\n");
    ensure!(fs::read_to_string(share.join("out"))? == "from the host");
    check_nothing_is_left(&host)
}

fn a_dead_switch_is_reported_and_cleared() -> Result<()> {
    let lab = Lab::up(1, &["--no-driver"])?;
    let host = lab.host();
    let adapter = lab.a().run("lspci -nk -d 1af4:10f8")?;
    ensure!(
        adapter.contains("10f8") && !adapter.contains("in use"),
        "{adapter}"
    );

    let switch = count(&host.list("lab list")?.into(), "/0/switch_pid")?;
    let switch = Pid::from_raw(switch.try_into()?).context("no process id")?;
    kill_process(switch, Signal::KILL)?;
    wait_until("the lab is stale", || {
        Ok(row_like(&host.list("lab list")?, &json!({ "state": "stale" })).is_ok())
    })?;
    let health = host.attempt("system health")?;
    shows(&health.exited_with(1)?.text(), &["switch died", "lab down"])?;
    host.run("lab down")?;
    check_nothing_is_left(host)
}

/// Installs a copy of `cnuas` whose manifest `change` has edited, and returns the copy's path.
fn install(host: &Host, change: impl FnOnce(&mut Value)) -> Result<PathBuf> {
    install_in(&host.scratch("")?, change)
}

pub fn install_in(prefix: &Path, change: impl FnOnce(&mut Value)) -> Result<PathBuf> {
    let (bin, share) = (prefix.join("bin"), prefix.join("share/cnuas"));
    [&bin, &share]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    let mut manifest =
        serde_json::from_slice(&fs::read(checkout("build/share/cnuas/manifest.json"))?)?;
    change(&mut manifest);
    fs::write(share.join("manifest.json"), manifest.to_string())?;
    let lib = prefix.join("lib");
    if !lib.exists() {
        symlink(checkout("build/lib"), lib)?;
    }
    let cnuas = bin.join("cnuas");
    fs::copy(checkout("build/bin/cnuas"), &cnuas)?;
    Ok(cnuas)
}

/// Installs a copy of `cnuas` whose guests have `content` in the file at `path`.
fn install_with_guest_file(host: &Host, path: &str, content: &str) -> Result<PathBuf> {
    let overlay = host.scratch("overlay")?;
    let file = overlay.join(path);
    fs::create_dir_all(file.parent().context("no folder")?)?;
    fs::write(&file, content)?;
    fs::set_permissions(&file, Permissions::from_mode(0o755))?;
    install(host, |manifest| {
        if let Some(overlays) = manifest["overlays"].as_array_mut() {
            overlays.push(json!(overlay));
        }
    })
}

fn init_needs_nothing_of_the_root() -> Result<()> {
    let host = Host::new()?;
    // A folder with no program at all would be refused.
    let root = host.scratch("root")?;
    fs::copy(
        checkout("build/guest/usr/lib/cnuas/init"),
        root.join("program"),
    )?;
    let run = |words: &str| host.attempt(words);

    Process::start(host.cnuas("lab up --nodes 1 --root").arg(root))?.succeed()?;
    run("vm exec vm-a -- cnuas-load")?.exited_with(0)?;
    run("vm exec vm-a -- sh")?.exited_with(127)?;
    let adapter = json!({ "name": "vm-a", "state": "active" });
    row_like(&host.list("system inventory")?, &adapter).map(drop)
}

fn an_interrupted_start_leaves_nothing() -> Result<()> {
    let host = Host::new()?;
    // These guests never finish booting, so the signal always arrives during the start.
    let stall = "#!/bin/sh\nexec sleep infinity\n";
    let cnuas = install_with_guest_file(&host, "usr/sbin/cnuas-load", stall)?;

    for (signal, words) in [
        (Signal::INT, "lab up"),
        (Signal::INT, "lab run -- true"),
        (Signal::TERM, "lab up"),
        (Signal::HUP, "lab up"),
    ] {
        let mut command = host.command(&cnuas);
        let start = Process::start(command.args(words.split(' ')).process_group(0))?;
        wait_until("both guests are booting", || {
            Ok(host.attempt("vm list")?.text().matches("booting").count() == 2)
        })?;
        // Signal the whole process group, as a terminal does.
        kill_process_group(start.pid(), signal)?;
        let output = start.finish()?;
        let cause = output.status.and_then(|status| status.signal());
        ensure!(cause == Some(signal.as_raw()), "another end to {output}");
        check_nothing_is_left(&host)?;
    }
    Ok(())
}

fn a_failed_start_names_its_cause_and_leaves_nothing() -> Result<()> {
    let host = Host::new()?;
    let start = |cnuas: &Path, options: &[&str]| -> Result<Output> {
        let mut command = host.command(cnuas);
        command.args(["lab", "up", "--nodes", "1", "--accel", "tcg"]);
        let output = Process::start(command.args(options))?.finish()?;
        ensure!(output.exited_with(0).is_err(), "success of {output}");
        check_nothing_is_left(&host)?;
        Ok(output)
    };

    let cnuas = checkout("build/bin/cnuas");
    start(&cnuas, &["--share", "/no/such/folder"])?.complained_of("/no/such/folder")?;

    let dying = json!(["/bin/sh", "-c", "echo the last words >&2; exit 1"]);
    for (part, cause) in [
        ("switch", "switch did not start"),
        ("qemu", "cannot run QEMU"),
    ] {
        let cnuas = install(&host, |manifest| manifest[part] = dying.clone())?;
        let output = start(&cnuas, &[])?;
        output
            .complained_of(cause)?
            .complained_of("the last words")?;
    }

    let cnuas = install_with_guest_file(&host, "usr/lib/cnuas/cnuas_net.ko", "no module")?;
    let output = start(&cnuas, &[])?;
    output
        .exited_with(1)?
        .complained_of("vm-a did not come up")?;
    output.complained_of("could not load cnuas_net").map(drop)
}
