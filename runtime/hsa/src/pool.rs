// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory pools. A GPU's pool is its own memory, and the CPU's is pinned host memory.

use std::ffi::{c_uint, c_void};

use cnuasdev_client::{self as client, required, Allocation, Gpu, Output};

use crate::agent::{array, Agent, AgentHandle, Callback};
use crate::status::{check_argument, Result, Status};
use crate::system::{get_info, started};
use crate::ucx;

const SEGMENT: c_uint = 0;
const GLOBAL_FLAGS: c_uint = 1;
const SIZE: c_uint = 2;
const RUNTIME_ALLOC_ALLOWED: c_uint = 5;
const RUNTIME_ALLOC_GRANULE: c_uint = 6;
const RUNTIME_ALLOC_ALIGNMENT: c_uint = 7;
const ACCESSIBLE_BY_ALL: c_uint = 15;
const ALLOC_MAX_SIZE: c_uint = 16;
const LOCATION: c_uint = 17;
const RUNTIME_ALLOC_REC_GRANULE: c_uint = 18;

const SEGMENT_GLOBAL: u32 = 0;
const FINE_GRAINED: u32 = 2;
const COARSE_GRAINED: u32 = 4;
const LOCATION_CPU: u32 = 0;
const LOCATION_GPU: u32 = 1;
const PAGE_SIZE: usize = 4096;

/// A flag of allocation that only our HIP library passes. Its memory gets no exception for UCX.
const FOR_HIP: u32 = 1 << 31;

// The attributes of a pool as one agent sees it.
const ACCESS: c_uint = 0;
const NUM_LINK_HOPS: c_uint = 1;
const LINK_INFO: c_uint = 2;

const NEVER_ALLOWED: u32 = 0;
const ALLOWED_BY_DEFAULT: u32 = 1;
const LINK_TYPE_PCIE: u32 = 2;

/// `hsa_amd_memory_pool_t`: the handle of the pool's owner, with [`Self::MARK`] set.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct PoolHandle(u64);

impl PoolHandle {
    /// Keeps an agent's handle from passing for a pool's.
    const MARK: u64 = 1 << 32;

    fn of(owner: Agent) -> Self {
        Self(owner.handle().0 | Self::MARK)
    }

    fn owner(self) -> Result<Agent> {
        let owner = AgentHandle(self.0 ^ Self::MARK).agent();
        owner.map_err(|_| Status::INVALID_MEMORY_POOL)
    }
}

/// The `hsa_amd_memory_pool_global_flag_t` of the pool of `owner`.
pub fn global_flags(owner: Agent) -> u32 {
    match owner {
        Agent::Cpu => FINE_GRAINED,
        Agent::Gpu(_) => COARSE_GRAINED,
    }
}

/// Whether `agent` can use the pool of `owner` directly. Copies need no such access.
pub fn can_access(agent: Agent, owner: Agent) -> bool {
    agent == owner || owner == Agent::Cpu
}

fn size(owner: Agent) -> Result<u64> {
    Ok(match owner {
        Agent::Cpu => {
            let system = rustix::system::sysinfo();
            system.totalram.saturating_mul(system.mem_unit.into())
        }
        Agent::Gpu(gpu) => gpu.info()?.memory_size,
    })
}

fn attribute(owner: Agent, which: c_uint) -> Result<Vec<u8>> {
    Ok(match which {
        SEGMENT => SEGMENT_GLOBAL.to_ne_bytes().into(),
        GLOBAL_FLAGS => global_flags(owner).to_ne_bytes().into(),
        SIZE | ALLOC_MAX_SIZE => size(owner)?.to_ne_bytes().into(),
        RUNTIME_ALLOC_ALLOWED => vec![true.into()],
        RUNTIME_ALLOC_GRANULE | RUNTIME_ALLOC_ALIGNMENT | RUNTIME_ALLOC_REC_GRANULE => {
            PAGE_SIZE.to_ne_bytes().into()
        }
        ACCESSIBLE_BY_ALL => vec![(owner == Agent::Cpu).into()],
        LOCATION if owner == Agent::Cpu => LOCATION_CPU.to_ne_bytes().into(),
        LOCATION => LOCATION_GPU.to_ne_bytes().into(),
        _ => return Err(Status::INVALID_ARGUMENT),
    })
}

fn attribute_for(agent: Agent, owner: Agent, which: c_uint) -> Result<Vec<u8>> {
    let has_link = agent != owner && can_access(agent, owner);
    let words: &[u32] = match which {
        ACCESS if can_access(agent, owner) => &[ALLOWED_BY_DEFAULT],
        ACCESS => &[NEVER_ALLOWED],
        NUM_LINK_HOPS => &[has_link.into()],
        // One `hsa_amd_memory_pool_link_info_t`, with no figures for latency, bandwidth or atomics.
        LINK_INFO if has_link => &[0, 0, 0, 0, 0, LINK_TYPE_PCIE, 0],
        LINK_INFO => &[],
        _ => return Err(Status::INVALID_ARGUMENT),
    };
    Ok(words.iter().flat_map(|word| word.to_ne_bytes()).collect())
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agent_iterate_memory_pools(
    agent: AgentHandle,
    callback: Callback<PoolHandle>,
    data: *mut c_void,
) -> Status {
    started(|| {
        let callback = callback.ok_or(Status::INVALID_ARGUMENT)?;
        callback(PoolHandle::of(agent.agent()?), data).into_result()
    })
}

/// # Safety
///
/// `output` has room for the attribute's type.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_memory_pool_get_info(
    pool: PoolHandle,
    which: c_uint,
    output: *mut c_void,
) -> Status {
    // SAFETY: The caller's promise.
    unsafe { get_info(output, || attribute(pool.owner()?, which)) }
}

/// # Safety
///
/// `output` has room for the attribute's type.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_agent_memory_pool_get_info(
    agent: AgentHandle,
    pool: PoolHandle,
    which: c_uint,
    output: *mut c_void,
) -> Status {
    let attribute = || attribute_for(agent.agent()?, pool.owner()?, which);
    // SAFETY: The caller's promise.
    unsafe { get_info(output, attribute) }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_pool_allocate(
    pool: PoolHandle,
    bytes: usize,
    flags: u32,
    output: Output<*mut c_void>,
) -> Status {
    started(|| {
        let (owner, output) = (pool.owner()?, required(output)?);
        check_argument(bytes != 0 && matches!(flags, 0 | FOR_HIP))?;
        if bytes as u64 > size(owner)? {
            return Err(Status::INVALID_ALLOCATION);
        }
        output.write(match owner {
            Agent::Cpu => Gpu::new(0)?.allocate_host(bytes)?,
            Agent::Gpu(gpu) if flags == FOR_HIP => gpu.allocate(bytes)?,
            Agent::Gpu(gpu) => {
                let base = gpu.allocate(bytes)?;
                // SAFETY: `base` was just allocated.
                unsafe { ucx::allow_reading_handle(base) }
                    .inspect_err(|_| _ = client::free(base))?;
                base
            }
        });
        Ok(())
    })
}

/// # Safety
///
/// Nothing uses the memory afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_memory_pool_free(pointer: *mut c_void) -> Status {
    started(|| match Allocation::containing(pointer) {
        None => check_argument(pointer.is_null()),
        Some(allocation) if allocation.is_on_device => Ok(client::free(pointer)?),
        // SAFETY: The caller's promise.
        Some(_) => Ok(unsafe { client::free_host(pointer) }?),
    })
}

/// Succeeds if each agent has access already. No more can be given.
///
/// # Safety
///
/// `agents` points to `count` handles.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_agents_allow_access(
    count: u32,
    agents: *const AgentHandle,
    flags: *const u32,
    pointer: *const c_void,
) -> Status {
    started(|| {
        check_argument(count != 0 && flags.is_null())?;
        check_argument(Allocation::containing(pointer).is_some())?;
        let owner = Allocation::owner_of(pointer).map_or(Agent::Cpu, Agent::Gpu);
        // SAFETY: The caller's promise.
        for agent in unsafe { array(agents, count) }? {
            if !can_access(agent.agent()?, owner) {
                return Err(Status::ERROR);
            }
        }
        Ok(())
    })
}
