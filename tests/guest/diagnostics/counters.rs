// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Compares `perfquery` and sysfs with the switch's own counts of frames and bytes.
//!
//! Subnet managers and IPoIB may send at any time, so the counts cannot match exactly. Each counter
//! must be at least what the switch counted during the test's traffic, and at most what the switch
//! counted between the counter's reset and its reading.

use anyhow::{ensure, Context, Result};
use cnuas_tests::{Lab, Listens};
use serde_json::{json, Value};

use super::subnet::{NodePort, Subnet};
use super::Script;
use crate::checks::{growth, row_like};

/// `vm-a` sends this many bytes and receives few, so that a mix-up of the directions would show.
const PAYLOAD: u64 = 50 * 65536;
const TRAFFIC: &str = "ib_send_bw --events --size 65536 --iters 50 --CPU-freq";
const ALL_PORTS: u64 = 255;
const VCRC_LEN: u64 = 2;

pub fn check(lab: &Lab, subnet: &Subnet) -> Result<()> {
    let (a, b) = (subnet.guest(lab.a())?, subnet.guest(lab.b())?);
    let link = [a.port(1), subnet.peer(a)?];
    let [_, switch] = link;
    let at_the_switch = || {
        let ports = switch.node.list(lab, "ports")?;
        row_like(&ports, &json!({ "port": switch.number - 1 })).cloned()
    };
    let on_the_way = subnet.path(a, b);
    let query = |options: &str, ports: &[NodePort]| {
        let mut script = Script::default();
        for NodePort { node, number } in ports {
            for width in ["", "-x"] {
                let command = format!("perfquery {width} {options} {} {number}", node.lid);
                script.expect(command, None::<&str>);
            }
        }
        script.run(lab.a())
    };

    let first = at_the_switch()?;
    query("-R", on_the_way.as_flattened())?;
    let before = at_the_switch()?;
    let server = lab.b().serve(Listens::Tcp(18515), TRAFFIC)?;
    server.with_client(lab.a(), &format!("{TRAFFIC} {}", lab.b().ipv4()))?;
    let after = at_the_switch()?;
    let sysfs = lab.a().port_attribute("counters/port_xmit_data")?;
    let sum = query("-a", &[switch.node.port(ALL_PORTS)])?;
    let readings = query("-r", on_the_way.as_flattened())?;
    let last = at_the_switch()?;

    let (inner, outer) = ([&before, &after], [&first, &last]);
    let mut ports = readings.chunks(2);
    for ([sent, received], readings) in [["rx", "tx"], ["tx", "rx"]].into_iter().zip(&mut ports) {
        for reading in readings {
            lies_between(reading, "Xmit", sent, inner, outer)?;
            lies_between(reading, "Rcv", received, inner, outer)?;
        }
    }
    for (direction, readings) in ["Xmit", "Rcv"].into_iter().cycle().zip(ports) {
        for reading in readings {
            let bytes = bytes(reading, direction)?;
            ensure!((PAYLOAD..PAYLOAD * 11 / 10).contains(&bytes), "{reading}");
        }
    }
    let most = growth(&first, &last, "/counters/rx_bytes")?;
    ensure!(
        (PAYLOAD..=most).contains(&(4 * sysfs.parse::<u64>()?)),
        "sysfs has {sysfs}"
    );
    for reading in sum {
        let least = bytes(&reading, "Xmit")?.min(bytes(&reading, "Rcv")?);
        ensure!(least > PAYLOAD, "{reading}");
    }
    for reading in query("", &link)? {
        let most = bytes(&reading, "Xmit")?.max(bytes(&reading, "Rcv")?);
        ensure!(most < PAYLOAD / 10, "after a reset: {reading}");
    }
    Ok(())
}

/// Checks one direction (`Xmit` or `Rcv`) of a `perfquery` reading against the switch's counters
/// for `way` (`rx` or `tx`). The reading must lie between their growth over the `inner` pair of
/// snapshots and their growth over the `outer` pair.
fn lies_between(
    reading: &str,
    direction: &str,
    way: &str,
    inner: [&Value; 2],
    outer: [&Value; 2],
) -> Result<()> {
    let frames = field(reading, &format!("Port{direction}Pkts"))?;
    for (found, unit) in [(frames, "frames"), (bytes(reading, direction)?, "bytes")] {
        let pointer = format!("/counters/{way}_{unit}");
        let grown = |[before, after]: [&Value; 2]| growth(before, after, &pointer);
        let range = grown(inner)?..=grown(outer)?;
        ensure!(
            range.contains(&found),
            "{found} {unit} are not in {range:?}:\n{reading}"
        );
    }
    Ok(())
}

/// The bytes of whole frames in a reading. InfiniBand's data counters count words of four bytes,
/// and leave out each frame's VCRC.
fn bytes(reading: &str, direction: &str) -> Result<u64> {
    let count = |what| field(reading, &format!("Port{direction}{what}"));
    Ok(4 * count("Data")? + VCRC_LEN * count("Pkts")?)
}

fn field(reading: &str, name: &str) -> Result<u64> {
    let mut lines = reading.lines();
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let value = value.with_context(|| format!("no {name} in:\n{reading}"))?;
    Ok(value.trim().parse()?)
}
