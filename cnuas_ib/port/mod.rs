// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port. It keeps the mode that it had when the driver was bound, because `cnuas_net` binds the
//! driver anew after a change of mode.

mod agents;
mod infiniband;
mod roce;

pub(crate) use infiniband::PortWatcher;

use crate::{
    commands::QueryPort,
    common::{
        abi::{self, cnuas_port_info},
        adapter_handle::AdapterHandle,
        command::Channel,
        reports::{check_ranges, BadFigure},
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
        has_roce_v1: info.profile == abi::CNUAS_PROFILE_CONNECTX,
        gids,
        pkeys,
        max_message: info.max_message,
    }
}

/// Queries the port. A dead device gives `None` and no error, because consumers must still be able
/// to learn that its port is down.
fn query(hardware: &AdapterHandle) -> Result<Option<cnuas_port_info>> {
    let port = match hardware.run(QueryPort) {
        Err(ENODEV) => return Ok(None),
        reply => reply?,
    };
    check_port(&port).map_err(|figure| figure.log(hardware.log()))?;
    Ok(Some(port))
}

fn violations(port: &cnuas_port_info) -> Violations {
    Violations {
        pkey: port.bad_pkeys,
        qkey: port.bad_qkeys,
    }
}

/// Checks the reply to `QUERY_PORT`. The RDMA core uses some of these fields as shift counts.
pub(crate) fn check_port(port: &cnuas_port_info) -> Result<(), BadFigure> {
    check_ranges! { port:
        mode in abi::CNUAS_PORT_ETHERNET..=abi::CNUAS_PORT_INFINIBAND,
    }
    if port.mode == abi::CNUAS_PORT_INFINIBAND {
        check_ranges! { port:
            state in abi::CNUAS_PORT_DOWN as u8..=abi::CNUAS_PORT_ACTIVE as u8,
            physical_state in 1..=7,
            lmc in 0..=7,
            sm_sl in 0..=15,
            subnet_timeout in 0..=31,
            active_mtu in 1..=5,
            vl_capability in 1..=5,
        }
    }
    Ok(())
}
