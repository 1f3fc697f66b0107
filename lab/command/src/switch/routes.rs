// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `switch routes`.

use anyhow::Result;
use cnuas_lab::Switch;
use cnuas_management_protocol::NextHop;

use crate::listing::{self, list, word};

pub fn list_routes(switch: &Switch, json: bool) -> Result<()> {
    let routes = switch.routes()?;
    if routes.is_empty() {
        listing::note(
            "This switch only bridges. A lab routes if its uplinks form a loop, \
             or with `routing = true`.",
        );
    }
    // An aggregated link shows as `8+9`.
    let ports = |hop: &NextHop| Vec::from_iter(hop.ports.iter().map(u8::to_string)).join("+");
    listing::print(
        json,
        &routes,
        ["DESTINATION", "ADDRESS", "PORTS", "WEIGHTS"],
        |route| {
            [
                route.destination.clone(),
                word(route.address),
                list(route.next_hops.iter().map(ports)),
                list(route.next_hops.iter().map(|hop| hop.weight)),
            ]
        },
    )
}
