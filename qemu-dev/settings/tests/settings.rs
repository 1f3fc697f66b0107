// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Settings as people type them, and as JSON.

#![cfg(test)]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use cnuas_settings::{Chance, Delay, ManagerSettings, Mode, PartitionKey, PortSettings};
use cnuas_settings::{PrioritySet, Rate, Size};
use serde_json::{from_value, json, to_value, Value};

/// Each of `good` reads as `clean`, which reads as itself, and each of `bad` is quoted in an error.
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
    let rates = ["2.5G", " 2.5 Gbit/s", "2.5GBPS", "2500m"];
    assert_reads::<Rate>("2500Mbit", &rates, &["", "10", "10GB", "2T", "-1G"]);
    assert_reads::<Delay>("1500us", &["1.5MS", "1ms 500us"], &["5", "2s", "1M"]);
    assert_reads::<Delay>("0ns", &["0s"], &["18446744073709551615s1000ms"]);
    assert_reads::<Size>("0B", &["0"], &[]);
    assert_reads::<Size>("256KiB", &["256k", "262144", "0.25 MB"], &["1G", "x"]);
    assert_reads::<Chance>(
        "0.07%",
        &["0.070 %"],
        &["1", "101%", "-1%", "nan%", "1e-9%"],
    );
    assert_reads::<Chance>("0%", &["0"], &[]);
    assert_reads::<PrioritySet>("3,4", &["4, 3,3"], &["8", ""]);
    assert_reads::<Mode>("STRICT_IB", &["strict-ib\r"], &["ib"]);
    assert_reads::<PartitionKey>("0x0010", &["16", "0X8010"], &["0x8000", "65536"]);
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
