// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! UCX on guests with two adapters, with no settings but the guests' own.

use anyhow::{ensure, Result};
use cnuas_tests::checks::shows;
use cnuas_tests::rails::received_by_each;
use cnuas_tests::suite::{application_packages, Setup, Suite};
use cnuas_tests::traffic::MIB;
use cnuas_tests::{checkout, Lab, Listens};

use crate::ucx::{check_complaints, check_order, CONTROL_PORT, NO_REMOTE_FLUSH};

const MESSAGES: u64 = 40;

pub fn add(suite: &mut Suite) {
    let roce = Setup::ApplicationsWith(&["--adapters", "2"]);
    let infiniband = Setup::ApplicationsWith(&["--adapters", "2", "--link", "ib"]);
    suite.add(roce, ucx_uses_both_rails);
    suite.add(roce, a_fence_orders_calls_across_rails);
    suite.add_named(
        infiniband,
        "rails::ucx_uses_both_rails_on_infiniband",
        ucx_uses_both_rails,
    );
    suite.add_alone(ucx_uses_rails_that_are_separate_networks);
}

fn ucx_uses_both_rails(lab: &Lab) -> Result<()> {
    // Without a terminal as its input, Debian's build expects to have been started by MPI.
    let command = format!("ucx_perftest </dev/ptmx -t tag_bw -s {MIB} -n {MESSAGES} -w 2");
    let received = received_by_each(lab.b(), 2, || {
        let server = lab.b().serve(Listens::Tcp(CONTROL_PORT), &command)?;
        let [client, server] = server.with_client(lab.a(), &format!("{command} vm-b"))?;
        shows(&client.text(), &[&format!("Final: {MESSAGES} ")])?;
        check_complaints(&(client.text() + &server.text()), &NO_REMOTE_FLUSH)
    })?;
    // The rails are equally fast, so each should carry half.
    let has_share = |&bytes: &u64| bytes > MESSAGES * MIB / 3;
    ensure!(
        received.iter().all(has_share),
        "the rails received {received:?} bytes"
    );
    Ok(())
}

/// Slows each rail in turn, so that a call on the other rail would overtake if it could.
fn a_fence_orders_calls_across_rails(lab: &Lab) -> Result<()> {
    for adapter in ["vm-a:0", "vm-a:1"] {
        let link = |options| lab.host().run(&format!("switch link {adapter} {options}"));
        link("--rate 200Mbit")?;
        let command = "mpirun --host vm-a,vm-b /share/ucx_fence 2>&1";
        check_order(&lab.a().run(command)?, |_, _| true)?;
        link("--clear")?;
    }
    Ok(())
}

fn ucx_uses_rails_that_are_separate_networks() -> Result<()> {
    let options = ["--packages", &application_packages()];
    Lab::of_file(2, &checkout("examples/two-rails.toml"), &options)?.watch(ucx_uses_both_rails)
}
