// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The RDMA driver of CnuasNIC: an `ib_device` on the auxiliary device of `cnuas_net`.
//!
//! Each verbs object has a file, written against the abstractions in [`rdma`]. Programs come here
//! only to make and change objects; they post and poll through the provider. Kernel consumers use
//! the same rings through [`work_queue`], [`srq`] and [`cq`].
//!
//! Locks, outermost first: a queue pair's state or groups, a user CQ's ring, or the port's watch;
//! an object's event handlers; a kernel CQ; a kernel work queue, shared or not. The locks of
//! [`numbers`] and of the address handle table are innermost.

#![deny(unsafe_code)]

#[path = "../cnuas_common/mod.rs"]
mod common;
#[allow(unsafe_code)]
mod rdma;

mod adapter;
mod ah;
mod context;
mod counters;
mod cq;
mod events;
mod key;
#[cfg(CNUAS_KUNIT)]
mod kunit;
mod mr;
mod mw;
mod numbers;
mod pd;
mod port;
mod qp;
mod requests;
mod srq;
mod user_ring;
mod work_queue;
mod xrcd;

use adapter::{Adapter, Running};
use common::{
    client::{self, Client, Driver, Netdev},
    command::{Channel, QueryPort},
    link::{Link, Subscription},
};
use kernel::prelude::*;
use rdma::device::Registration;

/// One RDMA device. Its parts stop in this order, because consumers wait for completions as they
/// leave.
struct Cnuas {
    _registration: Registration<Adapter>,
    _events: Subscription<Adapter>,
    adapter: Running,
}

impl Drop for Cnuas {
    fn drop(&mut self) {
        qp::fail_connections(&self.adapter);
    }
}

impl Client for Cnuas {
    fn start(link: Link) -> Result<Self> {
        let port = link.run(QueryPort)?;
        let adapter =
            Adapter::start(&link, port.mode).map_err(|error| match link.run(QueryPort) {
                // It is no fault: `cnuas_net` is about to replace the auxiliary device.
                Ok(now) if now.mode_changes != port.mode_changes => ENODEV,
                _ => error,
            })?;
        let events = link.subscribe(adapter.clone())?;
        let registration = Registration::new(
            &THIS_MODULE,
            c"cnuas%d",
            link.device(),
            Netdev::of(&link),
            adapter.clone(),
            adapter.events.clone(),
        )?;
        // Consumers would never hear of a death that came before they were there.
        if !link.is_alive() {
            return Err(ENODEV);
        }
        adapter.port_watch.start(&link, &adapter.events, port)?;
        Ok(Self {
            _registration: registration,
            _events: events,
            adapter,
        })
    }
}

const IDS: kernel::device_id::IdArray<kernel::auxiliary::DeviceId, (), 1> = client::IDS;
kernel::module_device_table!("auxiliary", MODULE_IDS, IDS);

kernel::module_auxiliary_driver! {
    type: Driver<Cnuas>,
    name: "cnuas_ib",
    description: "CnuasNIC RDMA driver",
    license: "Dual MIT/GPL",
}
