// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The tools that show nodes, links and routes.

use anyhow::{ensure, Context, Result};
use cnuas_tests::Lab;
use serde_json::json;

use super::subnet::{Node, NodePort, Subnet};
use super::Script;
use crate::checks::{row_like, shows};

pub fn check(lab: &Lab, subnet: &Subnet) -> Result<()> {
    let own = subnet.guest(lab.a())?;
    let master = master(lab, subnet)?;
    let mut script = Script::default();
    discovery(&mut script, subnet);
    script.expect(
        "ibstat",
        [
            "State: Active Physical state: LinkUp Rate: 100 ".to_owned(),
            format!("Base lid: {} LMC: 0 SM lid: {} ", own.lid, master.lid),
            format!("Port GUID: {} Link layer: InfiniBand", own.guid),
        ],
    );
    let guid = master.guid.trim_start_matches(['0', 'x']);
    let identity = format!("sm lid {} sm guid 0x{guid},", master.lid);
    script.expect("sminfo", [&identity, "state 3 SMINFO_MASTER"]);
    for node in &subnet.nodes {
        let path = subnet.path(own, node);
        queries(&mut script, node, &path, master);
        if node.is_switch {
            routes(&mut script, lab, subnet, node)?;
        }
        if node != own {
            trace(&mut script, own, node, &path);
        }
    }

    let outputs = script.run(lab.a())?;
    let (links, nodes) = (subnet.links().count(), subnet.nodes.len());
    let totals = [
        (" - ", 2 * links),
        ("LinkUp", links),
        ("Switch", subnet.switches().count()),
        ("NodeRecord dump", nodes),
    ];
    for (output, (mark, expected)) in outputs.iter().zip(totals) {
        let found = output.matches(mark).count();
        ensure!(found == expected, "{found} times {mark:?} in:\n{output}");
    }
    ping(lab, subnet.guest(lab.b())?)
}

/// The node at the LID that `vm-a` has for its master subnet manager. Also checks that a switch's
/// built-in manager reports itself as master exactly if that switch is this node.
fn master<'a>(lab: &Lab, subnet: &'a Subnet) -> Result<&'a Node> {
    let lid = lab.a().port_attribute("sm_lid")?;
    let mut nodes = subnet.nodes.iter();
    let master = nodes.find(|node| format!("{:#x}", node.lid) == lid);
    let master = master.with_context(|| format!("no node has the manager's LID, {lid}"))?;
    for switch in subnet.switches() {
        let manager = switch.list(lab, "manager")?;
        let is_master = row_like(&manager, &json!({ "state": "master" })).is_ok();
        ensure!(is_master == (switch == master), "{switch:?}: {manager:?}");
    }
    Ok(master)
}

/// Adds the four tools that list the whole subnet.
fn discovery(script: &mut Script, subnet: &Subnet) {
    let end = |NodePort { node, number }: NodePort| {
        let kind = if node.is_switch { "SW" } else { "CA" };
        format!("{kind} {} {number} {}", node.lid, node.guid)
    };
    let links = subnet.links().map(|[near, far]| {
        let names = [near, far]
            .map(|port| port.node.description())
            .join("' - '");
        format!("{} 4x EDR - {} ( '{names}' )", end(near), end(far))
    });
    script.expect("ibnetdiscover --ports", links);

    let end = |NodePort { node, number }: NodePort| format!("{} {number}[ ]", node.lid);
    let links = subnet.links().map(|[near, far]| {
        let link = "==( 4X 25.78125 Gbps Active/ LinkUp)==>";
        format!("{} {link} {} {}", end(near), far.node.guid, end(far))
    });
    script.expect("iblinkinfo --line", links);

    let switches = subnet.switches().map(|it| {
        let Node {
            name,
            guid,
            lid,
            ports,
            ..
        } = it;
        format!("{guid} ports {ports} \"{name}\" enhanced port 0 lid {lid} lmc 0")
    });
    script.expect("ibswitches", switches);

    let records = subnet.nodes.iter().flat_map(|node| {
        [
            format!("lid {} reserved", node.lid),
            format!("node_guid {} port_guid {0}", node.guid),
            format!("NodeDescription {}", node.description()),
        ]
    });
    script.expect("saquery NodeRecord", records);
}

/// Adds queries about one node: to the node itself, by LID and by the directed route `path`, and to
/// the subnet administrator.
fn queries(script: &mut Script, node: &Node, path: &[[NodePort; 2]], master: &Node) {
    let Node {
        guid, lid, ports, ..
    } = node;
    let hops = path.iter().map(|[it, _]| format!(",{}", it.number));
    let hops = hops.collect::<Vec<_>>().concat();
    let entry = path.last().map_or(1, |[_, far]| far.number);
    for address in [format!("{lid}"), format!("-D 0{hops}")] {
        script.expect(
            format!("smpquery nodeinfo {address}"),
            [
                format!("NumPorts: {ports} SystemGuid: {guid} Guid: {guid} PortGuid: {guid}"),
                format!("LocalPort: {entry} "),
            ],
        );
    }
    script.expect(
        format!("smpquery portinfo {lid}"),
        [
            &format!("Lid: {lid} SMLid: {} ", master.lid),
            "LinkState: Active",
        ],
    );
    script.expect(format!("smpquery pkeys {lid}"), ["0: 0xffff 0x0000"]);
    let own = path.first().map_or(node, |[near, _]| near.node).lid;
    script.expect(
        format!("saquery --src-to-dst {own}:{lid}"),
        [
            &format!("dlid {lid} slid {own} "),
            "pkey 0xFFFF",
            "mtu 0x85",
            "rate 0x90",
        ],
    );
}

/// A switch's forwarding table must follow the cables, both in `ibroute` and in `cnuas switch lft`.
fn routes(script: &mut Script, lab: &Lab, subnet: &Subnet, switch: &Node) -> Result<()> {
    let table = switch.list(lab, "lft")?;
    let mut lines = vec![format!(" {} valid lids dumped", subnet.nodes.len())];
    for node in &subnet.nodes {
        let path = subnet.path(switch, node);
        let port = path.first().map_or(0, |[near, _]| near.number);
        row_like(&table, &json!({ "lid": node.lid, "ib_ports": [port] }))?;
        let kind = if node.is_switch {
            "Switch"
        } else {
            "Channel Adapter"
        };
        let Node { guid, lid, .. } = node;
        lines.push(format!("{lid:#06x} {port:03} : ({kind} portguid {guid}"));
    }
    script.expect(format!("ibroute {}", switch.lid), lines);
    Ok(())
}

fn trace(script: &mut Script, from: &Node, to: &Node, path: &[[NodePort; 2]]) {
    let hop = |[near, far]: &[NodePort; 2]| {
        let Node {
            guid,
            lid,
            is_switch,
            ..
        } = far.node;
        let (kind, name) = (
            if *is_switch { "switch" } else { "ca" },
            far.node.description(),
        );
        let (out, into) = (near.number, far.number);
        format!("[{out}] -> {kind} port {{{guid}}}[{into}] lid {lid}-{lid} \"{name}\" ")
    };
    let hops: String = path.iter().map(hop).collect();
    let whole = format!("\"{}\" {hops}To ", from.description());
    script.expect(format!("ibtracert {} {}", from.lid, to.lid), [whole]);
}

fn ping(lab: &Lab, to: &Node) -> Result<()> {
    let server = lab.b().run("ibping --Server >/dev/null 2>&1 & echo $!")?;
    let pings = lab.a().run(&format!(
        "until ibping --flood --count 1 {0} | grep ' 1 received'; do sleep 0.03; done
         ibping --flood --count 20 {0}",
        to.lid
    ))?;
    lab.b().run(&format!("kill {server}"))?;
    shows(&pings, &[&to.name, "20 packets transmitted, 20 received"])
}
