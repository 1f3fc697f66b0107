// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! iproute2's `dcb` on the adapter's netdev, and what `ethtool` shows of a shaped link.

use anyhow::{ensure, Result};
use cnuas_tests::perftest;
use cnuas_tests::{Guest, Lab};

use crate::checks::{count, growth, shows};
use crate::netdev::adapter_counters;
use crate::suite::{Setup, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Plain, reads_and_sets_pfc);
    suite.add(Setup::Plain, reads_and_sets_ets);
    suite.add(Setup::Plain, the_host_runs_no_dcbx);
    suite.add(Setup::Plain, speed_follows_the_rate);
    suite.add_alone(slow::pauses_and_cnps_are_counted);
}

fn reads_and_sets_pfc(lab: &Lab) -> Result<()> {
    let a = lab.a();
    let after = |change: &str| {
        a.run(&format!(
            "dcb pfc set dev eth0 {change}; dcb pfc show dev eth0"
        ))
    };
    let all_on = "0:on 1:on 2:on 3:on 4:on 5:on 6:on 7:on";
    shows(&a.run("dcb pfc show dev eth0")?, &["pfc-cap 8", all_on])?;
    shows(
        &after("prio-pfc all:off 3:on")?,
        &["0:off 1:off 2:off 3:on 4:off 5:off 6:off 7:off"],
    )?;
    a.attempt("dcb pfc set dev eth0 delay 5")?
        .complained_of("not supported")?;
    shows(&after("prio-pfc all:on")?, &[all_on])
}

fn reads_and_sets_ets(lab: &Lab) -> Result<()> {
    const SHOW: &str = "dcb ets show dev eth0 prio-tc tc-tsa tc-bw";
    const SPLIT: [&str; 3] = [
        "prio-tc 0:0 1:0 2:0 3:1 4:0 5:0 6:0 7:2",
        "tc-tsa 0:ets 1:ets 2:strict 3:strict 4:strict 5:strict 6:strict 7:strict",
        "tc-bw 0:70 1:30 2:0 3:0 4:0 5:0 6:0 7:0",
    ];
    let a = lab.a();
    let after = |change: &str| a.run(&format!("dcb ets set dev eth0 {change}; {SHOW}"));
    let default = a.run(SHOW)?;
    shows(
        &default,
        &[
            "prio-tc 0:0 1:1 2:2 3:3 4:4 5:5 6:6 7:7",
            "tc-tsa 0:ets 1:ets",
        ],
    )?;
    shows(&after(&SPLIT.join(" "))?, &SPLIT)?;

    for (change, complaint) in [
        ("tc-tsa 2:cbs", "not supported"),
        ("willing on", "not supported"),
    ] {
        a.attempt(&format!("dcb ets set dev eth0 {change}"))?
            .complained_of(complaint)?;
    }
    shows(&a.run(SHOW)?, &SPLIT)?;
    ensure!(after(&default.replace('\n', " "))? == default);
    Ok(())
}

fn the_host_runs_no_dcbx(lab: &Lab) -> Result<()> {
    let a = lab.a();
    let mode = a.run("dcb dcbx set dev eth0 host ieee; dcb dcbx show dev eth0")?;
    shows(&mode, &["host ieee"])?;
    a.attempt("dcb dcbx set dev eth0 lld-managed ieee")?
        .exited_with(1)
        .map(drop)
}

fn speed_follows_the_rate(lab: &Lab) -> Result<()> {
    let reaches = |speed: &str| {
        lab.a()
            .wait_until(&format!("ethtool eth0 | grep -F '{speed}'"))
    };
    let nominal = lab.a().run("ethtool eth0 | grep Speed:")?;
    lab.host().run("switch link 0 --rate 2500Mbit")?;
    reaches("Speed: 2500Mb/s")?;
    lab.host().run("switch link 0 --clear")?;
    reaches(nominal.trim())
}

mod slow {
    use super::*;

    /// `vm-a` writes to `vm-b`, whose link is slow: first with PFC, and then with ECN too.
    pub fn pauses_and_cnps_are_counted() -> Result<()> {
        Setup::Plain.boot()?.watch(|lab| {
            let (a, b) = (lab.a(), lab.b());
            let write = || perftest::run("ib_write_bw -n 200", a, b, "vm-b");
            lab.host()
                .run("switch link 1 --rate 200Mbit --buffer 256KiB")?;
            lab.host().run("switch pfc all --priorities 0")?;
            write()?;
            let pauses = count(&adapter_counters(a)?, "/rx_prio0_pauses")?;
            ensure!(pauses > 0, "the switch has sent no pause");
            let shown = a.run("dcb -s pfc show dev eth0")?;
            shows(&shown, &[&format!("indications 0:{pauses} 1:0 ")])?;

            let counters = |guest: Guest| guest.json("rdma --json statistic show link cnuas0/1");
            let before = [counters(a)?, counters(b)?];
            lab.host().run("switch ecn 1 --priorities 0")?;
            write()?;
            for (guest, before, name) in [
                (b, &before[1], "marks_received"),
                (b, &before[1], "cnps_sent"),
                (a, &before[0], "cnps_received"),
            ] {
                let grown = growth(before, &counters(guest)?, &format!("/0/{name}"))?;
                ensure!(grown > 0, "{name} stood still");
            }
            Ok(())
        })
    }
}
