// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Debian's RDMA programs, unmodified, between two guests.

use crate::traffic::{over_rdma, Payload};
use anyhow::{ensure, Result};
use cnuas_tests::perftest::{self, Column};
use cnuas_tests::{Guest, Lab, Listens, Output};

use crate::checks::shows;
use crate::suite::{Setup, Suite};

/// The number of messages in a perftest run.
const ITERATIONS: u32 = 1000;

pub fn add(suite: &mut Suite) {
    let mut add = |program: &str, options: &str, test: fn(&Lab, &str) -> Result<()>| {
        let command = format!("{program} {options}");
        let name = format!("stock_programs::{}", command.trim().replace(" -", "_"));
        suite.add_named(Setup::Plain, &name, move |lab| test(lab, &command));
    };
    for program in [
        "ibv_rc_pingpong",
        "ibv_uc_pingpong",
        "ibv_ud_pingpong",
        "ibv_srq_pingpong",
    ] {
        for options in ["", "-e"] {
            add(program, options, |lab, command| {
                pingpong(lab, command, by_ipv4)
            });
        }
    }
    add("ibv_xsrq_pingpong", "", |lab, command| {
        xrc_pingpong(lab, command, by_ipv4)
    });
    for kind in ["FETCH_AND_ADD", "CMP_AND_SWAP"] {
        add("ib_atomic_bw", &format!("-A{kind}"), atomic_bandwidth);
    }
    for operation in ["send", "write", "read"] {
        for options in ["", "-R"] {
            add(&format!("ib_{operation}_bw"), options, bandwidth);
            add(&format!("ib_{operation}_lat"), options, latency);
        }
    }
    suite.add(Setup::Plain, mckey);
    suite.add(Setup::Plain, the_manuals_example);
    suite.add(Setup::Plain, rping_over_ipv4);
    suite.add(Setup::Plain, rping_over_ipv6);
    suite.add(Setup::Plain, rping_in_loopback);
    suite.add(Setup::Plain, rping_is_rejected_without_a_listener);
}

/// Returns the option that tells a pingpong program in this guest how to address its packets.
pub type Addressing = fn(Guest) -> Result<String>;

pub fn by_ipv4(guest: Guest) -> Result<String> {
    Ok(format!("-g {}", guest.gid_index("cnuas0", &guest.ipv4())?))
}

/// Runs a program of the pingpong family for 200 rounds of 1,024 bytes. Returns both outputs.
fn rally(lab: &Lab, command: &str, addressing: Addressing) -> Result<[Output; 2]> {
    let command = |guest| addressing(guest).map(|it| format!("{command} {it} -n 200 -s 1024"));
    over_rdma(lab, Payload::each_way(200 * 1024), || {
        let server = lab.b().serve(Listens::Tcp(18515), &command(lab.b())?)?;
        server.with_client(lab.a(), &(command(lab.a())? + " vm-b"))
    })
}

pub fn pingpong(lab: &Lab, command: &str, addressing: Addressing) -> Result<()> {
    for end in rally(lab, &format!("{command} -c"), addressing)? {
        shows(&end.text(), &["200 iters in"])?;
        ensure!(!end.text().contains("invalid data"), "bad data in {end}");
    }
    Ok(())
}

pub fn xrc_pingpong(lab: &Lab, command: &str, addressing: Addressing) -> Result<()> {
    let ends = rally(lab, command, addressing)?;
    ends.iter()
        .try_for_each(|end| shows(&end.text(), &["success"]))
}

pub fn atomic_bandwidth(lab: &Lab, command: &str) -> Result<()> {
    // On both link layers, an atomic request and its response are each over 32 bytes on the wire.
    over_rdma(lab, Payload::each_way(u64::from(ITERATIONS) * 32), || {
        measures(lab, command, 8, Column::RATE)
    })
}

/// Multicast with `mckey`. Its receiver exits only when all 100 datagrams have arrived.
pub fn mckey(lab: &Lab) -> Result<()> {
    let command = |guest: Guest| format!("mckey -m 239.192.0.9 -b {} -C 100 -S 4000", guest.ipv4());
    over_rdma(lab, Payload::a_to_b(100 * 4000), || {
        let mut receiver = lab.b().start(&format!("stdbuf -oL {}", command(lab.b())))?;
        receiver.wait_for("joined")?;
        let sender = lab.a().start(&(command(lab.a()) + " -s"))?;
        let ends = sender.succeed_with(receiver)?;
        ends.iter()
            .try_for_each(|end| shows(&end.text(), &["data transfers complete"]))
    })
}

pub fn bandwidth(lab: &Lab, command: &str) -> Result<()> {
    measures(lab, command, 65536, Column::BANDWIDTH)
}

pub fn latency(lab: &Lab, command: &str) -> Result<()> {
    measures(lab, command, 2, Column::MEDIAN_LATENCY)
}

/// Checks that a perftest `command` completes all its messages, of the size `bytes`, and reports a
/// positive `figure`.
pub fn measures(lab: &Lab, command: &str, bytes: u32, figure: Column) -> Result<()> {
    let report = perftest::run(
        &format!("{command} -n {ITERATIONS}"),
        lab.a(),
        lab.b(),
        "vm-b",
    )?;
    ensure!(report.get(Column::BYTES)? == f64::from(bytes));
    ensure!(report.get(Column::ITERATIONS)? == f64::from(ITERATIONS));
    ensure!(report.get(figure)? > 0.0);
    Ok(())
}

/// `rping` connects through rdma_cm, and then sends, reads and writes data that `-V` compares.
pub fn rping(client: Guest, server: Guest, address: &str) -> Result<()> {
    let options = format!("-a {address} -V -C 20 -S 5000");
    let server = server.serve(Listens::RdmaCm, &format!("rping -s {options}"))?;
    let [output, _] = server.with_client(client, &format!("rping -c -v {options}"))?;
    shows(&output.text(), &["ping data: rdma-ping-19:"])
}

fn the_manuals_example(lab: &Lab) -> Result<()> {
    shows(&lab.a().run("/share/hello/test.sh")?, &["Hello over RDMA"])
}

fn rping_over_ipv4(lab: &Lab) -> Result<()> {
    rping(lab.a(), lab.b(), &lab.b().ipv4())
}

fn rping_over_ipv6(lab: &Lab) -> Result<()> {
    rping(lab.b(), lab.a(), &lab.a().ipv6())
}

fn rping_in_loopback(lab: &Lab) -> Result<()> {
    rping(lab.a(), lab.a(), &lab.a().ipv4())
}

pub fn rping_is_rejected_without_a_listener(lab: &Lab) -> Result<()> {
    let output = lab.a().attempt("rping -c -a vm-b -C 1")?;
    output.complained_of("RDMA_CM_EVENT_REJECTED").map(drop)
}
