// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the driver reports about an InfiniBand port, and the events that it raises when the port
//! changes.

use anyhow::{ensure, Result};
use cnuas_tests::{Guest, Lab, Process};

use super::Checks;
use crate::checks::shows;
use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};
use crate::verbs;

pub fn add_checks(checks: &mut Checks) {
    checks.add("port::is_described", is_described);
    checks.add("port::slow::counters_in_sysfs", counters_in_sysfs);
    checks.add(
        "port::slow::description_reaches_the_agent",
        description_reaches_the_agent,
    );
}

pub fn add(suite: &mut Suite) {
    suite.add(Setup::INFINIBAND, slow::issm_sets_the_capability);
    suite.add(Setup::INFINIBAND, slow::a_link_flap_raises_events);
    suite.add(Setup::INFINIBAND, slow::modules_reload);
    suite.add_alone(slow::a_subnet_manager_raises_events);
}

fn is_described(lab: &Lab) -> Result<()> {
    let (a, lid) = (lab.a(), lab.a().lid()?);
    ensure!(lid != 0 && lid != lab.b().lid()?, "the LID is {lid}");
    let report = a.run("ibv_devinfo -v; ibstat; ip link show eth0; ls /dev/infiniband")?;
    shows(
        &report,
        &[
            "link_layer: InfiniBand",
            "state: PORT_ACTIVE",
            "active_mtu: 4096",
            &format!("port_lid: {lid} "),
            "pkey_tbl_len: 32",
            "GID[ 0]: fe80:0000:0000:0000:0043:4eff:fe00:0001",
            "Node GUID: 0x00434efffe000001",
            "Physical state: LinkUp Rate: 100",
            "NO-CARRIER",
            "issm0",
            "umad0",
        ],
    )?;
    ensure!(!report.contains("SM lid: 0"), "{report}");
    Ok(())
}

/// The kernel reads these counters from the performance agent, which counts data in words of four
/// bytes.
fn counters_in_sysfs(lab: &Lab) -> Result<()> {
    let read = || -> Result<[u64; 2]> {
        let sent = lab.a().port_attribute("counters/port_xmit_data")?;
        let received = lab.b().port_attribute("counters/port_rcv_data")?;
        Ok([sent.parse()?, received.parse()?])
    };
    let before = read()?;
    lab.a().run("ping -c 100 -f -s 2000 vm-b")?;
    for (before, after) in before.into_iter().zip(read()?) {
        let bytes = 4 * (after - before);
        ensure!(
            (200_000..300_000).contains(&bytes),
            "{bytes} bytes were counted"
        );
    }
    Ok(())
}

fn description_reaches_the_agent(lab: &Lab) -> Result<()> {
    const FILE: &str = "/sys/class/infiniband/cnuas0/node_desc";
    let a = lab.a();
    let old = a.run(&format!("cat {FILE}; printf 'by another name' >{FILE}"))?;
    let answer = lab.b().run(&format!("smpquery nodedesc {}", a.lid()?))?;
    shows(&answer, &["by another name"])?;
    let shown = a.run(&format!("cat {FILE}; printf %s '{}' >{FILE}", old.trim()))?;
    shows(&shown, &["by another name"])
}

/// Starts `ibv_asyncwatch`, which prints each event until it is dropped.
pub fn watch(guest: Guest) -> Result<Process> {
    let mut watcher = guest.start("stdbuf -oL ibv_asyncwatch")?;
    watcher.wait_for("async event FD")?;
    Ok(watcher)
}

mod slow {
    use super::*;

    pub fn issm_sets_the_capability(lab: &Lab) -> Result<()> {
        let a = lab.a();
        let query = "smpquery -D portinfo 0";
        let held = a.run(&format!("{query} 3</dev/infiniband/issm0"))?;
        ensure!(held.contains("IsSM\n"), "{held}");
        let released = a.run(query)?;
        ensure!(!released.contains("IsSM\n"), "{released}");
        // The capability that the kernel's connection manager has set must still be there.
        shows(&released, &["IsCommunicatonManagementSupported"])
    }

    pub fn a_link_flap_raises_events(lab: &Lab) -> Result<()> {
        let a = lab.a();
        let mut watcher = watch(a)?;
        lab.host().run("switch fault 0 --down")?;
        watcher.wait_for("IBV_EVENT_PORT_ERR")?;
        shows(&a.run("ibstat")?, &["State: Down"])?;
        lab.host().run("switch fault 0 --up")?;
        watcher.wait_for("IBV_EVENT_PORT_ACTIVE")?;
        a.wait_until("ping -c 1 -W 1 vm-b")?;
        rping(a, lab.b(), &lab.b().ipv4())
    }

    pub fn modules_reload(lab: &Lab) -> Result<()> {
        for modules in ["cnuas_ib", "cnuas_net"] {
            lab.a().run(&format!("rmmod {modules}; cnuas-load"))?;
            // IPoIB's hardware address contains its queue pair number, which the reload can change.
            lab.b().run("ip neighbour flush dev ib0")?;
            verbs::across("traffic", lab)?;
        }
        Ok(())
    }

    /// OpenSM configures the port from scratch, which must raise an event for each attribute that
    /// changes.
    pub fn a_subnet_manager_raises_events() -> Result<()> {
        let lab = Setup::With(2, &["--link", "ib", "--no-subnet-manager"]).boot()?;
        lab.watch(|lab| {
            let a = lab.a();
            // Unload IPoIB. It would still be joining its multicast groups when OpenSM exits, and
            // would log the failures.
            for guest in lab.guests() {
                guest.run("rmmod ib_ipoib")?;
            }
            let mut watcher = watch(a)?;
            lab.b().run(
                "cd /tmp; echo 'subnet_prefix 0xfec0000000000007' >options
                 echo 'Default=0x7fff,ipoib:ALL=full; Other=0x1234:ALL=full;' >partitions
                 opensm --once --config options --Pconfig partitions",
            )?;
            for event in [
                "LID_CHANGE",
                "PKEY_CHANGE",
                "SM_CHANGE",
                "CLIENT_REREGISTER",
                "PORT_ACTIVE",
            ] {
                watcher.wait_for(&format!("IBV_EVENT_{event}"))?;
            }
            // The RDMA core passes no event for a new InfiniBand GID to programs, so look at the
            // core's cache in sysfs.
            a.wait_for_port("gids/0", "fec0:0000:0000:0007:")?;
            a.wait_for_port("pkeys/*", "0x9234")
        })
    }
}
