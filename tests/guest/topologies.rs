// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Labs that lab files describe.

use anyhow::{ensure, Result};
use cnuas_tests::{Guest, Lab, Listens};
use serde_json::{json, Value};

use crate::checks::{growth, row_like, shows};
use crate::suite::{Setup, Suite};

const INFINIBAND_RACKS: Setup = Setup::File(4, "examples/two-racks-ib.toml");

pub fn add(suite: &mut Suite) {
    suite.add(INFINIBAND_RACKS, infiniband_routes_across_both_switches);
    suite.add(
        Setup::File(4, "examples/two-racks.toml"),
        slow::roce_crosses_the_uplink,
    );
    suite.add_alone(slow::a_file_gives_names_layers_and_partitions);
    suite.add_alone(slow::addresses_follow_the_link_layer);
    suite.add_alone(slow::a_guest_reboots_while_its_link_is_down);
}

/// The bytes that [`rping`] reads, and then writes back.
const PAYLOAD: u64 = 10 * 60_000;

/// The server reads the client's data and writes it back, and the client checks it.
fn rping(client: Guest, server: Guest) -> Result<()> {
    let options = format!("-a {} -V -C 10 -S 60000", server.ipv4());
    let server = server.serve(Listens::RdmaCm, &format!("rping -s {options}"))?;
    server
        .with_client(client, &format!("rping -c {options}"))
        .map(drop)
}

/// Counts the bytes that enter `port` and the bytes that leave it during `work`, and returns the
/// smaller count.
fn bytes_each_way(lab: &Lab, port: &str, work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let report = || {
        lab.host()
            .list(&format!("switch ports {port}"))
            .map(Value::from)
    };
    let before = report()?;
    work()?;
    let after = report()?;
    let grown = |pointer| growth(&before, &after, pointer);
    Ok(grown("/0/counters/rx_bytes")?.min(grown("/0/counters/tx_bytes")?))
}

fn only_traffic_between_racks_takes_the_uplink(lab: &Lab) -> Result<()> {
    let [a, b, c, d] = [1, 2, 3, 4].map(|number| Guest::new(lab.host(), number));
    let across = bytes_each_way(lab, "rack1:8", || rping(a, b))?;
    let back = bytes_each_way(lab, "rack2:8", || rping(d, c))?;
    ensure!(across > PAYLOAD && back > PAYLOAD, "{across}, {back}");
    let within = bytes_each_way(lab, "rack1:8", || rping(a, c))?;
    ensure!(within < PAYLOAD / 10, "{within} bytes left the rack");
    let health = lab.host().run("system health")?;
    shows(&health, &["lab test, rack1 ok", "lab test, rack2 ok"])
}

fn infiniband_routes_across_both_switches(lab: &Lab) -> Result<()> {
    let (host, a, b) = (lab.host(), lab.a().lid()?, lab.b().lid()?);
    for (switch, manager, near, far) in [("rack1", "master", a, b), ("rack2", "standby", b, a)] {
        let list = |what| host.list(&format!("switch --switch {switch} {what}"));
        row_like(&list("manager")?, &json!({ "state": manager }))?;
        let routes = list("lft")?;
        row_like(&routes, &json!({ "lid": near, "ports": [0] }))?;
        row_like(&routes, &json!({ "lid": far, "ports": [8] }))?;
    }
    let trace = lab.a().run(&format!("ibtracert {a} {b}"))?;
    let nodes: Vec<_> = trace.split('"').skip(1).step_by(2).collect();
    let path = [
        "vm-a cnuas0",
        "rack1",
        "rack2",
        "vm-b cnuas0",
        "vm-b cnuas0",
    ];
    ensure!(nodes == path, "{trace}");
    let adapter = json!({ "name": "vm-b", "switch": "rack2", "lid": b, "state": "active" });
    row_like(&host.list("system inventory")?, &adapter)?;
    only_traffic_between_racks_takes_the_uplink(lab)
}

mod slow {
    use std::fs;

    use cnuas_tests::{wait_until, Host, Process};

    use super::*;

    pub fn roce_crosses_the_uplink(lab: &Lab) -> Result<()> {
        only_traffic_between_racks_takes_the_uplink(lab)?;
        let learned = json!({ "mac": lab.a().mac(), "port": 8 });
        row_like(&lab.host().list("switch fdb --switch rack2")?, &learned).map(drop)
    }

    const MIXED: &str = r#"
        memory = "256M"
        [[guest]]
        name = "store"
        link = "ib"
        port = 5
        cpus = 2
        [[guest]]
        name = "client"
        link = "ib"
        [[guest]]
        name = "unplugged"
        [port.unplugged]
        fault.down = true
        [[partition]]
        pkey = 0x10
        full = ["store"]
        limited = ["client"]
    "#;

    const TOUR: &str = "uname -n; nproc; ping -c 1 -w 60 client >/dev/null
        key=/sys/class/infiniband/cnuas0/ports/1/pkeys/0
        cat $key; ssh client cat $key; getent hosts unplugged";

    pub fn a_file_gives_names_layers_and_partitions() -> Result<()> {
        let host = Host::new()?;
        let file = host.scratch("files")?.join("lab.toml");
        fs::write(&file, MIXED)?;
        let mut run = host.cnuas("lab run --file");
        let output = Process::start(run.arg(file).args(["--", "sh", "-ec", TOUR]))?.succeed()?;
        shows(&output, &["store 2 0x8010 0x0010 192.0.2.3 unplugged"])?;
        ensure!(host.leftovers()?.is_empty());
        Ok(())
    }

    /// A guest's IP addresses move between `eth0` and `ib0` with no command in the guest. That
    /// holds after a change of mode, and when the first subnet manager appears only later.
    pub fn addresses_follow_the_link_layer() -> Result<()> {
        let lab = Lab::up(2, &["--no-subnet-manager"])?;
        let both_use = |netdev: &str| {
            for guest in lab.guests() {
                let holders = format!(
                    "ip -brief address show to {} | cut -d ' ' -f 1",
                    guest.ipv4()
                );
                guest.wait_until(&format!("[ \"$({holders})\" = {netdev} ]"))?;
            }
            for address in [lab.b().ipv4(), lab.b().ipv6()] {
                lab.a()
                    .wait_until(&format!("ping -c 1 -W 1 -I {netdev} {address}"))?;
            }
            rping(lab.a(), lab.b())
        };
        lab.watch(|lab| {
            lab.host().run("switch set-mode all STRICT_IB")?;
            lab.guests()
                .try_for_each(|guest| guest.wait_for_port("state", "INIT"))?;
            lab.host().run("switch manager --on")?;
            both_use("ib0")?;
            lab.host().run("switch set-mode all STRICT_ETH")?;
            both_use("eth0")
        })
    }

    pub fn a_guest_reboots_while_its_link_is_down() -> Result<()> {
        let lab = Lab::up(1, &["--link", "ib"])?;
        lab.host().run("switch fault vm-a --down")?;
        lab.a().run("reboot")?;
        wait_until("vm-a has given up on its link", || {
            Ok(lab
                .host()
                .run("vm console vm-a")?
                .contains("cnuas0 has no link"))
        })?;
        lab.check_boot(lab.a())?;
        lab.host().run("switch fault vm-a --up")?;
        lab.watch(|lab| lab.a().wait_for_infiniband())
    }
}
