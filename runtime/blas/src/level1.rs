// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Level 1: operations on vectors.

use std::ffi::c_int;

use cnuasgpu_uapi::abi::{self, cnuasgpu_vector};

use crate::arguments::Address;
use crate::gpu::{In, Out, Stream};
use crate::handle::{run, Handle};
use crate::matrix::Matrix;
use crate::rotation::{implied_elements, round, Givens, ModifiedGivens, IDENTITY};
use crate::status::{Name, Result, Status};

/// A vector's pointer and increment.
type Strided = (Address, c_int);

/// The count of elements, unless there are none.
fn count(n: c_int) -> Option<u32> {
    u32::try_from(n).ok().filter(|&n| n > 0)
}

/// Like [`count`], for the routines to which a vector is empty unless its increment is positive.
fn forward_count(n: c_int, increment: c_int) -> Option<u32> {
    count(n).filter(|_| increment > 0)
}

fn vector(name: Name, (address, increment): Strided, n: u32) -> Result<cnuasgpu_vector> {
    Matrix::strided(name, address, increment, n).checked_vector()
}

fn transform(
    stream: Stream,
    n: c_int,
    x: Strided,
    y: Strided,
    operation: u32,
    h: [f32; 4],
) -> Result {
    let Some(n) = count(n) else { return Ok(()) };
    let arguments = abi::cnuasgpu_vector_transform {
        x: vector(c"x", x, n)?,
        y: vector(c"y", y, n)?,
        count: n.into(),
        h: h.map(f32::to_bits),
        operation,
        reserved: 0,
    };
    stream.launch(abi::CNUASGPU_KERNEL_VECTOR_TRANSFORM, &arguments)
}

fn dot(stream: Stream, n: c_int, x: Strided, y: Strided) -> Result<f64> {
    let Some(n) = count(n) else { return Ok(0.0) };
    let (x, y) = (vector(c"x", x, n)?, vector(c"y", y, n)?);
    let arguments = abi::cnuasgpu_vector_dot {
        x,
        y,
        count: n.into(),
    };
    stream
        .evaluate(abi::CNUASGPU_KERNEL_VECTOR_DOT, &arguments)
        .map(f64::from_bits)
}

fn reduce(stream: Stream, n: c_int, x: Strided, operation: u32) -> Result<Option<u64>> {
    let Some(n) = forward_count(n, x.1) else {
        return Ok(None);
    };
    let x = vector(c"x", x, n)?;
    let arguments = abi::cnuasgpu_vector_reduce {
        x,
        count: n.into(),
        operation,
        reserved: 0,
    };
    stream
        .evaluate(abi::CNUASGPU_KERNEL_VECTOR_REDUCE, &arguments)
        .map(Some)
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSrotg(
    handle: Handle,
    a: Out<f32>,
    b: Out<f32>,
    c: Out<f32>,
    s: Out<f32>,
) -> Status {
    run(handle, |stream| {
        let new = Givens::new(
            stream.read(a.as_input(), c"a")?,
            stream.read(b.as_input(), c"b")?,
        );
        c.check(c"c")?;
        stream.write(s, c"s", new.s)?;
        stream.write(c, c"c", new.c)?;
        stream.write(b, c"b", new.z)?;
        stream.write(a, c"a", new.r)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSrotmg(
    handle: Handle,
    d1: Out<f32>,
    d2: Out<f32>,
    x1: Out<f32>,
    y1: In<f32>,
    param: Out<[f32; 5]>,
) -> Status {
    run(handle, |stream| {
        let new = ModifiedGivens::new(
            stream.read(d1.as_input(), c"d1")?,
            stream.read(d2.as_input(), c"d2")?,
            stream.read(x1.as_input(), c"x1")?,
            stream.read(y1, c"y1")?,
        );
        let [flag, h @ ..] = param.elements(c"param")?;
        stream.write(flag, c"param", new.flag)?;
        for ((element, value), implied) in h.into_iter().zip(new.h).zip(implied_elements(new.flag))
        {
            if implied.is_none() {
                stream.write(element, c"param", value)?;
            }
        }
        stream.write(d1, c"d1", new.d1)?;
        stream.write(d2, c"d2", new.d2)?;
        stream.write(x1, c"x1", new.x1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSrot(
    handle: Handle,
    n: c_int,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
    c: In<f32>,
    s: In<f32>,
) -> Status {
    run(handle, |stream| {
        let (c, s) = (stream.read(c, c"c")?, stream.read(s, c"s")?);
        transform(
            stream,
            n,
            (x, incx),
            (y, incy),
            abi::CNUASGPU_TRANSFORM_ROTATE,
            [c, -s, s, c],
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSrotm(
    handle: Handle,
    n: c_int,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
    param: In<[f32; 5]>,
) -> Status {
    run(handle, |stream| {
        let [flag, given @ ..] = param.elements(c"param")?;
        let flag = stream.read(flag, c"param")?;
        if flag == IDENTITY {
            return Ok(());
        }
        let mut h = [0.0; 4];
        for ((value, given), implied) in h.iter_mut().zip(given).zip(implied_elements(flag)) {
            *value = implied.map_or_else(|| stream.read(given, c"param"), Ok)?;
        }
        transform(
            stream,
            n,
            (x, incx),
            (y, incy),
            abi::CNUASGPU_TRANSFORM_ROTATE,
            h,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSswap(
    handle: Handle,
    n: c_int,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
) -> Status {
    run(handle, |stream| {
        transform(
            stream,
            n,
            (x, incx),
            (y, incy),
            abi::CNUASGPU_TRANSFORM_SWAP,
            [0.0; 4],
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasScopy(
    handle: Handle,
    n: c_int,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
) -> Status {
    run(handle, |stream| {
        transform(
            stream,
            n,
            (x, incx),
            (y, incy),
            abi::CNUASGPU_TRANSFORM_COPY,
            [0.0; 4],
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSscal(
    handle: Handle,
    n: c_int,
    alpha: In<f32>,
    x: Address,
    incx: c_int,
) -> Status {
    run(handle, |stream| {
        let alpha = stream.read(alpha, c"alpha")?.to_bits();
        let Some(n) = forward_count(n, incx) else {
            return Ok(());
        };
        let x = vector(c"x", (x, incx), n)?;
        let arguments = abi::cnuasgpu_vector_scale {
            x,
            count: n.into(),
            alpha,
            reserved: 0,
        };
        stream.launch(abi::CNUASGPU_KERNEL_VECTOR_SCALE, &arguments)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSaxpy(
    handle: Handle,
    n: c_int,
    alpha: In<f32>,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
) -> Status {
    run(handle, |stream| {
        let alpha = stream.read(alpha, c"alpha")?;
        let Some(n) = count(n).filter(|_| alpha != 0.0) else {
            return Ok(());
        };
        let (x, y) = (vector(c"x", (x, incx), n)?, vector(c"y", (y, incy), n)?);
        let (count, alpha) = (n.into(), alpha.to_bits());
        let arguments = abi::cnuasgpu_vector_add {
            x,
            y,
            sum: y,
            count,
            alpha,
            reserved: 0,
        };
        stream.launch(abi::CNUASGPU_KERNEL_VECTOR_ADD, &arguments)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSdot(
    handle: Handle,
    n: c_int,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
    result: Out<f32>,
) -> Status {
    run(handle, |stream| {
        stream.write(
            result,
            c"result",
            round(dot(stream, n, (x, incx), (y, incy))?),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSdsdot(
    handle: Handle,
    n: c_int,
    sb: In<f32>,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
    result: Out<f32>,
) -> Status {
    run(handle, |stream| {
        let sum = f64::from(stream.read(sb, c"sb")?) + dot(stream, n, (x, incx), (y, incy))?;
        stream.write(result, c"result", round(sum))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasDsdot(
    handle: Handle,
    n: c_int,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
    result: Out<f64>,
) -> Status {
    run(handle, |stream| {
        stream.write(result, c"result", dot(stream, n, (x, incx), (y, incy))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSnrm2(
    handle: Handle,
    n: c_int,
    x: Address,
    incx: c_int,
    result: Out<f32>,
) -> Status {
    run(handle, |stream| {
        // The square of a float neither overflows nor underflows as a double.
        let squares = dot(stream, n, (x, incx), (x, incx))?;
        stream.write(result, c"result", round(squares.sqrt()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSasum(
    handle: Handle,
    n: c_int,
    x: Address,
    incx: c_int,
    result: Out<f32>,
) -> Status {
    run(handle, |stream| {
        let sum = reduce(stream, n, (x, incx), abi::CNUASGPU_REDUCE_SUM)?;
        stream.write(result, c"result", round(sum.map_or(0.0, f64::from_bits)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasIsamax(
    handle: Handle,
    n: c_int,
    x: Address,
    incx: c_int,
    result: Out<c_int>,
) -> Status {
    run(handle, |stream| {
        let index = reduce(stream, n, (x, incx), abi::CNUASGPU_REDUCE_LARGEST)?;
        let position = index.and_then(|index| c_int::try_from(index).ok()?.checked_add(1));
        stream.write(result, c"result", position.unwrap_or(0))
    })
}
