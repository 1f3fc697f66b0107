// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A guest that the lab did not start joins its fabric through `cnuas-vnic`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use cnuas_tests::{checkout, Lab, Listens, Process};
use serde_json::{json, Value};

use crate::checks::{count, row_like, shows, switch_port};
use crate::suite::Suite;

pub fn add(suite: &mut Suite) {
    suite.add_alone(slow::a_guest_with_the_printed_arguments_runs_rdma_on_both_layers);
}

mod slow {
    use super::*;

    pub fn a_guest_with_the_printed_arguments_runs_rdma_on_both_layers() -> Result<()> {
        let lab = Lab::up(2, &[])?;
        let host = lab.host();
        let folder = host.scratch("it's outside")?;
        let (machine, port_socket) = take_vm_b(&lab, &folder)?;

        let start = |script: &str, words: &[String]| {
            let mut shell = host.command("sh");
            shell
                .args(["-c", script])
                .arg(checkout("build/bin/cnuas-vnic"));
            Process::start(shell.args(words).current_dir(&folder))
        };
        let script = r#"exec "$0" --run-dir vnic --switch "$1" >arguments"#;
        let _adapter = start(script, &[port_socket])?;
        let script = r#"until grep -qs vfio arguments; do sleep 0.01; done
                        eval "exec \"\$@\" $(cat arguments)""#;
        let _qemu = start(script, &machine)?;

        for (mode, layer) in [("STRICT_ETH", "ethernet"), ("STRICT_IB", "infiniband")] {
            host.run(&format!("switch set-mode all {mode}"))?;
            if layer == "infiniband" {
                lab.a().wait_for_infiniband()?;
            }
            // Only the fabric leads to that guest.
            lab.a().wait_until("ssh -o ConnectTimeout=2 vm-b true")?;
            let options = "-a 192.0.2.1 -V -C 200 -S 60000";
            let server = lab
                .a()
                .serve(Listens::RdmaCm, &format!("rping -s {options}"))?;
            server.with_client(lab.a(), &format!("ssh vm-b rping -c {options}"))?;

            let wanted = json!({ "holds": "socket", "peer": "adapter", "layer": layer });
            row_like(&[switch_port(&lab, 2)?], &wanted)?;
            let queue_pairs = start(r#""$0" --run-dir vnic --queue-pairs"#, &[])?.succeed()?;
            shows(&queue_pairs, &[r#""qpn":1,"service":"GSI","state":"RTS""#])?;
        }
        // Only this guest is still the lab's.
        lab.a().excuse_faults("no fault is excused")
    }
}

/// Stops `vm-b`, and returns a command line that boots the same machine in `folder`, without RAM
/// and without an adapter. Also returns the socket of port 2, which is free.
fn take_vm_b(lab: &Lab, folder: &Path) -> Result<(Vec<String>, String)> {
    let guests = lab.host().list("vm list")?;
    let pid = count(row_like(&guests, &json!({ "name": "vm-b" }))?, "/pid")?;
    let command_line = fs::read_to_string(format!("/proc/{pid}/cmdline"))?;
    fs::copy(format!("/proc/{pid}/cwd/boot.tar"), folder.join("boot.tar"))?;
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
