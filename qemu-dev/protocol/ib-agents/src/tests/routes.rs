// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of directed routes, in a subnet of two switches and two adapters.

use super::*;

/// The test subnet's cables, each as a pair of (node, port). Nodes 0 and 1 are switches, and 2 and
/// 3 are adapters. Node n has n + 1 as its LID and its GUID.
const CABLES: [[(usize, u8); 2]; 3] = [[(0, 3), (1, 4)], [(1, 1), (2, 1)], [(0, 1), (3, 1)]];

struct Subnet(Vec<Agent>);

impl Subnet {
    fn new() -> Self {
        let node = |number: u16| match number {
            1 | 2 => Agent::switch(Guid(number.into()), "", 4),
            _ => Agent::adapter(Guid(number.into())),
        };
        let mut nodes: Vec<_> = (1..=4).map(|it| addressed(node(it), Lid(it))).collect();
        for (node, port) in CABLES.into_iter().flatten() {
            nodes[node].set_link(port, true);
        }
        nodes[0].change_capabilities(Capabilities::IS_SM, Capabilities(0));
        Self(nodes)
    }

    /// Acts on `outcome` at `node`, and forwards the packet from node to node until it stops.
    /// Returns the last node and its outcome.
    fn carry(&mut self, mut node: usize, mut outcome: Outcome) -> (usize, Outcome) {
        loop {
            let (port, datagram);
            ((node, port), datagram) = match outcome {
                Outcome::Transmit(out, datagram) => {
                    let cable = CABLES.iter().find(|it| it.contains(&(node, out))).unwrap();
                    (cable[usize::from(cable[0] == (node, out))], datagram)
                }
                Outcome::Route(it) => ((usize::from(it.route.destination.0) - 1, 1), it),
                end => return (node, end),
            };
            outcome = self.0[node].receive_datagram(port, &datagram, Time::ZERO);
        }
    }

    fn send(&mut self, node: usize, datagram: &Datagram) -> (usize, Outcome) {
        let outcome = self.0[node].send(datagram, Time::ZERO);
        self.carry(node, outcome)
    }

    /// Sends `request` from the manager on switch 0, and returns the response.
    fn response(&mut self, request: &Datagram) -> Smp {
        match self.send(0, request) {
            (0, Outcome::Software(datagram)) => datagram.smp(),
            other => panic!("{other:?}"),
        }
    }
}

fn node_info(path: &[u8]) -> Smp {
    Smp::get::<NodeInfo>(0).along(path).unwrap()
}

#[test]
fn a_response_retraces_the_path() {
    let mut subnet = Subnet::new();
    for (path, back, guid) in [
        (&[][..], &[][..], 1),
        (&[3], &[4], 2),
        (&[3, 1], &[4, 1], 3),
        (&[3, 4, 1], &[4, 3, 1], 4),
        (
            &[[3, 4]; 32].as_flattened()[..63],
            &[[4, 3]; 32].as_flattened()[..63],
            2,
        ),
    ] {
        let response = subnet.response(&Datagram::directed(node_info(path)));
        assert_eq!((response.returning, response.hop_pointer), (true, 0));
        assert_eq!(&response.return_path[1..=back.len()], back);
        let info: NodeInfo = response.data();
        assert_eq!(
            (info.node_guid.0, info.local_port),
            (guid, *back.last().unwrap_or(&0))
        );
    }
}

#[test]
fn a_route_may_start_and_end_by_lid() {
    let mut subnet = Subnet::new();
    let none = Lid::PERMISSIVE;
    for (first, path, dr_dlid, guid) in [
        (Lid(2), &[1][..], none, 3),
        (Lid(2), &[], none, 2),
        (none, &[3], Lid(3), 3),
        (Lid(2), &[4], Lid(4), 4),
    ] {
        let dr_slid = if first == none { none } else { MASTER };
        let request = Smp {
            dr_slid,
            dr_dlid,
            ..node_info(path)
        };
        let response = subnet.response(&Datagram::new(dr_slid, first, request));
        assert_eq!(response.data::<NodeInfo>().node_guid, Guid(guid));
    }
}

#[test]
fn an_invalid_route_is_counted_where_it_ends() {
    let mut subnet = Subnet::new();
    for (request, node, port) in [
        (node_info(&[0]), 0, 0),
        (node_info(&[3, 5]), 1, 4),
        (node_info(&[3, 2]), 1, 4),
        (node_info(&[1, 1]), 3, 1),
        (
            Smp {
                dr_dlid: Lid(2),
                ..node_info(&[1])
            },
            3,
            1,
        ),
        (
            Smp {
                dr_dlid: Lid(0),
                ..node_info(&[3])
            },
            1,
            4,
        ),
        (
            Smp {
                hop_count: 64,
                ..node_info(&[3])
            },
            0,
            0,
        ),
        (
            Smp {
                hop_pointer: 3,
                ..node_info(&[3])
            },
            0,
            0,
        ),
        (
            Smp {
                returning: true,
                ..node_info(&[])
            },
            0,
            0,
        ),
    ] {
        let before = count(&subnet.0[node], port, Counter::Vl15Dropped);
        let end = subnet.send(0, &Datagram::directed(request));
        assert_eq!(end, (node, Outcome::Dropped(DropReason::BadRoute)));
        assert_eq!(
            count(&subnet.0[node], port, Counter::Vl15Dropped),
            before + 1
        );
    }
    let unstepped = Datagram::directed(node_info(&[1]));
    let outcome = subnet.0[1].receive_datagram(4, &unstepped, Time::ZERO);
    assert_eq!(outcome, Outcome::Dropped(DropReason::BadRoute));
}

#[test]
fn sm_info_reaches_only_a_manager_and_an_adapter_leaves_the_pointer_to_linux() {
    let mut subnet = Subnet::new();
    let request = Datagram::directed(Smp::get::<SmInfo>(0).along(&[3, 1]).unwrap());
    assert_eq!(
        subnet.response(&request).status,
        Status::UNSUPPORTED_ATTRIBUTE
    );

    subnet.0[2].change_capabilities(Capabilities::IS_SM, Capabilities(0));
    let (2, Outcome::Software(arrived)) = subnet.send(0, &request) else {
        panic!("the adapter's software got nothing");
    };
    assert_eq!(
        (arrived.smp().hop_pointer, arrived.smp().return_path[2]),
        (2, 0)
    );
    assert_eq!(
        subnet.0[2].process(&arrived.mad, Lid::PERMISSIVE, Time::ZERO),
        Verdict::Pass
    );
}

#[test]
fn the_manager_of_a_switch_answers_one_on_an_adapter() {
    let mut subnet = Subnet::new();
    let request = Smp {
        hop_pointer: 1,
        ..Smp::get::<SmInfo>(0).along(&[1]).unwrap()
    };
    let sent = Outcome::Transmit(1, Datagram::directed(request));
    let (0, Outcome::Software(arrived)) = subnet.carry(3, sent) else {
        panic!("the switch's manager got nothing");
    };
    let reply = arrived.reply(arrived.smp().response(Status::OK));
    let (3, Outcome::Software(response)) = subnet.send(0, &reply) else {
        panic!("the adapter's software got nothing");
    };
    assert_eq!(
        (response.smp().returning, response.smp().hop_pointer),
        (true, 1)
    );
}
