// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues.

use crate::{
    adapter::Adapter,
    common::{
        abi::{self, cnuas_cqe},
        command::{object, Channel, CreateCq, DestroyCq},
        dma::DmaBuffer,
        page_list::PageList,
        ring::{Arm, Consumer, Geometry},
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    numbers::{Number, Owner},
    rdma::{
        cq::{Completion, Completions, Events, Operations},
        device::Device,
        udata::User,
        umem::Umem,
    },
    user_ring::UserRing,
    work_queue::{QueueId, Requests},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};

pub(crate) struct Cq {
    adapter: Arc<Adapter>,
    capacity: u32,
    ring: Ring,
    number: Number<Events>,
}

enum Ring {
    User { _memory: Umem },
    Kernel(Arc<KernelCq>),
}

impl Cq {
    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    /// Fails for a program's queue, which only its provider may poll.
    pub(crate) fn kernel(&self) -> Result<&Arc<KernelCq>> {
        match &self.ring {
            Ring::Kernel(cq) => Ok(cq),
            Ring::User { .. } => Err(EINVAL),
        }
    }
}

impl Operations<Adapter> for Cq {
    fn create(
        device: &Device<Adapter>,
        entries: u32,
        vector: u32,
        events: Events,
        user: Option<User<'_, Adapter>>,
    ) -> Result<Self> {
        let adapter = device.data();
        let link = &adapter.link;
        let eqn = link.completion_eqn(vector).ok_or(EINVAL)?;
        if !(1..=adapter.info.max_cqe).contains(&entries) {
            return Err(EINVAL);
        }
        let number = adapter.cqs.allocate(Owner::of(&user), events.clone())?;

        let (geometry, ring, list) = if let Some(user) = &user {
            let request: abi::cnuas_create_cq_request = user.udata.request()?;
            let ring = UserRing::check::<cnuas_cqe>(&request.ring, adapter.info.max_cqe)?;
            if request.reserved != [0; 2] || ring.geometry.entries() < entries {
                return Err(EINVAL);
            }
            let cqn = number.get();
            user.udata
                .respond(&abi::cnuas_create_cq_response { cqn, reserved: 0 })?;
            let (memory, list) = ring.pin(device)?;
            (ring.geometry, Ring::User { _memory: memory }, list)
        } else {
            let geometry = Geometry::of::<cnuas_cqe>(entries).ok_or(EINVAL)?;
            let memory = DmaBuffer::new(link.device(), geometry.bytes())?;
            let list = PageList::of(link, &memory)?;
            let cq = KernelCq::new(Consumer::new(memory, geometry), events)?;
            (geometry, Ring::Kernel(cq), list)
        };

        link.run(CreateCq(abi::cnuas_create_cq {
            cqn: number.get(),
            eqn,
            cookie: number.cookie(),
            ring: list.into_ring(geometry),
        }))?;
        Ok(Self {
            adapter: adapter.clone(),
            capacity: geometry.entries(),
            ring,
            number,
        })
    }

    fn capacity(&self) -> u32 {
        self.capacity
    }

    fn poll(&self, out: &mut Completions<'_>) -> Result {
        let mut state = self.kernel()?.state.lock();
        // Asked first, so that all that the device completed comes before what is flushed.
        let dead = !self.adapter.link.is_alive();
        out.fill(|| state.next());
        if dead {
            state
                .queues
                .values()
                .for_each(|queue| out.fill(|| queue.flush()));
        }
        Ok(())
    }

    fn arm(&self, solicited_only: bool) -> Result<bool> {
        let mut state = self.kernel()?.state.lock();
        let waiting = state.ring.arm(if solicited_only {
            Arm::Solicited
        } else {
            Arm::Next
        });
        let dead = !self.adapter.link.is_alive();
        Ok(waiting || dead && state.queues.values().any(|queue| queue.has_outstanding()))
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        self.adapter
            .link
            .tear_down(DestroyCq(object(self.number())));
    }
}

/// The driver's end of a kernel consumer's CQ.
#[pin_data]
pub(crate) struct KernelCq {
    #[pin]
    state: IrqSpinLock<State>,
    events: Events,
}

struct State {
    ring: Consumer<DmaBuffer, cnuas_cqe>,
    /// The work queues that complete here.
    queues: RBTree<QueueId, Arc<Requests>>,
}

impl State {
    /// Skips entries that name no outstanding request, but at most a ring of them.
    fn next(&mut self) -> Option<Completion> {
        (0..self.ring.pending()).find_map(|_| {
            let cqe = self.ring.pop()?;
            self.queues.get(&QueueId::of(&cqe))?.complete(&cqe)
        })
    }
}

impl KernelCq {
    fn new(ring: Consumer<DmaBuffer, cnuas_cqe>, events: Events) -> Result<Arc<Self>> {
        let state = State {
            ring,
            queues: RBTree::new(),
        };
        Arc::pin_init(
            pin_init!(Self { state <- new_irq_spinlock!(state), events }),
            GFP_KERNEL,
        )
    }

    /// Lets a work queue complete here.
    pub(crate) fn attach(&self, id: QueueId, requests: Arc<Requests>) -> Result {
        let node = RBTreeNode::new(id, requests, GFP_KERNEL)?;
        self.state.lock().queues.insert(node);
        Ok(())
    }

    /// Undoes [`Self::attach`]. The caller still holds the requests, whose memory may not be freed
    /// under a spinlock.
    pub(crate) fn detach(&self, id: QueueId) {
        self.state.lock().queues.remove(&id);
    }

    /// Removes the completions of a work queue that the device has stopped.
    pub(crate) fn purge(&self, id: QueueId) {
        self.state.lock().ring.retain(|cqe| QueueId::of(cqe) != id);
    }

    /// Has the consumer poll soon.
    pub(crate) fn wake(&self) {
        self.events.wake();
    }
}
