// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! TAP ports, with each switch in a network namespace of its own, as if on another host.

use std::process::{Command, Stdio};

use cnuas_management_protocol::{Layer, LinkState};

use crate::{assert_joined, frame, wait_until, Daemon};

/// A command that will run in the user and network namespaces of `daemon`.
fn beside(daemon: &Daemon) -> Command {
    let mut command = Command::new("nsenter");
    command.args(["--user", "--net", "--preserve-credentials", "--target"]);
    command.arg(daemon.process.id().to_string());
    command
}

fn run(daemon: &Daemon, script: &str) {
    let output = beside(daemon).args(["sh", "-ec", script]).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script}: {errors}");
}

/// Starts a switch under `unshare`, a command that already has its options.
fn switch_under(unshare: &mut Command) -> Daemon {
    Daemon::start_with(|dir| {
        unshare.args([env!("CARGO_BIN_EXE_cnuas-vswitchd"), "--run-dir"]);
        unshare.arg(dir.path()).stderr(Stdio::null());
        unshare.spawn().unwrap()
    })
}

#[test]
fn a_fabric_spans_two_hosts_over_a_bridge_and_vxlan() {
    let a = switch_under(Command::new("unshare").args(["--map-root-user", "--net"]));
    let b = switch_under(beside(&a).args(["unshare", "--net"]));
    let far = b.process.id();
    run(
        &a,
        &format!("ip link add wan type veth peer name wan netns {far}"),
    );

    // One device exists already, and the other is made by its switch.
    run(&a, "ip tuntap add fabric0 mode tap");
    for (switch, local, remote) in [(&a, 1, 2), (&b, 2, 1)] {
        switch.client.tap(8, "fabric0").unwrap();
        let script = format!(
            "ip address add 203.0.113.{local}/24 dev wan
             ip link set wan mtu 9300 up
             ip link add vxlan0 type vxlan id 42 remote 203.0.113.{remote} dstport 4789 dev wan
             ip link add bridge0 type bridge
             ip link set vxlan0 mtu 9202 master bridge0 up
             ip link set fabric0 mtu 9202 master bridge0 up
             ip link set bridge0 up"
        );
        run(switch, &script);
    }
    let stations = [a.plug(0), b.plug(0)];
    wait_until(|| {
        stations[0].send(&frame(0, 1, &[0; 46]));
        let mut learned = b.client.fdb().unwrap().into_iter();
        learned.any(|entry| (&*entry.mac, entry.port) == ("02:00:00:00:00:00", 8))
    });
    assert_joined(&stations[0], &stations[1]);

    let in_use = a.client.tap(7, "fabric0").unwrap_err().to_string();
    assert!(in_use.contains("must be unused"), "{in_use}");
    run(&a, "ip link delete fabric0");
    a.wait_for_problem("fabric0 has gone");
    a.wait_for_link(8, LinkState::Down, Layer::Ethernet);
    a.wait_for_state('S');
    b.client.detach(8).unwrap();
    run(&b, "! ip link show fabric0");
}
