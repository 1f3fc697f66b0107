// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! `eth0`, the adapter's Ethernet side.

use anyhow::{ensure, Result};
use cnuas_tests::{wait_until, Guest, Lab, Listens};
use serde_json::{json, Value};

use crate::checks::{count, growth, row_like, shows};
use crate::suite::{Setup, Suite};
use crate::verbs;

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Plain, ping_of_every_kind);
    suite.add(Setup::Plain, iperf3_in_both_directions);
    suite.add(
        Setup::Plain,
        offloads_satisfy_a_receiver_that_checks_for_itself,
    );
    suite.add(Setup::Plain, mtu_change);
    suite.add(Setup::Plain, mac_change);
    suite.add(Setup::Plain, multicast);
    suite.add(Setup::Plain, statistics);
    suite.add(Setup::Plain, ethtool_describes_it);
}

/// Sends unfragmented echo requests until three replies are back. `ping` checks their data.
fn ping(guest: Guest, arguments: &str) -> Result<()> {
    let report = guest.run(&format!("ping -A -c 3 -w 60 -M do {arguments}"))?;
    ensure!(!report.contains("wrong data"), "{report}");
    Ok(())
}

/// Sends 20 echo requests from `vm-a`, none of which may be answered. Returns how much `counter` of
/// `vm-b`'s adapter grew meanwhile.
fn ping_in_vain(lab: &Lab, arguments: &str, counter: &str) -> Result<u64> {
    let before = adapter_counters(lab.b())?;
    let command = format!("ping -c 20 -i 0.002 -W 0.1 -M do {arguments}");
    let output = lab.a().attempt(&command)?;
    shows(&output.text(), &["20 packets transmitted, 0 received"])?;
    // Frames stay in order, so once these pings are answered, the 20 before them have arrived.
    ping(lab.a(), "vm-b")?;
    growth(&before, &adapter_counters(lab.b())?, counter)
}

/// The counters of `ethtool -S`, as an object.
pub fn adapter_counters(guest: Guest) -> Result<Value> {
    let text = guest.run("ethtool -S eth0")?;
    let counters = text.lines().filter_map(|line| {
        let (name, value) = line.trim().split_once(": ")?;
        Some((name, value.parse::<u64>().ok()?))
    });
    Ok(counters.collect())
}

fn ping_of_every_kind(lab: &Lab) -> Result<()> {
    ping(lab.a(), "-s 0 vm-b")?;
    ping(lab.b(), "vm-a")?;
    ping(lab.a(), "-s 8972 vm-b")?;
    ping(lab.a(), &lab.b().ipv6())?;
    ping(lab.b(), &format!("-s 8952 {}", lab.a().ipv6()))
}

fn iperf3_in_both_directions(lab: &Lab) -> Result<()> {
    const BYTES: u64 = 32 << 20;
    for target in ["vm-b".to_owned(), format!("{} --reverse", lab.b().ipv6())] {
        let server = lab
            .b()
            .serve(Listens::Tcp(5201), "iperf3 --server --one-off")?;
        let client = format!("iperf3 --json --bytes {BYTES} --client {target}");
        let [output, _] = server.with_client(lab.a(), &client)?;
        let report: Value = serde_json::from_slice(&output.stdout)?;
        ensure!(count(&report, "/end/sum_sent/bytes")? >= BYTES);
        ensure!(count(&report, "/end/sum_received/bytes")? > 0);
    }
    Ok(())
}

/// Checks both checksum offloads. With receive offload off, `vm-b`'s kernel verifies each checksum
/// that `vm-a`'s adapter has computed. With it on, the kernel warns if its own adapter reports a
/// wrong sum.
fn offloads_satisfy_a_receiver_that_checks_for_itself(lab: &Lab) -> Result<()> {
    const ERRORS: &str = "nstat -asz | grep CsumErrors";
    let (a, b) = (lab.a(), lab.b());
    let features = [
        "rx-checksumming: on",
        "tx-checksumming: on",
        "scatter-gather: on",
        "tcp-segmentation-offload: on",
        "generic-receive-offload: on",
    ];
    shows(&a.run("ethtool --show-features eth0")?, &features)?;

    let digest = a.run("head -c 1000001 /dev/urandom >/tmp/noise; md5sum </tmp/noise")?;
    let errors = b.run(ERRORS)?;
    for state in ["off", "on"] {
        b.run(&format!("ethtool --features eth0 rx {state}"))?;
        for address in [b.ipv4(), b.ipv6()] {
            ensure!(a.run(&format!("ssh {address} md5sum </tmp/noise"))? == digest);
        }
        ensure!(b.run(ERRORS)? == errors, "vm-b has seen bad checksums");
    }
    ensure!(count(&adapter_counters(a)?, "/tx_errors")? == 0);
    a.run("rm /tmp/noise").map(drop)
}

fn mtu_change(lab: &Lab) -> Result<()> {
    let set = |guest: Guest, mtu| guest.attempt(&format!("ip link set eth0 mtu {mtu}"));
    let (a, b) = (lab.a(), lab.b());

    set(b, 1500)?.exited_with(0)?;
    ping(a, "-s 1472 vm-b")?;
    ensure!(ping_in_vain(lab, "-s 2000 vm-b", "/rx_bad_length")? == 20);

    let largest = count(&a.json("ip -json -details link show eth0")?, "/0/max_mtu")?;
    ensure!(
        (9000..=9216 - 14).contains(&largest),
        "max_mtu is {largest}"
    );
    set(a, largest + 1)?.complained_of("mtu greater than")?;
    for mtu in [largest, 9000] {
        set(a, mtu)?.exited_with(0)?;
        set(b, mtu)?.exited_with(0)?;
        ping(a, &format!("-s {} vm-b", mtu - 28))?;
    }
    Ok(())
}

/// RDMA must use the new address too. The adapter itself writes the source MAC address of RDMA
/// packets.
fn mac_change(lab: &Lab) -> Result<()> {
    let (a, b) = (lab.a(), lab.b());
    for (mac, gid) in [("02:12:34:56:78:9a", "fe56:789a"), (&a.mac(), "fe00:0001")] {
        a.run(&format!("ip link set eth0 address {mac}"))?;
        // Linux recreates all GIDs in the background, starting with the default GID.
        a.wait_for_port("gids/0", gid)?;
        a.gid_index("cnuas0", &a.ipv4())?;
        b.run("ip neighbour flush dev eth0")?;
        ping(b, "vm-a")?;
        shows(&b.run("ip neighbour show 192.0.2.1")?, &[mac])?;
        let fdb = lab.host().list("switch fdb")?;
        row_like(&fdb, &json!({ "mac": mac, "port": 0 }))?;
        shows(&a.run("ethtool -P eth0")?, &[&a.mac()])?;
        verbs::across("traffic", lab)?;
    }
    Ok(())
}

fn multicast(lab: &Lab) -> Result<()> {
    const GROUP: &str = "239.1.2.3";
    let (a, b) = (lab.a(), lab.b());
    let to_group = format!("-I eth0 {GROUP}");
    let ignore = "/proc/sys/net/ipv4/icmp_echo_ignore_broadcasts";
    let filtered = || ping_in_vain(lab, &to_group, "/rx_filtered");

    b.run(&format!("echo 0 >{ignore}"))?;
    b.run(&format!("ip address add {GROUP}/32 dev eth0 autojoin"))?;
    ping(a, &to_group)?;
    b.run(&format!("ip address delete {GROUP}/32 dev eth0"))?;
    // Wait, because the driver updates the multicast filter in the background.
    let drops = || wait_until("the filter drops the group", || Ok(filtered()? >= 20));
    drops()?;

    for mode in ["allmulticast", "promisc"] {
        b.run(&format!("ip link set eth0 {mode} on"))?;
        wait_until(&format!("{mode} passes it"), || Ok(filtered()? == 0))?;
        b.run(&format!("ip link set eth0 {mode} off"))?;
        drops()?;
    }
    b.run(&format!("echo 1 >{ignore}")).map(drop)
}

fn statistics(lab: &Lab) -> Result<()> {
    const ECHOES: u64 = 1000;
    const FRAME: u64 = 14 + 20 + 8 + 1000;
    let a = lab.a();
    let counters = || -> Result<Value> {
        let link = a.json("ip -json -statistics link show eth0")?;
        Ok(json!({ "ip": link.pointer("/0/stats64"), "ethtool": adapter_counters(a)? }))
    };

    let before = counters()?;
    a.run(&format!("ping -q -A -c {ECHOES} -s 1000 vm-b"))?;
    ping(a, "vm-b")?;
    let after = counters()?;
    for (counter, each) in [
        ("/ip/rx/packets", 1),
        ("/ip/tx/packets", 1),
        ("/ip/rx/bytes", FRAME),
        ("/ip/tx/bytes", FRAME),
        ("/ethtool/port_rx_packets", 1),
        ("/ethtool/port_tx_packets", 1),
        ("/ethtool/port_rx_bytes", FRAME),
        ("/ethtool/port_tx_bytes", FRAME),
    ] {
        // The final pings, ARP and IPv6 add a few frames.
        let frames = growth(&before, &after, counter)? / each;
        let expected = ECHOES..ECHOES + 50;
        ensure!(expected.contains(&frames), "{counter} saw {frames} frames");
    }
    for counter in ["/ip/rx/errors", "/ip/tx/errors", "/ethtool/bad_descriptors"] {
        ensure!(growth(&before, &after, counter)? == 0, "{counter} grew");
    }
    Ok(())
}

fn ethtool_describes_it(lab: &Lab) -> Result<()> {
    let a = lab.a();
    let link = ["Mb/s", "Duplex: Full", "Link detected: yes"];
    shows(&a.run("ethtool eth0")?, &link)?;
    let slot = a.run("lspci -D -d 1af4:10f8 | cut -d ' ' -f 1")?;
    let bus = format!("bus-info: {}", slot.trim());
    let driver = ["driver: cnuas_net", &bus, "supports-statistics: yes"];
    shows(&a.run("ethtool -i eth0")?, &driver)
}
