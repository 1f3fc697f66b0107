// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management socket, as a script sees it.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use cnuas_management_protocol::{PortAttachment, PortRole, MAX_CLIENTS, MAX_REQUEST_BYTES};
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

#[track_caller]
fn assert_has(answer: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(answer.get(name), Some(value), "{name} of {answer}");
    }
}

#[test]
fn the_spellings_are_those_of_the_manual() {
    let daemon =
        Daemon::start_with(|dir| Daemon::spawn(dir, &["--name", "leaf", "--guid", "ABCD"]));
    let mut script = Script::new(&daemon);
    let attached = script.ask(r#"{"command":"attach","port":0,"mac":"02:AB:00:00:00:01"}"#);
    assert_eq!(
        attached,
        json!({"ok": {"socket": daemon.folder.path().join("nic_0.sock")}})
    );
    let configure = r#"{"command":"configure","port":0,"settings":{"shaping":{"rate":"1gbit"}}}"#;
    assert_eq!(script.ask(configure), json!({"ok": null}));
    let port = &script.ask(r#"{"command":"ports"}"#)["ok"][0];
    assert_has(
        port,
        json!({
            "port": 0, "role": "host", "mode": "AUTO", "layer": "ethernet", "holds": "nic",
            "target": null, "peer": null, "link": "down", "blocked": false, "infiniband": null,
            "mac": "02:ab:00:00:00:01", "vm_connected": false
        }),
    );
    assert_eq!(port["settings"]["shaping"]["rate"], "1Gbit");
    let traffic = "rx_frames rx_bytes tx_frames tx_bytes";
    let queue = "queued_bytes peak_queued_bytes rx_pauses tx_pauses marks";
    let drops = "bad_link_header bad_source link_down link_local no_egress stalled too_long";
    for (counters, names) in [
        (&port["counters"], traffic),
        (&port["counters"]["drops"], drops),
        (
            &port["counters"]["faults"],
            "corrupted duplicated reordered",
        ),
        (&port["priorities"][7], traffic),
        (&port["priorities"][7], queue),
    ] {
        assert_has(counters, names.split(' ').map(|name| (name, 0)).collect());
    }
    let inventory = &script.ask(r#"{"command":"inventory"}"#)["ok"];
    assert_has(
        inventory,
        json!({"name": "leaf", "guid": "0x000000000000abcd", "ports": 10, "link_version": 1}),
    );
    assert_has(
        &inventory["adapters"][0],
        json!({"port": 0, "guid": "0x00ab00fffe000001", "state": "down", "queue_pairs": 0}),
    );
    assert_eq!(
        script.ask(r#"{"command":"queue_pairs","port":0}"#),
        json!({"ok": {"queue_pairs": [], "next": null}})
    );
    assert_eq!(
        script.ask(r#"{"command":"detach","port":0}"#),
        json!({"ok": null})
    );

    let status = &script.ask(r#"{"command":"status"}"#)["ok"];
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(status["problems"], json!([]));
    assert!(status["pid"].is_u64() && status["uptime_seconds"].is_u64());

    let ports = daemon.client.ports().unwrap();
    assert!(ports
        .iter()
        .all(|port| port.holds == PortAttachment::Socket));
    let roles: Vec<PortRole> = ports.iter().map(|port| port.role).collect();
    assert_eq!(
        roles[7..],
        [PortRole::Host, PortRole::Uplink, PortRole::Console]
    );
}

#[test]
fn bad_requests_name_their_cause_and_change_nothing() {
    let daemon = Daemon::start();
    daemon.client.attach(0, "02:00:00:00:00:01").unwrap();
    let _cable = daemon.plug(2);
    let before = daemon.client.ports().unwrap();
    let attach = |port, mac| json!({"command": "attach", "port": port, "mac": mac}).to_string();
    let on_port = |command, port, field: &str, value| {
        json!({"command": command, "port": port, field: value}).to_string()
    };
    let configure = |port, settings| on_port("configure", port, "settings", settings);
    let connect = |socket: &str| on_port("connect", 1, "socket", json!(socket));
    let tap = |device| on_port("tap", 1, "device", json!(device));
    let mut script = Script::new(&daemon);
    for (request, cause) in [
        (configure(10, json!({})), "the ports are 0 to 9"),
        (configure(0, json!({"fault": {"loss": 1}})), "a percentage"),
        (
            configure(0, json!({"mode": "STRICT_IB", "ets": {"weights": [1]}})),
            "not to 100",
        ),
        (connect("port_0.sock"), "not an absolute path"),
        (connect(&"/x".repeat(100)), "too long"),
        (
            connect(daemon.dir.port_socket(1).to_str().unwrap()),
            "to itself",
        ),
        (tap("tap%d"), "not a device's name"),
        (tap("sixteen_letters_"), "not a device's name"),
        (on_port("capture", 10, "count", json!(1)), "no port 10"),
        (on_port("capture", 0, "count", json!(0)), "nonzero"),
        (on_port("queue_pairs", 1, "from", json!(0)), "no adapter"),
        (r#"{"command":"bare","port":0}"#.into(), "already holds"),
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
fn every_mutated_request_gets_one_answer() {
    let daemon = Daemon::start();
    let mut script = Script::new(&daemon);
    let mut random = fastrand::Rng::with_seed(1);
    let originals = [
        r#"{"command":"attach","port":3,"mac":"02:00:00:00:00:01"}"#,
        r#"{"command":"queue_pairs","port":3,"from":4294967295}"#,
        r#"{"command":"configure","port":3,"settings":{"shaping":{"rate":"10Gbit","delay":"100ms"}}}"#,
        r#"{"command":"configure","port":3,"settings":{"pfc":[3,4],"ets":{"weights":[70,30]}}}"#,
        r#"{"command":"configure_manager","settings":{"priority":10,"partitions":[{"pkey":11}]}}"#,
    ];
    for _ in 0..1000 {
        let mut request = random.choice(originals).unwrap().as_bytes().to_vec();
        let (place, any, digit) = (
            random.usize(..request.len()),
            random.u8(11..),
            random.u8(48..58),
        );
        request[place] = random.choice([any, digit]).unwrap();
        request.push(b'\n');
        script.socket.write_all(&request).unwrap();
        let answer = script.answer();
        assert!(answer.get("ok").is_some() || answer["error"].is_string());
    }
    assert_eq!(script.ask(FDB), json!({"ok": []}));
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
    // The client that waited for the daemon to start may still count as connected for a moment.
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

#[test]
fn changes_by_clients_at_once_all_take_effect() {
    let daemon = Daemon::start();
    for round in 1..=15 {
        let shaping = |values| json!({"command": "change", "port": 1, "set": {"shaping": values}});
        let partition = |values| json!({"command": "change_manager", "partition": values});
        let requests = [
            shaping(json!({"rate": format!("{round}Gbit")})),
            shaping(json!({"delay": format!("{round}ms")})),
            json!({"command": "change_manager", "priority": round}),
            partition(json!({"pkey": round, "full": ["0x1"]})),
            partition(json!({"pkey": round, "limited": ["0x2"]})),
        ];
        let scripts = requests.map(|request| {
            let mut script = Script::new(&daemon);
            script.write(&format!("{request}\n"));
            script
        });
        for mut script in scripts {
            assert!(script.answer()["ok"]["notes"].is_array());
        }
        assert_eq!(
            json!(daemon.port(1).settings.shaping),
            json!({"rate": format!("{round}Gbit"), "delay": format!("{round}ms"), "buffer": null})
        );
        let manager = daemon.client.manager().unwrap().settings;
        let members = manager.partitions.iter();
        let members = Vec::from_iter(members.map(|it| (it.full.len(), it.limited.len())));
        assert_eq!(
            (manager.priority, members),
            (round, vec![(1, 1); round.into()])
        );
    }
}

#[test]
fn a_change_of_all_ports_is_refused_whole_or_says_which_it_left_out() {
    let daemon = Daemon::start();
    let mut script = Script::new(&daemon);
    let mut change = |port: Option<u8>, set: Value| {
        script.ask(&json!({"command": "change", "port": port, "set": set}).to_string())
    };
    daemon.configure(9, json!({"ets": {"strict": [0]}}));
    let before = daemon.client.ports().unwrap();
    assert_error(
        &change(None, json!({"ets": {"weights": [100]}})),
        "0 is strict",
    );
    assert_error(&change(Some(10), json!({"pfc": {}})), "no port 10");
    assert_eq!(daemon.client.ports().unwrap(), before);

    let idle = "port 9 carries InfiniBand, where these have no effect: ets";
    assert_eq!(
        change(Some(9), json!({"mode": {"mode": "ib"}})),
        json!({"ok": {"notes": [idle]}})
    );
    let pfc = json!({"pfc": {"priorities": [3]}});
    let cause = "pfc applies only to Ethernet, and port 9 carries InfiniBand";
    assert_error(&change(Some(9), pfc.clone()), cause);
    let note = format!("{cause}; only the other ports have changed");
    assert_eq!(change(None, pfc), json!({"ok": {"notes": [note]}}));
    let priorities = [8, 9].map(|port| json!(daemon.port(port).settings.pfc));
    assert_eq!(priorities, [json!([3]), json!([])]);
}
