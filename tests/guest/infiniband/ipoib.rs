// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! IP over InfiniBand, in datagram mode and in connected mode.

use anyhow::{ensure, Result};
use cnuas_tests::{Lab, Listens};

use super::Checks;
use crate::checks::{count, growth, shows};
use crate::traffic::MIB;

pub fn add_checks(checks: &mut Checks) {
    checks.add("ipoib::datagram_mode", datagram_mode);
    checks.add("ipoib::connected_mode", connected_mode);
}

fn datagram_mode(lab: &Lab) -> Result<()> {
    shows(&lab.a().run("cat /sys/class/net/ib0/mode")?, &["datagram"])?;
    // 1,900 bytes and the IPv6 headers fit into the MTU of 2,044 that OpenSM gives.
    carries_ping_and_iperf3(lab, 1900)
}

/// Puts both guests in connected mode, with the largest MTU.
pub fn connect(lab: &Lab) -> Result<()> {
    set_mode(
        lab,
        "echo connected >/sys/class/net/ib0/mode; ip link set ib0 mtu 65520",
    )
}

fn connected_mode(lab: &Lab) -> Result<()> {
    connect(lab)?;
    // In datagram mode, a ping of this size would have to be fragmented.
    carries_ping_and_iperf3(lab, 60_000)?;
    disconnect(lab)
}

/// Puts both guests in datagram mode.
pub fn disconnect(lab: &Lab) -> Result<()> {
    set_mode(lab, "echo datagram >/sys/class/net/ib0/mode")
}

fn set_mode(lab: &Lab, script: &str) -> Result<()> {
    for guest in lab.guests() {
        guest.run(script)?;
        // IPoIB warns of this whenever connected mode is turned on.
        guest.excuse_faults("will cause multicast packet drops")?;
    }
    // The mode is part of IPoIB's hardware address, so the cached neighbours are now stale.
    lab.guests()
        .try_for_each(|guest| guest.run("ip neighbour flush dev ib0").map(drop))
}

fn carries_ping_and_iperf3(lab: &Lab, ping_size: u32) -> Result<()> {
    let (a, b) = (lab.a(), lab.b());
    let ping = |address| format!("ping -c 3 -A -M do -s {ping_size} -p 5a01 {address}");
    let report = a.run(&format!("{}; {}", ping(b.ipv4()), ping(b.ipv6())))?;
    let is_intact = report.matches("3 received").count() == 2 && !report.contains("wrong data");
    ensure!(is_intact, "{report}");

    let statistics = || b.json("ip -json -statistics link show ib0");
    let before = statistics()?;
    let server = b.serve(Listens::Tcp(5201), "iperf3 --server --one-off")?;
    let [client, _] = server.with_client(a, "iperf3 --client vm-b --bytes 8M --json")?;
    let received = count(
        &serde_json::from_slice(&client.stdout)?,
        "/end/sum_received/bytes",
    )?;
    let carried = growth(&before, &statistics()?, "/0/stats64/rx/bytes")?;
    // iperf3 stops counting while the last data is still in the sender's socket, so it reports less
    // than the 8 MiB.
    ensure!(
        received >= MIB && carried >= received,
        "ib0 carried {carried} of {received} bytes"
    );
    Ok(())
}
