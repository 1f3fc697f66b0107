// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of parsing and printing settings, as typed text and as JSON.

#![cfg(test)]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use cnuas_switch_settings::{Chance, Delay, ManagerSettings, Mode, PartitionKey, PortSettings};
use cnuas_switch_settings::{
    Direction, DropNth, OrNone, PrioritySet, Rate, Size, VlanSet, Weights,
};
use serde_json::{from_value, json, to_value, Value};

/// Asserts that `clean` and every text in `good` parse to a value that prints as `clean`, and that
/// every text in `bad` gives an error that quotes it.
fn assert_reads<T>(clean: &str, good: &[&str], bad: &[&str])
where
    T: FromStr<Err: Display + Debug> + Display + Debug,
{
    for text in good.iter().chain([&clean]) {
        assert_eq!(text.parse::<T>().unwrap().to_string(), clean, "{text}");
    }
    for text in bad {
        let error = text.parse::<T>().unwrap_err().to_string();
        assert!(error.starts_with(&format!("{text:?} is not")), "{error}");
    }
}

#[test]
fn values_read_as_people_type_them() {
    let rates = [
        "2.5G",
        " 2.5 Gbit/s",
        "2.5Gbps",
        "2.5gbps",
        "2500m",
        "2.5GBIT",
        "2.5Gb",
    ];
    assert_reads::<Rate>(
        "2500Mbit",
        &rates,
        &["", "10", "2T", "-1G", "2,5G", "1GBb", "é"],
    );
    let printed = [
        "10000Mb/s",
        "10 Gb/sec",
        "10.0 Gbits/sec",
        "10.00 Gbit/s",
        "10GbE",
    ];
    assert_reads::<Rate>(
        "10Gbit",
        &printed,
        &["10GB", "1GBps", "1GBPS", "1 GBytes/sec"],
    );
    let delays = [
        "1.5MS",
        "1ms 500us",
        "1.5 ms",
        "1500µs",
        "1500μs",
        "1.5msec",
    ];
    assert_reads::<Delay>("1500us", &delays, &["5", "2s", "1M"]);
    assert_reads::<OrNone<Delay>>("none", &["-", "OFF", "null"], &[""]);
    assert_reads::<Delay>("0ns", &["0s", "0"], &["18446744073709551615s1000ms"]);
    assert_reads::<Size>("0B", &["0"], &[]);
    assert_reads::<Size>(
        "256KiB",
        &["256k", "262144", "0.25 MB"],
        &["1G", "x", "256kbit"],
    );
    assert_reads::<Chance>(
        "0.07%",
        &["0.070 %"],
        &["1", "101%", "-1%", "nan%", "1e-9%"],
    );
    assert_reads::<Chance>(
        "0%",
        &["0", "0.0", "none", "off"],
        &["", "0.01", "-1", "nan"],
    );
    let flags = "0,0,0,1,1,0,0,0";
    assert_reads::<PrioritySet>(
        "3,4",
        &["4, 3,3", "3 4", "3-4", "[3,4]"],
        &["8", "", "4-3", flags],
    );
    assert_reads::<PrioritySet>("none", &["-", "[]"], &[","]);
    assert_reads::<VlanSet>(
        "1,2,3,10-13",
        &["1-3 13,10-12,11"],
        &["0", "4095", "1-4095", "1-"],
    );
    assert_reads::<VlanSet>("all", &["ALL", "1-4094"], &["any"]);
    assert_reads::<Weights>(
        "70,0,30",
        &["70% 0% 30%", "70, 0, 30,"],
        &["70,,30", "0.5", ""],
    );
    assert_reads::<DropNth>("RC_SEND_ONLY #1", &["rc_send_only", "4#1"], &["x", "4 #0"]);
    assert_reads::<Direction>("in", &["RX", "ingress"], &["up"]);
    assert_reads::<Mode>(
        "STRICT_IB",
        &["strict-ib\r", "ib", "InfiniBand"],
        &["strict"],
    );
    assert_reads::<PartitionKey>("0x0010", &["16", "0X8010"], &["0x8000", "65536"]);
}

#[test]
fn a_rate_in_bytes_is_refused_with_both_readings() {
    assert_eq!(
        "100MBps".parse::<Rate>().unwrap_err().to_string(),
        "\"100MBps\" is not a rate in bits: B stands for bytes. Write 800Mbit if you mean bytes, \
         or 100Mbit if you mean bits"
    );
}

/// If `text` parses as a `T`, asserts that printing the value and parsing it again gives the same
/// value. Returns 1 if `text` parsed, and otherwise 0.
fn reads_what_it_prints<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(text: &str) -> usize {
    let Ok(value) = text.parse::<T>() else {
        return 0;
    };
    assert_eq!(value.to_string().parse::<T>().unwrap(), value, "{text:?}");
    1
}

#[test]
fn random_text_is_refused_or_reads_back_the_same() {
    let pieces = "0 1 7 25 4094 . , - [ ] % # e G M k i b B bit ps /s ms µs all none é \t";
    let pieces = Vec::from_iter(pieces.split(' '));
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), [0; 8]);
    for _ in 0..30_000 {
        let count = random.usize(..5);
        let text: String = (0..count)
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        let readers = [
            reads_what_it_prints::<OrNone<Rate>>,
            reads_what_it_prints::<Delay>,
            reads_what_it_prints::<Size>,
            reads_what_it_prints::<Chance>,
            reads_what_it_prints::<PrioritySet>,
            reads_what_it_prints::<VlanSet>,
            reads_what_it_prints::<Weights>,
            reads_what_it_prints::<DropNth>,
        ];
        for (total, reader) in accepted.iter_mut().zip(readers) {
            *total += reader(&text);
        }
    }
    assert!(accepted.iter().all(|&total| total > 0), "{accepted:?}");
}

#[test]
fn settings_survive_a_round_trip() {
    let port = json!({
        "mode": "AUTO",
        "shaping": {"rate": "1Gbit", "delay": "2ms", "buffer": null},
        "vlans": {"untagged": 5, "tagged": [6, 7]},
        "pfc": [3],
        "ets": {"weights": [70, 0, 0, 30], "strict": [7]},
        "ecn": {"priorities": [3], "min": "4KiB", "max": "1MiB", "probability": "5%"},
        "dcqcn": {
            "mode": "standard", "cnp_interval": "4us", "gain": "1/16", "alpha_timer": "1ms",
            "rate_timer": "60us", "byte_counter": "1MiB", "fast_recovery": 1,
            "additive_increase": "5Mbit", "hyper_increase": "50Mbit", "min_rate": "1Mbit",
        },
        "watchdog": {"timeout": "100ms"},
        "fault": {
            "down": false, "loss": "1%", "duplicate": "0%", "reorder": "0%", "corrupt": "0%",
            "drop": {"opcode": "RC_ACKNOWLEDGE", "nth": 2}, "direction": "in", "seed": 7,
        },
    });
    let settings: PortSettings = from_value(port.clone()).unwrap();
    assert_eq!(settings.check(), Ok(()));
    assert_eq!(to_value(settings).unwrap(), port);

    let members = json!({"pkey": "0x0001", "full": ["0x00434efffe000001"], "limited": []});
    let manager = json!({"enabled": true, "priority": 15, "partitions": [members]});
    let settings: ManagerSettings = from_value(manager.clone()).unwrap();
    assert_eq!(settings.check(), Ok(()));
    assert_eq!(to_value(settings).unwrap(), manager);
}

#[test]
fn values_that_do_not_fit_together_are_refused() {
    let port = |value: Value| from_value::<PortSettings>(value).unwrap().check();
    let manager = |value: Value| from_value::<ManagerSettings>(value).unwrap().check();
    let both = json!({"pkey": 1, "full": ["0x1"], "limited": ["0:1"]});
    for (outcome, cause) in [
        (port(json!({"shaping": {"buffer": 9000}})), "longest frame"),
        (port(json!({"ets": {"weights": [70, 20]}})), "add up to 90"),
        (
            port(json!({"ets": {"weights": [100], "strict": [0]}})),
            "0 is strict",
        ),
        (port(json!({"ecn": {"min": "1M"}})), "above its max"),
        (manager(json!({"priority": 16})), "0 to 15"),
        (
            manager(json!({"partitions": [{"pkey": 1}, {"pkey": "0x8001"}]})),
            "twice",
        ),
        (manager(json!({"partitions": [both]})), "both a full and"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
