// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a pointer points to, locking of host memory, and dma-bufs of device memory.

use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::ptr::{from_ref, null_mut};

use cnuasdev_client::{self as client, required, store, sys, Allocation, Output};

use crate::agent::{array, Agent, AgentHandle};
use crate::pool::{can_access, global_flags};
use crate::status::{check_argument, Result, Status};
use crate::system::started;

const POINTER_TYPE_HSA: c_uint = 1;

/// `hsa_amd_pointer_info_t`. The default describes an unknown pointer.
#[derive(Default)]
#[repr(C)]
struct PointerInfo {
    size: u32,
    kind: c_uint,
    agent_base_address: *mut c_void,
    host_base_address: *mut c_void,
    size_in_bytes: usize,
    user_data: *mut c_void,
    agent_owner: AgentHandle,
    global_flags: u32,
    padding: u32,
}

const INFO_SIZE: u32 = 56;
const _: () = assert!(size_of::<PointerInfo>() == INFO_SIZE as usize);

fn owner_of(allocation: Allocation) -> Agent {
    if allocation.is_on_device {
        Agent::Gpu(allocation.gpu)
    } else {
        Agent::Cpu
    }
}

impl From<Allocation> for PointerInfo {
    fn from(allocation: Allocation) -> Self {
        let owner = owner_of(allocation);
        Self {
            kind: POINTER_TYPE_HSA,
            agent_base_address: allocation.base,
            host_base_address: match owner {
                Agent::Cpu => allocation.base,
                Agent::Gpu(_) => null_mut(),
            },
            size_in_bytes: allocation.size,
            agent_owner: owner.handle(),
            global_flags: global_flags(owner),
            ..Self::default()
        }
    }
}

/// A program's function like `malloc`.
type Allocator = unsafe extern "C" fn(usize) -> *mut AgentHandle;

/// Lists the agents that have access to an allocation, in memory from `allocator`.
///
/// # Safety
///
/// `allocator` behaves like `malloc`.
unsafe fn list_agents(
    allocation: Option<Allocation>,
    allocator: Allocator,
) -> Result<(u32, *mut AgentHandle)> {
    let Some(owner) = allocation.map(owner_of) else {
        return Ok((0, null_mut()));
    };
    let agents = Agent::all()?.filter(|&agent| can_access(agent, owner));
    let handles: Vec<_> = agents.map(Agent::handle).collect();
    let count = u32::try_from(handles.len()).map_err(|_| Status::OUT_OF_RESOURCES)?;
    // SAFETY: The caller's promise.
    let list = unsafe { allocator(size_of_val(handles.as_slice())) };
    if list.is_null() {
        return Err(Status::OUT_OF_RESOURCES);
    }
    // SAFETY: `list` was just allocated with room for `handles`.
    unsafe { list.copy_from(handles.as_ptr(), handles.len()) };
    Ok((count, list))
}

/// NULL is one more unknown pointer. AMD's library refuses it, but UCX asks about it for an empty
/// message, and logs a refusal as an error.
///
/// # Safety
///
/// `output` starts with its own size, which differs between releases of ROCm. `allocator` behaves
/// like `malloc`.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_pointer_info(
    pointer: *const c_void,
    output: *mut u32,
    allocator: Option<Allocator>,
    count: Output<u32>,
    list: Output<*mut AgentHandle>,
) -> Status {
    started(|| {
        check_argument(!output.is_null())?;
        // SAFETY: The caller's promise.
        let size = unsafe { output.read() }.min(INFO_SIZE);
        check_argument(size != 0)?;
        let allocation = Allocation::containing(pointer);
        let info = PointerInfo {
            size,
            ..allocation.map(PointerInfo::from).unwrap_or_default()
        };
        let (from, to) = (from_ref(&info).cast::<u8>(), output.cast::<u8>());
        // SAFETY: Both structures have at least `size` bytes.
        unsafe { to.copy_from(from, size as usize) };

        if let (Some(allocator), Some(count), Some(list)) = (allocator, count, list) {
            // SAFETY: The caller's promise.
            let agents = unsafe { list_agents(allocation, allocator) }?;
            count.write(agents.0);
            list.write(agents.1);
        }
        Ok(())
    })
}

/// Gives back the same address and pins nothing, because copies take any host memory.
///
/// Pinning would be wrong. UCX keeps its locks after the program has freed the memory, and relies on
/// AMD's driver to follow the new pages. A copy through pinned pages would go to the old ones.
///
/// # Safety
///
/// `agents` points to `count` handles.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_memory_lock(
    pointer: *mut c_void,
    size: usize,
    agents: *const AgentHandle,
    count: c_int,
    output: Output<*mut c_void>,
) -> Status {
    started(|| {
        let count = u32::try_from(count).map_err(|_| Status::INVALID_ARGUMENT)?;
        check_argument(size != 0 && agents.is_null() == (count == 0))?;
        check_argument(!pointer.is_null() && Allocation::owner_of(pointer).is_none())?;
        // SAFETY: The caller's promise.
        for agent in unsafe { array(agents, count) }? {
            agent.agent()?;
        }
        Ok(store(output, pointer)?)
    })
}

/// There is nothing to undo.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_unlock(_pointer: *mut c_void) -> Status {
    started(|| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_portable_export_dmabuf(
    pointer: *mut c_void,
    size: usize,
    fd: Output<c_int>,
    offset: Output<u64>,
) -> Status {
    started(|| {
        let (fd, offset) = (required(fd)?, required(offset)?);
        check_argument(!pointer.is_null() && size != 0)?;
        let exported = client::export_dmabuf(pointer, size).map_err(|failure| match failure.0 {
            sys::CNUASDEV_ERROR_INVALID_VALUE => Status::INVALID_ALLOCATION,
            sys::CNUASDEV_ERROR_NOT_SUPPORTED => Status::INVALID_AGENT,
            _ => failure.into(),
        })?;
        fd.write(exported.0.into_raw_fd());
        offset.write(exported.1);
        Ok(())
    })
}

/// # Safety
///
/// `fd` is negative, or is open and the caller's to close.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_portable_close_dmabuf(fd: c_int) -> Status {
    started(|| {
        check_argument(fd >= 0)?;
        // SAFETY: The caller's promise.
        drop(unsafe { OwnedFd::from_raw_fd(fd) });
        Ok(())
    })
}
