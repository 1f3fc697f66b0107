// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Making, describing and destroying communicators.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::ptr::without_provenance_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::{process, slice};

use cnuasdev_client::{text_array, Gpu, Output};

use super::{call, group};
use crate::error::{Error, Result};
use crate::sys::{self, cnuascclComm_t, cnuascclResult_t, cnuascclUniqueId};
use crate::{gpu, lock, Communicator, UniqueId};

/// By the process that made them, and their handles. The child of a fork has none of its parent's.
static COMMUNICATORS: Mutex<BTreeMap<(u32, usize), Arc<Communicator>>> =
    Mutex::new(BTreeMap::new());

fn invalid_handle() -> Error {
    Error::argument("the communicator is invalid, or has been destroyed")
}

pub fn find(handle: cnuascclComm_t) -> Result<Arc<Communicator>> {
    let found = lock(&COMMUNICATORS)
        .get(&(process::id(), handle.addr()))
        .cloned();
    found.ok_or_else(invalid_handle)
}

fn remove(handle: cnuascclComm_t) -> Result<Arc<Communicator>> {
    let found = lock(&COMMUNICATORS).remove(&(process::id(), handle.addr()));
    found.ok_or_else(invalid_handle)
}

/// Without this, a rank that exits right after its last call would look dead to slower ones.
extern "C" fn leave_at_exit() {
    // In the child of a fork, the lock may be held by a thread that is not there.
    let all = COMMUNICATORS
        .try_lock()
        .map(|it| it.clone())
        .unwrap_or_default();
    let own = all.iter().filter(|it| it.0 .0 == process::id());
    own.for_each(|it| it.1.leave_if_idle());
}

/// Starts to join, and returns the handle that the rank will have.
fn join(id: UniqueId, rank: c_int, ranks: c_int, gpu: Gpu) -> Result<cnuascclComm_t> {
    static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(1);
    static AT_EXIT: Once = Once::new();
    // SAFETY: The handler may run at any time, and this library is never unloaded.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(leave_at_exit) });
    let handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
    let [rank, ranks] = [rank, ranks].map(|it| it.try_into().unwrap_or(usize::MAX));
    group::join(move || {
        let communicator = Arc::new(Communicator::new(id, rank, ranks, gpu)?);
        lock(&COMMUNICATORS).insert((process::id(), handle), communicator);
        Ok(())
    })?;
    Ok(without_provenance_mut(handle))
}

fn store<T>(output: Output<T>, value: impl FnOnce() -> Result<T>) -> cnuascclResult_t {
    call(|| {
        let output = output.ok_or_else(|| Error::argument("the pointer for the result is NULL"))?;
        output.write(value()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclGetUniqueId(output: Output<cnuascclUniqueId>) -> cnuascclResult_t {
    store(output, || {
        let text = serde_json::to_string(&UniqueId::new()?).map_err(Error::system)?;
        let internal = text_array(&text).map(u8::cast_signed);
        Ok(cnuascclUniqueId { internal })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclCommInitRank(
    output: Output<cnuascclComm_t>,
    ranks: c_int,
    id: cnuascclUniqueId,
    rank: c_int,
) -> cnuascclResult_t {
    store(output, || {
        let text = id
            .internal
            .into_iter()
            .map(i8::cast_unsigned)
            .take_while(|&it| it != 0);
        let id = serde_json::from_slice(&Vec::from_iter(text));
        let id = id.map_err(|_| Error::argument("the id is not from cnuascclGetUniqueId"))?;
        join(id, rank, ranks, gpu::current()?)
    })
}

/// # Safety
///
/// Each pointer is null, or leads to `ranks` elements.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuascclCommInitAll(
    handles: *mut cnuascclComm_t,
    ranks: c_int,
    devices: *const c_int,
) -> cnuascclResult_t {
    call(|| {
        let count = usize::try_from(ranks)
            .ok()
            .filter(|&it| it != 0 && !handles.is_null());
        let count =
            count.ok_or_else(|| Error::argument("there must be room for at least one rank"))?;
        // SAFETY: The caller's promise.
        let devices =
            (!devices.is_null()).then(|| unsafe { slice::from_raw_parts(devices, count) });
        let gpus = match devices {
            Some(devices) => devices.iter().map(|&it| Gpu::new(it)).collect(),
            None => (0..ranks)
                .map(Gpu::new)
                .collect::<cnuasdev_client::Result<Vec<_>>>(),
        }?;
        let id = UniqueId::with_root_at(Ipv4Addr::LOCALHOST.into())?;
        group::begin();
        let joins: Result<Vec<_>> = (0..)
            .zip(gpus)
            .map(|(rank, gpu)| join(id, rank, ranks, gpu))
            .collect();
        let joined = group::end().and(joins)?;
        // SAFETY: The caller's promise. There is a handle for each rank.
        unsafe { handles.copy_from(joined.as_ptr(), joined.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclCommDestroy(handle: cnuascclComm_t) -> cnuascclResult_t {
    call(|| remove(handle).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclCommAbort(handle: cnuascclComm_t) -> cnuascclResult_t {
    call(|| remove(handle).map(|it| it.abort()))
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclCommCount(handle: cnuascclComm_t, output: Output<c_int>) -> cnuascclResult_t {
    store(output, || {
        find(handle)?.ranks.try_into().map_err(Error::system)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclCommUserRank(
    handle: cnuascclComm_t,
    output: Output<c_int>,
) -> cnuascclResult_t {
    store(output, || {
        find(handle)?.rank.try_into().map_err(Error::system)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclCommDevice(
    handle: cnuascclComm_t,
    output: Output<c_int>,
) -> cnuascclResult_t {
    store(output, || Ok(find(handle)?.gpu.index()))
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclCommGetAsyncError(
    handle: cnuascclComm_t,
    output: Output<cnuascclResult_t>,
) -> cnuascclResult_t {
    store(output, || {
        Ok(find(handle)?
            .check()
            .map_or_else(|it| it.result, |()| sys::cnuascclSuccess))
    })
}
