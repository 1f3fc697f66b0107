// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Makes each allocation fail in turn. An allocation that cannot report failure would abort the
//! tests.

use super::contexts::{made, Open};
use super::{operations, releases::installed};
use crate::errno::{Errno, Result};
use crate::ibverbs::{pd::PdObject, sys, Pages, RingHeap};
use crate::qp::{Attributes, QpPlan};
use crate::tests::{TestDevice, SMALL};
use crate::{batch::Batch, context::Context, cq::Cq, srq::Srq};
use std::alloc::{GlobalAlloc, Layout, System};
use std::{cell::Cell, ptr};

thread_local! {
    /// How many more allocations this thread gets.
    static RATION: Cell<usize> = const { Cell::new(usize::MAX) };
    static KERNEL_WAS_ASKED: Cell<bool> = const { Cell::new(false) };
}

struct Rationed;

#[global_allocator]
static ALLOCATOR: Rationed = Rationed;

// SAFETY: It is the system's allocator, but for failing sooner.
unsafe impl GlobalAlloc for Rationed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if RATION.replace(RATION.get().saturating_sub(1)) == 0 {
            return ptr::null_mut();
        }
        // SAFETY: The requirements are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: The requirements are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn rationed<T>(ration: usize, work: impl FnOnce() -> T) -> T {
    RATION.set(ration);
    let outcome = work();
    RATION.set(usize::MAX);
    outcome
}

/// Stands in for a command that makes an object.
fn kernel<T>(answer: T) -> Result<T> {
    KERNEL_WAS_ASKED.set(true);
    Ok(answer)
}

/// Calls `make` repeatedly, allowing one more allocation each time, until it succeeds.
fn starve<T>(make: impl Fn() -> Result<T>) -> T {
    let attempt = |ration| {
        KERNEL_WAS_ASKED.set(false);
        match rationed(ration, &make) {
            Ok(object) => {
                assert_ne!(ration, 0, "nothing was allocated");
                Some(object)
            }
            Err(errno) => {
                assert_eq!(errno, Errno::NO_ROOM);
                assert!(!KERNEL_WAS_ASKED.get(), "the kernel's object is lost");
                None
            }
        }
    };
    (0..20).find_map(attempt).unwrap()
}

fn starve_queues(heap: &RingHeap) {
    let fixture = TestDevice::new();
    let context = &fixture.context;
    let cq = starve(|| Cq::new(context, heap.clone(), 4, |_| kernel(())));
    starve(|| cq.resize(context, 8, |_| kernel(())));
    let size = sys::ibv_srq_attr {
        max_wr: 4,
        ..Default::default()
    };
    let _xrc = starve(|| Srq::new(context, heap, size, Some(&cq), |_, _| kernel(1)));
    let srq = starve(|| Srq::new(context, heap, size, None, |_, _| kernel(2)));

    // So many that the CQ's list of members has to grow.
    let mut queue_pairs = Vec::new();
    for qpn in 0..10 {
        let attributes = Attributes {
            srq: (qpn % 2 == 0).then_some(&srq),
            heap: heap.clone(),
            ..fixture.attributes(sys::IBV_QPT_RC, SMALL)
        };
        let plan = || QpPlan::new(&attributes, &context.limits);
        starve(|| Batch::new(attributes.service, SMALL));
        queue_pairs.push(starve(|| plan()?.create(context, |_| kernel(qpn))));
    }
    rationed(0, || drop(queue_pairs));
}

#[test]
fn queues_give_enomem_before_the_kernel_is_asked() {
    starve_queues(&RingHeap::default());
}

#[test]
fn contexts_and_domains_give_enomem_and_stay_free() {
    starve(|| Context::new(&Default::default(), |_, _| Pages::zeroed(1)));
    let open = Open::new(TestDevice::new());
    let pd = starve(|| made(verb!(import_pd(open.context, 6))));
    let td = starve(|| made(verb!(alloc_td(open.context, &mut Default::default()))));
    let init = sys::ibv_parent_domain_init_attr {
        td,
        ..open.plain_parent()
    };
    let parent = starve(|| open.parent(init));
    // SAFETY: The domain lives until below.
    starve_queues(&unsafe { PdObject::state(parent) }.heap);
    assert_eq!(verb!(dealloc_pd(parent)), 0);
    assert_eq!(verb!(dealloc_td(td)), 0);
    verb!(unimport_pd(pd));
    // If memory were left, this call would go on to the kernel.
    let refused = rationed(0, || made(verb!(alloc_pd(open.context))));
    assert_eq!(refused, Err(Errno::NO_ROOM));
}

#[test]
fn loading_the_provider_allocates_nothing() {
    assert!(rationed(0, installed).is_some());
}
