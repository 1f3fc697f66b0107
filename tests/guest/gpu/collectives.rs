// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! CnuasCCL between guests: which fabric it takes, what a death does, and the training example.
//! `make test-applications` compares its results with Open MPI's.

use anyhow::{ensure, Context, Result};
use cnuas_tests::checks::{count, growth, shows};
use cnuas_tests::fabrics::{carried, Carried};
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::MIB;
use cnuas_tests::{built, checkout, Lab};

use super::link::wait_for_peers;

/// Two GPUs in each of two guests.
const FOUR_RANKS: &str = "cnuasrun -H vm-a:2,vm-b:2";
const WITHOUT_LINK: &str = "CNUASCCL_LINK_DISABLE=1";

pub fn add(suite: &mut Suite) {
    suite.add(Setup::GPUS, the_benchmark_checks_each_collective);
    suite.add(Setup::GPUS, the_benchmark_checks_each_type_and_reduction);
    suite.add(Setup::GPUS, a_rank_may_exit_without_a_word);
    suite.add(Setup::GPUS, a_killed_or_stopped_rank_fails_all_others);
    suite.add(Setup::GPUS, a_pulled_cnuaslink_fails_all_ranks);
    suite.add(Setup::INFINIBAND_GPUS, by_rdma_on_infiniband);
    suite.add_alone(on_two_racks);
    suite.add_alone(slow::both_rails_carry_half);
    suite.add_alone(slow::one_command_trains);
}

/// Runs `cnuasccl-perf`, which fails if a result is wrong. The launcher ends with its ranks.
fn perf(lab: &Lab, launcher: &str, arguments: &str) -> Result<Carried> {
    let command = format!("{launcher} cnuasccl-perf -n 1 -w 0 {arguments}");
    let (table, carried) = carried(lab, || lab.a().run(&command))?;
    shows(
        &table,
        &["algbw busbw #wrong", "Out of bounds values : 0 OK"],
    )?;
    Ok(carried)
}

fn the_benchmark_checks_each_collective(lab: &Lab) -> Result<()> {
    for name in [
        "all_gather",
        "broadcast",
        "reduce",
        "reduce_scatter",
        "alltoall",
        "sendrecv",
    ] {
        let by = perf(
            lab,
            "cnuasrun -H vm-a:2,vm-b",
            &format!("{name} -r 1 -b 5000003 -e 5000003"),
        )?;
        ensure!(by.by_link > 16 * MIB && by.by_rdma == 0, "{name}: {by:?}");
    }
    let by = perf(
        lab,
        &format!("{WITHOUT_LINK} {FOUR_RANKS}"),
        "-b 0 -e 9M -f 200",
    )?;
    ensure!(by.by_rdma > 16 * MIB && by.by_link == 0, "{by:?}");
    Ok(())
}

fn the_benchmark_checks_each_type_and_reduction(lab: &Lab) -> Result<()> {
    for (datatype, operator) in [("half", "avg"), ("bfloat16", "prod"), ("uint8", "max")] {
        perf(
            lab,
            "cnuasrun -H vm-a:2",
            &format!("-d {datatype} -o {operator} -b 9K -e 9K"),
        )?;
    }
    Ok(())
}

fn by_rdma_on_infiniband(lab: &Lab) -> Result<()> {
    let by = perf(
        lab,
        &format!("{WITHOUT_LINK} cnuasrun -H vm-a,vm-b"),
        "-b 5M -e 5M",
    )?;
    ensure!(by.by_rdma > 16 * MIB && by.by_link == 0, "{by:?}");
    Ok(())
}

fn a_rank_may_exit_without_a_word(lab: &Lab) -> Result<()> {
    let output = lab
        .a()
        .attempt(&format!("{FOUR_RANKS} /share/gpu_ranks exit-early"))?;
    ensure!(
        output.exited_with(0)?.text().is_empty(),
        "{}",
        output.text()
    );
    Ok(())
}

/// Does `harm` under a running job. Each of the `survivors` must then get an error.
fn survive(
    lab: &Lab,
    launcher: &str,
    survivors: &[u8],
    harm: impl FnOnce() -> Result<String>,
) -> Result<String> {
    let mut job = lab
        .a()
        .start(&format!("{launcher} /share/gpu_ranks until-failure"))?;
    job.wait_for("running")?;
    harm()?;
    for rank in survivors {
        job.wait_for(&format!("rank {rank} has its error"))?;
    }
    // A rank that was stopped is still there.
    lab.b().attempt("pkill -KILL gpu_ranks")?;
    Ok(job.finish()?.text())
}

fn a_killed_or_stopped_rank_fails_all_others(lab: &Lab) -> Result<()> {
    let launcher = "CNUASCCL_TIMEOUT=4 cnuasrun -H vm-a:2,vm-b";
    survive(lab, launcher, &[0, 1], || {
        lab.b().run("pkill -KILL gpu_ranks")
    })?;
    let launcher = &format!("{WITHOUT_LINK} {launcher}");
    let said = survive(lab, launcher, &[0, 1], || {
        lab.b().run("pkill -STOP gpu_ranks")
    })?;
    shows(&said, &["rank 2 is lost: it has been silent for 4s"])
}

fn a_pulled_cnuaslink_fails_all_ranks(lab: &Lab) -> Result<()> {
    let said = survive(lab, FOUR_RANKS, &[0, 1, 2, 3], || {
        lab.host().run("link fault vm-b:0 --down")
    })?;
    shows(&said, &["CnuasLink is down"])?;
    lab.host().run("link fault all --clear")?;
    wait_for_peers(lab, 3)
}

fn lab_of(nodes: u8, example: &str) -> Result<Lab> {
    let share = built("tests/share").display().to_string();
    Lab::of_file(
        nodes,
        &checkout(example),
        &["--gpus", "1", "--share", &share],
    )
}

/// Checks the example's report, and returns its line about the weights.
fn check_training(report: &str) -> Result<String> {
    let losses = report
        .lines()
        .filter_map(|it| it.split_once(": loss ")?.1.parse().ok());
    let losses: Vec<f64> = losses.collect();
    ensure!(
        losses.first() > Some(&1.0) && losses.last() < Some(&0.1),
        "{report}"
    );
    shows(report, &["One GPU's weights differ"])?;
    let weights = report
        .lines()
        .find(|it| it.starts_with("All 4 ranks have the same weights"));
    weights.map(Into::into).context(report.to_owned())
}

/// These share one lab, since it takes four guests.
fn on_two_racks() -> Result<()> {
    const RANKS: &str = "cnuasrun -H vm-a,vm-b,vm-c,vm-d";
    lab_of(4, "examples/two-racks.toml")?.watch(|lab| {
        let (host, train) = (
            lab.host(),
            format!("{RANKS} /share/train/train /share/train/kernels.cnuasir"),
        );
        let (report, by) = carried(lab, || lab.a().run(&train))?;
        let weights = check_training(&report)?;
        // Of the ring's four hops, two stay within a rack.
        ensure!(by.by_rdma > 500_000 && by.by_link > by.by_rdma, "{by:?}");

        host.run("switch fault rack1:8 --loss 1%")?;
        ensure!(check_training(&lab.a().run(&train)?)? == weights);
        let uplink = host.list("switch ports rack1:8")?.into();
        ensure!(count(&uplink, "/0/counters/drops/fault_loss")? > 0);
        host.run("switch fault rack1:8 --clear")?;

        // The ranks write to files, since no ssh reaches across the pulled uplink.
        let launcher = format!("{RANKS} sh -c '\"$@\" 2>&1 | tee /tmp/rank' sh");
        let mut job = lab
            .a()
            .start(&format!("{launcher} /share/gpu_ranks until-failure"))?;
        job.wait_for("running")?;
        host.run("switch fault rack1:8 --down")?;
        (lab.guests()).try_for_each(|it| it.wait_until("grep 'has its error' /tmp/rank"))
    })
}

mod slow {
    use super::*;

    pub fn both_rails_carry_half() -> Result<()> {
        lab_of(2, "examples/two-rails.toml")?.watch(|lab| {
            let before = lab.host().list("vm counters")?.into();
            let by = perf(
                lab,
                &format!("{WITHOUT_LINK} cnuasrun -H vm-a,vm-b"),
                "-b 16M -e 16M",
            )?;
            let after = lab.host().list("vm counters")?.into();
            for adapter in 0..4 {
                let bytes = growth(&before, &after, &format!("/{adapter}/rdma_bytes_received"))?;
                ensure!(bytes.abs_diff(by.by_rdma / 4) < MIB, "{after:#}");
            }
            Ok(())
        })
    }

    pub fn one_command_trains() -> Result<()> {
        let host = cnuas_tests::Host::new()?;
        let path = format!(
            "{}:{}:/usr/bin",
            built("bin").display(),
            checkout("build/gpu/usr/bin").display()
        );
        let mut make = host.command("make");
        make.env("PATH", path)
            .arg("-C")
            .arg(checkout("examples/train"))
            .arg("run");
        make.arg(format!("OUT={}", host.scratch("train")?.display()));
        let report = cnuas_tests::Process::start(&mut make)?.succeed()?;
        check_training(&report)?;
        shows(&report, &["by CnuasLink", "vm-d:0"])?;
        ensure!(host.list("lab list")?.is_empty());
        Ok(())
    }
}
