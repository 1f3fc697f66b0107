// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The calls that move data. A buffer comes as an address, since only the GPU follows it.

use std::ffi::{c_int, c_uint};

use cnuasdev_client::Stream;

use super::{call, communicators, group};
use crate::error::{Error, Result};
use crate::sys::{self, cnuascclComm_t, cnuascclResult_t};
use crate::{Call, Element, Operation, Reduction};

fn start(
    operation: Result<Operation>,
    [send, receive]: [usize; 2],
    (count, element): (usize, c_uint),
    handle: cnuascclComm_t,
    stream: Stream,
) -> cnuascclResult_t {
    call(|| {
        let (operation, element) = (operation?, Element::new(element)?);
        let call = Call {
            operation,
            send,
            receive,
            count,
            element,
        };
        group::start(communicators::find(handle)?, call, stream)
    })
}

fn reduction(number: c_uint) -> Result<Reduction> {
    match number {
        sys::cnuascclSum => Ok(Reduction::Sum),
        sys::cnuascclProd => Ok(Reduction::Product),
        sys::cnuascclMax => Ok(Reduction::Max),
        sys::cnuascclMin => Ok(Reduction::Min),
        sys::cnuascclAvg => Ok(Reduction::Average),
        _ => Err(Error::argument(format_args!(
            "there is no reduction {number}"
        ))),
    }
}

/// A negative rank becomes one that is too high, and is refused as that.
fn rank(number: c_int) -> usize {
    number.try_into().unwrap_or(usize::MAX)
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclBroadcast(
    send: usize,
    receive: usize,
    count: usize,
    element: c_uint,
    root: c_int,
    handle: cnuascclComm_t,
    stream: Stream,
) -> cnuascclResult_t {
    start(
        Ok(Operation::Broadcast { root: rank(root) }),
        [send, receive],
        (count, element),
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclReduce(
    send: usize,
    receive: usize,
    count: usize,
    element: c_uint,
    operation: c_uint,
    root: c_int,
    handle: cnuascclComm_t,
    stream: Stream,
) -> cnuascclResult_t {
    start(
        reduction(operation).map(|reduction| Operation::Reduce {
            root: rank(root),
            reduction,
        }),
        [send, receive],
        (count, element),
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclAllReduce(
    send: usize,
    receive: usize,
    count: usize,
    element: c_uint,
    operation: c_uint,
    handle: cnuascclComm_t,
    stream: Stream,
) -> cnuascclResult_t {
    start(
        reduction(operation).map(Operation::AllReduce),
        [send, receive],
        (count, element),
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclAllGather(
    send: usize,
    receive: usize,
    count: usize,
    element: c_uint,
    handle: cnuascclComm_t,
    stream: Stream,
) -> cnuascclResult_t {
    start(
        Ok(Operation::AllGather),
        [send, receive],
        (count, element),
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclReduceScatter(
    send: usize,
    receive: usize,
    count: usize,
    element: c_uint,
    operation: c_uint,
    handle: cnuascclComm_t,
    stream: Stream,
) -> cnuascclResult_t {
    start(
        reduction(operation).map(Operation::ReduceScatter),
        [send, receive],
        (count, element),
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclAlltoAll(
    send: usize,
    receive: usize,
    count: usize,
    element: c_uint,
    handle: cnuascclComm_t,
    stream: Stream,
) -> cnuascclResult_t {
    start(
        Ok(Operation::AllToAll),
        [send, receive],
        (count, element),
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclSend(
    send: usize,
    count: usize,
    element: c_uint,
    peer: c_int,
    handle: cnuascclComm_t,
    stream: Stream,
) -> cnuascclResult_t {
    start(
        Ok(Operation::Send { peer: rank(peer) }),
        [send, 0],
        (count, element),
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclRecv(
    receive: usize,
    count: usize,
    element: c_uint,
    peer: c_int,
    handle: cnuascclComm_t,
    stream: Stream,
) -> cnuascclResult_t {
    start(
        Ok(Operation::Receive { peer: rank(peer) }),
        [0, receive],
        (count, element),
        handle,
        stream,
    )
}
