// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Products and triangular solves, cut into blocks so that SGEMM does most of the arithmetic.
//!
//! A triangle in full storage is two triangles of half its order and a rectangle. The rectangle
//! goes to SGEMM, and the triangles are halved again. The slower band kernels get only the small
//! triangles that remain on the diagonal, and matrices in band or packed storage.

use std::ops::Range;

use cnuasgpu_uapi::abi::{
    cnuasgpu_band_multiply, cnuasgpu_band_solve, cnuasgpu_sgemm, CNUASGPU_KERNEL_BAND_MULTIPLY,
    CNUASGPU_KERNEL_BAND_SOLVE, CNUASGPU_KERNEL_SGEMM,
};

use crate::arguments::Triangle;
use crate::gpu::Stream;
use crate::matrix::Matrix;
use crate::status::Result;

/// The order of the largest triangle that is not halved.
const SMALL: u32 = 32;

/// C = alpha A B + beta C. B is general, and so is A or C. C may be B if A is triangular.
pub fn multiply(stream: Stream, alpha: f32, a: Matrix, b: Matrix, beta: f32, c: Matrix) -> Result {
    let only_scales = alpha == 0.0 || a.columns == 0;
    if c.is_empty() || (only_scales && beta == 1.0) {
        return Ok(());
    }
    if only_scales {
        c.check()?;
        return launch_multiply(stream, 0.0, None, beta, c);
    }
    [a, b, c].iter().try_for_each(Matrix::check)?;
    multiply_blocks(stream, alpha, a, b, beta, c)
}

/// C = alpha A B' + alpha B A' + beta C
pub fn multiply_both_ways(
    stream: Stream,
    alpha: f32,
    a: Matrix,
    b: Matrix,
    beta: f32,
    c: Matrix,
) -> Result {
    multiply(stream, alpha, a, b.transposed(), beta, c)?;
    multiply(stream, alpha, b, a.transposed(), 1.0, c)
}

/// Solves A X = alpha B, where A is triangular. X replaces B.
pub fn solve(stream: Stream, alpha: f32, a: Matrix, b: Matrix) -> Result {
    if b.is_empty() || alpha == 0.0 {
        return multiply(stream, 0.0, a, b, 0.0, b);
    }
    [a, b].iter().try_for_each(Matrix::check)?;
    solve_blocks(stream, alpha, a, b)
}

/// The two halves of a triangle's rows, if it is worth halving. The first half is the one with the
/// short rows, which have no elements in the other half's columns.
fn halves(matrix: &Matrix) -> Option<(Range<u32>, Range<u32>)> {
    let triangle = matrix.full_triangle().filter(|_| matrix.rows > SMALL)?;
    let middle = (matrix.rows / 2).next_multiple_of(SMALL);
    Some(match triangle {
        Triangle::Lower => (0..middle, middle..matrix.rows),
        Triangle::Upper => (middle..matrix.rows, 0..middle),
    })
}

fn multiply_blocks(
    stream: Stream,
    alpha: f32,
    a: Matrix,
    b: Matrix,
    beta: f32,
    c: Matrix,
) -> Result {
    let recurse = |a, b, beta, c| multiply_blocks(stream, alpha, a, b, beta, c);
    if let Some((short, long)) = halves(&a) {
        // If C is B, the long rows must read the other half of B before it is overwritten.
        for (half, other) in [(&long, &short), (&short, &long)] {
            recurse(
                a.block(half, half),
                b.row_block(half),
                beta,
                c.row_block(half),
            )?;
            if let Some(rectangle) = a.off_diagonal_block(half, other) {
                recurse(rectangle, b.row_block(other), 1.0, c.row_block(half))?;
            }
        }
    } else if let Some((short, long)) = halves(&c) {
        for (half, other) in [(&short, &long), (&long, &short)] {
            recurse(
                a.row_block(half),
                b.column_block(half),
                beta,
                c.block(half, half),
            )?;
            if let Some(rectangle) = c.off_diagonal_block(half, other) {
                recurse(a.row_block(half), b.column_block(other), beta, rectangle)?;
            }
        }
    } else {
        launch_multiply(stream, alpha, Some((a, b)), beta, c)?;
    }
    Ok(())
}

fn solve_blocks(stream: Stream, alpha: f32, a: Matrix, b: Matrix) -> Result {
    let Some((short, long)) = halves(&a) else {
        let arguments = cnuasgpu_band_solve {
            a: a.band,
            b: b.band.elements,
            m: b.rows,
            n: b.columns,
            alpha: alpha.to_bits(),
            reserved: 0,
        };
        return stream.launch(CNUASGPU_KERNEL_BAND_SOLVE, &arguments);
    };
    let (first, rest) = (b.row_block(&short), b.row_block(&long));
    solve_blocks(stream, alpha, a.block(&short, &short), first)?;
    let factors = a
        .off_diagonal_block(&long, &short)
        .map(|rectangle| (rectangle, first));
    launch_multiply(stream, -1.0, factors, alpha, rest)?;
    solve_blocks(stream, 1.0, a.block(&long, &long), rest)
}

/// C = alpha A B + beta C in one launch, or C = beta C if there are no factors A and B.
fn launch_multiply(
    stream: Stream,
    alpha: f32,
    factors: Option<(Matrix, Matrix)>,
    beta: f32,
    c: Matrix,
) -> Result {
    let is_general = c.is_general() && factors.is_none_or(|(a, _)| a.is_general());
    let (a, b, k) = factors
        .map(|(a, b)| (a.band, b.band.elements, a.columns))
        .unwrap_or_default();
    let (m, n, c) = (c.rows, c.columns, c.band);
    let (alpha, beta, reserved) = (alpha.to_bits(), beta.to_bits(), 0);
    if is_general {
        let (a, c) = (a.elements, c.elements);
        let arguments = cnuasgpu_sgemm {
            a,
            b,
            c,
            m,
            n,
            k,
            alpha,
            beta,
            reserved,
        };
        stream.launch(CNUASGPU_KERNEL_SGEMM, &arguments)
    } else {
        let arguments = cnuasgpu_band_multiply {
            a,
            b,
            c,
            m,
            n,
            k,
            alpha,
            beta,
            reserved,
        };
        stream.launch(CNUASGPU_KERNEL_BAND_MULTIPLY, &arguments)
    }
}
