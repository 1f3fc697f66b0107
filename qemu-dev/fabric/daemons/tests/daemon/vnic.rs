// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter in a process of its own.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use cnuas_management_protocol::{Layer, LinkPeer, LinkState};
use serde_json::json;

use crate::adapter::{assert_follows_settings, assert_frames_cross, Driver, MAC};
use crate::{assert_refuses, wait_until, Daemon};

fn command(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cnuas-vnic"));
    command.arg("--run-dir").arg(dir);
    command
}

/// Starts a `cnuas-vnic` on port 0 of `switch`.
fn vnic(switch: &Daemon, options: &[&str]) -> Daemon {
    Daemon::start_with(|dir| {
        let mut command = command(dir.path());
        command.args(["--mac", MAC]).args(options);
        command.arg("--switch").arg(switch.dir.port_socket(0));
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        command.spawn().unwrap()
    })
}

#[test]
fn it_prints_its_arguments_and_outlives_both_switch_and_vm() {
    let mut switch = Daemon::start();
    let mut vnic = vnic(&switch, &["--memory", "2g"]);
    let output = BufReader::new(vnic.process.stdout.take().unwrap());
    let arguments = output.lines().next().unwrap().unwrap();
    assert!(arguments.contains("size=2048M"));
    assert!(arguments.contains(vnic.dir.nic_socket(0).to_str().unwrap()));

    wait_until(|| switch.port(0).peer == Some(LinkPeer::Adapter));
    assert_eq!(switch.port(0).link, LinkState::Down);
    let driver = Driver::probe(&vnic);
    switch.wait_for_link(0, LinkState::Up, Layer::Ethernet);
    drop(driver);
    switch.wait_for_link(0, LinkState::Down, Layer::Ethernet);

    let mut driver = Driver::probe(&vnic);
    switch.restart(&[]);
    wait_until(|| switch.port(0).peer == Some(LinkPeer::Adapter));
    wait_until(|| vnic.client.status().unwrap().problems.is_empty());
    assert_frames_cross(&mut driver, &switch.plug(1));
    vnic.wait_for_state('S');

    let adapter = &vnic.client.inventory().unwrap().adapters[0];
    assert!(adapter.mac == MAC && adapter.vm_connected);
    let listing = command(vnic.dir.path())
        .arg("--queue-pairs")
        .output()
        .unwrap();
    assert!(listing.status.success() && listing.stdout.is_empty());
}

#[test]
fn it_follows_its_ports_settings() {
    let switch = Daemon::start();
    assert_follows_settings(&vnic(&switch, &[]), &switch);
}

#[test]
fn it_may_insist_on_a_layer() {
    let switch = Daemon::start();
    let vnic = vnic(&switch, &["--link", "IB"]);
    let _driver = Driver::probe(&vnic);
    switch.wait_for_link(0, LinkState::Up, Layer::InfiniBand);
    switch.configure(0, json!({"mode": "STRICT_ETH"}));
    vnic.wait_for_problem("insists on Ethernet");
    drop(switch);
    vnic.wait_for_problem("cannot reach the port");
}

#[test]
fn bad_options_name_their_cause() {
    let folder = tempfile::tempdir().unwrap();
    for (options, cause) in [
        ("--link ib", "--switch"),
        ("--switch s --mac 01:00:00:00:00:01", "not a unicast"),
        ("--switch s --memory 512", "with its unit"),
        ("--queue-pairs", "no cnuas-vnic answers"),
    ] {
        assert_refuses(command(folder.path()).args(options.split(' ')), cause);
    }
}
