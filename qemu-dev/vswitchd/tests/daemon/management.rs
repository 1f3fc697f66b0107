// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management socket, as a script sees it.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use cnuas_management::{Holds, Role, MAX_CLIENTS, MAX_REQUEST_BYTES};
use serde_json::{json, Value};

use crate::{frame, patient, wait_until, Daemon};

const FDB: &str = r#"{"command":"fdb"}"#;

struct Script {
    socket: UnixStream,
    answers: Lines<BufReader<UnixStream>>,
}

impl Script {
    fn new(daemon: &Daemon) -> Self {
        let socket = patient(UnixStream::connect(daemon.dir.management_socket()).unwrap());
        let answers = BufReader::new(socket.try_clone().unwrap()).lines();
        Self { socket, answers }
    }

    fn write(&mut self, text: &str) {
        self.socket.write_all(text.as_bytes()).unwrap();
    }

    fn answer(&mut self) -> Value {
        serde_json::from_str(&self.answers.next().unwrap().unwrap()).unwrap()
    }

    fn ask(&mut self, request: &str) -> Value {
        self.write(&format!("{request}\n"));
        self.answer()
    }
}

#[track_caller]
fn assert_error(answer: &Value, cause: &str) {
    let error = answer["error"].as_str();
    assert!(error.is_some_and(|error| error.contains(cause)), "{answer}");
}

#[test]
fn the_spellings_are_those_of_the_manual() {
    let daemon = Daemon::start();
    let mut script = Script::new(&daemon);
    let attached = script.ask(r#"{"command":"attach","port":0,"mac":"02:AB:00:00:00:01"}"#);
    assert_eq!(
        attached,
        json!({"ok": {"socket": daemon.folder.path().join("nic_0.sock")}})
    );
    let drops = json!({
        "bad_link_header": 0, "bad_source": 0, "link_down": 0, "link_local": 0,
        "no_egress": 0, "stalled": 0, "too_long": 0, "too_short": 0
    });
    let port = json!({
        "port": 0, "role": "host", "mode": "STRICT_ETH", "holds": "nic", "link": "down",
        "mac": "02:ab:00:00:00:01", "vm_connected": false,
        "counters": {"rx_frames": 0, "rx_bytes": 0, "tx_frames": 0, "tx_bytes": 0, "drops": drops}
    });
    assert_eq!(script.ask(r#"{"command":"ports"}"#)["ok"][0], port);
    assert_eq!(
        script.ask(r#"{"command":"detach","port":0}"#),
        json!({"ok": null})
    );

    let status = &script.ask(r#"{"command":"status"}"#)["ok"];
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(status["problems"], json!([]));
    assert!(status["pid"].is_u64() && status["uptime_seconds"].is_u64());

    let ports = daemon.client.ports().unwrap();
    assert!(ports.iter().all(|port| port.holds == Holds::Socket));
    let roles: Vec<Role> = ports.iter().map(|port| port.role).collect();
    assert_eq!(roles[7..], [Role::Host, Role::Uplink, Role::Console]);
}

#[test]
fn bad_requests_name_their_cause_and_change_nothing() {
    let daemon = Daemon::start();
    daemon.client.attach(0, "02:00:00:00:00:01").unwrap();
    let _cable = daemon.plug(2);
    let before = daemon.client.ports().unwrap();
    let attach = |port, mac| json!({"command": "attach", "port": port, "mac": mac}).to_string();
    let mut script = Script::new(&daemon);
    for (request, cause) in [
        ("ports".into(), "malformed"),
        ("[".repeat(10_000), "malformed"),
        (r#"{"command":"reboot"}"#.into(), "unknown variant `reboot`"),
        (
            r#"{"command":"ports","port":1}"#.into(),
            "unknown field `port`",
        ),
        (r#"{"command":"detach"}"#.into(), "missing field `port`"),
        (
            r#"{"command":"detach","port":1}"#.into(),
            "holds no adapter",
        ),
        (attach(10, "02:00:00:00:00:02"), "the ports are 0 to 9"),
        (attach(0, "02:00:00:00:00:02"), "already holds"),
        (attach(2, "02:00:00:00:00:02"), "a peer is connected"),
        (
            attach(1, "02:00:00:00:00:01"),
            "port 0 already has the address",
        ),
        (attach(1, "03:00:00:00:00:02"), "not a unicast"),
        (attach(1, "two"), "six pairs"),
        ("x".repeat(MAX_REQUEST_BYTES), "longer than"),
        ("x".repeat(10 * MAX_REQUEST_BYTES), "longer than"),
    ] {
        assert_error(&script.ask(&request), cause);
    }
    let longest = " ".repeat(MAX_REQUEST_BYTES - FDB.len() - 1) + FDB;
    assert_eq!(script.ask(&longest), json!({"ok": []}));
    assert_eq!(daemon.client.ports().unwrap(), before);
}

#[test]
fn requests_may_come_together_and_in_loose_form() {
    let daemon = Daemon::start();
    let mut script = Script::new(&daemon);
    script.write(&format!("\r\n{FDB}\r\n\n \n{FDB}\n{FDB}"));
    script.socket.shutdown(Shutdown::Write).unwrap();
    let answers: Vec<String> = script.answers.map(Result::unwrap).collect();
    assert_eq!(answers, [r#"{"ok":[]}"#; 3]);
}

#[test]
fn stalled_clients_are_dismissed_and_disturb_no_traffic() {
    let daemon = Daemon::start();
    let (a, b) = (daemon.plug(0), daemon.plug(1));
    let [mut idle, mut silent, mut deaf] = [(); 3].map(|()| Script::new(&daemon));
    silent.write(r#"{"command":"#);
    deaf.write(&"{\"command\":\"ports\"}\n".repeat(1000));
    daemon.wait_for_state('S');
    a.send(&frame(0, 1, b"through"));
    assert_eq!(b.receive().unwrap(), frame(0, 1, b"through"));

    assert_error(&silent.answer(), "not finished within 5s");
    assert!(silent.answers.next().is_none());
    wait_until(|| deaf.socket.write(b"\n").is_err());
    let learned = &idle.ask(FDB)["ok"][0];
    assert_eq!(
        (&learned["mac"], &learned["vlan"]),
        (&json!("02:00:00:00:00:00"), &json!(0))
    );
    assert!(learned["port"] == 0 && learned["age_seconds"].is_u64());
}

#[test]
fn one_client_too_many_is_told_so() {
    let daemon = Daemon::start();
    let mut clients = Vec::new();
    // The client that saw the daemon start may keep its place for a moment.
    wait_until(|| {
        let mut client = Script::new(&daemon);
        let _ = writeln!(client.socket, "{FDB}");
        if client.answer()["ok"].is_array() {
            clients.push(client);
        }
        clients.len() == MAX_CLIENTS
    });
    let error = daemon.client.status().unwrap_err();
    assert_eq!(error.to_string(), "the switch already has 64 clients");
    clients.pop();
    wait_until(|| daemon.client.status().is_ok());
}
