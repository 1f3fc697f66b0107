// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What each command line prints for a machine with two GPUs.

use std::time::Duration;

use serde_json::{json, Value};

use super::*;
use crate::gpu::{Link, Process};

fn machine() -> [Gpu; 2] {
    let process = |pid, name: &[u8], memory_used_bytes| Process {
        pid,
        name: name::printable(name),
        memory_used_bytes,
    };
    let idle = |index| Gpu {
        index,
        name: "CnuasGPU".into(),
        uuid: format!("GPU-ab{index}"),
        pci_bus_id: format!("0000:0{}:00.0", index + 2),
        gpu_id: 8 + index.cast_unsigned(),
        sm_count: 2,
        memory_bytes: 256 << 20,
        memory_used_bytes: 0,
        utilization_percent: 0,
        launches: 0,
        bytes_to_device: 0,
        bytes_to_host: 0,
        link: Link::default(),
        processes: Vec::new(),
    };
    let busy = Gpu {
        memory_used_bytes: (48 << 20) + 4096,
        utilization_percent: 37,
        launches: 5,
        bytes_to_device: 600,
        bytes_to_host: 70,
        link: Link {
            link_up: true,
            link_peers: vec![0, 16],
            link_bytes_sent: 8192,
            link_bytes_received: 4,
            link_retransmissions: 2,
            link_crc_errors: 1,
        },
        processes: vec![
            process(Some(412), b"train", 48 << 20),
            process(Some(77), b"=a,\x1b[2J\tb", 4096),
            process(None, b"", 0),
        ],
        ..idle(0)
    };
    [busy, idle(1)]
}

fn parse(words: &str) -> Result<Options> {
    let words = ["cnuassmi"].into_iter().chain(words.split_whitespace());
    Ok(Options::try_parse_from(words)?)
}

fn sample(words: &str, is_first: bool) -> Result<String> {
    let mut out = Vec::new();
    print(&parse(words)?, &machine(), is_first, &mut out)?;
    Ok(String::from_utf8(out)?)
}

fn lines(words: &str) -> Vec<String> {
    let text = sample(words, true).unwrap();
    text.lines().map(Into::into).collect()
}

#[test]
fn the_overview_has_gpus_and_processes() {
    let expected = [
        "GPU  Name      Bus-Id        SMs  Memory-Usage    GPU-Util  Link",
        "0    CnuasGPU  0000:02:00.0  2    49MiB / 256MiB  37%       up",
        "1    CnuasGPU  0000:03:00.0  2    0MiB / 256MiB   0%        down",
        "",
        "GPU  PID    Process name     GPU Memory",
        "0    412    train            48MiB",
        r"0    77     =a,\x1b[2J\x09b  1MiB",
        "0    [N/A]  [N/A]            0MiB",
    ];
    assert_eq!(lines(""), expected);
    assert_eq!(lines("-i 1")[3], "No running processes found");
}

#[test]
fn gpus_are_chosen_by_index_uuid_or_address() {
    let [first, second] = [0, 1].map(|it| format!("GPU {it}: CnuasGPU (UUID: GPU-ab{it})"));
    assert_eq!(lines("-L"), [&*first, &*second]);
    assert_eq!(lines("-L -i 1,0"), [&*second, &*first]);
    for id in ["1", "GPU-AB1", "0000:03:00.0"] {
        assert_eq!(lines(&format!("-L --id={id}")), [&*second]);
    }
}

#[test]
fn a_query_of_gpus_has_a_header_and_units() {
    let query = "--query-gpu=index,gpu_name,memory.total,memory.used,memory.free,utilization.gpu";
    let expected = [
        "index, name, memory.total [MiB], memory.used [MiB], memory.free [MiB], utilization.gpu [%]",
        "0, CnuasGPU, 256 MiB, 49 MiB, 207 MiB, 37 %",
        "1, CnuasGPU, 256 MiB, 0 MiB, 256 MiB, 0 %",
    ];
    assert_eq!(lines(&format!("{query} --format=csv")), expected);
    let bare = lines(&format!("{query} --format=csv,noheader,nounits -i 0"));
    assert_eq!(bare, ["0, CnuasGPU, 256, 49, 207, 37"]);
}

#[test]
fn a_query_reaches_the_identities_and_counts() {
    let query =
        "--query-gpu=uuid,pci.bus_id,gpu_id,sm_count,launches,bytes_to_device,bytes_to_host";
    assert_eq!(lines(query)[1], "GPU-ab0, 0000:02:00.0, 8, 2, 5, 600, 70");
}

#[test]
fn a_link_has_its_state_counts_and_peers() {
    let expected = [
        "GPU  ID  Link  Sent  Received  Retransmissions  CRC errors  Peers",
        "0    8   up    8192  4         2                1           0 16",
    ];
    assert_eq!(lines("--link -i 0"), expected);
    let query = "--query-gpu=link.state,link.peers,link.bytes_sent,link.bytes_received";
    assert_eq!(lines(query)[1..], ["up, 0 16, 8192, 4", "down, , 0, 0"]);
}

#[test]
fn a_name_stays_within_its_field() {
    let expected = [
        "pid, process_name, used_gpu_memory [MiB], gpu_uuid",
        "412, train, 48 MiB, GPU-ab0",
        r"77, \x3da\x2c\x1b[2J\x09b, 1 MiB, GPU-ab0",
        "[N/A], [N/A], 0 MiB, GPU-ab0",
    ];
    let query = "--query-compute-apps=pid,name,used_memory,gpu_uuid --format=csv";
    assert_eq!(lines(query), expected);
}

#[test]
fn json_has_exact_sizes() {
    let gpus: Value = serde_json::from_str(&sample("--json", true).unwrap()).unwrap();
    assert_eq!(gpus[0]["memory_used_bytes"], (48 << 20) + 4096);
    let process = json!({ "pid": 412, "name": "train", "memory_used_bytes": 48 << 20 });
    assert_eq!(gpus[0]["processes"][0], process);
    assert_eq!(gpus[0]["processes"][2]["pid"], Value::Null);
    assert_eq!(gpus[1]["processes"], json!([]));
}

#[test]
fn a_loop_prints_its_header_once() {
    let interval = |words| parse(words).unwrap().interval;
    assert_eq!(interval(""), None);
    assert_eq!(interval("-l"), Some(Duration::from_secs(5)));
    assert_eq!(interval("--loop=0.25"), Some(Duration::from_millis(250)));
    assert_eq!(sample("--query-gpu=index -l 1", false).unwrap(), "0\n1\n");
}

#[test]
fn a_bad_command_line_is_told_its_fault() {
    for (words, complaint) in [
        ("-i 2", "there is no GPU \"2\""),
        ("--query-gpu=temperature.gpu", "memory.used"),
        ("--query-gpu=index --format=xml", "noheader"),
        ("--format=csv", "--query-gpu"),
        ("-L --json", "cannot be used with"),
        ("-l 0", "from 0.01"),
        ("-l nan", "from 0.01"),
        ("-l 1e300", "from 0.01"),
    ] {
        let error = sample(words, true).unwrap_err().to_string();
        assert!(error.contains(complaint), "{words}: {error}");
    }
}
