// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Guests with several adapters.

use anyhow::{ensure, Result};
use cnuas_tests::rails::received_by_each;
use cnuas_tests::{wait_until, Lab};
use serde_json::{json, Value};

use crate::checks::{count, row_like, shows};
use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};

const TWO: Setup = Setup::With(2, &["--adapters", "2"]);

pub fn add(suite: &mut Suite) {
    suite.add(TWO, each_has_its_own_names_and_carries_rdma);
    suite.add(TWO, a_bond_carries_tcp_through_a_cable_pull);
    suite.add(TWO, cnuas_load_keeps_a_users_names_and_mends_the_order);
    suite.add(TWO, slow::names_and_addresses_follow_each_link_layer);
    suite.add(
        Setup::File(2, "examples/two-rails.toml"),
        slow::rails_on_two_switches,
    );
    suite.add(Setup::With(2, &["--adapters", "8"]), slow::eight_on_roce);
    suite.add(
        Setup::With(2, &["--adapters", "8", "--link", "ib"]),
        slow::eight_on_infiniband,
    );
}

/// The bytes that the server of [`rping`] reads from its client.
const PAYLOAD: u64 = 20 * 5000;

/// Checks that RDMA to `vm-b`'s address for the adapter `index` uses that adapter, and no other.
fn only_one_carries_rdma(lab: &Lab, index: u8, adapters: u8) -> Result<()> {
    let address = format!("vm-b.cnuas{index}");
    let received = received_by_each(lab.b(), adapters, || rping(lab.a(), lab.b(), &address))?;
    let busy = (0..).zip(&received).filter(|(_, bytes)| **bytes >= PAYLOAD);
    ensure!(
        busy.map(|(number, _)| number).eq([index]),
        "for {address}, they received {received:?}"
    );
    Ok(())
}

/// Waits until `vm-a`'s adapter `index` has its standard names, with its addresses on the netdev
/// whose name starts with `netdev`.
fn await_standard_setup(lab: &Lab, index: u8, netdev: &str) -> Result<()> {
    let address = match index {
        0 => "192.0.2.1".into(),
        _ => format!("198.18.{index}.1"),
    };
    lab.a().wait_until(&format!(
        "grep -sx 0043:4eff:fe0{index}:0001 /sys/class/infiniband/cnuas{index}/node_guid &&
         grep -sx 02:43:4e:0{index}:00:01 /sys/class/net/eth{index}/address &&
         [ /sys/class/net/{netdev}{index}/device -ef /sys/class/infiniband/cnuas{index}/device ] &&
         ip address show {netdev}{index} | grep -F 'inet {address}/24'"
    ))
}

fn each_has_its_own_names_and_carries_rdma(lab: &Lab) -> Result<()> {
    for index in 0..2 {
        await_standard_setup(lab, index, "eth")?;
        only_one_carries_rdma(lab, index, 2)?;
    }
    lab.a().run("ping -c 1 -w 60 2001:db8:0:1::2")?;
    let adapter = json!({ "name": "vm-b", "device": "cnuas1", "port": 3, "state": "active" });
    row_like(&lab.host().list("system inventory")?, &adapter).map(drop)
}

/// What Linux may log as a netdev joins or leaves a bond. The RDMA core handles each netdev event
/// later, in a work queue. So it can try to add the bond's default GID while the netdev's own still
/// has the slot, or the other way round. A later event adds the GID.
pub const BOND_GID_RACE: &str = "unable to add gid fe80:";

/// The stream cannot end before the test says so, and the receiver checks every line of it.
fn a_bond_carries_tcp_through_a_cable_pull(lab: &Lab) -> Result<()> {
    let (a, b, host) = (lab.a(), lab.b(), lab.host());
    a.run(
        "modprobe bonding max_bonds=0; ip link add bond0 type bond mode active-backup miimon 100
         for netdev in eth0 eth1; do
             ip address flush $netdev; ip link set $netdev down; ip link set $netdev master bond0
         done
         ip address add 192.0.2.1/24 dev bond0; ip link set bond0 up",
    )?;
    a.wait_until("grep -x eth0 /sys/class/net/bond0/bonding/active_slave && ping -c 1 -W 1 vm-b")?;
    // Were cnuas-load to put addresses on the bond's netdevs, their routes would hide the bond's.
    ensure!(a
        .run("cnuas-load; ip -4 address show master bond0")?
        .is_empty());

    let sent_by = |port: &str| {
        let report = Value::from(host.list(&format!("switch ports {port}"))?);
        count(&report, "/0/counters/rx_bytes")
    };
    let await_traffic = |port: &str| {
        let goal = sent_by(port)? + 300_000;
        wait_until("the stream uses the port", || Ok(sent_by(port)? > goal))
    };
    let stream = a.start(
        "n=0; until [ -e /tmp/enough ]; do seq $((n + 1)) $((n += 10000)); done |
         ssh vm-b \"awk '\\$0 != NR { exit 1 }'\"; rm /tmp/enough",
    )?;
    await_traffic("vm-a:0")?;
    host.run("switch fault vm-a:0 --down")?;
    await_traffic("vm-a:1")?;
    a.run("touch /tmp/enough")?;
    stream.succeed()?;

    host.run("switch fault vm-a:0 --clear")?;
    a.run("ip link delete bond0; cnuas-load")?;
    a.excuse_faults(BOND_GID_RACE)?;
    b.run("ip neighbour flush all")?;
    (0..2).try_for_each(|index| only_one_carries_rdma(lab, index, 2))
}

fn cnuas_load_keeps_a_users_names_and_mends_the_order(lab: &Lab) -> Result<()> {
    let a = lab.a();
    let links = a.run(
        "ip link set eth1 down; ip address flush eth1; ip link set eth1 name storage
         rdma dev set cnuas1 name mlx5_0; cnuas-load; rdma link",
    )?;
    shows(
        &links,
        &["mlx5_0/1 state ACTIVE physical_state LINK_UP netdev storage"],
    )?;
    only_one_carries_rdma(lab, 1, 2)?;

    // Give each adapter the other's names.
    a.run(
        "ip link set eth0 name eth1; ip link set storage name eth0
         rdma dev set cnuas0 name cnuas1; rdma dev set mlx5_0 name cnuas0; cnuas-load",
    )?;
    (0..2).try_for_each(|index| await_standard_setup(lab, index, "eth"))
}

mod slow {
    use super::*;

    /// Changes the link layer of one adapter in each guest, and waits until `netdev` reaches `vm-b`.
    fn set_mode(lab: &Lab, index: u8, mode: &str, netdev: &str) -> Result<()> {
        for guest in lab.guests() {
            lab.host()
                .run(&format!("switch set-mode {}:{index} {mode}", guest.name()))?;
        }
        await_standard_setup(lab, index, netdev)?;
        lab.a().wait_until(&format!(
            "ping -c 1 -W 1 -I {netdev}{index} vm-b.cnuas{index}"
        ))?;
        only_one_carries_rdma(lab, index, 2)
    }

    /// The second adapter goes first, so the kernel gives its IPoIB netdev the name `ib0`.
    pub fn names_and_addresses_follow_each_link_layer(lab: &Lab) -> Result<()> {
        set_mode(lab, 1, "ib", "ib")?;
        only_one_carries_rdma(lab, 0, 2)?;
        set_mode(lab, 0, "ib", "ib")?;
        lab.host().run("switch set-mode all ethernet")?;
        (0..2).try_for_each(|index| set_mode(lab, index, "ethernet", "eth"))
    }

    pub fn rails_on_two_switches(lab: &Lab) -> Result<()> {
        for index in 0..2 {
            only_one_carries_rdma(lab, index, 2)?;
            let port = json!({ "switch": format!("rail{index}"), "port": 1 });
            let ports = lab.host().list("switch ports")?;
            ensure!(count(row_like(&ports, &port)?, "/counters/tx_bytes")? > PAYLOAD);
        }
        Ok(())
    }

    fn all_eight_carry_rdma(lab: &Lab, netdev: &str) -> Result<()> {
        (0..8).try_for_each(|index| {
            await_standard_setup(lab, index, netdev)?;
            only_one_carries_rdma(lab, index, 8)
        })
    }

    pub fn eight_on_roce(lab: &Lab) -> Result<()> {
        all_eight_carry_rdma(lab, "eth")
    }

    pub fn eight_on_infiniband(lab: &Lab) -> Result<()> {
        all_eight_carry_rdma(lab, "ib")
    }
}
