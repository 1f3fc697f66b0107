// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Faults on a link, on RoCE and on InfiniBand, and packet captures.

use std::thread;

use anyhow::{anyhow, ensure, Context, Result};
use cnuas_tests::{checkout, wait_until, Guest, Lab, Listens, Process};
use rustix::process::{kill_process, Pid, Signal};
use serde_json::{json, Value};

use crate::checks::{count, growth, row_like, shows, switch_port};
use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};
use crate::verbs::{self, End};

type Test = fn(&Lab) -> Result<()>;

pub fn add(suite: &mut Suite) {
    let tests: [(&str, Test); 5] = [
        ("rc_delivers_once_and_in_order", all_faults_at_once),
        ("slow::rc_survives_each_fault_alone", each_fault_alone),
        ("slow::an_outage_exceeds_the_retries", outage),
        ("slow::the_nth_packet_is_dropped", nth_packet),
        ("slow::tshark_reads_a_live_capture", live_capture),
    ];
    for (layer, setup) in [("roce", Setup::Plain), ("ib", Setup::INFINIBAND)] {
        for (name, test) in tests {
            suite.add_named(setup, &format!("faults::{name}_on_{layer}"), test);
        }
    }
    suite.add(Setup::Plain, slow::queue_pairs_are_listed_across_pages);
    suite.add_alone(slow::guests_outlive_a_switch_that_is_killed_under_traffic);
}

/// Each fault's option for `cnuas switch fault`, and the counter of the packets that it has hit.
const FAULTS: [(&str, &str); 4] = [
    ("--loss 1%", "/counters/drops/fault_loss"),
    ("--duplicate 1%", "/counters/faults/duplicated"),
    ("--reorder 1%", "/counters/faults/reordered"),
    ("--corrupt 1%", "/counters/faults/corrupted"),
];

/// Runs a scenario while `vm-a`'s link has these faults. Returns how many packets each fault hit.
fn with_faults(lab: &Lab, faults: &[(&str, &str)], scenario: &str) -> Result<Vec<u64>> {
    let before = switch_port(lab, 0)?;
    let options: Vec<_> = faults.iter().map(|&(option, _)| option).collect();
    let options = options.join(" ");
    lab.host()
        .run(&format!("switch fault 0 {options} --seed 7"))?;
    verbs::across(scenario, lab)?;
    lab.host().run("switch fault 0 --clear")?;
    let after = switch_port(lab, 0)?;
    let struck = |(_, counter): &(_, &str)| growth(&before, &after, counter);
    faults.iter().map(struck).collect()
}

fn survives(lab: &Lab, faults: &[(&str, &str)]) -> Result<()> {
    // The scenario sends over 6,000 packets, so each fault of 1% should hit about 60 or more.
    let struck = with_faults(lab, faults, "exactly_once")?;
    ensure!(struck.iter().all(|&it| it >= 20), "{faults:?}: {struck:?}");
    Ok(())
}

fn all_faults_at_once(lab: &Lab) -> Result<()> {
    survives(lab, &FAULTS)
}

fn each_fault_alone(lab: &Lab) -> Result<()> {
    FAULTS.iter().try_for_each(|&fault| survives(lab, &[fault]))
}

fn nth_packet(lab: &Lab) -> Result<()> {
    let counters = |guest: Guest| guest.json("rdma --json statistic show link cnuas0/1");
    let before = counters(lab.b())?;
    let option = "--drop RC_RDMA_WRITE_MIDDLE --nth 3";
    let struck = with_faults(lab, &[(option, "/counters/drops/fault_drop")], "traffic")?;
    let naks = growth(&before, &counters(lab.b())?, "/0/sequence_naks_sent")?;
    ensure!(struck == [1] && naks == 1, "{struck:?} drops, {naks} NAKs");
    Ok(())
}

fn outage(lab: &Lab) -> Result<()> {
    let host = lab.host();
    let says_why = |row: &Value| {
        let error = row["last_error"].as_str().unwrap_or_default();
        row["destroyed"] == false && row["state"] == "ERR" && error.starts_with("retry exceeded")
    };
    let [output, _] = thread::scope(|scope| {
        let ends = || verbs::outputs("link_outage", &End::ipv4(lab.a()), &End::ipv4(lab.b()));
        let scenario = scope.spawn(ends);
        lab.a().wait_until("test -e /run/connected")?;
        host.run("switch fault 0 --down")?;
        wait_until("the queue pair has failed", || {
            Ok(scenario.is_finished() || host.list("switch qps 0")?.iter().any(says_why))
        })?;
        host.run("switch fault 0 --up")?;
        scenario.join().map_err(|_| anyhow!("a panic"))?
    })?;
    print!("{}", output.text());

    // The program has exited, and `switch qps` still shows why its queue pair failed.
    shows(&host.run("switch qps 0")?, &["retry exceeded: no answer"])?;
    verbs::across("traffic", lab)
}

fn live_capture(lab: &Lab) -> Result<()> {
    let fields = "-e _ws.col.protocol -e _ws.col.info -e _ws.malformed";
    // Turn off the RPC-over-RDMA dissector. It tries every send, and calls a send malformed if it
    // is shorter than an RPC-over-RDMA header.
    let tshark = format!("tshark -r - --disable-protocol rpcordma -T fields {fields}");
    let script = format!("exec \"$0\" switch capture -w - > >({tshark})");
    let mut pipeline = lab.host().command("bash");
    pipeline
        .args(["-c", &script])
        .arg(checkout("build/bin/cnuas"));
    let mut capture = Process::start(&mut pipeline)?;
    capture.wait_for("Capturing on")?;

    let is_infiniband = switch_port(lab, 0)?.get("layer") == Some(&"infiniband".into());
    if is_infiniband {
        lab.host().run("switch manager --sweep")?;
    }
    verbs::across("traffic", lab)?;
    rping(lab.a(), lab.b(), &lab.b().ipv4())?;
    kill_process(capture.pid(), Signal::INT)?;
    let output = capture.finish()?;
    let text = output.exited_with(0)?.complained_of("missed 0")?.text();

    let malformed: Vec<_> = text.lines().filter(|it| it.contains("Malformed")).collect();
    ensure!(malformed.is_empty(), "{malformed:#?}");
    let rc = [
        "RC Send Only",
        "RC RDMA Write Middle",
        "RC RDMA Read Response Last",
    ];
    shows(&text, &rc)?;
    shows(&text, &["RC Acknowledge", "CM: ConnectRequest", "TCP"])?;
    if is_infiniband {
        shows(&text, &["SubnGet(NodeInfo)", "SubnGetResp(PortInfo)"])?;
    }
    Ok(())
}

mod slow {
    use super::*;

    pub fn queue_pairs_are_listed_across_pages(lab: &Lab) -> Result<()> {
        let numbers = || -> Result<Vec<u64>> {
            let rows = lab.host().list("switch qps 0")?;
            let live = |row: &&Value| row["service"] == "RC" && row["destroyed"] == false;
            rows.iter()
                .filter(live)
                .map(|row| count(row, "/qpn"))
                .collect()
        };
        let mut program = lab
            .a()
            .start("exec /share/verbs many_queue_pairs cnuas0 192.0.2.1")?;
        program.wait_for("made")?;
        let listed = numbers()?;
        ensure!(
            listed.len() == 300 && listed.is_sorted_by(|a, b| a < b),
            "{listed:?}"
        );
        drop(program);
        wait_until("they are gone", || Ok(numbers()?.is_empty()))
    }

    pub fn guests_outlive_a_switch_that_is_killed_under_traffic() -> Result<()> {
        let lab = Lab::up(2, &[])?;
        let host = lab.host();
        let perftest = "ib_write_bw --run_infinitely --size 64";
        let _server = lab.b().serve(Listens::Tcp(18515), perftest)?;
        let _client = lab.a().start(&format!("{perftest} vm-b"))?;
        wait_until("traffic flows", || {
            Ok(count(&switch_port(&lab, 0)?, "/counters/rx_frames")? > 1000)
        })?;

        let switch = count(&host.list("lab list")?.into(), "/0/switch_pid")?;
        let switch = Pid::from_raw(switch.try_into()?).context("no process id")?;
        // Stop the daemon first, so that it dies with the drivers' register reads still unread in
        // its sockets.
        kill_process(switch, Signal::STOP)?;
        wait_until("QEMU has written to the switch", || has_unread_bytes(&lab))?;
        kill_process(switch, Signal::KILL)?;

        for guest in lab.guests() {
            guest.wait_until("dmesg | grep -i 'cnuas.*dead'")?;
            let state = json!({ "name": guest.name(), "state": "up" });
            row_like(&host.list("vm list")?, &state)?;
        }
        Ok(())
    }

    fn has_unread_bytes(lab: &Lab) -> Result<bool> {
        let folder = lab.host().scratch("run")?;
        let mut sockets = lab.host().command("ss");
        sockets.args(["--unix", "--no-header", "state", "established"]);
        let sockets = Process::start(&mut sockets)?.succeed()?;
        let is_ours = |line: &&str| line.contains(&*folder.to_string_lossy());
        let mut ours = sockets.lines().filter(is_ours);
        Ok(ours.any(|line| line.contains("nic_") && line.split_whitespace().nth(1) != Some("0")))
    }
}
