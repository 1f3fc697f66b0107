// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Removes the RDMA device while IPoIB's connections have sends outstanding that no peer will
//! acknowledge.
//!
//! Those sends must complete before IPoIB stops polling. Otherwise IPoIB warns, and leaks a CQ.

use anyhow::Result;
use cnuas_tests::{Lab, Listens};

use super::{ipoib, mode};
use crate::resets::{works_again, FUNCTION_RESET};
use crate::suite::{Setup, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(Setup::INFINIBAND, by_a_change_of_mode);
    suite.add(Setup::INFINIBAND, slow::by_rmmod_with_the_cable_pulled);
    suite.add(Setup::INFINIBAND, slow::by_rmmod);
    suite.add(Setup::INFINIBAND, slow::by_a_reset);
    suite.add(Setup::INFINIBAND, slow::while_ipoib_reaps_a_connection);
}

/// Calls `remove` while iperf3 streams from `vm-a` in connected mode.
fn under_iperf3(lab: &Lab, remove: impl FnOnce() -> Result<()>) -> Result<()> {
    let (a, b) = (lab.a(), lab.b());
    ipoib::connect(lab)?;
    let server = b.serve(Listens::Tcp(5201), "iperf3 --server")?;
    let mut client = a.start("exec iperf3 --client vm-b --time 0 --interval 0.2 --forceflush")?;
    client.wait_for("MBytes")?;
    remove()?;
    drop((client, server));
    lab.guests()
        .try_for_each(|guest| guest.wait_until("! pidof iperf3"))
}

/// Waits for `vm-a`'s new device, which starts in datagram mode, and puts `vm-b` back in that mode
/// too.
fn restore(lab: &Lab) -> Result<()> {
    lab.a().wait_for_infiniband()?;
    ipoib::disconnect(lab)?;
    works_again(lab)
}

fn by_a_change_of_mode(lab: &Lab) -> Result<()> {
    under_iperf3(lab, || mode::to_ethernet(lab))?;
    mode::to_infiniband(lab)
}

mod slow {
    use super::*;

    pub fn by_rmmod_with_the_cable_pulled(lab: &Lab) -> Result<()> {
        under_iperf3(lab, || {
            lab.host().run("switch fault 0 --down")?;
            lab.a().run("rmmod cnuas_ib").map(drop)
        })?;
        lab.host().run("switch fault 0 --up")?;
        lab.a().run("cnuas-load")?;
        restore(lab)
    }

    pub fn by_rmmod(lab: &Lab) -> Result<()> {
        under_iperf3(lab, || lab.a().run("rmmod cnuas_ib; cnuas-load").map(drop))?;
        restore(lab)
    }

    /// In about one removal of a hundred, IPoIB reaches its CQs before its worker has finished.
    pub fn while_ipoib_reaps_a_connection(lab: &Lab) -> Result<()> {
        ipoib::connect(lab)?;
        for _ in 0..300 {
            lab.a().run("echo connected >/sys/class/net/ib0/mode")?;
            lab.a().wait_until("ping -c 2 -i 0.01 -w 3 -s 8000 vm-b")?;
            lab.a().run("rmmod cnuas_ib; cnuas-load")?;
        }
        restore(lab)
    }

    pub fn by_a_reset(lab: &Lab) -> Result<()> {
        under_iperf3(lab, || lab.a().run(FUNCTION_RESET).map(drop))?;
        restore(lab)
    }
}
