// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas switch set-mode` on running guests.

use anyhow::{ensure, Result};
use cnuas_tests::{Guest, Lab, Listens};

use super::port::watch;
use crate::checks::shows;
use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(Setup::INFINIBAND, turns_devices_to_ethernet_and_back);
    suite.add_alone(slow::under_traffic);
    suite.add_alone(slow::races_with_unloading_and_unbinding);
}

fn set_all(lab: &Lab, mode: &str) -> Result<()> {
    let set = |port| lab.host().run(&format!("switch set-mode {port} {mode}"));
    set(0).and(set(1)).map(drop)
}

pub fn to_infiniband(lab: &Lab) -> Result<()> {
    set_all(lab, "STRICT_IB")?;
    lab.guests().try_for_each(Guest::wait_for_infiniband)?;
    let report = lab.a().run("ibstat; ip link show eth0")?;
    shows(&report, &["Link layer: InfiniBand", "NO-CARRIER"])?;
    rping(lab.a(), lab.b(), &lab.b().ipv4())
}

pub fn to_ethernet(lab: &Lab) -> Result<()> {
    set_all(lab, "STRICT_ETH")?;
    for guest in lab.guests() {
        guest.wait_for_port("link_layer", "Ethernet")?;
        guest.wait_for_port("gids/?", "2001:0db8:")?;
        guest.wait_for_port("state", "ACTIVE")?;
    }
    lab.a().run("test ! -e /sys/class/net/ib0")?;
    // Retry the ping. It is lost if it waits for a neighbour lookup that began before the other end
    // was ready.
    lab.a().wait_until("ping -c 1 -W 1 -I eth0 vm-b")?;
    rping(lab.a(), lab.b(), &lab.b().ipv4())
}

fn turns_devices_to_ethernet_and_back(lab: &Lab) -> Result<()> {
    let mut watcher = watch(lab.a())?;
    lab.a().run("insmod /share/last_query.ko")?;
    to_ethernet(lab)?;
    // The module made an SA query as the device was removed, which must have been refused. If that
    // query could be sent, so could IPoIB's, and the removal would wait for their timeouts.
    let refusal = lab
        .a()
        .run("cat /sys/module/last_query/parameters/refusal; rmmod last_query")?;
    ensure!(
        refusal == "-11\n",
        "a query did not give -EAGAIN: {refusal}"
    );
    watcher.wait_for("IBV_EVENT_DEVICE_FATAL")?;
    lab.a().run("pkill ibv_asyncwatch")?;
    // No port event may be raised: it would start work in IPoIB while its device is being removed.
    let events = watcher.finish()?.text();
    ensure!(!events.contains("port 1"), "{events}");
    to_infiniband(lab)
}

mod slow {
    use super::*;
    use crate::stock_programs::by_ipv4;

    /// A change of mode ends the running programs, which lose their device. Programs that start
    /// afterwards find the new device.
    pub fn under_traffic() -> Result<()> {
        Setup::Plain.boot()?.watch(|lab| {
            let options = [by_ipv4(lab.a())?, by_ipv4(lab.b())?];
            interrupt_traffic(lab, options, to_infiniband)?;
            interrupt_traffic(lab, Default::default(), to_ethernet)
        })
    }

    fn interrupt_traffic(
        lab: &Lab,
        options: [String; 2],
        change: fn(&Lab) -> Result<()>,
    ) -> Result<()> {
        let (a, b) = (lab.a(), lab.b());
        let [client, server] = options.map(|it| format!("ibv_rc_pingpong {it} -n 2000000000"));
        let _server = b.serve(Listens::Tcp(18515), &server)?;
        let client = a.start(&format!("{client} vm-b"))?;
        let _flood = a.start("ping -q -i 0.01 -s 1500 vm-b")?;
        a.wait_until("rdma resource show qp | grep 'RC state RTS'")?;
        change(lab)?;
        client
            .finish()?
            .exited_with(1)?
            .complained_of("Failed status")?;
        b.wait_until("! pidof ibv_rc_pingpong")?;
        shows(&a.run("rdma resource")?, &["mr 0 ctx 0"])
    }

    /// Changes of mode race with unloading and unbinding. In any order, the guest must end up with
    /// one RDMA device, whose link layer matches the port's mode.
    pub fn races_with_unloading_and_unbinding() -> Result<()> {
        const CHURN: &str = "function=$(basename /sys/bus/pci/drivers/cnuas_net/0*)
            for round in 1 2 3 4 5; do
                rmmod cnuas_ib; insmod /usr/lib/cnuas/cnuas_ib.ko
                echo $function >/sys/bus/pci/drivers/cnuas_net/unbind
                echo $function >/sys/bus/pci/drivers/cnuas_net/bind
                rmmod cnuas_net; insmod /usr/lib/cnuas/cnuas_net.ko
            done
            touch /tmp/done";
        Setup::With(2, &["--cpus", "2"]).boot()?.watch(|lab| {
            let a = lab.a();
            let churn = a.start(CHURN)?;
            while a.attempt("test -e /tmp/done")?.exited_with(0).is_err() {
                for mode in ["STRICT_IB", "STRICT_ETH", "STRICT_IB"] {
                    lab.host().run(&format!("switch set-mode 0 {mode}"))?;
                }
            }
            churn.succeed()?;
            a.wait_for_port("link_layer", "InfiniBand")?;
            // Retry, because the last change of mode may still be about to replace this device.
            a.wait_until("cnuas-load")?;
            let links = a.run("rdma link")?;
            ensure!(links.lines().count() == 1, "{links}");
            to_infiniband(lab)
        })
    }
}
