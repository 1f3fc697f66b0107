// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas switch`: what it asks of the daemon, and what it makes of the answers.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::install::{eventually, signal, Install};

fn running() -> Install {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP");
    cnuas
}

#[test]
fn an_option_changes_its_own_value_and_leaves_the_rest() {
    let cnuas = running();
    for (group, changes, shown) in [
        ("set-mode", &["strict_ib"][..], "STRICT_IB"),
        ("set-mode", &["ethernet"], "STRICT_ETH"),
        (
            "link",
            &["--rate 1Gbit --buffer 9k", "--delay 2MS --buffer none"],
            "1Gbit 2ms -",
        ),
        ("link", &["--rate 10000Mb/s --delay -"], "10Gbit - -"),
        ("link", &["--clear --delay 1s"], "- 1s -"),
        ("vlan", &["--tagged '7, 6'", "--untagged 5"], "5 6,7"),
        ("vlan", &["--tagged all"], "5 all"),
        ("vlan", &["--tagged 10-20", "--untagged -"], "- 10-20"),
        ("vlan", &["--clear"], "- all"),
        ("pfc", &["--priorities 4,3"], "3,4"),
        ("ets", &["--weights 70,0,0,30", "--strict 7"], "70,0,0,30 7"),
        (
            "ecn",
            &["--priorities ALL", "--max 1M"],
            "all 16KiB 1MiB 20%",
        ),
        (
            "fault",
            &[
                "--loss 1% --seed 7 --down",
                "--drop rc_send_only",
                "--nth 3 --direction in",
            ],
            "down 1% 0% 0% 0% RC_SEND_ONLY #3 in 7",
        ),
        ("fault", &["--up --drop none"], "up 1% 0% 0% 0% - in 7"),
        (
            "fault",
            &["--loss none --drop 'CNP #2'"],
            "up 0% 0% 0% 0% CNP #2 in 7",
        ),
    ] {
        for change in changes {
            assert_eq!(cnuas.ok(&format!("switch {group} vm-b {change}")), "");
        }
        assert_eq!(
            cnuas.rows(&format!("switch {group} 1"))[1..],
            [format!("1 {shown}")]
        );
    }
    assert_eq!(
        cnuas.column("switch pfc all", "pfc")[..2],
        [json!([]), json!([3, 4])]
    );
    cnuas.ok("switch pfc all --priorities 1");
    assert_eq!(cnuas.column("switch pfc all", "pfc"), vec![json!([1]); 10]);
}

#[test]
fn a_wrong_change_names_its_cause_and_changes_nothing() {
    let cnuas = running();
    cnuas.ok("switch ets 9 --strict 0");
    cnuas.ok("switch set-mode 2 ib");
    let groups = ["link", "vlan", "pfc", "ets", "ecn", "fault"];
    let settings = || groups.map(|group| cnuas.ok(&format!("switch {group} all")));
    let before = settings();
    for (line, code, phrase) in [
        ("link 0 --rate 1GB", 2, "not a rate"),
        ("link 0 --rate 100MBps", 2, "800Mbit if you mean bytes"),
        (
            "link 2 --rate 1G --buffer 1M",
            1,
            "buffer applies only to Ethernet",
        ),
        ("vlan 2 --untagged 5", 1, "port 2 carries InfiniBand"),
        ("pfc 2 --priorities 3", 1, "port 2 carries InfiniBand"),
        ("ets 2 --strict 7", 1, "port 2 carries InfiniBand"),
        ("ecn 2 --priorities 0", 1, "port 2 carries InfiniBand"),
        ("fault 2 --drop CNP", 1, "port 2 carries InfiniBand"),
        ("partition 8001 --full vm-a", 2, "like 0x8001"),
        ("link 10", 1, "no port 10; the last is 9"),
        ("link vm-c", 1, "no guest vm-c"),
        ("link 0 --switch rack2", 1, "no switch rack2"),
        ("ets all --weights 100", 1, "priority 0 is strict"),
        ("ecn 0 --min 1M", 1, "above its max"),
        ("fault 0 --loss 1", 2, "like 1%"),
        ("fault 0 --nth 2", 1, "needs --drop"),
        ("fault 0 --down --up", 2, "cannot be used with"),
        ("manager --priority 16", 1, "0 to 15"),
        ("partition 1 --full vm-z", 1, "no guest vm-z"),
        ("detach 0", 1, "belongs to vm-a"),
        ("bare all", 1, "one port"),
        ("top", 1, "needs a terminal"),
        ("ports --run-dir /no/such", 1, "cannot reach the switch"),
    ] {
        cnuas.fails(&format!("switch {line}"), code, &[phrase]);
    }
    assert_eq!(settings(), before);
}

/// A command that first read the settings could write back what another has changed since.
#[test]
fn a_change_is_one_request_that_holds_only_its_own_values() {
    let cnuas = running();
    cnuas.ok("switch link 1 --delay 2ms");
    cnuas.ok("switch manager --priority 3");
    let only = |line, command| {
        cnuas.take_requests(command);
        cnuas.ok(line);
        let [request] = cnuas.take_requests(command).try_into().unwrap();
        request
    };
    assert_eq!(
        only("switch link all --rate 1G", "change")["set"],
        json!({"shaping": {"rate": "1Gbit", "delay": null, "buffer": null}})
    );
    let manager = only("switch manager --on --sweep", "change_manager");
    assert_eq!(
        (&manager["priority"], &manager["sweep"]),
        (&json!(null), &json!(true))
    );
    assert_eq!(
        only("switch partition 1 --limited 0x5", "change_manager")["partition"],
        json!({"pkey": "0x0001", "clear": false, "full": null, "limited": ["0x0000000000000005"]})
    );
}

#[test]
fn a_setting_without_effect_gets_a_warning() {
    let cnuas = running();
    cnuas.ok("switch pfc 1 --priorities 3");
    for (line, warning) in [
        ("switch partition 1 --full vm-a", "vm-a is on Ethernet"),
        ("switch set-mode 1 ib", "have no effect: pfc"),
        ("switch ecn all --priorities 3", "port 1 carries InfiniBand"),
    ] {
        cnuas.fails(line, 0, &["warning: ", warning]);
    }
    assert_eq!(cnuas.run("switch pfc 1 --clear").stderr, "");
}

#[test]
fn partitions_and_the_manager_are_set_apart_from_each_other() {
    let cnuas = running();
    cnuas.ok("switch manager --priority 5 --off");
    cnuas.fails("switch manager --sweep", 1, &["add --on"]);
    cnuas.ok("switch partition 0x8010 --full VM-A,vm-b,0x99");
    cnuas.ok("switch partition 16 --limited vm-b");
    cnuas.ok("switch partition 2 --full vm-a");
    assert_eq!(
        cnuas.rows("switch partition")[1..],
        ["0x0010 0x0000000000000099,vm-a vm-b", "0x0002 vm-a -"]
    );
    assert_eq!(cnuas.rows("switch manager")[1], "master 5 1 2 1 2");
    cnuas.ok("switch manager --on --sweep");
    cnuas.ok("switch partition 0x10 --clear");
    assert_eq!(cnuas.column("switch partition", "pkey"), ["0x0002"]);
}

#[test]
fn listings_name_guests_and_causes() {
    let cnuas = running();
    let rows = cnuas.rows("switch ports vm-b");
    assert_eq!(rows[1], "1 host AUTO nic up - 0 0 0 0 5 0 7 6 vm-b");
    assert_eq!(rows[4], "1 3 0 0 0 0 0 0 0 7 6 0");
    assert_eq!(rows[7..], ["1 5 dropped: buffer_full"]);
    assert!(cnuas.rows("switch ports 8")[1].contains("blocked"));
    assert_eq!(
        cnuas.rows("switch lft")[1..],
        [
            "1 - 0 this switch",
            "2 1 2 vm-b",
            "0xc000 0,1 1,2 vm-a,vm-b"
        ]
    );
    let [_, failed] = &cnuas.rows("switch qps")[..] else {
        panic!("one adapter has one queue pair");
    };
    assert!(failed.starts_with("1 vm-b 0 destroyed") && failed.ends_with("retry exceeded"));
    assert_eq!(
        cnuas.column("system inventory", "guid"),
        ["0x00434efffe000201"]
    );
    let versions = cnuas.rows("system versions");
    assert_eq!(
        versions[4..],
        ["QEMU 8.8", "guest kernel -", "lab default, switch 7.7"]
    );
}

#[test]
fn a_daemon_needs_no_lab() {
    let cnuas = Install::new(&[]);
    let dir = shlex::try_quote(cnuas.run_dir().to_str().unwrap()).unwrap();
    let line = |words| format!("switch --run-dir {dir} {words}");
    assert!(cnuas.ok(&line("attach 3")).contains("vfio-user-pci"));
    assert_eq!(cnuas.take_requests("attach")[0]["mac"], "02:43:4f:02:01:03");
    assert_eq!(cnuas.ok(&line("bare 4")), "/nic,0.sock\n");
    cnuas.ok(&line("connect 8 /other/port_8.sock"));
    assert_eq!(
        cnuas.take_requests("connect")[0]["socket"],
        "/other/port_8.sock"
    );
    cnuas.fails(&line("link vm-a"), 1, &["outside a lab"]);
}

#[test]
fn a_capture_ends_whole_and_says_what_it_missed() {
    let cnuas = running();
    let summary = "Captured 2 frames, and missed 9.";
    let counted = cnuas.run("switch capture --port vm-b --count 2 -w -");
    assert_eq!(
        (counted.code, &*counted.stdout),
        (Some(0), "frames, statistics")
    );
    assert!(counted.stderr.contains(summary));
    assert_eq!(cnuas.take_requests("capture")[0]["port"], 1);
    cnuas.fails("switch capture -w /dev/full", 1, &["No space left"]);

    let start = |line| {
        let mut command = cnuas.command(line);
        command
            .current_dir(cnuas.file(""))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.spawn().unwrap()
    };
    let interrupted = start("switch capture -w out");
    let written = || fs::read_to_string(cnuas.file("out")).unwrap_or_default();
    eventually(|| written() == "frames");
    signal(&interrupted, Signal::INT);
    let mut abandoned = start("switch capture -w -");
    abandoned
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 6])
        .unwrap();
    for child in [interrupted, abandoned] {
        let output = child.wait_with_output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && said.contains(summary), "{said}");
    }
    assert_eq!(written(), "frames, statistics");
}
