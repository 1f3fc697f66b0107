// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The attributes of a pointer.

use std::ffi::c_int;

use cnuasdev_client::Allocation;

use crate::arguments::{Address, Value};
use crate::error::{require, Error, Result};
use crate::memory::{self, PAGE_SIZE};

// `CUpointer_attribute`
const CONTEXT: c_int = 1;
const MEMORY_TYPE: c_int = 2;
const DEVICE_POINTER: c_int = 3;
const HOST_POINTER: c_int = 4;
const P2P_TOKENS: c_int = 5;
const SYNC_MEMOPS: c_int = 6;
const BUFFER_ID: c_int = 7;
const IS_MANAGED: c_int = 8;
const DEVICE_ORDINAL: c_int = 9;
const IS_LEGACY_CUDA_IPC_CAPABLE: c_int = 10;
const RANGE_START_ADDR: c_int = 11;
const RANGE_SIZE: c_int = 12;
const MAPPED: c_int = 13;
const ALLOWED_HANDLE_TYPES: c_int = 14;
const IS_GPU_DIRECT_RDMA_CAPABLE: c_int = 15;
const ACCESS_FLAGS: c_int = 16;
const MEMPOOL_HANDLE: c_int = 17;
const MAPPING_SIZE: c_int = 18;
const MAPPING_BASE_ADDR: c_int = 19;
const MEMORY_BLOCK_ID: c_int = 20;
const IS_HW_DECOMPRESS_CAPABLE: c_int = 21;
const LOCALITY_DOMAIN_ORDINAL: c_int = 22;

const MEMORY_TYPE_HOST: c_int = 1;
const MEMORY_TYPE_DEVICE: c_int = 2;
const READ_AND_WRITE: c_int = 3;

/// The answer of `cuPointerGetAttribute`, which fails where there is none.
pub fn attribute(attribute: c_int, address: Address) -> Result<Value> {
    let allocation = match attribute {
        HOST_POINTER => memory::find_on_host(address)?,
        _ => memory::find(address)?,
    };
    describe(attribute, address, Some(allocation))
}

/// The answer of `cuPointerGetAttributes`, which gives zero where there is none.
pub fn attribute_or_zero(attribute: c_int, address: Address) -> Result<Value> {
    describe(attribute, address, Allocation::containing(address))
}

fn describe(attribute: c_int, address: Address, allocation: Option<Allocation>) -> Result<Value> {
    let int = |get: &dyn Fn(Allocation) -> c_int| Value::Int(allocation.map_or(0, get));
    let wide = |get: &dyn Fn(Allocation) -> u64| Value::Wide(allocation.map_or(0, get));
    Ok(match attribute {
        CONTEXT => wide(&|it| memory::owner(it).0),
        MEMORY_TYPE => int(&|it| match it.is_on_device {
            true => MEMORY_TYPE_DEVICE,
            false => MEMORY_TYPE_HOST,
        }),
        DEVICE_POINTER => wide(&|_| address as u64),
        HOST_POINTER => wide(&|it| if it.is_on_device { 0 } else { address as u64 }),
        BUFFER_ID | MEMORY_BLOCK_ID => wide(&|it| it.id),
        DEVICE_ORDINAL => int(&|it| it.gpu.index()),
        RANGE_START_ADDR | MAPPING_BASE_ADDR => wide(&|it| it.base as u64),
        RANGE_SIZE => wide(&|it| it.size as u64),
        MAPPING_SIZE => wide(&|it| it.size.next_multiple_of(PAGE_SIZE) as u64),
        ACCESS_FLAGS => int(&|_| READ_AND_WRITE),
        MAPPED | SYNC_MEMOPS => int(&|_| 1),
        MEMPOOL_HANDLE => Value::Wide(0),
        IS_MANAGED
        | IS_LEGACY_CUDA_IPC_CAPABLE
        | ALLOWED_HANDLE_TYPES
        | IS_GPU_DIRECT_RDMA_CAPABLE
        | IS_HW_DECOMPRESS_CAPABLE => Value::Int(0),
        P2P_TOKENS | LOCALITY_DOMAIN_ORDINAL => return Err(Error::NOT_SUPPORTED),
        _ => return Err(Error::INVALID_VALUE),
    })
}

/// Only `SYNC_MEMOPS` can be set. It asks that copies and memsets without `Async` in their names
/// wait for the GPU, which ours always do.
pub fn set_attribute(attribute: c_int, address: Address) -> Result {
    require(attribute == SYNC_MEMOPS, Error::INVALID_VALUE)?;
    memory::find(address).map(drop)
}
