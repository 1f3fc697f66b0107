// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Loading and unloading the two modules.

use anyhow::{ensure, Result};
use cnuas_tests::Lab;

use crate::checks::shows;
use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};
use crate::verbs;

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Plain, reload_cnuas_ib);
    suite.add(Setup::Plain, reload_both);
    suite.add(Setup::Plain, reload_cnuas_net_under_cnuas_ib);
    suite.add(Setup::Plain, a_taken_name_gives_the_next_number);
    suite.add(Setup::Plain, provider_refuses_another_abi);
    suite.add(Setup::Plain, symbols_fit_in_a_backtrace);
    suite.add(Setup::TwoCpus, reload_both_on_two_cpus);
}

/// Checks the user verbs, and through rdma_cm the kernel's verbs too.
fn carries_traffic(lab: &Lab) -> Result<()> {
    verbs::across("traffic", lab)?;
    rping(lab.b(), lab.a(), &lab.a().ipv4())
}

fn reload_cnuas_ib(lab: &Lab) -> Result<()> {
    let links = lab.a().run("rmmod cnuas_ib; rdma link")?;
    ensure!(links.is_empty(), "a device is left: {links}");
    lab.a().run("ping -c 1 vm-b; cnuas-load")?;
    carries_traffic(lab)
}

const UNLOAD_BOTH: &str = "rmmod cnuas_ib; rmmod cnuas_net
    test ! -e /sys/class/infiniband/cnuas0; test ! -e /sys/class/net/eth0";

fn reload_both(lab: &Lab) -> Result<()> {
    for _ in 0..2 {
        lab.a().run(&format!("{UNLOAD_BOTH}; cnuas-load"))?;
        carries_traffic(lab)?;
    }
    Ok(())
}

fn reload_both_on_two_cpus(lab: &Lab) -> Result<()> {
    lab.a().run(&format!("{UNLOAD_BOTH}; cnuas-load"))?;
    rping(lab.a(), lab.a(), &lab.a().ipv4())
}

/// The modules meet on the auxiliary bus, so they can be loaded and unloaded in either order.
fn reload_cnuas_net_under_cnuas_ib(lab: &Lab) -> Result<()> {
    let links = lab.a().run("rmmod cnuas_net; rdma link")?;
    ensure!(links.is_empty(), "a device is left: {links}");
    lab.a().run("test -e /sys/module/cnuas_ib; cnuas-load")?;
    carries_traffic(lab)
}

fn a_taken_name_gives_the_next_number(lab: &Lab) -> Result<()> {
    let a = lab.a();
    let listing = a.run(
        "rmmod cnuas_ib; modprobe rdma_rxe; rdma link add cnuas0 type rxe netdev eth0
        insmod /usr/lib/cnuas/cnuas_ib.ko; ibv_devinfo -d cnuas1
        rmmod cnuas_ib; rdma link delete cnuas0; rmmod rdma_rxe; cnuas-load",
    )?;
    shows(&listing, &["cnuas1", "0x1af4"])?;
    carries_traffic(lab)
}

fn provider_refuses_another_abi(lab: &Lab) -> Result<()> {
    let a = lab.a();
    let abi = "cat /sys/class/infiniband_verbs/uverbs*/abi_version";

    a.run("rmmod cnuas_ib; insmod /share/cnuas_ib-abi2.ko; cnuas-load")?;
    ensure!(a.run(abi)? == "2\n");
    shows(&a.run("rdma link")?, &["link cnuas0/1 state ACTIVE"])?;
    let refusal = a.attempt("ibv_devinfo")?;
    refusal.complained_of("No IB devices found")?;
    ensure!(refusal.stdout.is_empty(), "a device in {refusal}");

    a.run("rmmod cnuas_ib; cnuas-load")?;
    ensure!(a.run(abi)? == "1\n");
    shows(&a.run("ibv_devinfo")?, &["hca_id: cnuas0"])
}

/// kallsyms cuts a symbol's name off at 511 bytes, and Linux crashes when it prints a longer one in
/// a backtrace.
fn symbols_fit_in_a_backtrace(lab: &Lab) -> Result<()> {
    let names = lab
        .a()
        .run("awk '/\\[cnuas_/ { print $3 }' /proc/kallsyms")?;
    let longest = names.lines().max_by_key(|name| name.len());
    ensure!(longest.is_some_and(|it| it.len() < 511), "{longest:?}");
    Ok(())
}
