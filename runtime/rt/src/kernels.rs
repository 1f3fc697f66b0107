// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Launches of the fixed kernels. The device checks that each operand lies within an allocation.

use std::ffi::c_int;

use cnuasdev_client::Allocation;
use cnuasgpu_uapi::abi;

use crate::error::{recorded, Error, Result};
use crate::stream::StreamOrNull;

/// Launches a kernel with its structure of arguments. With a `result`, it also waits.
fn launch<T>(stream: StreamOrNull, kernel: u32, arguments: &T, result: Option<&mut u64>) -> Result {
    Ok(stream.resolve()?.launch(kernel, arguments, result)?)
}

/// An operand's address. Only an empty operand may be NULL, which is what allocating it gives.
fn address(operand: *const f32, is_empty: bool) -> Result<u64> {
    if !operand.is_aligned() || (operand.is_null() && !is_empty) {
        return Err(Error::INVALID_VALUE);
    }
    Ok(operand.addr() as u64)
}

fn vector(operand: *const f32, count: u64) -> Result<abi::cnuasgpu_vector> {
    Ok(abi::cnuasgpu_vector {
        address: address(operand, count == 0)?,
        stride: 1,
        reserved: 0,
    })
}

fn matrix(operand: *const f32, rows: c_int, columns: c_int) -> Result<abi::cnuasgpu_matrix> {
    Ok(abi::cnuasgpu_matrix {
        address: address(operand, rows == 0 || columns == 0)?,
        row_stride: columns,
        column_stride: 1,
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasSgemm(
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: f32,
    a: *const f32,
    b: *const f32,
    beta: f32,
    c: *mut f32,
    stream: StreamOrNull,
) -> Error {
    recorded(|| {
        let dimension = |it| u32::try_from(it).or(Err(Error::INVALID_VALUE));
        let arguments = abi::cnuasgpu_sgemm {
            a: matrix(a, m, k)?,
            b: matrix(b, k, n)?,
            c: matrix(c, m, n)?,
            m: dimension(m)?,
            n: dimension(n)?,
            k: dimension(k)?,
            alpha: alpha.to_bits(),
            beta: beta.to_bits(),
            reserved: 0,
        };
        launch(stream, abi::CNUASGPU_KERNEL_SGEMM, &arguments, None)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasVectorAddF32(
    x: *const f32,
    y: *const f32,
    sum: *mut f32,
    count: u64,
    stream: StreamOrNull,
) -> Error {
    recorded(|| {
        let arguments = abi::cnuasgpu_vector_add {
            x: vector(x, count)?,
            y: vector(y, count)?,
            sum: vector(sum, count)?,
            count,
            alpha: 1f32.to_bits(),
            reserved: 0,
        };
        launch(stream, abi::CNUASGPU_KERNEL_VECTOR_ADD, &arguments, None)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasVectorScaleF32(
    x: *mut f32,
    alpha: f32,
    count: u64,
    stream: StreamOrNull,
) -> Error {
    recorded(|| {
        let arguments = abi::cnuasgpu_vector_scale {
            x: vector(x, count)?,
            count,
            alpha: alpha.to_bits(),
            reserved: 0,
        };
        launch(stream, abi::CNUASGPU_KERNEL_VECTOR_SCALE, &arguments, None)
    })
}

/// # Safety
///
/// `result` is null, is a device pointer, or has room for a float.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasVectorDotF32(
    x: *const f32,
    y: *const f32,
    result: *mut f32,
    count: u64,
    stream: StreamOrNull,
) -> Error {
    recorded(|| {
        if result.is_null() || Allocation::owner_of(result.cast()).is_some() {
            return Err(Error::INVALID_VALUE);
        }
        let arguments = abi::cnuasgpu_vector_dot {
            x: vector(x, count)?,
            y: vector(y, count)?,
            count,
        };
        let (kernel, mut bits) = (abi::CNUASGPU_KERNEL_VECTOR_DOT, 0);
        launch(stream, kernel, &arguments, Some(&mut bits))?;
        #[expect(clippy::cast_possible_truncation, reason = "it rounds to a float")]
        let product = f64::from_bits(bits) as f32;
        // SAFETY: The caller's promise. The other two cases were refused above.
        unsafe { result.write(product) };
        Ok(())
    })
}
