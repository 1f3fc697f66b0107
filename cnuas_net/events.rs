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

/// All event queues of the adapter.
pub(crate) struct EventQueues(KVec<Registered>);

impl EventQueues {
    /// Makes the queues, until the function is unbound.
    pub(crate) fn start(
        function: &pci::Device<Bound>,
        device: &Arc<Device>,
        listener: &Arc<Listener>,
        info: &abi::cnuas_device_info,
    ) -> Result<Self> {
        let mut queues = KVec::new();
        for (eqn, vector) in (0..info.max_eq).zip(vectors::EVENT_QUEUES) {
            let queue = Registered::new(function, device, listener, eqn, vector)?;
            queue.create(device)?;
            let device = device.clone();
            on_unbind(function.as_ref(), move || {
                device.tear_down(DestroyEq(object(eqn)));
            })?;
            queues.push(queue, GFP_KERNEL)?;
        }
        Ok(Self(queues))
    }

    /// How many of them are for completions.
    pub(crate) fn completion_vectors(&self) -> u32 {
        let is_for_completions = |queue: &Registered| queue.eqn != abi::CNUAS_EQ_ASYNC;
        self.0.iter().map(is_for_completions).map(u32::from).sum()
    }

    /// Empties the queues, and gives them to a device that has been reset.
    pub(crate) fn restart(&self, device: &Device) -> Result {
        self.0.iter().try_for_each(|queue| {
            queue.handler.lock().ring.reset();
            queue.create(device)
        })
    }
}

/// A queue whose interrupt has been requested, and what the device must be told to create it.
struct Registered {
    handler: Arc<IrqSpinLock<EventQueue>>,
    eqn: u32,
    vector: u32,
    geometry: Geometry,
    /// A copy of where the ring's pages are, because no command may run under the handler's lock.
    pages: KVec<u64>,
    page_shift: u32,
}

impl Registered {
    fn new(
        function: &pci::Device<Bound>,
        device: &Arc<Device>,
        listener: &Arc<Listener>,
        eqn: u32,
        vector: u32,
    ) -> Result<Self> {
        let geometry = Geometry::of::<cnuas_eqe>(ENTRIES).ok_or(EINVAL)?;
        let memory = DmaBuffer::new(function.as_ref(), geometry.bytes())?;
        let (mut pages, page_shift) = (KVec::new(), memory.page_shift());
        for address in memory.addresses() {
            pages.push(address, GFP_KERNEL)?;
        }
        let queue = EventQueue {
            eqn,
            ring: Consumer::new(memory, geometry),
            device: device.clone(),
            listener: listener.clone(),
            budget: BUDGET,
        };
        let handler = Arc::pin_init(new_irq_spinlock!(queue), GFP_KERNEL)?;
        // The interrupt keeps the memory, so it comes before the queue and goes after it.
        abstractions::irq::request_threaded_irq(function, vector, c"events", handler.clone())?;
        Ok(Self {
            handler,
            eqn,
            vector,
            geometry,
            pages,
            page_shift,
        })
    }

    fn create(&self, device: &Device) -> Result {
        let pages = PageList::load(device, self.page_shift, self.pages.iter().copied())?;
        device.run(CreateEq(abi::cnuas_create_eq {
            eqn: self.eqn,
            vector: self.vector,
            ring: pages.into_ring(self.geometry),
        }))
    }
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

impl Threaded for Arc<IrqSpinLock<EventQueue>> {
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
