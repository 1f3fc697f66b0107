// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starting and stopping the runtime, and the attributes of the whole system.

use std::ffi::{c_uint, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::LazyLock;
use std::time::Instant;

use cnuasdev_client::{store_bytes, Gpu};

use crate::status::{Result, Status};

/// The length of a tick of the timestamp, in which signals' timeouts are also given.
pub const NANOSECONDS_PER_TICK: u64 = 10;

const VERSION_MAJOR: c_uint = 0;
const VERSION_MINOR: c_uint = 1;
const TIMESTAMP: c_uint = 2;
const TIMESTAMP_FREQUENCY: c_uint = 3;
const SIGNAL_MAX_WAIT: c_uint = 4;
const SVM_SUPPORTED: c_uint = 0x201;
const DMABUF_SUPPORTED: c_uint = 0x204;
const VIRTUAL_MEM_API_SUPPORTED: c_uint = 0x205;

/// How many calls of `hsa_init` have no `hsa_shut_down` yet.
static USERS: AtomicI32 = AtomicI32::new(0);

/// Runs the body of an exported function, if the runtime has been started.
pub fn started(body: impl FnOnce() -> Result) -> Status {
    if USERS.load(Relaxed) == 0 {
        return Status::NOT_INITIALIZED;
    }
    Status::of(body())
}

/// The body of a `get_info` function.
///
/// # Safety
///
/// `output` is NULL, or has room for what `attribute` gives.
pub unsafe fn get_info(output: *mut c_void, attribute: impl FnOnce() -> Result<Vec<u8>>) -> Status {
    // SAFETY: The caller's promise.
    started(|| Ok(unsafe { store_bytes(output, &attribute()?) }?))
}

/// Opens no GPU, because every program that uses UCX calls it.
#[unsafe(no_mangle)]
extern "C" fn hsa_init() -> Status {
    if !Gpu::count().is_ok_and(|count| count > 0) {
        return Status::OUT_OF_RESOURCES;
    }
    let counted = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_add(1));
    counted.map_or(Status::REFCOUNT_OVERFLOW, |_| Status::SUCCESS)
}

/// Frees no memory, because the process's other libraries may be using it.
#[unsafe(no_mangle)]
extern "C" fn hsa_shut_down() -> Status {
    let counted = USERS.fetch_update(Relaxed, Relaxed, |users| (users > 0).then(|| users - 1));
    counted.map_or(Status::NOT_INITIALIZED, |_| Status::SUCCESS)
}

fn attribute(which: c_uint) -> Result<Vec<u8>> {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

    Ok(match which {
        VERSION_MAJOR | VERSION_MINOR => 1u16.to_ne_bytes().into(),
        TIMESTAMP => {
            let nanoseconds = u64::try_from(EPOCH.elapsed().as_nanos()).unwrap_or(u64::MAX);
            (nanoseconds / NANOSECONDS_PER_TICK).to_ne_bytes().into()
        }
        TIMESTAMP_FREQUENCY => (1_000_000_000 / NANOSECONDS_PER_TICK).to_ne_bytes().into(),
        SIGNAL_MAX_WAIT => u64::MAX.to_ne_bytes().into(),
        SVM_SUPPORTED | VIRTUAL_MEM_API_SUPPORTED => vec![false.into()],
        DMABUF_SUPPORTED => vec![(Gpu::new(0)?.info()?.in_process == 0).into()],
        _ => return Err(Status::INVALID_ARGUMENT),
    })
}

/// # Safety
///
/// `output` has room for the attribute's type.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_system_get_info(which: c_uint, output: *mut c_void) -> Status {
    // SAFETY: The caller's promise.
    unsafe { get_info(output, || attribute(which)) }
}
