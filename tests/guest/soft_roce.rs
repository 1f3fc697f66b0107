// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Soft-RoCE as an independent peer: `cnuas0` in `vm-a`, and `rxe0` on the netdev in `vm-b`.

use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};
use crate::verbs::{self, End};

/// Each scenario checks its data at both ends. The flush operation is left out: Soft-RoCE counts a
/// flush packet's headers twice in its ICRC, so each end drops the other's packet.
const SCENARIOS: &[&str] = &[
    "send_sizes",
    "write_sizes",
    "read_sizes",
    "immediate_data",
    "datagram_sizes",
    "unreliable_messages",
    "atomic_values",
    "atomic_write",
    "atomic_across_queue_pairs",
];

pub fn add(suite: &mut Suite) {
    for (direction, we_request) in [("to_rxe", true), ("from_rxe", false)] {
        let name = |test| format!("soft_roce::{direction}::{test}");
        for &scenario in SCENARIOS {
            suite.add_named(Setup::SoftRoce, &name(scenario), move |lab| {
                let [from, to] = ends(End::ipv4(lab.a()), End::ipv4(lab.b()), we_request);
                verbs::between(scenario, &from, &to)
            });
        }
        suite.add_named(Setup::SoftRoce, &name("send_with_invalidate"), move |lab| {
            let [from, to] = ends(End::ipv4(lab.a()), End::ipv4(lab.b()), we_request);
            verbs::between("send_with_invalidate", &from, &to)?;
            // The scenario writes with a revoked key on purpose, and Soft-RoCE logs those failures.
            lab.b().excuse_faults("non-flush error status = 10")
        });
        suite.add_named(Setup::SoftRoce, &name("over_ipv6"), move |lab| {
            let [from, to] = ends(End::ipv6(lab.a()), End::ipv6(lab.b()), we_request);
            verbs::between("traffic", &from, &to)?;
            verbs::between("datagram_sizes", &from, &to)
        });
        suite.add_named(Setup::SoftRoce, &name("rping"), move |lab| {
            let [from, to] = ends(End::ipv4(lab.a()), End::ipv4(lab.b()), we_request);
            rping(from.guest, to.guest, &to.address)
        });
    }
}

/// Orders two ends as requester and responder. `theirs` is set to use Soft-RoCE.
pub fn ends<'a>(ours: End<'a>, mut theirs: End<'a>, we_request: bool) -> [End<'a>; 2] {
    theirs.device = "rxe0";
    if we_request {
        [ours, theirs]
    } else {
        [theirs, ours]
    }
}
