// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Allocates and frees device memory through our `libhsa-runtime64.so.1`, as AMD's HIP does through
//! its own.
//!
//! UCX hooks those two calls between the libraries. With its default settings, it takes any memory
//! that it has not seen allocated for the host's, and would touch it with the CPU.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use cnuasdev_client::{Allocation, Gpu};

use crate::error::{check_value, Error, Result};

const SUCCESS: c_uint = 0;
const INVALID_ARGUMENT: c_uint = 0x1001;
const INVALID_ALLOCATION: c_uint = 0x1003;
const OUT_OF_RESOURCES: c_uint = 0x1008;
const FATAL: c_uint = 0x1026;

/// Our own flag of allocation, with which every page faults on the CPU. See HSA's `ucx.rs`.
const FOR_HIP: u32 = 1 << 31;

/// An iteration's callback. It gets the handle of an agent or a pool.
type Callback = extern "C" fn(u64, &mut Handles) -> c_uint;

#[derive(Default)]
struct Handles(Vec<u64>);

// `Handles` passes through C only as the callback's opaque pointer.
#[allow(improper_ctypes)]
unsafe extern "C" {
    safe fn hsa_init() -> c_uint;
    safe fn hsa_iterate_agents(callback: Callback, data: &mut Handles) -> c_uint;
    safe fn hsa_amd_agent_iterate_memory_pools(
        agent: u64,
        callback: Callback,
        data: &mut Handles,
    ) -> c_uint;
    safe fn hsa_amd_memory_pool_allocate(
        pool: u64,
        size: usize,
        flags: u32,
        pointer: &mut *mut c_void,
    ) -> c_uint;
    fn hsa_amd_memory_pool_free(pointer: *mut c_void) -> c_uint;
}

fn check(status: c_uint) -> Result {
    match status {
        SUCCESS => Ok(()),
        INVALID_ARGUMENT => Err(Error::INVALID_VALUE),
        INVALID_ALLOCATION | OUT_OF_RESOURCES => Err(Error::OUT_OF_MEMORY),
        FATAL => Err(Error::CONTEXT_IS_DESTROYED),
        _ => Err(Error::UNKNOWN),
    }
}

/// Starts HSA, and lists each GPU's pool.
static POOLS: LazyLock<Result<Vec<u64>>> = LazyLock::new(|| {
    extern "C" fn collect(handle: u64, handles: &mut Handles) -> c_uint {
        handles.0.push(handle);
        SUCCESS
    }

    let (mut agents, mut pools) = (Handles::default(), Handles::default());
    check(hsa_init())?;
    check(hsa_iterate_agents(collect, &mut agents))?;
    // The first agent is the CPU, and each agent has one pool.
    for agent in agents.0.into_iter().skip(1) {
        check(hsa_amd_agent_iterate_memory_pools(
            agent, collect, &mut pools,
        ))?;
    }
    Ok(pools.0)
});

fn pool_of(gpu: Gpu) -> Result<u64> {
    let pools = POOLS.as_ref().map_err(|&error| error)?;
    let pool = pools.get(gpu.index().cast_unsigned() as usize);
    pool.copied().ok_or(Error::INVALID_DEVICE)
}

pub fn allocate(gpu: Gpu, size: usize) -> Result<*mut c_void> {
    // HSA's statuses do not say why a GPU cannot be opened.
    gpu.open()?;
    let (pool, mut pointer) = (pool_of(gpu)?, null_mut());
    check(hsa_amd_memory_pool_allocate(
        pool,
        size,
        FOR_HIP,
        &mut pointer,
    ))
    .map(|()| pointer)
}

pub fn free(pointer: *mut c_void) -> Result {
    let allocation = Allocation::containing(pointer).ok_or(Error::INVALID_VALUE)?;
    check_value(allocation.is_on_device && allocation.base == pointer)?;
    // If another library made the allocation, HSA may not have been started yet.
    pool_of(allocation.gpu)?;
    // SAFETY: No Rust reference can point into device memory.
    check(unsafe { hsa_amd_memory_pool_free(pointer) })
}
