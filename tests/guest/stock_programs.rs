// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Debian's RDMA programs, unmodified, between two guests.

use anyhow::{ensure, Result};
use cnuas_tests::perftest::{self, Column};
use cnuas_tests::{Guest, Lab, Listens};

use crate::checks::shows;
use crate::suite::{Setup, Suite};

pub fn add(suite: &mut Suite) {
    let mut add = |program: &str, options: &str, test: fn(&Lab, &str) -> Result<()>| {
        let command = format!("{program} {options}");
        let name = format!("stock_programs::{}", command.trim().replace(" -", "_"));
        suite.add_named(Setup::Plain, &name, move |lab| test(lab, &command));
    };
    for program in ["ibv_rc_pingpong", "ibv_ud_pingpong"] {
        add(program, "", pingpong);
        add(program, "-e", pingpong);
    }
    for operation in ["send", "write", "read"] {
        for options in ["", "-R"] {
            add(&format!("ib_{operation}_bw"), options, bandwidth);
            add(&format!("ib_{operation}_lat"), options, latency);
        }
    }
    suite.add(Setup::Plain, rping_over_ipv4);
    suite.add(Setup::Plain, rping_over_ipv6);
    suite.add(Setup::Plain, rping_in_loopback);
    suite.add(Setup::Plain, rping_is_rejected_without_a_listener);
}

fn pingpong(lab: &Lab, command: &str) -> Result<()> {
    let command = |guest: Guest| {
        let gid = guest.gid_index("cnuas0", &guest.ipv4());
        gid.map(|gid| format!("{command} -g {gid} -n 200 -c"))
    };
    let server = lab.b().serve(Listens::Tcp(18515), &command(lab.b())?)?;
    for end in server.with_client(lab.a(), &(command(lab.a())? + " vm-b"))? {
        shows(&end.text(), &["200 iters in"])?;
        ensure!(!end.text().contains("invalid data"), "bad data in {end}");
    }
    Ok(())
}

fn bandwidth(lab: &Lab, command: &str) -> Result<()> {
    measures(lab, command, 65536, Column::BANDWIDTH)
}

fn latency(lab: &Lab, command: &str) -> Result<()> {
    measures(lab, command, 2, Column::MEDIAN_LATENCY)
}

/// Checks that perftest, with its default size, gets all messages through and reports a figure.
fn measures(lab: &Lab, command: &str, bytes: u32, figure: Column) -> Result<()> {
    let report = perftest::run(&format!("{command} -n 300"), lab.a(), lab.b(), "vm-b")?;
    ensure!(report.get(Column::BYTES)? == f64::from(bytes));
    ensure!(report.get(Column::ITERATIONS)? == 300.0);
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

fn rping_over_ipv4(lab: &Lab) -> Result<()> {
    rping(lab.a(), lab.b(), &lab.b().ipv4())
}

fn rping_over_ipv6(lab: &Lab) -> Result<()> {
    rping(lab.b(), lab.a(), &lab.a().ipv6())
}

fn rping_in_loopback(lab: &Lab) -> Result<()> {
    rping(lab.a(), lab.a(), &lab.a().ipv4())
}

fn rping_is_rejected_without_a_listener(lab: &Lab) -> Result<()> {
    let output = lab.a().attempt("rping -c -a vm-b -C 1")?;
    output.complained_of("RDMA_CM_EVENT_REJECTED").map(drop)
}
