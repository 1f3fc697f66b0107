// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! `ucx_perftest`, on UCX's two transports for any verbs device. It checks no data; `mpi` does.

use anyhow::{ensure, Result};
use cnuas_tests::checks::shows;
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::{over_rdma, Payload};
use cnuas_tests::{Lab, Listens, Output};

const CONTROL_PORT: u16 = 13337;
const MESSAGES: u64 = 300;

/// UCX connects RC queue pairs by datagrams, so RC comes with UD.
const RC: &str = "env UCX_NET_DEVICES=cnuas0:1 UCX_TLS=rc_verbs,ud_verbs ucx_perftest";
const UD: &str = "env UCX_NET_DEVICES=cnuas0:1 UCX_TLS=ud_verbs ucx_perftest";
/// UCX's lower layer. The upper one ends puts with a remote flush, which UCX has only for mlx5.
const BARE_RC: &str = "ucx_perftest -d cnuas0:1 -x rc_verbs -D zcopy";

pub fn add(suite: &mut Suite) {
    let mut add = |name, program, test, size, way: fn(u64) -> Payload| {
        let run = move |lab: &Lab| perftest(lab, program, test, size, way(MESSAGES * size));
        suite.add_named(Setup::Applications, &format!("ucx::{name}"), run);
    };
    add("rc_tag_latency", RC, "tag_lat", 1024, Payload::each_way);
    add("rc_tag_bandwidth", RC, "tag_bw", 1 << 18, Payload::a_to_b);
    add("rc_get", RC, "ucp_get", 1 << 16, Payload::b_to_a);
    add("rc_put", BARE_RC, "put_bw", 1 << 16, Payload::a_to_b);
    add("ud_tag_latency", UD, "tag_lat", 1024, Payload::each_way);
    add("ud_tag_bandwidth", UD, "tag_bw", 1 << 16, Payload::a_to_b);
}

fn perftest(lab: &Lab, program: &str, test: &str, size: u64, payload: Payload) -> Result<()> {
    // Without a terminal as its input, Debian's build expects to have been started by MPI.
    let command = format!("{program} </dev/ptmx -t {test} -s {size} -n {MESSAGES} -w 10");
    let [client, server] = over_rdma(lab, payload, || {
        let server = lab.b().serve(Listens::Tcp(CONTROL_PORT), &command)?;
        server.with_client(lab.a(), &format!("{command} vm-b"))
    })?;
    shows(&client.text(), &[&format!("Final: {MESSAGES} ")])?;
    no_complaint_from(&client).and(no_complaint_from(&server))
}

/// UCX logs much of what goes wrong, and goes on.
pub fn no_complaint_from(output: &Output) -> Result<()> {
    let log = output.text();
    let complained = log.contains("UCX  WARN") || log.contains("UCX  ERROR");
    ensure!(!complained, "UCX complained in {output}");
    Ok(())
}
