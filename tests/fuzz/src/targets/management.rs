// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management socket: a client sends any lines to the real daemon.
//!
//! Each line that is not blank must get one answer, a refusal must change nothing, and another
//! client must still be served. A request that parses must read the same once it is written again.

use std::io::Write;
use std::time::Duration;

use cnuas_management_protocol::{Reply, Request, RunDir};
use serde_json::json;

use crate::daemon::{connect, line, reply, Daemon};
use crate::RequestCounts;

const MAX_LINES: usize = 16;
/// The time after each request, in which cables are dialled and timers run.
const PAUSE: Duration = Duration::from_millis(250);

pub fn run(input: &[u8]) -> RequestCounts {
    let (mut daemon, mut counts) = (Daemon::start(), RequestCounts::default());
    let socket = daemon.dir.management_socket();
    let mut clients = vec![connect(&socket)];
    let state =
        |daemon: &mut Daemon| [Request::Ports {}, Request::Manager {}].map(|it| daemon.ask(&it));
    for text in input.split(|&byte| byte == b'\n').take(MAX_LINES) {
        let mut text = [text, b"\n"].concat();
        let request = serde_json::from_slice::<Request>(&text).ok();
        if let Some(request) = &request {
            let again = serde_json::from_slice::<Request>(&line(request));
            assert_eq!(again.ok().as_ref(), Some(request));
            text = confine(request, &daemon.dir).map_or(text, |it| line(&it));
        }
        let before = request.as_ref().map(|_| state(&mut daemon));

        let mut client = clients.last().unwrap();
        for half in text.chunks(text.len().div_ceil(2)) {
            client.write_all(half).unwrap();
            daemon.settle(Duration::ZERO);
        }
        let (heard, is_open) = daemon.hear(client);
        if text.trim_ascii().is_empty() {
            assert!(heard.is_empty() && is_open, "a blank line has an effect");
            continue;
        }
        let end = heard.iter().position(|&byte| byte == b'\n').unwrap() + 1;
        let is_done = matches!(reply(&heard[..end]), Reply::Ok(_));
        counts.count(is_done);
        if is_done && matches!(request, Some(Request::Capture { .. })) {
            // That connection now carries frames.
            clients.push(connect(&socket));
        } else {
            assert!(end == heard.len() && is_open, "there is not one answer");
        }
        if is_done {
            daemon.settle(PAUSE);
        } else if let Some(before) = before {
            assert!(state(&mut daemon) == before, "a refusal has an effect");
        }
    }
    daemon.ask(&Request::Status {});
    counts
}

/// Replaces a request that would reach out of the run folder, so that no input touches a socket or
/// a device of the host. A cable can lead only to the port whose number is given as its path.
fn confine(request: &Request, dir: &RunDir) -> Option<Request> {
    match *request {
        Request::Connect { port, ref socket } => {
            let number = socket.to_str().and_then(|it| it.parse().ok());
            let socket = number.map_or("not absolute".into(), |it| dir.port_socket(it));
            Some(Request::Connect { port, socket })
        }
        Request::Tap { port, .. } => {
            let device = "not a name".into();
            Some(Request::Tap { port, device })
        }
        _ => None,
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let plain = |command: &str| json!({ "command": command });
    let on = |command: &str, port: u8| json!({ "command": command, "port": port });
    let configure =
        |port: u8, settings| json!({ "command": "configure", "port": port, "settings": settings });
    let cable = json!({ "command": "connect", "port": 0, "socket": "1" });
    let partition = json!({ "pkey": "0x5", "full": ["0x00434efffe000001"], "limited": ["0x2"] });
    let fault = json!({
        "down": false, "loss": "1%", "duplicate": "2%", "reorder": "3%", "corrupt": "0.5%",
        "drop": { "opcode": "RC_RDMA_WRITE_MIDDLE", "nth": 3 }, "direction": "in", "seed": 7,
    });
    let scripts = [
        vec![
            json!({ "command": "attach", "port": 0, "mac": "02:00:00:00:00:01" }),
            json!({ "command": "attach_gpu", "gpu_id": 1, "memory_mib": 64 }),
            plain("gpus"),
            json!({ "command": "link", "request": plain("ports") }),
            json!({ "command": "link", "request": { "command": "configure", "port": 7, "settings": { "fault": { "loss": "1%" } } } }),
            json!({ "command": "link", "request": { "command": "change", "port": null, "set": { "shaping": { "rate": "1Gbit" } } } }),
            json!({ "command": "detach_gpu", "gpu_id": 1 }),
            json!({ "command": "queue_pairs", "port": 0, "from": 2 }),
            plain("inventory"),
            json!({ "command": "check", "port": 0, "seed": 5 }),
            json!({ "command": "inject", "port": 0, "injection": { "fault": "link-down", "after": "1M", "duration": "1s" } }),
            json!({ "command": "trace", "port": 0, "id": 1, "last": false }),
            on("injections", 0),
            on("clear_injections", 0),
            on("journal", 0),
            plain("drops"),
            on("detach", 0),
        ],
        vec![on("bare", 1), plain("ports"), plain("fdb")],
        vec![
            json!({ "command": "capture", "port": 0, "count": 5 }),
            cable.clone(),
            plain("status"),
        ],
        vec![
            configure(0, json!({ "mode": "STRICT_IB" })),
            cable.clone(),
            plain("sweep"),
            plain("lft"),
        ],
        vec![json!({
            "command": "configure_manager",
            "settings": { "enabled": true, "priority": 3, "partitions": [partition] },
        })],
        vec![
            json!({ "command": "change", "set": { "vlans": { "untagged": "none", "tagged": "5-9,12" } } }),
            json!({ "command": "change", "port": 1, "set": { "shaping": { "rate": "10000Mb/s" } } }),
            json!({ "command": "change", "clear": true, "set": { "fault": { "drop": "CNP #2" } } }),
            json!({ "command": "change_manager", "priority": 2, "partition": partition, "sweep": true }),
        ],
        vec![cable.clone(), configure(1, json!({ "fault": fault }))],
        vec![
            cable,
            configure(
                0,
                json!({ "shaping": { "rate": "1.5Gbit", "delay": "2ms", "buffer": "256KiB" } }),
            ),
        ],
        vec![configure(
            2,
            json!({
                "vlans": { "untagged": 5, "tagged": [6, 7] },
                "pfc": [3, 4],
                "ets": { "weights": [70, 0, 0, 30], "strict": [7] },
                "ecn": { "priorities": [0], "min": "8KiB", "max": "64KiB", "probability": "10%" },
                "dcqcn": { "mode": "standard", "gain": "1/16", "rate_timer": "60us" },
                "watchdog": { "timeout": "100ms" },
            }),
        )],
    ];
    let text = |script: Vec<_>| {
        script
            .iter()
            .flat_map(|it| format!("{it}\n").into_bytes())
            .collect()
    };
    scripts.map(text).into()
}
