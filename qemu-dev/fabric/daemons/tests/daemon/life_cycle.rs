// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starting, refusing to start, and stopping.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use cnuas_management_protocol::RunDir;
use rustix::process::Signal;

use crate::{assert_refuses, command, Daemon};

#[test]
fn a_signal_ends_it_and_leaves_an_empty_private_folder() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut daemon = Daemon::start();
        daemon.client.attach(0, "02:00:00:00:00:01").unwrap();
        let _cable = daemon.plug(1);
        daemon.signal(signal);
        assert!(daemon.process.wait().unwrap().success());
        let folder = daemon.folder.path();
        assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
        assert_eq!(fs::metadata(folder).unwrap().mode() & 0o777, 0o700);
    }
}

#[test]
fn a_log_that_cannot_be_written_changes_nothing() {
    let start = |dir: &RunDir| {
        let full = File::options().write(true).open("/dev/full").unwrap();
        command(dir.path()).stderr(full).spawn().unwrap()
    };
    let daemon = Daemon::start_with(start);
    daemon.client.attach(0, "02:00:00:00:00:01").unwrap();
    assert_eq!(start(&daemon.dir).wait().unwrap().code(), Some(1));
    daemon.client.detach(0).unwrap();
}

#[test]
fn a_second_daemon_starts_only_once_the_first_is_dead() {
    let mut daemon = Daemon::start();
    let adapter = daemon.client.attach(3, "02:00:00:00:00:01").unwrap();
    assert_refuses(&mut command(daemon.dir.path()), "another cnuas-vswitchd");
    assert_eq!(daemon.client.status().unwrap().pid, daemon.process.id());

    daemon.restart(&["--ports", "254"]);
    assert_eq!(daemon.client.ports().unwrap().len(), 254);
    assert!(!adapter.socket.exists());
}

#[test]
fn bad_options_are_refused_with_their_cause_and_harm_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for ports in ["0", "255"] {
        assert_refuses(command(folder).args(["--ports", ports]), "1..=254");
    }
    for name in ["", "two\nlines", &"x".repeat(64)] {
        assert_refuses(command(folder).args(["--name", name]), "1 to 63 bytes");
    }
    assert_refuses(command(folder).args(["--guid", "0x0"]), "not a GUID");
    assert_refuses(&mut command(&folder.join("x".repeat(120))), "too long");

    let precious = folder.join("port_1.sock");
    fs::write(&precious, "precious").unwrap();
    fs::set_permissions(folder, Permissions::from_mode(0o755)).unwrap();
    assert_refuses(&mut command(folder), "open to other users");
    assert_eq!(fs::metadata(folder).unwrap().mode() & 0o777, 0o755);

    fs::set_permissions(folder, Permissions::from_mode(0o700)).unwrap();
    assert_refuses(&mut command(folder), "port_1.sock");
    assert_eq!(fs::read_to_string(precious).unwrap(), "precious");
    assert!(!folder.join("port_0.sock").exists());
}
