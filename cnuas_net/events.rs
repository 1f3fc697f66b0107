// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The event queues, each drained by its own interrupt.

use crate::{
    abstractions::{self, auxiliary::Listener, on_unbind},
    common::{
        abi::{self, cnuas_eqe},
        command::{object, Channel, CreateEq, DestroyEq},
        dma::DmaBuffer,
        page_list::PageList,
        ring::{Consumer, Geometry},
    },
    device::Device,
    service::Chore,
    vectors,
};
use kernel::{device::Bound, pci, prelude::*, sync::Arc};

/// The device holds back what does not fit, so this bounds only the work of one interrupt.
const ENTRIES: u32 = 256;

/// Makes the queues, until the function is unbound. Returns how many are for completions.
pub(crate) fn start(
    function: &pci::Device<Bound>,
    device: &Arc<Device>,
    listener: &Arc<Listener>,
    info: &abi::cnuas_device_info,
) -> Result<u32> {
    if info.max_eq < 2 {
        dev_err!(device.log(), "the device has too few event queues\n");
        return Err(ENODEV);
    }
    let mut completion_queues = 0;
    for (eqn, vector) in (0..info.max_eq).zip(vectors::EVENT_QUEUES) {
        EventQueue::start(function, device, listener, eqn, vector)?;
        completion_queues += u32::from(eqn != abi::CNUAS_EQ_ASYNC);
    }
    Ok(completion_queues)
}

struct EventQueue {
    eqn: u32,
    ring: Consumer<DmaBuffer, cnuas_eqe>,
    device: Arc<Device>,
    listener: Arc<Listener>,
}

impl EventQueue {
    fn start(
        function: &pci::Device<Bound>,
        device: &Arc<Device>,
        listener: &Arc<Listener>,
        eqn: u32,
        vector: u32,
    ) -> Result {
        let geometry = Geometry::of::<cnuas_eqe>(ENTRIES).ok_or(EINVAL)?;
        let memory = DmaBuffer::new(function.as_ref(), geometry.bytes())?;
        let pages = PageList::of(&**device, &memory)?;
        let mut queue = Self {
            eqn,
            ring: Consumer::new(memory, geometry),
            device: device.clone(),
            listener: listener.clone(),
        };
        // The handler owns the memory, so it comes before the queue and goes after it.
        abstractions::pci::request_irq(function, vector, c"events", move || queue.drain())?;
        let ring = pages.into_ring(geometry);
        device.run(CreateEq(abi::cnuas_create_eq { eqn, vector, ring }))?;
        let device = device.clone();
        on_unbind(function.as_ref(), move || {
            device.tear_down(DestroyEq(object(eqn)));
        })
    }

    /// Handles the events that wait now. Later ones raise the interrupt again.
    fn drain(&mut self) {
        for _ in 0..self.ring.pending() {
            let Some(event) = self.ring.pop() else { break };
            if event.event == abi::CNUAS_EVENT_PORT_CHANGE {
                self.device.chores().request(Chore::Port);
            } else {
                self.listener.event(self.eqn, &event);
            }
        }
        let registers = self.device.registers();
        self.ring.resume(|| registers.ring_event_queue(self.eqn));
    }
}
