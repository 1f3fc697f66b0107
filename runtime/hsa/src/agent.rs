// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Agents: the CPU, and then each GPU.

use std::ffi::{c_int, c_uint, c_void};

use cnuasdev_client::{text_array, Gpu};

use crate::status::{check_argument, Result, Status};
use crate::system::{get_info, started};

const NAME: c_uint = 0;
const VENDOR_NAME: c_uint = 1;
const FEATURE: c_uint = 2;
const QUEUES_MAX: c_uint = 12;
const NODE: c_uint = 16;
const DEVICE: c_uint = 17;
const COMPUTE_UNIT_COUNT: c_uint = 0xa002;
const BDFID: c_uint = 0xa006;
const PRODUCT_NAME: c_uint = 0xa009;
const DOMAIN: c_uint = 0xa00f;
const MEMORY_AVAIL: c_uint = 0xa015;

const DEVICE_TYPE_CPU: u32 = 0;
const DEVICE_TYPE_GPU: u32 = 1;

/// `hsa_agent_t`: the agent's node number plus one, since 0 means no agent.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct AgentHandle(pub u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Agent {
    Cpu,
    Gpu(Gpu),
}

impl AgentHandle {
    pub fn agent(self) -> Result<Agent> {
        match c_int::try_from(self.0) {
            Ok(1) => Ok(Agent::Cpu),
            Ok(number @ 2..) => Ok(Agent::Gpu(Gpu::new(number - 2)?)),
            _ => Err(Status::INVALID_AGENT),
        }
    }
}

impl Agent {
    pub fn all() -> Result<impl Iterator<Item = Self>> {
        Ok([Self::Cpu].into_iter().chain(Gpu::all()?.map(Self::Gpu)))
    }

    pub fn handle(self) -> AgentHandle {
        AgentHandle(u64::from(self.node()) + 1)
    }

    fn node(self) -> u32 {
        match self {
            Self::Cpu => 0,
            Self::Gpu(gpu) => gpu.index().cast_unsigned() + 1,
        }
    }

    fn attribute(self, which: c_uint) -> Result<Vec<u8>> {
        let text = |text: &str| text_array::<64>(text).into();
        let number = |number: u32| number.to_ne_bytes().into();
        Ok(match (which, self) {
            (NAME | PRODUCT_NAME | VENDOR_NAME, Self::Cpu) => text("CPU"),
            (NAME | PRODUCT_NAME, Self::Gpu(gpu)) => text(&gpu.name()?),
            (VENDOR_NAME, Self::Gpu(_)) => text("Cnuas"),
            // No agent takes dispatch packets.
            (FEATURE | QUEUES_MAX, _) => number(0),
            (NODE, _) => number(self.node()),
            (DEVICE, Self::Cpu) => number(DEVICE_TYPE_CPU),
            (DEVICE, Self::Gpu(_)) => number(DEVICE_TYPE_GPU),
            (COMPUTE_UNIT_COUNT, Self::Gpu(gpu)) => number(gpu.info()?.sm_count),
            (BDFID, Self::Gpu(gpu)) => {
                let address = gpu.pci_address()?;
                let [bus, device, function] =
                    [address.bus, address.device, address.function].map(u32::from);
                number(bus << 8 | device << 3 | function)
            }
            (DOMAIN, Self::Gpu(gpu)) => number(gpu.pci_address()?.domain.into()),
            (MEMORY_AVAIL, Self::Gpu(gpu)) => gpu.free_memory()?.to_ne_bytes().into(),
            _ => return Err(Status::INVALID_ARGUMENT),
        })
    }
}

/// Views an array that the program passed. It may be NULL only if it is empty.
///
/// # Safety
///
/// `first` is NULL, or points to `count` items that last as long as the result is used.
pub unsafe fn array<'a, T>(first: *const T, count: u32) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_argument(!first.is_null())?;
    // SAFETY: The caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(first, count as usize) })
}

/// A program's function that an iteration calls for each item, until it returns other than success.
pub type Callback<T> = Option<extern "C" fn(T, *mut c_void) -> Status>;

#[unsafe(no_mangle)]
extern "C" fn hsa_iterate_agents(callback: Callback<AgentHandle>, data: *mut c_void) -> Status {
    started(|| {
        let callback = callback.ok_or(Status::INVALID_ARGUMENT)?;
        Agent::all()?.try_for_each(|agent| callback(agent.handle(), data).into_result())
    })
}

/// # Safety
///
/// `output` has room for the attribute's type.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_agent_get_info(
    agent: AgentHandle,
    which: c_uint,
    output: *mut c_void,
) -> Status {
    // SAFETY: The caller's promise.
    unsafe { get_info(output, || agent.agent()?.attribute(which)) }
}
