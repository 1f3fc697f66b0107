// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The three rings of a netdev that is up: how they start, are polled, and stop.

use super::{buffer_queue::BufferQueue, receive, transmit, Port};
use crate::{
    abstractions::{
        napi::{PollContext, Polled},
        netdev::Netdev,
        operations::Rtnl,
        outgoing::Outgoing,
        skb::Incoming,
    },
    common::{
        abi::{self, cnuas_eth_cqe},
        command::{Channel, StartEth, StopEth},
        dma::DmaBuffer,
        page_list::PageList,
        ring::{Arm, Consumer, Geometry},
    },
    device::Device,
    vectors,
};
use kernel::{device::Bound, prelude::*};

/// Rings with all their memory, which the device does not use yet.
pub(super) struct Queues<'a> {
    netdev: &'a Netdev<Port>,
    /// Those of the transmit, receive and completion rings. They go before the memory does.
    pages: [PageList<'a, Device>; 3],
    transmit: BufferQueue<Outgoing>,
    poller: Poller,
}

impl<'a> Queues<'a> {
    pub(super) fn allocate(
        netdev: &'a Netdev<Port>,
        parent: &kernel::device::Device<Bound>,
        mtu: u32,
    ) -> Result<Self> {
        let transmit = BufferQueue::new(parent, transmit::ENTRIES)?;
        let receive = receive::allocate(netdev, parent, mtu)?;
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
        })
    }

    /// Gives the rings to the device, and then to the stack.
    pub(super) fn start(self, rtnl: &mut Rtnl<'_, Port>) -> Result {
        let (netdev, [transmit, receive, completions]) = (self.netdev, self.pages);
        netdev.device.run(StartEth(abi::cnuas_start_eth {
            transmit: transmit.into_ring(self.transmit.ring().geometry()),
            receive: receive.into_ring(self.poller.receive.ring().geometry()),
            completions: completions.into_ring(self.poller.completions.geometry()),
            vector: vectors::ETHERNET,
            reserved: 0,
        }))?;
        netdev
            .transmitter
            .replace_queue(netdev, Some(self.transmit));
        rtnl.start_traffic(self.poller);
        Ok(())
    }

    /// Takes the running rings from the stack and then from the device, and frees them.
    pub(super) fn stop(netdev: &Netdev<Port>, rtnl: &mut Rtnl<'_, Port>) {
        let poller = rtnl.stop_traffic();
        netdev.device.tear_down(StopEth);
        netdev.transmitter.replace_queue(netdev, None);
        drop(poller);
    }
}

/// The rings that only NAPI touches.
pub(crate) struct Poller {
    receive: BufferQueue<Incoming>,
    completions: Consumer<DmaBuffer, cnuas_eth_cqe>,
}

impl Poller {
    pub(super) fn poll(
        &mut self,
        netdev: &Netdev<Port>,
        context: &PollContext<'_, Port>,
        budget: u32,
    ) -> Polled {
        let mut received = 0;
        // Transmit completions cost no budget, so the ring's size bounds them.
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
