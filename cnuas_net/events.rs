// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The event queues, each drained by its own interrupt.
//!
//! A program can have the device raise events faster than a guest handles them, and without running
//! itself. So an interrupt has a budget, which only its thread renews: the scheduler then shares out
//! the CPU. Meanwhile the ring fills up, and the device holds back its events and its interrupts.

use crate::{
    abstractions::{self, auxiliary::Listener, irq::Threaded, on_unbind},
    chores::Chore,
    common::{
        abi::{self, cnuas_eqe},
        command::{object, Channel, CreateEq, DestroyEq},
        dma::DmaBuffer,
        page_list::PageList,
        ring::{Consumer, Geometry},
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    device::Device,
    vectors,
};
use kernel::{device::Bound, pci, prelude::*, sync::Arc};

/// The device holds back what does not fit, so this bounds only the work of one interrupt.
const ENTRIES: u32 = 256;
/// The thread is woken when half of it is spent, so that as a rule no event waits for it.
const BUDGET: u32 = ENTRIES;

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
    /// How many more events may be handled before the thread has run.
    budget: u32,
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
        let queue = Self {
            eqn,
            ring: Consumer::new(memory, geometry),
            device: device.clone(),
            listener: listener.clone(),
            budget: BUDGET,
        };
        // The handler owns the memory, so it comes before the queue and goes after it.
        abstractions::irq::request_threaded_irq(
            function,
            vector,
            c"events",
            new_irq_spinlock!(queue),
        )?;
        let ring = pages.into_ring(geometry);
        device.run(CreateEq(abi::cnuas_create_eq { eqn, vector, ring }))?;
        let device = device.clone();
        on_unbind(function.as_ref(), move || {
            device.tear_down(DestroyEq(object(eqn)));
        })
    }

    /// Handles the events that wait now, within the budget. Later ones raise the interrupt again.
    fn drain(&mut self) {
        let count = self.ring.pending().min(self.budget);
        self.budget -= count;
        for _ in 0..count {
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

impl Threaded for IrqSpinLock<EventQueue> {
    fn handle(&self) -> bool {
        let mut queue = self.lock();
        queue.drain();
        queue.budget <= BUDGET / 2
    }

    fn follow_up(&self) {
        let mut queue = self.lock();
        // The first budget covers a whole ring, so nothing is left that no interrupt will announce.
        queue.budget = BUDGET;
        queue.drain();
        queue.budget = BUDGET;
    }
}
