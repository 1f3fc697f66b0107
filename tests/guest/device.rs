// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! What the stock tools say about `cnuas0`, and how it follows its netdev.

use anyhow::{ensure, Result};
use cnuas_tests::{Lab, Listens};

use crate::adapters::BOND_GID_RACE;
use crate::checks::shows;
use crate::infiniband::watch;
use crate::suite::{Setup, Suite};
use crate::verbs::{self, End};

const PORT: &str = "/sys/class/infiniband/cnuas0/ports/1";

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Plain, listings_show_it_active);
    suite.add(Setup::Plain, ibv_devinfo_describes_it);
    suite.add(Setup::Plain, rdma_resource_follows_a_program);
    suite.add(Setup::Plain, gids_follow_addresses);
    suite.add(Setup::Plain, port_follows_the_carrier);
    suite.add(Setup::Plain, a_port_in_a_bond_raises_events);
    suite.add(Setup::Plain, active_mtu_follows_the_netdev);
}

fn listings_show_it_active(lab: &Lab) -> Result<()> {
    for (guest, guid) in lab.guests().zip(["00434efffe000001", "00434efffe000002"]) {
        shows(&guest.run("ibv_devices")?, &[&format!("cnuas0 {guid}")])?;
        let link = "link cnuas0/1 state ACTIVE physical_state LINK_UP netdev eth0";
        shows(&guest.run("rdma link")?, &[link])?;
        let netdev = ["UP,LOWER_UP> mtu 9000", "state UP", &guest.mac()];
        shows(&guest.run("ip link show eth0")?, &netdev)?;
    }
    Ok(())
}

fn ibv_devinfo_describes_it(lab: &Lab) -> Result<()> {
    let output = lab.a().attempt("ibv_devinfo -v")?;
    ensure!(output.stderr.is_empty(), "a complaint from {output}");
    shows(
        &output.exited_with(0)?.text(),
        &[
            "hca_id: cnuas0",
            "vendor_id: 0x1af4",
            "vendor_part_id: 4344",
            "phys_port_cnt: 1",
            "max_qp_wr: 1048576",
            "max_sge: 60",
            "max_cqe: 4194304",
            "max_qp_rd_atom: 128",
            "state: PORT_ACTIVE",
            "max_mtu: 4096",
            "active_mtu: 4096",
            "link_layer: Ethernet",
            "max_msg_sz: 0x80000000",
            "phys_state: LINK_UP",
            "::ffff:192.0.2.1, RoCE v2",
            "2001:db8::1, RoCE v2",
        ],
    )
}

fn rdma_resource_follows_a_program(lab: &Lab) -> Result<()> {
    let guest = lab.a();
    let idle = guest.run("rdma resource")?;
    shows(&idle, &["cnuas0:", "qp 1", "ctx 0"])?;
    shows(&guest.run("rdma resource show qp")?, &["lqpn 1 type GSI"])?;

    let server = guest.serve(Listens::Tcp(18515), "ibv_rc_pingpong -g 0")?;
    let busy = guest.run("rdma resource; rdma resource show qp")?;
    shows(
        &busy,
        &[
            "qp 2",
            "ctx 1",
            "type RC state INIT",
            "comm ibv_rc_pingpong",
        ],
    )?;

    // Dropping the server kills the program, so the kernel has to free its objects.
    drop(server);
    guest.wait_until(&format!(
        "[ \"$(rdma resource)\" = '{}' ]",
        idle.trim_end_matches('\n')
    ))
}

fn gids_follow_addresses(lab: &Lab) -> Result<()> {
    let (a, b) = (lab.a(), lab.b());
    for (address, length, gid, peer) in [
        ("192.0.2.77", 24, ":ffff:c000:024d", End::ipv4(b)),
        ("2001:db8::77", 64, "2001:0db8:.*:0077", End::ipv6(b)),
    ] {
        let has_gid = format!("grep -s '{gid}' {PORT}/gids/* | grep .");
        a.attempt(&has_gid)?.exited_with(1)?;
        a.run(&format!("ip address add {address}/{length} dev eth0"))?;
        a.wait_until(&has_gid)?;
        verbs::between("traffic", &peer, &End::at(a, address))?;
        a.run(&format!("ip address delete {address}/{length} dev eth0"))?;
        a.wait_until(&format!("! {has_gid}"))?;
    }
    Ok(())
}

fn port_follows_the_carrier(lab: &Lab) -> Result<()> {
    let a = lab.a();
    a.run("ip link set eth0 down")?;
    a.wait_until(&format!("grep DOWN {PORT}/state"))?;
    let down = a.run("ethtool eth0; ibv_devinfo; rdma link")?;
    shows(&down, &["Link detected: no", "PORT_DOWN", "state DOWN"])?;
    lab.b().attempt("ping -c 1 -W 0.3 vm-a")?.exited_with(1)?;

    let up = a.run("cnuas-load; ethtool eth0; ibv_devinfo")?;
    shows(&up, &["Link detected: yes", "PORT_ACTIVE"])?;
    verbs::across("traffic", lab)
}

/// The RDMA core leaves the events of such a port to the driver.
fn a_port_in_a_bond_raises_events(lab: &Lab) -> Result<()> {
    let a = lab.a();
    a.run(
        "modprobe bonding max_bonds=0; ip link add bond0 up type bond mode active-backup
        ip link set eth0 down; ip link set eth0 master bond0",
    )?;
    a.wait_for_port("state", "ACTIVE")?;
    let mut watcher = watch(a)?;
    lab.host().run("switch fault vm-a --down")?;
    watcher.wait_for("IBV_EVENT_PORT_ERR")?;
    lab.host().run("switch fault vm-a --up")?;
    watcher.wait_for("IBV_EVENT_PORT_ACTIVE")?;
    drop(watcher);
    a.run("ip link delete bond0; cnuas-load")?;
    a.excuse_faults(BOND_GID_RACE)?;
    verbs::across("traffic", lab)
}

fn active_mtu_follows_the_netdev(lab: &Lab) -> Result<()> {
    for (netdev, active) in [(1500, 1024), (4096, 2048), (9000, 4096)] {
        let info = lab
            .a()
            .run(&format!("ip link set eth0 mtu {netdev}; ibv_devinfo"))?;
        shows(&info, &[&format!("active_mtu: {active}")])?;
    }
    Ok(())
}
