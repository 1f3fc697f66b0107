// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `CUresult`: its values, names and descriptions.

use std::ffi::{c_char, c_uint};

use cnuasdev_client::{sys, Failure};

/// A `CUresult` other than `CUDA_SUCCESS`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(c_uint);

pub type Result<T = ()> = std::result::Result<T, Error>;

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure.0 {
            sys::CNUASDEV_ERROR_INVALID_VALUE => Self::INVALID_VALUE,
            sys::CNUASDEV_ERROR_OUT_OF_MEMORY => Self::OUT_OF_MEMORY,
            sys::CNUASDEV_ERROR_INVALID_DEVICE => Self::INVALID_DEVICE,
            sys::CNUASDEV_ERROR_INVALID_HANDLE => Self::INVALID_HANDLE,
            sys::CNUASDEV_ERROR_NOT_READY => Self::NOT_READY,
            sys::CNUASDEV_ERROR_NOT_SUPPORTED => Self::NOT_SUPPORTED,
            sys::CNUASDEV_ERROR_ILLEGAL_ADDRESS => Self::ILLEGAL_ADDRESS,
            sys::CNUASDEV_ERROR_DEVICE_LOST => Self::DEVICE_UNAVAILABLE,
            sys::CNUASDEV_ERROR_ALREADY_REGISTERED => Self::HOST_MEMORY_ALREADY_REGISTERED,
            sys::CNUASDEV_ERROR_NOT_REGISTERED => Self::HOST_MEMORY_NOT_REGISTERED,
            sys::CNUASDEV_ERROR_NOT_PERMITTED => Self::NOT_PERMITTED,
            sys::CNUASDEV_ERROR_NO_DRIVER => Self::SYSTEM_DRIVER_MISMATCH,
            sys::CNUASDEV_ERROR_BAD_ENVIRONMENT => Self::NO_DEVICE,
            _ => Self::OPERATING_SYSTEM,
        }
    }
}

/// The `CUresult` that a C caller gets.
pub fn code(result: Result) -> c_uint {
    result.err().map_or(0, |error| error.0)
}

/// Fails with `error` unless `condition` holds.
pub fn require(condition: bool, error: Error) -> Result {
    condition.then_some(()).ok_or(error)
}

/// Two strings that end in a NUL, and are never freed.
pub struct Words {
    pub name: *const c_char,
    pub description: *const c_char,
}

macro_rules! errors {
    (
        returned { $($code:literal $name:ident $description:literal,)* }
        never_returned { $($other_code:literal $other:ident,)* }
    ) => {
        impl Error {
            $(pub const $name: Self = Self($code);)*
        }

        /// The words for any `CUresult`. An error that we never return is described by its name.
        pub fn words(code: c_uint) -> Option<Words> {
            let (name, description) = match code {
                0 => ("CUDA_SUCCESS\0", Some("no error\0")),
                $($code => (name!($name), Some(concat!($description, "\0"))),)*
                $($other_code => (name!($other), None),)*
                _ => return None,
            };
            Some(Words {
                name: name.as_ptr().cast(),
                description: description.unwrap_or(name).as_ptr().cast(),
            })
        }
    };
}

macro_rules! name {
    ($name:ident) => {
        concat!("CUDA_ERROR_", stringify!($name), "\0")
    };
}

errors! {
    returned {
        1 INVALID_VALUE "invalid argument",
        2 OUT_OF_MEMORY "out of memory",
        3 NOT_INITIALIZED "cuInit has not succeeded in this process",
        4 DEINITIALIZED "the thread is exiting",
        46 DEVICE_UNAVAILABLE "the GPU was removed or reset",
        100 NO_DEVICE "there is no CnuasGPU",
        101 INVALID_DEVICE "no such GPU",
        201 INVALID_CONTEXT "invalid context, or no current context",
        304 OPERATING_SYSTEM "a system call failed",
        400 INVALID_HANDLE "invalid stream or event",
        500 NOT_FOUND "no such function",
        600 NOT_READY "the work has not finished yet",
        700 ILLEGAL_ADDRESS "work reached outside its allocation",
        709 CONTEXT_IS_DESTROYED "the current context has been destroyed",
        712 HOST_MEMORY_ALREADY_REGISTERED "the host memory is already registered",
        713 HOST_MEMORY_NOT_REGISTERED "the host memory is not registered",
        800 NOT_PERMITTED "no permission to open the GPU",
        801 NOT_SUPPORTED "operation not supported on CnuasGPU",
        803 SYSTEM_DRIVER_MISMATCH "cnuasgpu.ko is not loaded, or has another ABI",
    }
    never_returned {
        5 PROFILER_DISABLED, 6 PROFILER_NOT_INITIALIZED, 7 PROFILER_ALREADY_STARTED,
        8 PROFILER_ALREADY_STOPPED, 34 STUB_LIBRARY, 36 CALL_REQUIRES_NEWER_DRIVER,
        47 MULTICAST_RESOURCE_FULL, 102 DEVICE_NOT_LICENSED, 200 INVALID_IMAGE,
        202 CONTEXT_ALREADY_CURRENT, 205 MAP_FAILED, 206 UNMAP_FAILED, 207 ARRAY_IS_MAPPED,
        208 ALREADY_MAPPED, 209 NO_BINARY_FOR_GPU, 210 ALREADY_ACQUIRED, 211 NOT_MAPPED,
        212 NOT_MAPPED_AS_ARRAY, 213 NOT_MAPPED_AS_POINTER, 214 ECC_UNCORRECTABLE,
        215 UNSUPPORTED_LIMIT, 216 CONTEXT_ALREADY_IN_USE, 217 PEER_ACCESS_UNSUPPORTED,
        218 INVALID_PTX, 219 INVALID_GRAPHICS_CONTEXT, 220 NVLINK_UNCORRECTABLE,
        221 JIT_COMPILER_NOT_FOUND, 222 UNSUPPORTED_PTX_VERSION, 223 JIT_COMPILATION_DISABLED,
        224 UNSUPPORTED_EXEC_AFFINITY, 225 UNSUPPORTED_DEVSIDE_SYNC, 226 CONTAINED,
        227 INSUFFICIENT_LOADER_VERSION, 300 INVALID_SOURCE, 301 FILE_NOT_FOUND,
        302 SHARED_OBJECT_SYMBOL_NOT_FOUND, 303 SHARED_OBJECT_INIT_FAILED, 401 ILLEGAL_STATE,
        402 LOSSY_QUERY, 701 LAUNCH_OUT_OF_RESOURCES, 702 LAUNCH_TIMEOUT,
        703 LAUNCH_INCOMPATIBLE_TEXTURING, 704 PEER_ACCESS_ALREADY_ENABLED,
        705 PEER_ACCESS_NOT_ENABLED, 708 PRIMARY_CONTEXT_ACTIVE, 710 ASSERT, 711 TOO_MANY_PEERS,
        714 HARDWARE_STACK_ERROR, 715 ILLEGAL_INSTRUCTION, 716 MISALIGNED_ADDRESS,
        717 INVALID_ADDRESS_SPACE, 718 INVALID_PC, 719 LAUNCH_FAILED,
        720 COOPERATIVE_LAUNCH_TOO_LARGE, 721 TENSOR_MEMORY_LEAK, 802 SYSTEM_NOT_READY,
        804 COMPAT_NOT_SUPPORTED_ON_DEVICE, 805 MPS_CONNECTION_FAILED, 806 MPS_RPC_FAILURE,
        807 MPS_SERVER_NOT_READY, 808 MPS_MAX_CLIENTS_REACHED, 809 MPS_MAX_CONNECTIONS_REACHED,
        810 MPS_CLIENT_TERMINATED, 811 CDP_NOT_SUPPORTED, 812 CDP_VERSION_MISMATCH,
        900 STREAM_CAPTURE_UNSUPPORTED, 901 STREAM_CAPTURE_INVALIDATED, 902 STREAM_CAPTURE_MERGE,
        903 STREAM_CAPTURE_UNMATCHED, 904 STREAM_CAPTURE_UNJOINED, 905 STREAM_CAPTURE_ISOLATION,
        906 STREAM_CAPTURE_IMPLICIT, 907 CAPTURED_EVENT, 908 STREAM_CAPTURE_WRONG_THREAD,
        909 TIMEOUT, 910 GRAPH_EXEC_UPDATE_FAILURE, 911 EXTERNAL_DEVICE, 912 INVALID_CLUSTER_SIZE,
        913 FUNCTION_NOT_LOADED, 914 INVALID_RESOURCE_TYPE, 915 INVALID_RESOURCE_CONFIGURATION,
        916 KEY_ROTATION, 917 STREAM_DETACHED, 918 GRAPH_RECAPTURE_FAILURE, 919 FABRIC_NOT_READY,
        999 UNKNOWN,
    }
}
