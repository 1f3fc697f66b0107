// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Where packets go, and what their headers say: VLANs, paths, the GID table and namespaces.

use anyhow::{ensure, Result};
use cnuas_tests::{Lab, Listens};

use crate::checks::shows;
use crate::soft_roce;
use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};
use crate::verbs::{self, End};

const GIDS: &str = "/sys/class/infiniband/cnuas0/ports/1/gids";

pub fn add(suite: &mut Suite) {
    verbs::add_alone(suite, Setup::Plain, &["wire::path_mtu_is_enforced"]);
    suite.add(Setup::Plain, header_fields_reach_the_grh);
    suite.add(Setup::Plain, traffic_in_a_vlan);
    suite.add(Setup::Plain, every_gid_of_a_full_table_works);
    suite.add(Setup::Plain, from_a_namespace_that_has_the_netdev);
    suite.add(Setup::Plain, from_a_namespace_that_has_the_device);
    suite.add(Setup::SoftRoce, a_packet_socket_sees_the_path);
    suite.add(Setup::SoftRoce, a_packet_socket_sees_the_vlan);
}

/// The scenario ends in `vm-a` and `vm-b`: first a pair for IPv4, then one for IPv6.
fn both_versions(lab: &Lab) -> [[End<'_>; 2]; 2] {
    [End::ipv4, End::ipv6].map(|end| [end(lab.a()), end(lab.b())])
}

/// Runs a scenario with the default hop limit of both guests set to 17, which the scenarios know as
/// `ROUTE_HOP_LIMIT`.
fn with_short_routes(scenario: &str, a: &End, b: &End) -> Result<()> {
    let set = |hops: u8| {
        let sysctl =
            format!("sysctl net.ipv4.ip_default_ttl={hops} net.ipv6.conf.eth0.hop_limit={hops}");
        [a, b]
            .iter()
            .try_for_each(|end| end.guest.run(&sysctl).map(drop))
    };
    set(17)?;
    verbs::between(scenario, a, b)?;
    set(64)
}

fn header_fields_reach_the_grh(lab: &Lab) -> Result<()> {
    for [a, b] in both_versions(lab) {
        with_short_routes("header_fields_in_the_grh", &a, &b)?;
    }
    Ok(())
}

/// Runs `work` between both guests' addresses in VLAN 100. `theirs` is `vm-b`'s RDMA device.
fn in_a_vlan(lab: &Lab, theirs: &'static str, work: fn(&End, &End) -> Result<()>) -> Result<()> {
    let a = End::at(lab.a(), "203.0.113.1");
    let mut b = End::at(lab.b(), "203.0.113.2");
    b.device = theirs;
    for end in [&a, &b] {
        end.guest.run(&format!(
            "ip link add link eth0 name vlan100 up type vlan id 100
             ip address add {}/24 dev vlan100",
            end.address
        ))?;
        end.guest.gid_index(end.device, &end.address)?;
    }
    work(&a, &b)?;
    lab.guests()
        .try_for_each(|guest| guest.run("ip link delete vlan100").map(drop))
}

fn traffic_in_a_vlan(lab: &Lab) -> Result<()> {
    in_a_vlan(lab, "cnuas0", |a, b| {
        verbs::between("traffic", a, b)?;
        verbs::between("datagram_sizes", a, b)?;
        rping(a.guest, b.guest, &b.address)
    })
}

fn a_packet_socket_sees_the_path(lab: &Lab) -> Result<()> {
    for [a, b] in both_versions(lab) {
        let [a, b] = soft_roce::ends(a, b, true);
        with_short_routes("packets_as_the_path_says", &a, &b)?;
    }
    Ok(())
}

fn a_packet_socket_sees_the_vlan(lab: &Lab) -> Result<()> {
    in_a_vlan(lab, "rxe0", |a, b| {
        with_short_routes("packets_as_the_path_says", a, b)
    })
}

/// Fills the GID table and uses its last entry. One address more gets no GID, and ib_core logs
/// that.
fn every_gid_of_a_full_table_works(lab: &Lab) -> Result<()> {
    let a = lab.a();
    shows(&a.run("ibv_devinfo -v")?, &["gid_tbl_len: 64"])?;
    let change = |verb: &str, last: u8| {
        a.run(&format!(
            "seq -f 'address {verb} 192.0.2.%g/24 dev eth0' 101 {last} | ip -batch -"
        ))
    };
    let has = |count: u8| {
        a.wait_until(&format!(
            "[ $(cat {GIDS}/* | grep -vc '^[0:]*$') = {count} ]"
        ))
    };

    has(3)?;
    change("add", 161)?;
    has(64)?;
    let last = End::at(a, "192.0.2.161");
    verbs::between("traffic", &End::ipv4(lab.b()), &last)?;

    change("replace", 162)?;
    a.wait_until("dmesg | grep 'unable to add gid .*:02a2 error=-28'")?;
    a.excuse_faults("unable to add gid")?;
    change("delete", 162)?;
    has(3)
}

const INSIDE: &str = "ip netns exec tenant";

/// Moves the netdev to the namespace `tenant`, uses the adapter from there, and moves it back.
fn visit_the_namespace(lab: &Lab) -> Result<()> {
    let (a, b) = (lab.a(), lab.b());
    a.run(&format!(
        "ip link set eth0 netns tenant; {INSIDE} cnuas-load"
    ))?;
    for scenario in ["traffic", "datagram_sizes"] {
        verbs::between(scenario, &End::ipv4(a).under(INSIDE), &End::ipv4(b))?;
    }
    let options = format!("-a {} -V -C 20", b.ipv4());
    let server = b.serve(Listens::RdmaCm, &format!("rping -s {options}"))?;
    server.with_client(a, &format!("{INSIDE} rping -c {options}"))?;
    a.run("ip -netns tenant link set eth0 netns 1").map(drop)
}

fn from_a_namespace_that_has_the_netdev(lab: &Lab) -> Result<()> {
    lab.a().run("ip netns add tenant")?;
    visit_the_namespace(lab)?;
    lab.a().run("ip netns delete tenant; cnuas-load")?;
    verbs::across("traffic", lab)
}

fn from_a_namespace_that_has_the_device(lab: &Lab) -> Result<()> {
    let a = lab.a();
    // Linux refuses to change the mode until it has finished destroying all other namespaces.
    a.wait_until("rdma system set netns exclusive")?;
    a.run("ip netns add tenant; rdma dev set cnuas0 netns tenant")?;
    ensure!(
        !a.run("ibv_devices")?.contains("cnuas0"),
        "it is visible outside"
    );
    visit_the_namespace(lab)?;
    a.run("ip netns delete tenant")?;
    a.wait_until("rdma system set netns shared")?;
    a.run("cnuas-load")?;
    verbs::across("traffic", lab)
}
