// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An event queue, which its own interrupt drains.
//!
//! A program can make the device raise events faster than a guest handles them, even while that
//! program is not running. So the interrupt handler has a budget of events, which only the
//! interrupt's thread renews. The scheduler then shares the CPU between that thread and programs.
//! Meanwhile the ring fills up, and the device holds back its events and its interrupts.

use super::{
    abi::{cnuas_create_eq, cnuas_eqe, cnuas_object, CNUAS_CMD_CREATE_EQ, CNUAS_CMD_DESTROY_EQ},
    command::{commands, object, Channel},
    dma::{CoherentPages, DmaBuffer},
    irq::{ThreadedHandler, Vectors},
    loan::{DeviceObject, Loan, ObjectCommand},
    page_list::PageList,
    ring::{Consumer, Geometry},
    spinlock::{new_irq_spinlock, IrqSpinLock},
};
use kernel::{prelude::*, sync::Arc};

/// The device holds back the events that do not fit, so the size limits only one interrupt's work.
const ENTRIES: u32 = 256;
/// The thread is woken when half of the budget is spent, so that events seldom wait for it.
const BUDGET: u32 = ENTRIES;

commands! {
    CNUAS_CMD_CREATE_EQ: CreateEq(cnuas_create_eq);
    CNUAS_CMD_DESTROY_EQ: DestroyEq(cnuas_object);
}

// SAFETY: `DESTROY_EQ` makes the device forget the ring.
unsafe impl ObjectCommand for CreateEq {
    type Destroy = DestroyEq;

    fn destroy(&self) -> DestroyEq {
        DestroyEq(object(self.0.eqn))
    }
}

/// What a driver does for its event queues. Both methods run with interrupts off.
pub(crate) trait EventSink: Send + Unpin + 'static {
    /// Handles an event of queue `eqn`. Nothing has checked the values in `event`.
    fn event(&self, eqn: u32, event: &cnuas_eqe);

    /// Tells the device that queue `eqn`, which was full, has room again.
    fn ring_doorbell(&self, eqn: u32);
}

/// An event queue in the device, which is destroyed when this is dropped.
pub(crate) struct EventQueue<C: Channel, S> {
    object: DeviceObject<C, DestroyEq>,
    reader: Arc<IrqSpinLock<EventReader<S>>>,
    setup: Setup,
}

/// What `CREATE_EQ` tells the device. It is kept outside the reader's lock, because commands sleep.
struct Setup {
    eqn: u32,
    vector: u32,
    geometry: Geometry,
    pages: Arc<CoherentPages>,
}

impl Setup {
    fn command(&self, list: PageList<'_, impl Channel>, loan: &mut Loan) -> CreateEq {
        CreateEq(cnuas_create_eq {
            eqn: self.eqn,
            vector: self.vector,
            ring: list.lend_ring(self.geometry, loan),
        })
    }
}

impl<C: Channel, S: EventSink> EventQueue<C, S> {
    /// Creates queue `eqn`. Its interrupt, `vector`, stays requested until the function is unbound.
    pub(crate) fn new(
        channel: &Arc<C>,
        eqn: u32,
        vectors: &Vectors<'_>,
        vector: u32,
        sink: S,
    ) -> Result<Self> {
        let geometry = Geometry::of::<cnuas_eqe>(ENTRIES).ok_or(EINVAL)?;
        let memory = DmaBuffer::new(vectors.function().as_ref(), geometry.bytes())?;
        let setup = Setup {
            eqn,
            vector,
            geometry,
            pages: memory.pages().clone(),
        };
        let reader = EventReader {
            eqn,
            ring: Consumer::new(memory, geometry),
            sink,
            budget: BUDGET,
        };
        let reader = Arc::pin_init(new_irq_spinlock!(reader), GFP_KERNEL)?;
        vectors.request_threaded(vector, c"events", reader.clone())?;
        let list = PageList::load(&**channel, &setup.pages)?;
        Ok(Self {
            object: DeviceObject::create(channel, (), |loan| setup.command(list, loan))?,
            reader,
            setup,
        })
    }

    /// Empties the queue, and creates it again in a device that has been reset.
    pub(crate) fn restart(&mut self, channel: &C) -> Result {
        self.reader.with(|reader| reader.ring.reset());
        let list = PageList::load(channel, &self.setup.pages)?;
        self.object.modify(|loan| self.setup.command(list, loan))
    }
}

/// The part of a queue that its interrupt uses.
struct EventReader<S> {
    eqn: u32,
    ring: Consumer<DmaBuffer, cnuas_eqe>,
    sink: S,
    /// How many more events may be handled before the thread runs.
    budget: u32,
}

impl<S: EventSink> EventReader<S> {
    /// Handles the events that wait now, within the budget. Later ones raise the interrupt again.
    fn drain(&mut self) {
        let count = self.ring.pending().min(self.budget);
        self.budget -= count;
        for _ in 0..count {
            let Some(event) = self.ring.pop() else { break };
            self.sink.event(self.eqn, &event);
        }
        self.ring.resume(|| self.sink.ring_doorbell(self.eqn));
    }
}

impl<S: EventSink> ThreadedHandler for Arc<IrqSpinLock<EventReader<S>>> {
    fn handle(&self) -> bool {
        self.with(|reader| {
            reader.drain();
            reader.budget <= BUDGET / 2
        })
    }

    fn follow_up(&self) {
        self.with(|reader| {
            // A whole budget empties a full ring. That matters, because no further interrupt will
            // come for the events that the handler had to leave.
            reader.budget = BUDGET;
            reader.drain();
            reader.budget = BUDGET;
        });
    }
}
