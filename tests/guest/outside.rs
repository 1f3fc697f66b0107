// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A guest that the lab did not start joins its fabric through `cnuas-vnic`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use cnuas_tests::{built, checkout, Lab, Listens, Process};
use serde_json::{json, Value};

use crate::checks::{count, row_like, shows, switch_port};
use crate::code;
use crate::suite::Suite;
use crate::verbs::scenario_in;

pub fn add(suite: &mut Suite) {
    suite.add_alone(slow::a_guest_with_the_printed_arguments_runs_rdma_on_both_layers);
    suite.add_alone(slow::a_guest_without_the_plugin_still_runs_the_code_that_arrives);
}

mod slow {
    use super::*;

    pub fn a_guest_with_the_printed_arguments_runs_rdma_on_both_layers() -> Result<()> {
        let lab = Lab::up(2, &[])?;
        let (host, outside) = (lab.host(), Outside::replace_vm_b(&lab, "")?);

        for (mode, layer) in [("STRICT_ETH", "ethernet"), ("STRICT_IB", "infiniband")] {
            host.run(&format!("switch set-mode all {mode}"))?;
            if layer == "infiniband" {
                lab.a().wait_for_infiniband()?;
            }
            // The lab does not know this guest, so reach it from `vm-a`, over the fabric.
            lab.a().wait_until("ssh -o ConnectTimeout=2 vm-b true")?;
            let options = "-a 192.0.2.1 -V -C 200 -S 60000";
            let server = lab
                .a()
                .serve(Listens::RdmaCm, &format!("rping -s {options}"))?;
            server.with_client(lab.a(), &format!("ssh vm-b rping -c {options}"))?;

            let wanted = json!({ "holds": "socket", "peer": "adapter", "layer": layer });
            row_like(&[switch_port(&lab, 2)?], &wanted)?;
            let queue_pairs = outside.ask_adapter("--queue-pairs")?;
            shows(&queue_pairs, &[r#""qpn":1,"service":"GSI","state":"RTS""#])?;
        }
        // Check only `vm-a`'s kernel log, since `vm-b` no longer belongs to the lab.
        lab.a().excuse_faults("no fault is excused")
    }

    pub fn a_guest_without_the_plugin_still_runs_the_code_that_arrives() -> Result<()> {
        let lab = Lab::up(2, &[])?;
        let _outside = Outside::replace_vm_b(&lab, "s/ -plugin .*//")?;
        let mut copy = lab.a().exec(&["sh", "-c", "cat >verbs; chmod +x verbs"]);
        ensure!(copy
            .stdin(File::open(built("tests/share/verbs"))?)
            .status()?
            .success());
        lab.a().wait_until("scp -o ConnectTimeout=2 verbs vm-b:")?;
        for scenario in code::SCENARIOS.iter().map(|name| scenario_in(name)) {
            lab.a()
                .run(&format!("ssh vm-b ./verbs {scenario} cnuas0 192.0.2.2"))?;
        }

        // Move enough data to fill the adapter's queue of DMA writes to QEMU many times over.
        let server = "./verbs traffic cnuas0 192.0.2.1 18600";
        let client = "ssh vm-b ./verbs traffic cnuas0 192.0.2.2 18600 192.0.2.1";
        lab.a()
            .serve(Listens::Tcp(18600), server)?
            .with_client(lab.a(), client)?;
        lab.a().excuse_faults("no fault is excused")
    }
}

/// A `cnuas-vnic` on a lab's switch, and the QEMU that uses it.
struct Outside<'a> {
    lab: &'a Lab,
    folder: PathBuf,
    processes: Vec<Process>,
}

impl<'a> Outside<'a> {
    /// Replaces `vm-b` with a QEMU of our own, which gets the arguments that `cnuas-vnic` prints.
    /// The sed script `edit` is applied to those arguments first.
    fn replace_vm_b(lab: &'a Lab, edit: &str) -> Result<Self> {
        let folder = lab.host().scratch("it's outside")?;
        let (machine, port_socket) = take_vm_b(lab, &folder)?;
        let mut outside = Self {
            lab,
            folder,
            processes: Vec::new(),
        };
        let adapter = r#"exec "$0" --run-dir vnic --switch "$1" >arguments"#;
        let qemu = format!(
            r#"until grep -qs vfio arguments; do sleep 0.01; done
               eval "exec \"\$@\" $(sed '{edit}' arguments)""#
        );
        outside.processes = vec![
            outside.start(&qemu, &machine)?,
            outside.start(adapter, &[port_socket])?,
        ];
        Ok(outside)
    }

    fn ask_adapter(&self, option: &str) -> Result<String> {
        self.start(r#""$0" --run-dir vnic "$1""#, &[option.into()])?
            .succeed()
    }

    /// Runs a script in the guest's folder, with `cnuas-vnic` as `$0`.
    fn start(&self, script: &str, words: &[String]) -> Result<Process> {
        let mut shell = self.lab.host().command("sh");
        shell
            .args(["-c", script])
            .arg(checkout("build/bin/cnuas-vnic"));
        Process::start(shell.args(words).current_dir(&self.folder))
    }
}

/// Stops `vm-b`. Returns a QEMU command line that boots the same machine in `folder`, less the
/// arguments for its RAM, its adapter and the plugin. Also returns the socket of the switch's port
/// 2, which is free.
fn take_vm_b(lab: &Lab, folder: &Path) -> Result<(Vec<String>, String)> {
    let guests = lab.host().list("vm list")?;
    let pid = count(row_like(&guests, &json!({ "name": "vm-b" }))?, "/pid")?;
    let command_line = fs::read_to_string(format!("/proc/{pid}/cmdline"))?;
    fs::copy(
        format!("/proc/{pid}/cwd/boot.cpio"),
        folder.join("boot.cpio"),
    )?;
    lab.host().run("vm down vm-b")?;

    let mut words = Vec::new();
    for word in command_line.split_terminator('\0') {
        let ours = [
            "memory-backend",
            "pcie-root-port",
            "vfio-user-pci",
            "qemu_plugin",
        ];
        if ours.iter().any(|it| word.contains(it)) {
            words.pop().context("a value without its option")?;
        } else {
            words.push(word.to_owned());
        }
    }
    let adapter = command_line.split('\0').find(|it| it.contains("vfio-user"));
    let adapter: Value = serde_json::from_str(adapter.context("no adapter")?)?;
    let socket = adapter.pointer("/socket/path").and_then(Value::as_str);
    let socket = socket.context("no socket")?;
    Ok((words, socket.replace("nic_1.sock", "port_2.sock")))
}
