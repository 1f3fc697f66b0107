// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where the memory of rings comes from.

use super::{pages::PAGE_SIZE, sys, ObjectList, Pages};
use crate::allocation::{shared, Arc};
use crate::errno::{Errno, Result};
use cnuas_uapi::abi::CNUAS_DRIVER_ID;
use std::{ffi::c_void, ptr, ptr::NonNull};

/// The `resource_type` that a program's allocator gets. The upper half is the driver id. The lower
/// half is zero, for this provider's only kind of resource, a ring.
const RESOURCE_TYPE: u64 = (CNUAS_DRIVER_ID as u64) << 32;

/// `IBV_ALLOCATOR_USE_DEFAULT`, by which an allocator leaves a request to the provider.
const USE_DEFAULT: usize = usize::MAX;

/// A source of memory for rings: the provider's own mappings, or a parent domain. A parent domain
/// cannot be freed while a ring from it exists.
#[derive(Clone, Default)]
pub struct RingHeap(Option<Arc<ParentDomain>>);

struct ParentDomain(Option<Allocator>);

/// A program's allocation functions, and the first two arguments to pass them.
#[derive(Clone)]
struct Allocator {
    alloc: unsafe extern "C" fn(*mut sys::ibv_pd, *mut c_void, usize, usize, u64) -> *mut c_void,
    free: unsafe extern "C" fn(*mut sys::ibv_pd, *mut c_void, *mut c_void, u64),
    pd: *mut sys::ibv_pd,
    context: *mut c_void,
    /// The objects of the domain's verbs context.
    objects: Arc<ObjectList>,
}

// SAFETY: The pointers are only handed back to the program, in the thread of its own verb.
unsafe impl Send for Allocator {}
// SAFETY: As above.
unsafe impl Sync for Allocator {}

/// Memory from a program's allocator, to which it is returned on drop.
pub(super) struct ProgramMemory(Allocator, usize);

impl Drop for ProgramMemory {
    fn drop(&mut self) {
        let Self(ref it, address) = *self;
        // If the program closes its context with rings left over, they are not returned to its
        // allocator. Another process may hold the device's file open, and the device would then go
        // on writing to them.
        if it.objects.is_closed() {
            return;
        }
        // SAFETY: The allocator gave this address, and no `Pages` is left to reach it.
        unsafe { (it.free)(it.pd, it.context, address as _, RESOURCE_TYPE) }
    }
}

impl RingHeap {
    /// The heap of the parent domain `pd`.
    ///
    /// # Safety
    ///
    /// The attributes are as `ibv_alloc_parent_domain` demands.
    pub(super) unsafe fn of_parent(
        objects: &Arc<ObjectList>,
        pd: *mut sys::ibv_pd,
        attributes: &sys::ibv_parent_domain_init_attr,
    ) -> Result<Self> {
        let has = |field| attributes.comp_mask & field != 0;
        let mut allocator = None;
        if has(sys::IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
            let (alloc, free) = attributes
                .alloc
                .zip(attributes.free)
                .ok_or(Errno::INVALID)?;
            let context = if has(sys::IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) {
                attributes.pd_context
            } else {
                ptr::null_mut()
            };
            allocator = Some(Allocator {
                alloc,
                free,
                pd,
                context,
                objects: objects.clone(),
            });
        }
        Ok(Self(Some(shared(ParentDomain(allocator))?)))
    }

    /// Whether this is the heap of a parent domain.
    pub(super) fn is_parent(&self) -> bool {
        self.0.is_some()
    }

    /// Whether this is the heap of a parent domain, and another object still uses it.
    pub(super) fn is_busy(&self) -> bool {
        self.0.as_ref().is_some_and(|it| Arc::strong_count(it) > 1)
    }

    /// At least `length` bytes of zeroes, for a ring.
    pub fn zeroed(&self, length: usize) -> Result<Pages> {
        let pages = match self.0.as_ref().and_then(|parent| parent.0.clone()) {
            Some(allocator) => allocator.zeroed(length),
            None => Pages::zeroed(length),
        };
        Ok(pages?.keeping(self))
    }
}

impl Allocator {
    fn zeroed(self, length: usize) -> Result<Pages> {
        let length = length
            .checked_next_multiple_of(PAGE_SIZE)
            .ok_or(Errno::NO_ROOM)?;
        // SAFETY: The program gave this function for these arguments.
        let start =
            unsafe { (self.alloc)(self.pd, self.context, length, PAGE_SIZE, RESOURCE_TYPE) };
        if start.addr() == USE_DEFAULT {
            return Pages::zeroed(length);
        }
        let start = NonNull::new(start.cast::<u8>()).ok_or(Errno::NO_ROOM)?;
        let loan = ProgramMemory(self, start.as_ptr() as usize);
        if loan.1 % PAGE_SIZE != 0 {
            return Err(Errno::INVALID);
        }
        // SAFETY: The program has lent these whole pages, until the loan is dropped.
        unsafe {
            start.write_bytes(0, length);
            Pages::lent(start, length, Some(loan))
        }
    }
}
