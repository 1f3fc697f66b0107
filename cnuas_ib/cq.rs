// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues.

use crate::{
    adapter::Adapter,
    common::{
        abi::{self, cnuas_cqe},
        command::{object, Channel, CreateCq, DestroyCq, ResizeCq},
        dma::DmaBuffer,
        error::EOPNOTSUPP,
        page_list::PageList,
        ring::{Arm, Consumer, Geometry, QueueId},
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    numbers::{Number, Owner},
    rdma::{
        cq::{Completion, Completions, Events, Operations},
        device::Device,
        udata::{Udata, User},
        umem::Umem,
    },
    user_ring::UserRing,
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{new_mutex, Arc, Mutex},
};

pub(crate) struct Cq {
    adapter: Arc<Adapter>,
    ring: Ring,
    number: Number<Events>,
}

enum Ring {
    /// The lock is held while the device moves to another ring.
    User(Pin<KBox<Mutex<(Umem, Geometry)>>>),
    Kernel(Arc<KernelCq>),
}

/// Checks the ring that a program offers for at least `entries`.
fn user_ring(adapter: &Adapter, entries: u32, udata: &Udata) -> Result<UserRing> {
    let request: abi::cnuas_create_cq_request = udata.request()?;
    let ring = UserRing::check::<cnuas_cqe>(&request.ring, adapter.info.max_cqe)?;
    if request.reserved != [0; 2] || !(1..=ring.geometry.entries()).contains(&entries) {
        return Err(EINVAL);
    }
    Ok(ring)
}

impl Cq {
    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    /// Fails for a program's queue, which only its provider may poll.
    fn kernel(&self) -> Result<&Arc<KernelCq>> {
        match &self.ring {
            Ring::Kernel(cq) => Ok(cq),
            Ring::User(_) => Err(EINVAL),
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
            let ring = user_ring(adapter, entries, user.udata)?;
            let cqn = number.get();
            user.udata
                .respond(&abi::cnuas_create_cq_response { cqn, reserved: 0 })?;
            let (memory, list) = ring.pin(device)?;
            let memory = KBox::pin_init(new_mutex!((memory, ring.geometry)), GFP_KERNEL)?;
            (ring.geometry, Ring::User(memory), list)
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
            ring,
            number,
        })
    }

    fn capacity(&self) -> u32 {
        match &self.ring {
            Ring::User(ring) => ring.lock().1.entries(),
            Ring::Kernel(cq) => cq.state.lock().ring.geometry().entries(),
        }
    }

    fn resize(&self, device: &Device<Adapter>, entries: u32, udata: &Udata) -> Result {
        let Ring::User(current) = &self.ring else {
            return Err(EOPNOTSUPP);
        };
        let ring = user_ring(&self.adapter, entries, udata)?;
        let (memory, list) = ring.pin(device)?;
        let mut current = current.lock();
        self.adapter.link.run(ResizeCq(abi::cnuas_resize_cq {
            cqn: self.number(),
            reserved: 0,
            ring: list.into_ring(ring.geometry),
        }))?;
        *current = (memory, ring.geometry);
        Ok(())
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

/// A kernel queue pair's requests that complete on one CQ. Nothing here may sleep.
pub(crate) trait Requests: Send + Sync {
    /// Retires the request that `cqe` names, if that is outstanding.
    fn complete(&self, cqe: &cnuas_cqe) -> Option<Completion>;

    /// Fails the oldest request, in place of a dead device.
    fn flush(&self) -> Option<Completion>;

    /// Whether there is a request to flush.
    fn has_outstanding(&self) -> bool;
}

/// Which [`Requests`] a completion is for. A consumer is told the queue pair, so a shared receive
/// queue goes by the number of that here.
fn destination(cqe: &cnuas_cqe) -> QueueId {
    QueueId {
        number: cqe.qpn,
        ..QueueId::of(cqe)
    }
}

/// The driver's end of a kernel consumer's CQ.
#[pin_data]
struct KernelCq {
    #[pin]
    state: IrqSpinLock<State>,
    events: Events,
}

struct State {
    ring: Consumer<DmaBuffer, cnuas_cqe>,
    /// The work queues that complete here.
    queues: RBTree<QueueId, Arc<dyn Requests>>,
}

impl State {
    /// Skips entries that name no outstanding request, but at most a ring of them.
    fn next(&mut self) -> Option<Completion> {
        (0..self.ring.pending()).find_map(|_| {
            let cqe = self.ring.pop()?;
            self.queues.get(&destination(&cqe))?.complete(&cqe)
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
}

/// Lets requests complete on a CQ. Drop it only once the device has stopped their queue pair, and
/// where sleeping is allowed.
pub(crate) struct Attachment {
    cq: Arc<KernelCq>,
    id: QueueId,
    /// Keeps their memory from being freed under the CQ's lock.
    requests: Arc<dyn Requests>,
}

impl Attachment {
    /// `id` has the queue pair's number.
    pub(crate) fn new(cq: &Cq, id: QueueId, requests: Arc<dyn Requests>) -> Result<Self> {
        let cq = cq.kernel()?.clone();
        let node = RBTreeNode::new(id, requests.clone(), GFP_KERNEL)?;
        cq.state.lock().queues.insert(node);
        Ok(Self { cq, id, requests })
    }

    /// Removes the completions of a queue pair that the device has stopped. Their requests are
    /// retired, which gives a shared receive queue its tags back.
    pub(crate) fn purge(&self) {
        self.cq.state.lock().ring.retain(|cqe| {
            let is_stale = destination(cqe) == self.id;
            if is_stale {
                self.requests.complete(cqe);
            }
            !is_stale
        });
    }

    /// Has the consumer poll soon.
    pub(crate) fn wake(&self) {
        self.cq.events.wake();
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.purge();
        self.cq.state.lock().queues.remove(&self.id);
    }
}
