// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port, in the mode that it had when the driver was bound. After a change of mode `cnuas_net`
//! binds the driver anew.

mod infiniband;
mod roce;

pub(crate) use infiniband::Watch;

use crate::{
    common::{
        abi::{self, cnuas_port_info},
        command::{Channel, QueryPort},
        link::Link,
        reports::check_port,
    },
    rdma::port::{self, Layer, Properties, Violations},
};
use kernel::prelude::*;

/// The link layer of a port in this mode.
pub(crate) fn layer(mode: u32) -> Result<Layer> {
    match mode {
        abi::CNUAS_PORT_ETHERNET => Ok(Layer::Ethernet),
        abi::CNUAS_PORT_INFINIBAND => Ok(Layer::InfiniBand),
        _ => Err(ENODEV),
    }
}

pub(crate) fn properties(layer: Layer, info: &abi::cnuas_device_info) -> Properties {
    let (gids, pkeys) = match layer {
        Layer::Ethernet => (info.max_gid, port::roce::PKEYS),
        Layer::InfiniBand => (infiniband::GIDS, abi::CNUAS_PKEYS as u16),
    };
    Properties {
        layer,
        gids,
        pkeys,
        max_message: info.max_message,
    }
}

/// `None` for a dead device, whose port can still be queried, to learn that it is down.
fn query(link: &Link) -> Result<Option<cnuas_port_info>> {
    let port = match link.run(QueryPort) {
        Err(ENODEV) => return Ok(None),
        reply => reply?,
    };
    check_port(&port).map_err(|figure| figure.log(link.device()))?;
    Ok(Some(port))
}

fn violations(port: &cnuas_port_info) -> Violations {
    Violations {
        pkey: port.bad_pkeys,
        qkey: port.bad_qkeys,
    }
}
