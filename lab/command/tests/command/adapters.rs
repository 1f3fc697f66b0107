// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Guests with several adapters, and commands that cover several switches.

use std::fs;

use serde_json::json;

use crate::install::{Install, BOOTS};

fn two_rails() -> Install {
    let cnuas = Install::new(&[]);
    cnuas.ok(concat!(
        "lab up UP --file '",
        env!("CARGO_MANIFEST_DIR"),
        "/../../examples/two-rails.toml'"
    ));
    cnuas
}

#[test]
fn each_adapter_has_a_port_and_a_root_port_and_all_share_one_plugin() {
    let qemu = format!("printf '%s\\n' \"$@\" >\"$PREFIX/arguments\"; {BOOTS}");
    let cnuas = Install::new(&[("qemu", &qemu)]);
    cnuas.ok("lab up UP --nodes 1 --adapters 3");
    let attached = cnuas.take_requests("attach");
    let attached = attached
        .iter()
        .map(|it| format!("{} {}", it["port"], it["mac"]));
    assert!(attached.eq((0..3).map(|n| format!("{n} \"02:43:4e:0{n}:00:01\""))));

    let arguments = fs::read_to_string(cnuas.file("arguments")).unwrap();
    for (text, count) in [
        ("-plugin\n", 1),
        (",adapter=", 3),
        ("vfio-user-pci", 3),
        ("id=rp2,chassis=3", 1),
    ] {
        assert_eq!(
            arguments.matches(text).count(),
            count,
            "{text} in {arguments}"
        );
    }
    assert_eq!(
        cnuas.column("vm list", "adapters")[0][2]["address"],
        "198.18.2.1"
    );
    assert_eq!(
        cnuas.rows("vm list")[5],
        "vm-a cnuas1 1 198.18.1.1 02:43:4e:01:00:01 switch"
    );

    cnuas.ok("vm down vm-a");
    assert_eq!(cnuas.take_requests("detach").len(), 3);
}

#[test]
fn listings_cover_every_switch_unless_one_is_named() {
    let cnuas = two_rails();
    let ports = |line: &str| {
        let rows = cnuas.rows(&format!("switch {line}"));
        let rows = rows.iter().skip(1).take_while(|row| !row.is_empty());
        Vec::from_iter(rows.map(|row| row.split(' ').next().unwrap().to_owned()))
    };
    assert_eq!(ports("ports")[9..11], ["rail0:9", "rail1:0"]);
    assert_eq!(ports("pfc all").len(), 20);
    assert_eq!(ports("pfc all --switch rail1").len(), 10);
    assert_eq!(ports("ports vm-b"), ["rail0:1", "rail1:1"]);
    assert_eq!(ports("qps"), ["rail0:1", "rail1:1"]);
    assert_eq!(ports("qps --switch rail1"), ["1"]);
    assert_eq!(cnuas.column("switch qps", "switch"), ["rail0", "rail1"]);
    assert_eq!(cnuas.column("switch link vm-a:1", "switch"), ["rail1"]);
    assert!(cnuas.rows("switch ports rail1:0")[1].ends_with(" vm-a:1"));
}

#[test]
fn a_change_goes_to_every_switch_or_to_none() {
    let cnuas = two_rails();
    let changed_ports = |line: &str| {
        cnuas.run(&format!("switch {line}"));
        Vec::from_iter(
            cnuas
                .take_requests("change")
                .iter()
                .map(|it| it["port"].clone()),
        )
    };
    assert_eq!(
        changed_ports("pfc all --priorities 3"),
        [json!(null), json!(null)]
    );
    assert_eq!(changed_ports("pfc rail1:all --priorities 3"), [json!(null)]);
    assert_eq!(changed_ports("fault vm-b --down"), [1, 1]);
    assert_eq!(changed_ports("fault vm-b:1 --up"), [1]);
    assert!(changed_ports("ecn all --min 1M").is_empty());

    cnuas.ok("switch set-mode all ib");
    for (line, phrase) in [
        ("ecn all --min 1M", "above its max"),
        ("ets all --strict 7", "rail1: ets applies only to Ethernet"),
        ("capture --port all -w -", "one port or one switch"),
        ("link vm-a:2", "vm-a has no adapter 2; the last is 1"),
        ("detach rail1:0", "belongs to vm-a:1"),
    ] {
        cnuas.fails(&format!("switch {line}"), 1, &[phrase]);
    }
}

#[test]
fn a_partition_takes_whole_guests_and_single_adapters() {
    let cnuas = two_rails();
    cnuas.ok("switch partition 1 --full vm-a --limited vm-b:1");
    let request = &cnuas.take_requests("change_manager")[0]["partition"];
    assert_eq!(
        request["full"],
        json!(["0x00434efffe000001", "0x00434efffe010001"])
    );
    assert_eq!(cnuas.rows("switch partition")[1..], ["0x0001 vm-a vm-b:1"]);
}
