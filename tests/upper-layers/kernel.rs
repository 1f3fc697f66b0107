// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! What else the full kernel offers: a modular RDMA core, netfilter and BPF.

use anyhow::{ensure, Result};
use cnuas_tests::checks::shows;
use cnuas_tests::suite::Suite;
use cnuas_tests::{Lab, Listens};

use crate::ROCE;

pub fn add(suite: &mut Suite) {
    suite.add(ROCE, the_rdma_core_can_be_loaded_again);
    suite.add(ROCE, our_modprobe_needs_no_kmod);
    suite.add(ROCE, netfilter_drops_packets);
    suite.add(ROCE, a_bpf_program_is_compiled_and_runs);
}

/// This test comes first, while no upper layer holds the core.
fn the_rdma_core_can_be_loaded_again(lab: &Lab) -> Result<()> {
    lab.b().run(
        "rmmod cnuas_ib rdma_ucm rdma_cm iw_cm ib_cm ib_umad ib_uverbs ib_core
         cnuas-load
         test -c /dev/infiniband/rdma_cm -a -c /dev/infiniband/umad0",
    )?;
    let server = lab.b().serve(Listens::RdmaCm, "rping -s -V -C 3")?;
    server
        .with_client(lab.a(), "rping -c -V -C 3 -a vm-b")
        .map(drop)
}

fn our_modprobe_needs_no_kmod(lab: &Lab) -> Result<()> {
    let guest = lab.a();
    guest.run("ln -s /usr/lib/cnuas/init /tmp/modprobe")?;
    let disks = guest.run("/tmp/modprobe brd rd_nr=1; ls /dev/ram*; /tmp/modprobe -r brd")?;
    ensure!(disks == "/dev/ram0\n", "brd made {disks}");

    // The kernel asks for the alias `fs-9p`, whose module needs two others.
    let loaded = guest.run(
        "usual=$(cat /proc/sys/kernel/modprobe); echo /tmp/modprobe >/proc/sys/kernel/modprobe
         mount -i -t 9p -o version=none nothing /mnt 2>/dev/null || true
         echo $usual >/proc/sys/kernel/modprobe
         /tmp/modprobe -a 9pnet-rdma ext4; cat /proc/modules",
    )?;
    shows(&loaded, &["9p ", "9pnet ", "9pnet_rdma ", "netfs "])?;
    for (arguments, cause) in [
        ("-r 9pnet", "9pnet is in use"),
        ("-r ext4", "ext4 is built in"),
        ("nothing", "there is no module nothing"),
    ] {
        let output = guest.attempt(&format!("/tmp/modprobe {arguments}"))?;
        output.exited_with(1)?.complained_of(cause)?;
    }
    guest.run("/tmp/modprobe -r 9pnet-rdma 9p; test ! -e /sys/module/9pnet; rm /tmp/modprobe")?;
    Ok(())
}

fn netfilter_drops_packets(lab: &Lab) -> Result<()> {
    let ping = || lab.a().attempt("ping -c 1 -W 1 vm-b");
    for rule in [
        "nft 'table inet test { chain in { type filter hook input priority 0; ip protocol icmp drop; }; }'",
        "iptables --append INPUT --protocol icmp --match conntrack --ctstate NEW --jump REJECT",
    ] {
        lab.b().run(rule)?;
        ping()?.exited_with(1)?;
        lab.b().run("nft flush ruleset")?;
        lab.a().run("ping -c 1 vm-b")?;
    }
    Ok(())
}

fn a_bpf_program_is_compiled_and_runs(lab: &Lab) -> Result<()> {
    shows(
        &lab.a().run("/share/bpf_length")?,
        &["length 100, compiled"],
    )
}
