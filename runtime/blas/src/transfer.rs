// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Copies of vectors and matrices between host memory and device memory.

use std::ffi::{c_int, c_void};

use crate::arguments::{at_least, size};
use crate::gpu::{require_device_memory, require_host_memory, Stream};
use crate::matrix::{Names, A, B, X, Y};
use crate::status::{report, Error, Result, Status};

/// A pointer to the elements that a function copies.
///
/// Invariant: if it is host memory, it is valid for the sizes that came with it. The C caller
/// promises that, and only a C caller can make one.
#[repr(transparent)]
struct Elements(*mut c_void);

/// One side of a copy, with its leading dimension or increment.
type Side = (Names, Elements, c_int);

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    ToDevice,
    ToHost,
}

/// Copies a matrix. A vector is one row, whose leading dimension is its increment.
fn copy(
    direction: Direction,
    rows: u32,
    columns: u32,
    element_size: c_int,
    from: Side,
    to: Side,
) -> Result {
    let element_size = at_least(1, element_size, c"elemSize")? as usize;
    let pitch = |(names, _, ld): &Side| {
        at_least(rows.max(1), *ld, names.1).map(|ld| ld as usize * element_size)
    };
    let (from_pitch, to_pitch) = (pitch(&from)?, pitch(&to)?);
    let (length, columns) = (rows as usize * element_size, columns as usize);
    if length == 0 || columns == 0 {
        return Ok(());
    }

    let check = |((name, _), elements, _): &Side, pitch: usize, on_device: bool| {
        let address = elements.0.addr();
        let span = pitch.saturating_mul(columns - 1).saturating_add(length);
        if isize::try_from(span).is_err() {
            Err(Error::Refused(name))
        } else if on_device {
            require_device_memory(name, address, span)
        } else {
            require_host_memory(name, address)
        }
    };
    check(&from, from_pitch, direction == Direction::ToHost)?;
    check(&to, to_pitch, direction == Direction::ToDevice)?;

    let has_gaps = (from_pitch, to_pitch) != (length, length);
    let (length, count) = if has_gaps {
        (length, columns)
    } else {
        (length * columns, 1)
    };
    let stream = Stream::default_of_current_device()?;
    // SAFETY: By the invariant of `Elements`, the host's side is valid for these sizes.
    unsafe { stream.copy((to.1 .0, to_pitch), (from.1 .0, from_pitch), length, count) }
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSetVector(
    n: c_int,
    element_size: c_int,
    x: Elements,
    incx: c_int,
    y: Elements,
    incy: c_int,
) -> Status {
    report(|| {
        copy(
            Direction::ToDevice,
            1,
            size(n, c"n")?,
            element_size,
            (X, x, incx),
            (Y, y, incy),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasGetVector(
    n: c_int,
    element_size: c_int,
    x: Elements,
    incx: c_int,
    y: Elements,
    incy: c_int,
) -> Status {
    report(|| {
        copy(
            Direction::ToHost,
            1,
            size(n, c"n")?,
            element_size,
            (X, x, incx),
            (Y, y, incy),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSetMatrix(
    rows: c_int,
    cols: c_int,
    element_size: c_int,
    a: Elements,
    lda: c_int,
    b: Elements,
    ldb: c_int,
) -> Status {
    report(|| {
        let (rows, columns) = (size(rows, c"rows")?, size(cols, c"cols")?);
        copy(
            Direction::ToDevice,
            rows,
            columns,
            element_size,
            (A, a, lda),
            (B, b, ldb),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasGetMatrix(
    rows: c_int,
    cols: c_int,
    element_size: c_int,
    a: Elements,
    lda: c_int,
    b: Elements,
    ldb: c_int,
) -> Status {
    report(|| {
        let (rows, columns) = (size(rows, c"rows")?, size(cols, c"cols")?);
        copy(
            Direction::ToHost,
            rows,
            columns,
            element_size,
            (A, a, lda),
            (B, b, ldb),
        )
    })
}
