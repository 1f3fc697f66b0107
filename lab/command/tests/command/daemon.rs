// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A stand-in for the switch's management socket, which keeps settings and moves no frame.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;

use cnuas_management_protocol::{Counters, PriorityCounters, QueuePair, Request};
use cnuas_scenario::PortSample;
use cnuas_switch_settings::{Changed, Invalid, ManagerSettings, Mode, PortChange, PortSettings};
use cnuas_wire::Layer;
use serde_json::{json, Value};

/// Every request so far.
pub type Log = Arc<Mutex<Vec<Value>>>;

/// The daemon refuses to make the GPU that has this number.
const REFUSED_GPU: u32 = 7;

pub fn serve(listener: &UnixListener, log: &Log) {
    let mut ports = vec![json!(PortSettings::default()); 10];
    let mut manager = ManagerSettings::default();
    let mut gpus = BTreeMap::new();
    for mut client in listener.incoming().flatten() {
        let mut line = String::new();
        let _ = BufReader::new(&client).read_line(&mut line);
        let request: Value = serde_json::from_str(&line).unwrap_or_default();
        log.lock().unwrap().push(request.clone());
        let command = request["command"].as_str().unwrap_or_default();
        let answer = match serde_json::from_value(request.clone()) {
            Ok(Request::Configure { port, settings }) => {
                // This switch has ten ports, even if the lab has planned more.
                if let Some(port) = ports.get_mut(usize::from(port)) {
                    replace_groups(port, &settings);
                }
                Ok(Value::Null)
            }
            Ok(Request::Change(change)) => change_ports(&mut ports, &change),
            Ok(Request::ConfigureManager { settings }) => {
                manager = settings;
                Ok(Value::Null)
            }
            Ok(Request::ChangeManager(change)) => change.apply(&manager).map(|new| {
                manager = new;
                json!(Changed::default())
            }),
            Ok(Request::Ports {}) => Ok(ports.iter().enumerate().map(port).collect()),
            Ok(Request::Sample {}) => {
                Ok(json!({ "time_ns": 0, "switches": [Vec::from_iter(ports.iter().map(sample))] }))
            }
            Ok(Request::Manager {}) => Ok(json!({
                "settings": manager, "state": "master", "master_lid": 1, "sweeps": 2,
                "sweeping": false, "switches": 1, "adapters": 2,
            })),
            Ok(Request::AttachGpu {
                gpu_id, memory_mib, ..
            }) => {
                match gpu_id == REFUSED_GPU
                    || gpus.insert(gpu_id, gpu(gpu_id, memory_mib)).is_some()
                {
                    true => Err(Invalid(format!("no room for GPU {gpu_id}"))),
                    false => Ok(json!({ "socket": format!("/gpu_{gpu_id}.sock") })),
                }
            }
            Ok(Request::DetachGpu { gpu_id }) => {
                gpus.remove(&gpu_id);
                Ok(Value::Null)
            }
            Ok(Request::Gpus {}) => Ok(gpus.values().cloned().collect()),
            _ => Ok(fixed_answer(command)),
        };
        let _ = match answer {
            Ok(value) => writeln!(client, "{}", json!({ "ok": value })),
            Err(Invalid(cause)) => writeln!(client, "{}", json!({ "error": cause })),
        };
        if command == "capture" {
            thread::spawn(move || capture(client, request["count"].is_null()));
        }
    }
}

fn replace_groups(port: &mut Value, settings: &PortSettings) {
    for (name, group) in json!(settings).as_object().unwrap() {
        if !group.is_null() {
            port[name] = group.clone();
        }
    }
}

fn change_ports(ports: &mut [Value], change: &PortChange) -> Result<Value, Invalid> {
    let chosen = (0..).zip(&*ports);
    let chosen = chosen.filter(|(number, _)| change.port.is_none_or(|port| port == *number));
    let (groups, changed) = change.plan(chosen.map(|(number, port)| {
        let settings: PortSettings = serde_json::from_value(port.clone()).unwrap();
        let layer = settings.mode.and_then(Mode::layer);
        (number, layer.unwrap_or(Layer::Ethernet), settings)
    }))?;
    for (number, group) in groups {
        replace_groups(&mut ports[usize::from(number)], &group);
    }
    Ok(json!(changed))
}

/// Only port 1 has seen traffic, on priority 3.
fn port((number, settings): (usize, &Value)) -> Value {
    let mut counters = json!(Counters::default());
    let mut lane = json!(PriorityCounters::default());
    if number == 1 {
        counters["drops"] = json!({ "buffer_full": 5, "runt": 0 });
        (lane["priority"], lane["marks"], lane["tx_pauses"]) = (3.into(), 6.into(), 7.into());
    }
    json!({
        "port": number, "role": "host", "mode": "AUTO", "layer": "ethernet",
        "link": if settings["fault"]["down"] == true { "down" } else { "up" },
        "holds": if number == 1 { "nic" } else { "socket" }, "blocked": number == 8,
        "vm_connected": false, "settings": settings, "counters": counters, "priorities": [lane],
    })
}

fn sample(settings: &Value) -> PortSample {
    PortSample {
        is_up: settings["fault"]["down"] != true,
        ..PortSample::default()
    }
}

/// Only GPU 1 has a process, and only GPU 10 has no connection.
fn gpu(gpu_id: u32, memory_mib: u64) -> Value {
    let process = json!({ "pid": 77, "name": "a\tb\u{1b}[2J\u{202e}", "memory_used_bytes": 4096 });
    json!({
        "gpu_id": gpu_id, "connected": gpu_id != 10, "sm_count": 4, "memory_bytes": memory_mib << 20,
        "memory_used_bytes": 3 << 20, "utilization_percent": 50, "launches": 5, "bytes_to_device": 6,
        "bytes_to_host": 7, "processes": Vec::from_iter((gpu_id == 1).then_some(process)),
        "link_port": gpu_id % 8, "link_up": gpu_id != 10, "link_peers": [], "link_bytes_sent": 8,
        "link_bytes_received": 9, "link_retransmissions": 0, "link_crc_errors": 0,
    })
}

fn fixed_answer(command: &str) -> Value {
    let capture = json!({ "id": 4, "running": false, "frames": 2, "missed": 9 });
    match command {
        "attach" | "bare" => json!({ "socket": "/nic,0.sock" }),
        "capture" => capture,
        "fdb" => json!([{ "mac": "02:43:4e:00:00:02", "vlan": 0, "port": 1, "age_seconds": 7 }]),
        "status" => json!({
            "name": "switch", "version": "0", "pid": 0, "uptime_seconds": 3, "problems": [],
            "captures": [capture],
        }),
        "inventory" => json!({
            "name": "switch", "guid": "0x00434efffe000201", "version": "7.7", "link_version": 1,
            "ports": 10, "adapters": [],
        }),
        "drops" => json!([]),
        "journal" => json!({
            "now_ns": 0, "incidents": [], "forgotten": 0, "addresses": [], "connections": [],
            "state": "active", "driver_started": true,
        }),
        "lft" => json!({
            "linear": [{ "lid": 1, "ib_port": 0 }, { "lid": 2, "ib_port": 2 }],
            "multicast": [{ "lid": 0xc000, "ib_ports": [1, 2] }],
        }),
        "queue_pairs" => {
            let mut failed = json!(QueuePair::default());
            (failed["port"], failed["destroyed"]) = (1.into(), true.into());
            failed["last_error"] = "retry exceeded".into();
            json!({ "queue_pairs": [failed] })
        }
        _ => Value::Null,
    }
}

/// Like the real daemon, this writes the capture's statistics after it is told to stop.
fn capture(mut client: UnixStream, is_endless: bool) {
    let _ = client.write_all(b"frames");
    if is_endless {
        let _ = client.read_to_end(&mut Vec::new());
    }
    let _ = client.write_all(b", statistics");
}
