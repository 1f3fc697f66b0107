// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The three rings of a netdev that is up: how they start, are polled, and stop.

use super::{
    buffer_queue::{BufferQueue, StartedRings},
    receive, transmit, EthernetPort,
};
use crate::{
    abstractions::{
        napi::{PollContext, Polled},
        netdev::Netdev,
        operations::Rtnl,
        skb::ReceiveBuffer,
        transmit_frame::TransmitFrame,
    },
    commands::StartEth,
    common::{
        abi::{self, cnuas_eth_cqe},
        dma::DmaBuffer,
        loan::DeviceObject,
        page_list::PageList,
        ring::{Arm, Consumer, Geometry},
    },
    device::Device,
    vectors,
};
use kernel::{
    device::Bound,
    prelude::*,
    sync::{new_mutex, Arc},
};

/// A set of rings that has been allocated, and not yet given to the device.
pub(super) struct EthernetRings<'a> {
    netdev: &'a Netdev<EthernetPort>,
    /// The page lists of the transmit, receive and completion rings.
    pages: [PageList<'a, Device>; 3],
    transmit: BufferQueue<TransmitFrame>,
    poller: Poller,
    started: StartedRings,
}

impl<'a> EthernetRings<'a> {
    pub(super) fn allocate(
        netdev: &'a Netdev<EthernetPort>,
        parent: &kernel::device::Device<Bound>,
        mtu: u32,
    ) -> Result<Self> {
        let started = Arc::pin_init(new_mutex!(None), GFP_KERNEL)?;
        let transmit = BufferQueue::new(parent, transmit::ENTRIES, started.clone())?;
        let receive = receive::allocate(netdev, parent, mtu, started.clone())?;
        let geometry =
            Geometry::of::<cnuas_eth_cqe>(transmit::ENTRIES + receive::ENTRIES).ok_or(EINVAL)?;
        let completions = Consumer::new(DmaBuffer::new(parent, geometry.bytes())?, geometry);
        let load = |memory| PageList::of(&*netdev.device, memory);
        Ok(Self {
            netdev,
            pages: [
                load(transmit.ring().memory())?,
                load(receive.ring().memory())?,
                load(completions.memory())?,
            ],
            transmit,
            poller: Poller {
                receive,
                completions,
            },
            started,
        })
    }

    /// Gives the rings to the device, and then to the stack.
    pub(super) fn start(self, rtnl: &mut Rtnl<'_, EthernetPort>) -> Result {
        let (netdev, [transmit, receive, completions]) = (self.netdev, self.pages);
        let rings = DeviceObject::create(&netdev.device, (), |loan| {
            StartEth(abi::cnuas_start_eth {
                transmit: transmit.lend_ring(self.transmit.ring().geometry(), loan),
                receive: receive.lend_ring(self.poller.receive.ring().geometry(), loan),
                completions: completions.lend_ring(self.poller.completions.geometry(), loan),
                vector: vectors::ETHERNET,
                reserved: 0,
            })
        })?;
        *self.started.lock() = Some(rings);
        netdev
            .transmitter
            .replace_queue(netdev, Some(self.transmit));
        rtnl.start_traffic(self.poller);
        Ok(())
    }

    /// Stops the stack's use of the running rings, and then drops them, which stops the device's
    /// use.
    pub(super) fn stop(netdev: &Netdev<EthernetPort>, rtnl: &mut Rtnl<'_, EthernetPort>) {
        let poller = rtnl.stop_traffic();
        netdev.transmitter.replace_queue(netdev, None);
        drop(poller);
    }
}

/// The rings that only NAPI touches.
pub(crate) struct Poller {
    receive: BufferQueue<ReceiveBuffer>,
    completions: Consumer<DmaBuffer, cnuas_eth_cqe>,
}

impl Poller {
    pub(super) fn poll(
        &mut self,
        netdev: &Netdev<EthernetPort>,
        context: &PollContext<'_, EthernetPort>,
        budget: u32,
    ) -> Polled {
        let mut received = 0;
        // Transmit completions do not count against NAPI's budget, so the ring's size limits this
        // loop.
        for _ in 0..self.completions.geometry().entries() {
            let Some(completion) = self.completions.pop() else {
                break;
            };
            let succeeded = completion.flags & abi::CNUAS_ETH_CQE_ERROR == 0;
            if completion.flags & abi::CNUAS_ETH_CQE_RECEIVE == 0 {
                netdev.transmitter.complete(netdev, succeeded);
                continue;
            }
            let length = succeeded.then_some(completion.length);
            receive::complete(&mut self.receive, netdev, context, length, completion.sum);
            received += 1;
            if received == budget {
                break;
            }
        }
        if received != 0 {
            self.receive.publish_quietly();
        }
        if received == budget || self.completions.arm(Arm::Next) {
            Polled::Again
        } else {
            Polled::Idle(received)
        }
    }
}
