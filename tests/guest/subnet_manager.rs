// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The built-in subnet manager, OpenSM, and partitions.

use anyhow::{ensure, Context, Result};
use cnuas_tests::{wait_until, Guest, Lab, Listens, Process};
use serde_json::Value;

use crate::checks::{count, dissect, shows};
use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};
use crate::{diagnostics, infiniband};

/// The switch gets LID 1, because it is the first node that its own manager finds.
const SWITCH_LID: u16 = 1;

pub fn add(suite: &mut Suite) {
    suite.add(Setup::INFINIBAND, a_lid_survives_a_link_flap);
    suite.add(Setup::INFINIBAND, a_capture_shows_a_sweep);
    suite.add(Setup::INFINIBAND, partitions_keep_guests_apart);
    suite.add(Setup::INFINIBAND, slow::the_administrator_has_each_record);
    suite.add(Setup::INFINIBAND, slow::a_lossy_link_comes_up);
    suite.add_alone(slow::opensm_brings_the_subnet_up);
    suite.add_alone(slow::the_built_in_manager_yields_and_takes_over);
    suite.add_alone(slow::opensm_stands_by_and_takes_over);
}

fn manager(lab: &Lab) -> Result<Value> {
    let rows = lab.host().list("switch manager")?;
    rows.into_iter().next().context("there is no manager")
}

fn wait_for_manager(lab: &Lab, state: &str) -> Result<()> {
    wait_until(&format!("the built-in manager is {state}"), || {
        let manager = manager(lab)?;
        Ok(manager.get("state") == Some(&state.into())
            && manager.get("sweeping") == Some(&false.into()))
    })
}

/// Waits until a ping works. IPoIB needs a multicast group and a path record for that, so the ping
/// also shows that the subnet administrator works.
fn wait_for_ipoib(lab: &Lab) -> Result<()> {
    lab.a()
        .wait_until("ip neighbour flush dev ib0 && ping -4 -c 1 -W 1 vm-b")
}

fn lids(lab: &Lab) -> Result<Vec<u16>> {
    lab.guests().map(Guest::lid).collect()
}

fn flap(lab: &Lab) -> Result<()> {
    lab.host().run("switch fault 0 --down")?;
    lab.a().wait_for_port("state", "DOWN")?;
    lab.host().run("switch fault 0 --up")?;
    lab.a().wait_for_port("state", "ACTIVE")
}

fn a_lid_survives_a_link_flap(lab: &Lab) -> Result<()> {
    let before = lids(lab)?;
    flap(lab)?;
    ensure!(lids(lab)? == before, "the LIDs were {before:?}");
    wait_for_ipoib(lab)
}

fn a_capture_shows_a_sweep(lab: &Lab) -> Result<()> {
    let packets = dissect(lab, &[], || {
        let sweeps = count(&manager(lab)?, "/sweeps")?;
        lab.host().run("switch manager --sweep")?;
        wait_until("the sweep is done", || {
            Ok(count(&manager(lab)?, "/sweeps")? > sweeps)
        })
    })?;
    shows(
        &packets,
        &[
            "SubnGet(NodeInfo)",
            "SubnGetResp(NodeInfo)",
            "SubnGet(PortInfo)",
            "SubnSet(P_KeyTable)",
            "SubnSet(SLtoVLMappingTable)",
        ],
    )?;
    ensure!(!packets.contains("Malformed"), "{packets}");
    Ok(())
}

fn pkey_violations(guest: Guest) -> Result<u64> {
    let line = guest.run("smpquery -D portinfo 0 | grep PkeyViolations")?;
    let count = line.trim().rsplit('.').next().unwrap_or_default();
    count.parse().context(line)
}

/// Applies `changes` with `cnuas switch partition`, and waits until each guest has its entry of
/// `pkeys` at index 0.
fn partition(lab: &Lab, changes: &[&str], pkeys: [&str; 2]) -> Result<()> {
    for change in changes {
        lab.host().run(&format!("switch partition {change}"))?;
    }
    let mut guests = lab.guests().zip(pkeys);
    guests.try_for_each(|(guest, pkey)| guest.wait_for_port("pkeys/0", pkey))
}

fn partitions_keep_guests_apart(lab: &Lab) -> Result<()> {
    let (a, b, lid) = (lab.a(), lab.b(), lab.b().lid()?);
    partition(lab, &["1 --full vm-a --limited vm-b"], ["0x8001", "0x0001"])?;
    wait_for_ipoib(lab)?;
    let pingpong = "ibv_rc_pingpong -e -n 2000000000";
    let server = b.serve(Listens::Tcp(18515), pingpong)?;
    let mut client = a.start(&format!("stdbuf -oL {pingpong} vm-b"))?;
    client.wait_for("remote address")?;
    let before = pkey_violations(b)?;

    partition(
        lab,
        &["1 --limited none", "2 --full vm-b"],
        ["0x8001", "0x8002"],
    )?;
    let query = a.attempt(&format!("perfquery -t 100 {lid}"))?;
    ensure!(query.exited_with(0).is_err(), "{query}");
    ensure!(pkey_violations(b)? > before, "no violation was counted");
    a.attempt("ping -c 1 -W 1 vm-b")?.exited_with(1)?;
    let paths = a.run(&format!("saquery --dlid {lid} -p"))?;
    ensure!(!paths.contains("PathRecord"), "{paths}");
    // The end whose turn it was to send runs out of retries. That can be either end.
    wait_until("the connection has failed", || {
        let queue_pairs = lab.host().run("switch qps --json")?;
        Ok(queue_pairs.contains("retry exceeded"))
    })?;
    drop((client, server));

    partition(lab, &["1 --clear", "2 --clear"], ["0xffff"; 2])?;
    wait_for_ipoib(lab)
}

mod slow {
    use super::*;

    /// Starts OpenSM, set to poll the master every second instead of every ten.
    fn start_opensm(guest: Guest, priority: u8) -> Result<Process> {
        guest.start(&format!(
            "echo sminfo_polling_timeout 1000 >/tmp/opensm.conf
             exec stdbuf -oL opensm --config /tmp/opensm.conf --priority {priority}"
        ))
    }

    fn stop_opensm(guest: Guest, opensm: Process) -> Result<()> {
        guest.run("kill $(pidof opensm)")?;
        opensm.succeed().map(drop)
    }

    /// Waits until both guests follow the manager at `lid`, and checks that its subnet works.
    fn is_run_by(lab: &Lab, lid: u16) -> Result<()> {
        for guest in lab.guests() {
            guest.wait_for_port("sm_lid", &format!("{lid:#x}"))?;
        }
        wait_for_ipoib(lab)?;
        shows(
            &lab.a().run("sminfo")?,
            &[&format!("sm lid {lid} "), "SMINFO_MASTER"],
        )?;
        rping(lab.a(), lab.b(), &lab.b().ipv4())
    }

    pub fn the_administrator_has_each_record(lab: &Lab) -> Result<()> {
        let (a, lid) = (lab.a(), lab.b().lid()?);
        for (query, phrase) in [
            ("-c", "Class version 2"),
            ("-s", "EndPortLid 1 "),
            ("-g", "ff12:401b:ffff::ffff:ffff"),
            ("-m --smkey 1", "NodeDescription vm-b"),
            ("SMIR", "SMState 3"),
            ("SWIR", "LinearFDBTop 0x3"),
            ("LR 1/2", &format!("ToLID {lid}")),
            ("LFTR 1", &format!(" {lid} 2 ")),
            ("MFTR 1/0/0", "0xc000 0x0006"),
            ("PKTR 1", "0xffff 0x0000"),
            ("SL2VL 1/1/2", "VL: 0| 1| 2| 3| 4| 5| 6| 7| 0|"),
            ("VLAR 1/1/1", "Weight:64|"),
            (&format!("GIR {lid}"), "0x00434efffe000002"),
        ] {
            // saquery pads the space between a field's name and its value with dots.
            let records = a.run(&format!("saquery {query}"))?.replace('.', " ");
            shows(&records, &[phrase])?;
        }
        let paths = a.run("saquery -p")?;
        ensure!(paths.matches("PathRecord dump").count() == 9, "{paths}");
        Ok(())
    }

    pub fn a_lossy_link_comes_up(lab: &Lab) -> Result<()> {
        lab.host().run("switch fault 0 --loss 20% --seed 1")?;
        flap(lab)?;
        lab.a()
            .wait_until("test $(saquery -p -t 3000 | grep -c dump) = 9")?;
        lab.host().run("switch fault 0 --clear")?;
        wait_for_ipoib(lab)
    }

    pub fn opensm_brings_the_subnet_up() -> Result<()> {
        let lab = Setup::With(2, &["--link", "ib", "--no-subnet-manager"]).boot()?;
        lab.watch(|lab| {
            for guest in lab.guests() {
                let port = ["State: Initializing", "Base lid: 0 ", "SM lid: 0 "];
                shows(&guest.run("ibstat")?, &port)?;
            }
            let mut opensm = lab.a().start("exec stdbuf -oL opensm")?;
            opensm.wait_for("Entering MASTER state")?;
            infiniband::all_works(lab)?;
            diagnostics::tools_agree_with_the_fabric(lab)?;
            is_run_by(lab, lab.a().lid()?)
        })
    }

    pub fn the_built_in_manager_yields_and_takes_over() -> Result<()> {
        Setup::INFINIBAND.boot()?.watch(|lab| {
            let (b, before) = (lab.b(), lids(lab)?);
            let opensm = start_opensm(b, 15)?;
            wait_for_manager(lab, "standby")?;
            is_run_by(lab, b.lid()?)?;
            let standby = b.run(&format!("sminfo {SWITCH_LID}"))?;
            shows(&standby, &["priority 1 state 2 SMINFO_STANDBY"])?;

            stop_opensm(b, opensm)?;
            wait_for_manager(lab, "master")?;
            is_run_by(lab, SWITCH_LID)?;
            ensure!(lids(lab)? == before, "the LIDs were {before:?}");
            Ok(())
        })
    }

    pub fn opensm_stands_by_and_takes_over() -> Result<()> {
        Setup::INFINIBAND.boot()?.watch(|lab| {
            let (b, before) = (lab.b(), lids(lab)?);
            let mut opensm = start_opensm(b, 0)?;
            opensm.wait_for("Entering STANDBY state")?;
            is_run_by(lab, SWITCH_LID)?;

            lab.host().run("switch manager --off")?;
            opensm.wait_for("Entering MASTER state")?;
            is_run_by(lab, b.lid()?)?;

            lab.host().run("switch manager --on")?;
            wait_for_manager(lab, "master")?;
            is_run_by(lab, SWITCH_LID)?;
            shows(
                &b.run(&format!("sminfo {}", b.lid()?))?,
                &["SMINFO_STANDBY"],
            )?;
            stop_opensm(b, opensm)?;
            ensure!(lids(lab)? == before, "the LIDs were {before:?}");
            Ok(())
        })
    }
}
