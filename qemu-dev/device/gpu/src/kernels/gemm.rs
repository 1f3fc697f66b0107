// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A safe interface to `matrixmultiply`, which picks AVX-512, AVX2 or scalar code at run time.

use std::ptr::NonNull;

use super::operand::Matrix;

/// Computes C = `alpha` A B + `beta` C. If A has no columns, that is `beta` C.
///
/// Does nothing unless the shapes agree, and the elements of C are distinct.
pub fn multiply(alpha: f32, a: &Matrix, b: &Matrix, beta: f32, c: &Matrix) {
    let (m, k, n) = (c.rows().count, a.columns().count, c.columns().count);
    let shapes = [a.rows().count, b.rows().count, b.columns().count];
    let is_valid = shapes == [m, k, n] && c.has_distinct_elements();
    let Some(first_of_c) = c.first_element().filter(|_| is_valid) else {
        return;
    };
    let first = |matrix: &Matrix| {
        matrix
            .first_element()
            .unwrap_or(NonNull::dangling().as_ptr())
    };
    // The crate asserts that no stride of C is zero, even one that it does not use.
    let [row_stride, column_stride] = [c.rows(), c.columns()].map(|axis| match axis.count {
        1 => 1,
        _ => axis.stride,
    });
    // SAFETY: By `Matrix`'s invariant, every element that these shapes and strides describe is
    // aligned and mapped, and the borrows keep it so. A and B are not read if they are empty, since
    // `k` is 0 then. The crate reaches the memory through raw pointers alone, and its addresses and
    // branches depend on no element. So if a guest changes the memory meanwhile, or makes C overlap
    // A or B, only the values come out wrong.
    unsafe {
        matrixmultiply::sgemm(
            m,
            k,
            n,
            alpha,
            first(a),
            a.rows().stride,
            a.columns().stride,
            first(b),
            b.rows().stride,
            b.columns().stride,
            beta,
            first_of_c,
            row_stride,
            column_stride,
        );
    }
}
