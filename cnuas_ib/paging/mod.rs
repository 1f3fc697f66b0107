// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! On-demand paging: serves the device's page faults, and programs' requests to prefetch.
//!
//! Each fault is a job of its own. So a page that is slow to come, as from a remote file, holds up
//! only the queue pair that waits for it.

#[allow(unsafe_code)]
mod page_table;
#[allow(unsafe_code)]
mod region;

pub(crate) use region::OnDemandMemory;

use crate::{
    adapter::Adapter,
    commands::TakePageFault,
    common::{
        abi::{self, cnuas_page_fault},
        adapter_handle::AdapterHandle,
        command::Channel,
    },
    pd::Pd,
    rdma::{
        device::Device,
        mirror::Fault,
        mr::Access,
        paging::{Operations, PagingCounters},
        workers::Workers,
        wr::Sge,
    },
};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use kernel::{
    device::{self, Bound},
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{new_mutex, Arc, Mutex},
    time::{delay::fsleep, Delta},
    workqueue::{impl_has_work, new_work, Work, WorkItem},
};
use region::Reason;

/// The most pages that one fault makes present. Those beyond the packet's own save later faults of
/// the same message.
const FAULT_AROUND: u32 = 128;
/// The most prefetches that run or wait in the background. Beyond that, a program does its own at
/// once.
const BACKGROUND_PREFETCHES: u32 = 64;
/// How long to wait before asking again for a fault that the device has refused to hand over.
const RETRY_DELAY: Delta = Delta::from_millis(10);

/// A region that is paged on demand, as the device knows it.
#[derive(Clone)]
pub(crate) struct OnDemandRegion {
    pub(crate) pd: u32,
    pub(crate) access: Access,
    pub(crate) memory: Arc<OnDemandMemory>,
}

#[pin_data]
pub(crate) struct Paging {
    hardware: Arc<AdapterHandle>,
    workers: Arc<Workers>,
    /// Takes the faults from the device.
    #[pin]
    intake: Work<Paging>,
    /// The regions, by key.
    #[pin]
    regions: Mutex<RBTree<u32, OnDemandRegion>>,
    prefetches: AtomicU32,
}

impl_has_work! {
    impl HasWork<Self> for Paging { self.intake }
}

/// Room in the list of regions, so that a region can be entered once it is too late to fail.
pub(crate) struct RegionEntry(RBTreeNodeReservation<u32, OnDemandRegion>, OnDemandRegion);

impl RegionEntry {
    pub(crate) fn new(region: OnDemandRegion) -> Result<Self> {
        Ok(Self(RBTreeNodeReservation::new(GFP_KERNEL)?, region))
    }
}

impl Paging {
    pub(crate) fn new(hardware: Arc<AdapterHandle>, workers: Arc<Workers>) -> Result<Arc<Self>> {
        let paging = pin_init!(Self {
            hardware,
            workers,
            intake <- new_work!("cnuas_ib::paging::intake"),
            regions <- new_mutex!(RBTree::new()),
            prefetches: AtomicU32::new(0),
        });
        Arc::pin_init(paging, GFP_KERNEL)
    }

    /// Notes that the region with this key is paged on demand, or with `None` that it is not.
    pub(crate) fn set_region(&self, key: u32, entry: Option<RegionEntry>) {
        let mut regions = self.regions.lock();
        let old = match entry {
            Some(RegionEntry(room, region)) => regions.insert(room.into_node(key, region)),
            None => regions.remove_node(&key),
        };
        // Dropping a region's memory waits for a fence, which other regions need not wait for.
        drop(regions);
        drop(old);
    }

    pub(crate) fn region(&self, key: u32) -> Option<OnDemandRegion> {
        self.regions.lock().get(&key).cloned()
    }

    /// Starts to serve the faults that the device has announced. Any context may call this.
    pub(crate) fn wake(self: &Arc<Self>) {
        self.workers.enqueue(self.clone());
    }

    fn serve(&self, device: &device::Device<Bound>, fault: &cnuas_page_fault) {
        let doorbell = match self.map_for(device, fault) {
            // After a passing failure the queue pair faults again.
            Ok(()) | Err(ENOMEM | EBUSY) => abi::CNUAS_DOORBELL_FAULT_RESOLVED,
            Err(_) => abi::CNUAS_DOORBELL_FAULT_DENIED,
        };
        self.hardware.ring(doorbell, fault.id);
    }

    fn map_for(&self, device: &device::Device<Bound>, fault: &cnuas_page_fault) -> Result {
        let OnDemandRegion { access, memory, .. } = self.region(fault.key).ok_or(ENOENT)?;
        let kind = match fault.flags & abi::CNUAS_FAULT_WRITE {
            0 => Fault::ForReading,
            _ if access.may_write() => Fault::ForWriting,
            _ => return Err(EPERM),
        };
        let first = memory.pages().start.saturating_add(fault.page);
        let map = |count: u32| {
            let pages = first..first.saturating_add(count.min(FAULT_AROUND).into());
            memory.map(device, pages, kind, Reason::DeviceFault)
        };
        // The range may run into a hole that the message never reaches.
        map(fault.wanted).or_else(|_| map(fault.needed))
    }
}

impl WorkItem for Paging {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        loop {
            let fault = match this.hardware.run(TakePageFault) {
                Ok(fault) => fault,
                Err(ENOENT | ENODEV) => return,
                Err(_) => {
                    fsleep(RETRY_DELAY);
                    return this.wake();
                }
            };
            let paging = this.clone();
            if this
                .workers
                .spawn(move |device| paging.serve(device, &fault))
                .is_err()
            {
                this.hardware
                    .ring(abi::CNUAS_DOORBELL_FAULT_RESOLVED, fault.id);
            }
            if fault.flags & abi::CNUAS_FAULT_MORE == 0 {
                return;
            }
        }
    }
}

/// Counts a prefetch in the background, for as long as it exists.
struct PrefetchPermit(Arc<Paging>);

impl PrefetchPermit {
    fn take(paging: &Arc<Paging>) -> Option<Self> {
        let has_room = paging.prefetches.fetch_add(1, Relaxed) < BACKGROUND_PREFETCHES;
        Some(Self(paging.clone())).filter(|_| has_room)
    }
}

impl Drop for PrefetchPermit {
    fn drop(&mut self) {
        self.0.prefetches.fetch_sub(1, Relaxed);
    }
}

impl Operations<Adapter> for Adapter {
    fn prefetch(device: &Device<Self>, pd: &Pd, range: &Sge, fault: Fault, waits: bool) -> Result {
        let paging = &device.data().paging;
        let OnDemandRegion {
            pd: owner,
            access,
            memory,
        } = paging.region(range.lkey).ok_or(ENOENT)?;
        if owner != pd.number() || (fault == Fault::ForWriting && !access.may_write()) {
            return Err(EPERM);
        }
        let start = if access.is_zero_based() {
            0
        } else {
            memory.range.iova
        };
        let offset = range.addr.checked_sub(start);
        let pages = offset
            .and_then(|offset| memory.pages_at(offset, range.length.into()))
            .ok_or(EFAULT)?;
        match (!waits).then(|| PrefetchPermit::take(paging)).flatten() {
            // The advice is only a hint, and nobody is left to hear of a failure.
            Some(permit) => paging.workers.spawn(move |device| {
                let _ = memory.map(device, pages, fault, Reason::Prefetch);
                drop(permit);
            }),
            None => memory
                .map(device.parent(), pages, fault, Reason::Prefetch)
                .or_else(|error| waits.then_some(error).map_or(Ok(()), Err)),
        }
    }

    fn paging_counters(&self, lkey: u32) -> Option<PagingCounters> {
        Some(self.paging.region(lkey)?.memory.counters())
    }
}
