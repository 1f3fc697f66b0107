// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Safe calls of libcnuasdev and libcnuasrt, and the scalars that a caller passes by pointer.

#![allow(unsafe_code)]

use std::ffi::{c_uint, c_void};
use std::ptr;

use cnuasdev_client::{self as client, sys as dev, Allocation, Failure};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::status::{Error, Name, Result};

unsafe extern "C" {
    safe fn cnuasGetDefaultStream(stream: &mut dev::cnuasdev_stream_t) -> c_uint;
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure.0 {
            dev::CNUASDEV_ERROR_OUT_OF_MEMORY => Self::AllocFailed,
            dev::CNUASDEV_ERROR_INVALID_HANDLE => Self::Refused(c"stream"),
            _ => Self::ExecutionFailed,
        }
    }
}

/// How many bytes of its allocation follow `address`, or `None` if that is not device memory.
fn device_bytes_from(address: usize) -> Option<usize> {
    let allocation = Allocation::containing(ptr::without_provenance(address))?;
    (allocation.is_on_device).then(|| allocation.base.addr() + allocation.size - address)
}

/// Refuses the argument `name` unless `size` bytes at `address` are in one device allocation.
pub fn require_device_memory(name: Name, address: usize, size: usize) -> Result {
    match device_bytes_from(address) {
        Some(available) if size <= available => Ok(()),
        _ => Err(Error::Refused(name)),
    }
}

/// Refuses the argument `name` if `address` is null or in device memory.
pub fn require_host_memory(name: Name, address: usize) -> Result {
    if address == 0 || device_bytes_from(address).is_some() {
        return Err(Error::Refused(name));
    }
    Ok(())
}

/// A stream's handle. It need not be valid, because libcnuasdev checks it on each call.
#[derive(Clone, Copy)]
pub struct Stream(dev::cnuasdev_stream_t);

impl Stream {
    pub fn default_of_current_device() -> Result<Self> {
        let mut stream = ptr::null_mut();
        match cnuasGetDefaultStream(&mut stream) {
            0 => Ok(Self(stream)),
            _ => Err(Error::NotInitialized),
        }
    }

    pub fn or_default(stream: dev::cnuasdev_stream_t) -> Result<Self> {
        if stream.is_null() {
            return Self::default_of_current_device();
        }
        Ok(Self(stream))
    }

    pub fn launch(self, kernel: u32, arguments: &(impl IntoBytes + Immutable)) -> Result {
        self.launch_bytes(kernel, arguments.as_bytes(), None)
    }

    /// Launches a kernel, and waits for its result.
    pub fn evaluate(self, kernel: u32, arguments: &(impl IntoBytes + Immutable)) -> Result<u64> {
        let mut result = 0;
        self.launch_bytes(kernel, arguments.as_bytes(), Some(&mut result))?;
        Ok(result)
    }

    fn launch_bytes(self, kernel: u32, arguments: &[u8], result: Option<&mut u64>) -> Result {
        let (start, size) = (arguments.as_ptr().cast(), arguments.len());
        let result = result.map_or(ptr::null_mut(), ptr::from_mut);
        // SAFETY: The call uses both pointers only until it returns. Kernels reach no host memory.
        match unsafe { dev::cnuasdev_launch(self.0, kernel, start, size, result) } {
            dev::CNUASDEV_SUCCESS => Ok(()),
            status => Err(Failure(status).into()),
        }
    }

    /// Makes `count` copies of `size` bytes, and waits for them. Each side is a pointer, and the
    /// distance in bytes from one copy to the next.
    ///
    /// # Safety
    ///
    /// A side that is host memory must be valid for all of those copies.
    pub unsafe fn copy(
        self,
        (to, to_pitch): (*mut c_void, usize),
        (from, from_pitch): (*const c_void, usize),
        size: usize,
        count: usize,
    ) -> Result {
        let stream = client::Stream(self.0);
        let queued = (0..count).try_for_each(|index| {
            let to = to.wrapping_byte_add(index * to_pitch);
            let from = from.wrapping_byte_add(index * from_pitch);
            // SAFETY: The caller vouches for the memory, and the wait below ends its use.
            unsafe { stream.copy(to, from, size) }
        });
        Ok(queued.and(stream.synchronize())?)
    }

    pub fn read<T: FromBytes + IntoBytes>(self, scalar: In<T>, name: Name) -> Result<T> {
        if !is_on_device(scalar.0, name)? {
            // SAFETY: By `In`'s invariant, the pointer is readable. Any bytes are a `T`.
            return Ok(unsafe { scalar.0.read_unaligned() });
        }
        let mut value = T::new_zeroed();
        // SAFETY: The only host memory is `value`, for which any bytes will do.
        unsafe {
            self.copy(
                ((&raw mut value).cast(), 0),
                (scalar.0.cast(), 0),
                size_of::<T>(),
                1,
            )
        }?;
        Ok(value)
    }

    pub fn write<T: IntoBytes>(self, scalar: Out<T>, name: Name, value: T) -> Result {
        if !is_on_device(scalar.0, name)? {
            // SAFETY: By `Out`'s invariant, the pointer is writable.
            unsafe { scalar.0.write_unaligned(value) };
            return Ok(());
        }
        // SAFETY: The only host memory is `value`.
        unsafe {
            self.copy(
                (scalar.0.cast(), 0),
                ((&raw const value).cast(), 0),
                size_of::<T>(),
                1,
            )
        }
    }
}

/// Refuses a scalar that is null, or that leaves its device allocation.
fn is_on_device<T>(scalar: *const T, name: Name) -> Result<bool> {
    match device_bytes_from(scalar.addr()) {
        Some(available) if size_of::<T>() <= available => Ok(true),
        None if !scalar.is_null() => Ok(false),
        _ => Err(Error::Refused(name)),
    }
}

/// A pointer to a scalar that a routine reads.
///
/// Invariant: it is null, in device memory, or readable. The C caller promises that, and only a C
/// caller can make one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

/// A pointer to a scalar that a routine writes. It is like [`In`], and writable too.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn as_input(&self) -> In<T> {
        In(self.0)
    }

    /// Refuses the pointer as a write would, for a routine that must not write only some results.
    pub fn check(&self, name: Name) -> Result {
        is_on_device(self.0, name).map(drop)
    }
}

impl<T, const N: usize> In<[T; N]> {
    pub fn elements(self, name: Name) -> Result<[In<T>; N]> {
        is_on_device(self.0, name)?;
        Ok(std::array::from_fn(|index| {
            In(self.0.cast::<T>().wrapping_add(index))
        }))
    }
}

impl<T, const N: usize> Out<[T; N]> {
    pub fn elements(self, name: Name) -> Result<[Out<T>; N]> {
        Ok(self
            .as_input()
            .elements(name)?
            .map(|element| Out(element.0.cast_mut())))
    }
}
