// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One daemon with two switches.

use std::fs;
use std::io::{Read, Seek};

use cnuas_management_protocol::{Layer, LinkPeer, LinkState, ManagerState, PortAttachment};
use rustix::process::Signal;
use serde_json::json;

use crate::{assert_joined, assert_refuses, command, wait_until, Daemon, SwitchClient};

/// Returns the daemon with its first switch, its second switch, and its log.
fn start() -> (Daemon, SwitchClient, fs::File) {
    let (second, log) = (SwitchClient::new(), tempfile::tempfile().unwrap());
    let daemon = Daemon::start_with(|dir| {
        let mut command = command(dir.path());
        command.arg("--run-dir").arg(second.dir.path());
        command.args("--name left --name right --ports 4 --ports 3".split(' '));
        command.args("--guid 0x11 --guid 0x22".split(' '));
        command.stderr(log.try_clone().unwrap()).spawn().unwrap()
    });
    (daemon, second, log)
}

#[test]
fn each_switch_has_its_own_options_sockets_lock_and_name_in_the_log() {
    let (mut left, right, mut log) = start();
    for (switch, name, guid, ports) in [(&*left, "left", "11", 4), (&right, "right", "22", 3)] {
        let inventory = switch.client.inventory().unwrap();
        assert_eq!((&*inventory.name, inventory.ports), (name, ports));
        assert!(inventory.guid.ends_with(guid));
        assert_eq!(switch.client.status().unwrap().pid, left.process.id());
        assert_refuses(&mut command(switch.dir.path()), "another cnuas-vswitchd");
    }
    let _station = right.plug(1);
    assert_eq!(left.port(1).link, LinkState::Down);

    left.signal(Signal::TERM);
    assert!(left.process.wait().unwrap().success());
    for switch in [&*left, &right] {
        assert_eq!(fs::read_dir(switch.dir.path()).unwrap().count(), 0);
    }
    let mut text = String::new();
    log.rewind().unwrap();
    log.read_to_string(&mut text).unwrap();
    assert!(text.contains("INFO right: port 1: link up"), "{text}");
}

#[test]
fn a_cable_inside_the_daemon_looks_and_acts_like_any_other() {
    let (left, right, _log) = start();
    let socket = right.dir.port_socket(2);
    // The cable needs no socket, as this shows.
    fs::rename(&socket, right.dir.path().join("moved")).unwrap();
    left.client.connect(3, &socket).unwrap();
    fs::rename(right.dir.path().join("moved"), &socket).unwrap();
    let (near, far) = (left.port(3), right.port(2));
    assert_eq!(
        (near.holds, far.holds),
        (PortAttachment::Cable, PortAttachment::Socket)
    );
    assert_eq!(near.target.as_deref(), socket.to_str());
    for end in [near, far] {
        assert_eq!(
            (end.link, end.peer),
            (LinkState::Up, Some(LinkPeer::Switch))
        );
    }
    assert_joined(&left.plug(0), &right.plug(0));
    assert_eq!(right.dial(2).receive_message(), None);
    let refusal = right.client.bare(2).unwrap_err().to_string();
    assert!(refusal.contains("a peer is connected"), "{refusal}");

    right.configure(2, json!({"fault": {"down": true}}));
    left.wait_for_link(3, LinkState::Down, Layer::Ethernet);
    right.configure(2, json!({"fault": {}, "mode": "STRICT_IB"}));
    left.wait_for_link(3, LinkState::Up, Layer::InfiniBand);
    let states = || [&*left, &right].map(|switch| switch.client.manager().unwrap().state);
    wait_until(|| states() == [ManagerState::Master, ManagerState::Standby]);

    left.client.detach(3).unwrap();
    assert_eq!(
        (right.port(2).link, right.port(2).peer),
        (LinkState::Down, None)
    );
    right.plug(2);
}

#[test]
fn a_cable_inside_the_daemon_waits_for_its_far_end_to_be_free() {
    let (left, right, _log) = start();
    let occupant = right.plug(2);
    left.client.connect(3, &right.dir.port_socket(2)).unwrap();
    left.wait_for_problem("it has another peer");
    assert_eq!(left.port(3).link, LinkState::Down);
    left.wait_for_state('S');
    drop(occupant);
    left.wait_for_link(3, LinkState::Up, Layer::Ethernet);
    assert_eq!(left.client.status().unwrap().problems, []);
}

#[test]
fn options_that_do_not_match_up_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let [one, other] = ["one", "other"].map(|name| folder.path().join(name));
    for (second, options, cause) in [
        (&other, "--ports 4", "--ports as often as --run-dir"),
        (&other, "--name a --name b --name c", "--name as often as"),
        (&other, "--guid 0x1 --guid 0x1", "have the GUID"),
        (&one, "--poll", "have the run folder"),
    ] {
        let mut command = command(&one);
        command
            .arg("--run-dir")
            .arg(second)
            .args(options.split(' '));
        assert_refuses(&mut command, cause);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
