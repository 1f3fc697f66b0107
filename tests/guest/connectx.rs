// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `--profile connectx`: a ConnectX's name, order of GIDs and limits, and RoCEv1.

use std::collections::BTreeSet;

use anyhow::{ensure, Result};
use cnuas_tests::Lab;

use crate::checks::{dissect, shows};
use crate::stock_programs;
use crate::suite::{Setup, Suite};
use crate::verbs::End;

const CONNECTX: Setup = Setup::With(2, &["--profile", "connectx"]);

// EtherTypes, as tshark prints them.
const ROCE_V1: &str = "0x8915";
const IPV4: &str = "0x0800";

pub fn add(suite: &mut Suite) {
    suite.add(CONNECTX, gids_come_in_pairs);
    suite.add(CONNECTX, limits_are_those_of_a_connectx);
    suite.add(CONNECTX, a_script_for_a_connectx_runs);
    suite.add(CONNECTX, roce_v1_is_on_the_wire);
    suite.add(CONNECTX, rdma_cm_works_with_both_versions);
}

fn gids_come_in_pairs(lab: &Lab) -> Result<()> {
    let table = lab.a().run(
        "cd /sys/class/infiniband/mlx5_0/ports/1
         for index in 0 1 2 3 4 5; do
             echo $(cat gid_attrs/types/$index) $(cut -d: -f1,6 gids/$index | cut -c1-9)
         done",
    )?;
    let prefixes = ["fe80:4eff", "0000:ffff", "2001:0000"];
    let expected = prefixes.map(|it| format!("IB/RoCE v1 {it}\nRoCE v2 {it}\n"));
    ensure!(table.trim() == expected.concat().trim(), "{table}");
    Ok(())
}

fn limits_are_those_of_a_connectx(lab: &Lab) -> Result<()> {
    let report = lab.a().run("ibv_devinfo -v -d mlx5_0")?;
    let limits = [
        "max_qp_wr: 32768 ",
        "max_sge: 30 ",
        "max_qp_rd_atom: 16 ",
        "gid_tbl_len: 255 ",
    ];
    shows(&report, &limits)?;
    // Programs that look for the vendor's own interface must not find it.
    shows(&report, &["vendor_id: 0x1af4"])?;
    let mut end = End::ipv4(lab.a());
    end.device = "mlx5_0";
    ["reads_in_flight_and_partitions", "copies_and_the_pool"]
        .into_iter()
        .try_for_each(|scenario| end.run(scenario))
}

fn a_script_for_a_connectx_runs(lab: &Lab) -> Result<()> {
    stock_programs::bandwidth(lab, "ib_write_bw -d mlx5_0 -x 3")
}

/// Checks that `work` puts packets of this EtherType on the wire, and that tshark can read them.
fn check_wire(lab: &Lab, ether_type: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let packets = dissect(
        lab,
        &[
            "-Y",
            "infiniband",
            "-T",
            "fields",
            "-e",
            "eth.type",
            "-e",
            "_ws.malformed",
        ],
        work,
    )?;
    let seen = BTreeSet::from_iter(packets.lines().map(str::trim));
    ensure!(seen == [ether_type].into(), "{seen:?}");
    Ok(())
}

fn roce_v1_is_on_the_wire(lab: &Lab) -> Result<()> {
    let by_link_local: stock_programs::Addressing = |_| Ok("-g 0".into());
    let by_ipv4: stock_programs::Addressing = |_| Ok("-g 2".into());
    check_wire(lab, ROCE_V1, || {
        for program in ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong"] {
            for options in [by_link_local, by_ipv4] {
                stock_programs::pingpong(lab, program, options)?;
            }
        }
        Ok(())
    })
}

fn rdma_cm_works_with_both_versions(lab: &Lab) -> Result<()> {
    let ping = || stock_programs::rping(lab.a(), lab.b(), &lab.b().ipv4());
    let set_mode = |mode: &str| {
        let script = format!(
            "mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
             cd /sys/kernel/config/rdma_cm; mkdir mlx5_0
             echo '{mode}' >mlx5_0/ports/1/default_roce_mode; rmdir mlx5_0"
        );
        lab.guests()
            .try_for_each(|guest| guest.run(&script).map(drop))
    };
    check_wire(lab, IPV4, ping)?;
    set_mode("IB/RoCE v1")?;
    check_wire(lab, ROCE_V1, ping)?;
    set_mode("RoCE v2")
}
