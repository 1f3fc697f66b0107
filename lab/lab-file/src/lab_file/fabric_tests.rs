// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of the keys for fabrics, simulated hosts, workloads and events.

use cnuas_scenario::Forwarding;

use super::tests::{assert_refused, try_plan};
use crate::plan::Plan;

const RING: &str = "switch = [{ name = 's[1-3]' }]\nguest = [{}]
    uplink = [{ between = ['s1', 's[2-3]'] }, { between = ['s2', 's3'] }]";
const HOSTS: &str = "[[guest]]\n[[host]]\nname = 'h[1-4]'\n";

fn plan(text: &str) -> Plan {
    try_plan(text, "").unwrap()
}

#[test]
fn only_a_fabric_with_several_ethernet_paths_is_routed_unasked() {
    let chain = RING.replace(", { between = ['s2', 's3'] }", "");
    for (text, forwarding) in [
        (chain.clone(), Forwarding::Bridged),
        (format!("routing = true\n{chain}"), Forwarding::Routed),
        (
            chain.replace("3]'] }", "3]'], cables = 2 }"),
            Forwarding::SpanningTree,
        ),
        (RING.into(), Forwarding::Routed),
        (
            format!("port.all.mode = 'auto'\n{RING}"),
            Forwarding::Routed,
        ),
        (format!("routing = false\n{RING}"), Forwarding::SpanningTree),
        (format!("link = 'ib'\n{RING}"), Forwarding::Bridged),
    ] {
        assert_eq!(
            plan(&text).scenario.topology.forwarding,
            forwarding,
            "{text}"
        );
    }
}

#[test]
fn a_cable_has_its_delay_once_and_a_port_table_overrides_it() {
    let plan = plan(&format!(
        "cable = {{ rate = '1G', delay = '2us' }}\nport.vm-a.shaping.rate = '5G'\n{RING}"
    ));
    let shaping = |port| plan.port(port).unwrap().shaping.unwrap();
    for ends in &plan.uplinks {
        assert_eq!(
            ends.iter()
                .filter(|&&end| shaping(end).delay.is_some())
                .count(),
            1
        );
    }
    assert_eq!(shaping(plan.guests[0].ports[0]).rate, "5G".parse().ok());
}

#[test]
fn a_workload_takes_the_simulated_hosts_unless_it_names_others() {
    for (keys, senders, receivers) in [
        ("pattern = 'flow'", &[1][..], &[2][..]),
        ("pattern = 'incast'", &[2, 3, 4], &[1]),
        ("pattern = 'incast'\nto = 'vm-a'", &[1, 2, 3, 4], &[0]),
        ("pattern = 'All to all'", &[1, 2, 3, 4], &[1, 2, 3, 4]),
        (
            "pattern = 'ring_allreduce'\nhosts = ['h[4,2]', 'vm-a']",
            &[4, 2, 0],
            &[4, 2, 0],
        ),
    ] {
        let rail = &plan(&format!("{HOSTS}[[workload]]\n{keys}"))
            .scenario
            .workloads[0]
            .rails[0];
        assert_eq!(
            (&rail.senders[..], &rail.receivers[..]),
            (senders, receivers),
            "{keys}"
        );
    }
}

#[test]
fn a_wrong_workload_or_event_gets_its_line_and_cause() {
    for (text, cause) in [
        (
            "[[workload]]\npattern = 'storm' #!",
            "not a pattern: flow, incast",
        ),
        ("[[workload]]\npattern = 'flow'\nto = 'h5' #!", "h5"),
        (
            "[[workload]] #!\npattern = 'flow'\nfrom = 'h[1-2]'\nto = 'h1'",
            "h1 would send to itself",
        ),
        (
            "[[workload]] #!\npattern = 'incast'\nto = 'h[1-2]'",
            "`to` one host",
        ),
        ("[[workload]] #!\npattern = 'random'", "needs a `duration`"),
        (
            "[[workload]]\npattern = 'permutation'\nto = 'h1' #!",
            "takes no `to`",
        ),
        ("[[workload]]\npattern = 'flow'\nmtu = 1500 #!", "256, 512"),
        (
            "[[workload]]\npattern = 'flow'\nsizes = 'absent' #!",
            "absent",
        ),
        (
            "[[workload]]\npattern = 'flow'\nadapter = 1 #!",
            "have an adapter 1",
        ),
        (
            "link = 'ib'\n[[workload]] #!\npattern = 'incast'\nto = 'vm-a'",
            "no path of one link layer",
        ),
        ("[[host]]\nname = 'h[4-5]' #!", "h4 is used twice"),
        ("[[event]] #!\nat = '1ms'\nport = 'h1'", "changes nothing"),
        (
            "[[event]]\nat = '1ms'\nport = 'h9' #!\nfault.down = true",
            "h9",
        ),
        (
            "[[event]] #!\nat = '1ms'\nport = 'all'\necn.min = '1MiB'",
            "above its max",
        ),
    ] {
        assert_refused(&format!("{HOSTS}{text}"), cause);
    }
}

#[test]
fn a_live_lab_gives_a_receiving_guest_its_sink_and_sends_for_no_guest() {
    let live = |keys| {
        plan(&format!("{HOSTS}[[workload]]\npattern = 'flow'\n{keys}"))
            .for_live_lab()
            .unwrap()
    };
    let receiving = live("to = 'vm-a'");
    assert_eq!(
        (receiving.guests[0].startup.len(), receiving.warnings.len()),
        (1, 0)
    );
    let sending = live("from = 'vm-a'");
    assert!(
        sending.guests[0].startup.is_empty()
            && sending.warnings[0].contains("only in `cnuas sim run`")
    );
    let error = plan("host = [{ name = 'h[1-129]' }]")
        .for_live_lab()
        .unwrap_err();
    assert!(error.to_string().contains("at most 128 simulated hosts"));
}

#[test]
fn an_injection_goes_to_each_adapter_that_it_names() {
    let text = "adapters = 2\nguest = [{}, {}]\n[[inject]]\nguest = ['VM-A', 'vm-b:1']
        fault = 'Send'\nstatus = 'IBV_WC_RETRY_EXC_ERR'\nnth = '3'\nqpn = 0x12\nafter = '1 MB'";
    let plan = plan(text);
    let injections = plan.guests.iter().flat_map(|guest| &guest.injections);
    let ports = Vec::from_iter(
        injections
            .clone()
            .map(|(port, _)| plan.peer(*port).unwrap()),
    );
    assert_eq!(ports, ["vm-a:0", "vm-a:1", "vm-b:1"]);
    for (_, injection) in injections {
        assert_eq!(
            injection.to_string(),
            "send --status RETRY_EXC_ERR --nth 3 --after 1MiB --qpn 18"
        );
    }
}

#[test]
fn a_wrong_injection_gets_its_cause() {
    for (keys, cause) in [
        (
            "guest = 'vm-z', fault = 'qp-error'",
            "no guest or host vm-z",
        ),
        (
            "guest = 'h1', fault = 'qp-error'",
            "names no guest's adapter",
        ),
        ("guest = [], fault = 'qp-error'", "names no guest"),
        (
            "guest = 'all', fault = 'call', verb = 'reg_mr'",
            "needs `errno`",
        ),
        ("guest = 'all', fault = 'call', verb = 'reg'", "ibv_reg_mr"),
        (
            "guest = 'all', fault = 'cq-overrun', nth = 0",
            "a number from 1",
        ),
        (
            "guest = 'all', fault = 'client-reregister'",
            "only an InfiniBand port",
        ),
    ] {
        let error = try_plan(&format!("inject = [{{ {keys} }}]\n{HOSTS}"), "")
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("line 1: ") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn each_rack_gives_its_gpus_cnuaslink_ports_with_the_narrowest_settings() {
    let text = "gpus = 5
        switch = [{ name = 'rack1' }, { name = 'rack2', cnuaslink_ports = 16 }, { name = 'spine' }]
        guest = [{}, { switch = 'rack2' }, {}]
        cnuaslink.all = { shaping.rate = '1Gbit', fault.loss = '1%' }
        cnuaslink.vm-c.shaping.rate = '2Gbit'
        cnuaslink.'vm-c:1'.shaping.rate = '3Gbit'";
    let racks = plan(text);
    assert_eq!(
        Vec::from_iter(racks.switches.iter().map(|it| it.link_ports.len())),
        [10, 16, 8]
    );
    assert_eq!(racks.guests[2].link_ports, [5, 6, 7, 8, 9]);
    let ports = &racks.switches[0].link_ports[4..8];
    let gigabits = ports
        .iter()
        .map(|it| it.shaping.unwrap().rate.unwrap().bits_per_second() / 1_000_000_000);
    assert_eq!(Vec::from_iter(gigabits), [1, 2, 3, 2]);
    assert!(ports.iter().all(|it| it.fault.is_some()));

    let crowded = plan("gpus = 7\nguest = [{}, {}, {}, {}, {}]");
    assert_eq!(crowded.guests[4].link_ports, [28, 29, 30, 31]);
    for (old, new, cause) in [
        ("= 16", "= 33", "from 1 to 32"),
        ("= 16", "= 4", "rack2 has 5 GPUs"),
        ("vm-c:1", "vm-c:5", "vm-c has no GPU 5"),
        ("vm-c:1", "rack1:10", "only 10 ports"),
        ("gpus = 5", "gpus = 0", "vm-c has no GPU"),
        ("fault.loss = '1%'", "pfc = 'all'", "unknown key `pfc`"),
    ] {
        let error = try_plan(&text.replace(old, new), "").unwrap_err();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
}
