// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Real labs on a difficult host: awkward paths, a full disk and too little memory. The command's
//! own tests cover many more such cases, without guests.

use crate::suite::Suite;

#[path = "../../lab/command/tests/command/mounts.rs"]
mod mounts;

pub fn add(suite: &mut Suite) {
    suite.add_alone(slow::two_labs_run_at_once_among_awkward_paths);
    suite.add_alone(slow::a_full_disk_costs_a_running_lab_only_its_logs);
    suite.add_alone(slow::a_guest_with_too_little_memory_says_so);
}

mod slow {
    use std::os::unix::fs::symlink;
    use std::path::Path;

    use anyhow::{ensure, Result};
    use cnuas_tests::{Host, Lab, Process};
    use serde_json::{json, Value};

    use super::mounts::in_namespace;
    use crate::checks::shows;
    use crate::life_cycle::{check_nothing_is_left, install_in};
    use crate::stock_programs::rping;

    const AWKWARD: &str = "é, \"b\" 'c' $d=%h";

    /// Prefixes each absolute path in `manifest` with `root`, which is a symbolic link to `/`.
    fn detour(manifest: &mut Value, root: &Path) {
        match manifest {
            Value::String(path) if path.starts_with('/') => {
                *manifest = json!(format!("{}{path}", root.display()));
            }
            Value::Array(items) => items.iter_mut().for_each(|it| detour(it, root)),
            Value::Object(parts) => parts.values_mut().for_each(|it| detour(it, root)),
            _ => {}
        }
    }

    pub fn two_labs_run_at_once_among_awkward_paths() -> Result<()> {
        let host = Host::new()?;
        let long = format!("{AWKWARD}/").repeat(100);
        let (home, share) = (
            host.scratch(&long)?,
            host.scratch(&format!("share/{long}"))?,
        );
        let root = home.join("root");
        symlink("/", &root)?;
        let cnuas = install_in(&home, |manifest| detour(manifest, &root))?;
        let labs = host.scratch("")?.join(format!("labs {AWKWARD}"));
        symlink("run", &labs)?;

        // Both labs use the same addresses. `meet` makes each wait for the other, so that each
        // sends while both are up.
        let script = "meet() { touch /share/$1.$0; until [ -e /share/$1.ib -a -e /share/$1.roce ]; do sleep 0.1; done; }
            meet up; ssh -n vm-b cat /sys/class/infiniband/cnuas0/ports/1/link_layer; meet done";
        let start = |link| {
            let mut command = host.command(&cnuas);
            command.env("HOME", &home).env_remove("XDG_CACHE_HOME");
            command.env("CNUAS_RUN_DIR", &labs).env("CNUAS_LAB", link);
            command.args(["lab", "run", "--link", link, "--share"]);
            Process::start(command.arg(&share).args(["--", "sh", "-ec", script, link]))
        };
        let [roce, ib] = start("roce")?.succeed_with(start("ib")?)?;
        ensure!(roce.text() == "Ethernet\n", "{roce}");
        ensure!(ib.text() == "InfiniBand\n", "{ib}");
        check_nothing_is_left(&host)
    }

    pub fn a_full_disk_costs_a_running_lab_only_its_logs() -> Result<()> {
        in_namespace(128, |disk| {
            let lab = Lab::up(2, &[])?;
            let (host, file) = (lab.host(), disk.path().join("capture"));
            disk.leave(50)?;
            let mut capture = Process::start(host.cnuas("switch capture -w").arg(&file))?;
            capture.wait_for("Capturing on")?;
            lab.watch(|lab| rping(lab.a(), lab.b(), &lab.b().ipv4()))?;
            let cut_short = capture.finish()?;
            cut_short.exited_with(1)?.complained_of("No space left")?;
            let packets = Process::start(host.command("tshark").arg("-r").arg(&file))?;
            shows(&packets.succeed()?, &["RDMA Read"])?;

            // Fill the disk, and make the console's log and the switch's log outgrow the blocks
            // that they already have.
            disk.leave(0)?;
            lab.a().run("seq 2000 >/dev/console")?;
            for _ in 0..40 {
                host.run("switch attach 5")?;
                host.run("switch detach 5")?;
            }
            lab.watch(|lab| rping(lab.a(), lab.b(), &lab.b().ipv4()))?;
            let health = host.attempt("system health")?;
            shows(&health.exited_with(1)?.text(), &["is full"])?;
            let second = host.attempt("--lab second lab up")?;
            second.exited_with(1)?.complained_of("is full")?;
            host.run("lab down")?;
            check_nothing_is_left(host)
        })
    }

    pub fn a_guest_with_too_little_memory_says_so() -> Result<()> {
        let host = Host::new()?;
        let output = host.attempt("lab up --nodes 1 --kernel-arguments mem=40M")?;
        output.exited_with(1)?.complained_of("ran out of memory")?;
        check_nothing_is_left(&host)
    }
}
