// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues.

mod completions;

pub(crate) use completions::{Attachment, Requests};

use crate::{
    adapter::Adapter,
    common::{
        abi::{self, cnuas_cqe},
        command::{object, Channel, CreateCq, DestroyCq, ResizeCq},
        dma::DmaBuffer,
        error::EOPNOTSUPP,
        page_list::PageList,
        ring::{Arm, Consumer, Geometry},
    },
    numbers::{Number, Owner},
    rdma::{
        cq::{Completions, Events, Operations},
        device::Device,
        udata::{Udata, User},
        umem::Umem,
    },
    user_ring::UserRing,
};
use completions::KernelCq;
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

pub(crate) struct Cq {
    adapter: Arc<Adapter>,
    ring: Ring,
    events: Events,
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
            let cq = KernelCq::new(Consumer::new(memory, geometry), events.clone())?;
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
            events,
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
        let Ring::Kernel(cq) = &self.ring else {
            // A provider arms its own ring. It comes here for the event that a dead device owes to
            // a request that was posted after its death.
            if !self.adapter.link.is_alive() {
                self.events.wake();
            }
            return Ok(false);
        };
        let mut state = cq.state.lock();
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
