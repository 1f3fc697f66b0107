// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The product of two matrices, by Goto's method, with the widest vectors that the processor has.
//!
//! A and B are first *packed*: copied into panels that are laid out in the order of their use. A
//! panel of A, which is two vectors high, times a panel of B gives a block of C that fits into the
//! registers. All arithmetic works on such copies, so none of it touches memory that a guest shares.

use std::arch::x86_64::{
    __m256, __m512, _mm256_fmadd_ps, _mm256_set1_ps, _mm512_fmadd_ps, _mm512_set1_ps,
};
use std::array;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::operand::{Column, Matrix};

/// How many rows of A are packed at a time. They stay in the second-level cache.
const PACKED_ROWS: usize = 192;
/// Packing prefetches this many rows or columns ahead.
const LOOKAHEAD: usize = 2;

/// C = `alpha` A B + `beta` C. The shapes must agree, or the result is meaningless.
pub struct Product {
    pub alpha: f32,
    pub a: Matrix,
    pub b: Matrix,
    pub beta: f32,
    pub c: Matrix,
}

impl Product {
    /// Updates C. Its old values are not read if `beta` is 0.
    pub fn compute(self) {
        // C is updated a column at a time, which is fastest if a column's elements adjoin.
        let product = match self.c.rows().stride {
            1 => self,
            _ => self.transposed(),
        };
        #[allow(unsafe_code)]
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: The processor has AVX-512.
            unsafe { product.with_avx512() }
        } else if is_x86_feature_detected!("fma") {
            // SAFETY: The processor has FMA.
            unsafe { product.with_fma() }
        } else {
            product.with_any_processor();
        }
    }

    fn transposed(self) -> Self {
        Self {
            a: self.b.transposed(),
            b: self.a.transposed(),
            c: self.c.transposed(),
            ..self
        }
    }

    #[target_feature(enable = "avx512f")]
    fn with_avx512(&self) {
        self.compute_with::<__m512, 12>(|a, b, sum| _mm512_fmadd_ps(a, _mm512_set1_ps(b), sum));
    }

    #[target_feature(enable = "fma")]
    fn with_fma(&self) {
        self.compute_with::<__m256, 6>(|a, b, sum| _mm256_fmadd_ps(a, _mm256_set1_ps(b), sum));
    }

    fn with_any_processor(&self) {
        #[allow(clippy::indexing_slicing, reason = "the arrays are equally long")]
        self.compute_with::<[f32; 4], 4>(|a, b, sum| {
            array::from_fn(|lane| a[lane] * b + sum[lane])
        });
    }

    /// Computes the product with vectors of floats `V`, and panels of B that have `WIDTH` columns.
    ///
    /// Inlining compiles this code with the target features of its caller.
    #[inline(always)]
    fn compute_with<V: Floats, const WIDTH: usize>(&self, multiply_add: impl Fn(V, f32, V) -> V) {
        let (rows, depth) = (self.c.rows().count, self.a.columns().count);
        let b = Panels::<[f32; WIDTH]>::pack(&self.b.transposed());
        let (mut blocks, mut sums) = (Vec::new(), Vec::<[V; 2]>::new());
        for top in (0..rows).step_by(PACKED_ROWS) {
            let rows = top..top + PACKED_ROWS;
            let a = Panels::<[V; 2]>::pack(&self.a.block(rows.clone(), 0..depth));
            for (left, b_panel) in (0..).step_by(WIDTH).zip(b.iter()) {
                let strip = self.c.block(rows.clone(), left..left + WIDTH);
                let mut columns = 0..strip.columns().count;
                blocks.clear();
                for a_panel in a.iter() {
                    // Prefetch two columns of C with each block, to hide their cache misses.
                    for index in columns.by_ref().take(2) {
                        strip.column(index).prefetch();
                    }
                    blocks.push(multiply_panels(a_panel, b_panel, &multiply_add));
                }
                for index in 0..strip.columns().count {
                    sums.clear();
                    sums.extend(blocks.iter().filter_map(|block| block.get(index)));
                    self.update(&strip.column(index), floats(&mut sums));
                }
            }
        }
    }

    /// Updates part of a column of C, given the same part of A B.
    #[inline(always)]
    fn update(&self, column: &Column, sums: &mut [f32]) {
        // An empty sum stays 0, even if `alpha` is infinite.
        let alpha = if self.a.is_empty() { 0.0 } else { self.alpha };
        let mut old = [0.0; PACKED_ROWS];
        if self.beta != 0.0 {
            column.read(&mut old);
        }
        for (sum, old) in sums.iter_mut().zip(old) {
            *sum = alpha * *sum + self.beta * old;
        }
        column.write(sums);
    }
}

/// The micro-kernel: multiplies a panel of A by a panel of B, and returns the product's columns.
#[inline(always)]
fn multiply_panels<V: Floats, const WIDTH: usize>(
    a: &[[V; 2]],
    b: &[[f32; WIDTH]],
    multiply_add: impl Fn(V, f32, V) -> V,
) -> [[V; 2]; WIDTH] {
    let mut block = <[[V; 2]; WIDTH]>::new_zeroed();
    for (&[upper, lower], row) in a.iter().zip(b) {
        for ([upper_sum, lower_sum], &factor) in block.iter_mut().zip(row) {
            *upper_sum = multiply_add(upper, factor, *upper_sum);
            *lower_sum = multiply_add(lower, factor, *lower_sum);
        }
    }
    block
}

/// A type that consists of floats.
trait Floats: Copy + FromBytes + IntoBytes {}

impl<T: Copy + FromBytes + IntoBytes> Floats for T {}

fn floats<T: Floats>(values: &mut [T]) -> &mut [f32] {
    <[f32]>::mut_from_bytes(values.as_mut_bytes()).unwrap_or_default()
}

/// A copy of a matrix, cut into panels whose columns are each one `T`. Zeros fill up the last.
struct Panels<T> {
    /// Panel after panel.
    columns: Vec<T>,
    count: usize,
    /// How many columns each panel has.
    depth: usize,
}

impl<T: Floats> Panels<T> {
    const HEIGHT: usize = size_of::<T>() / size_of::<f32>();

    #[inline(always)]
    fn pack(matrix: &Matrix) -> Self {
        let (count, depth) = (
            matrix.rows().count.div_ceil(Self::HEIGHT),
            matrix.columns().count,
        );
        let mut panels = Self {
            columns: vec![T::new_zeroed(); count * depth],
            count,
            depth,
        };
        match matrix.rows().stride {
            _ if matrix.is_empty() => {}
            1 => panels.copy_columns(matrix),
            _ => panels.copy_rows(matrix),
        }
        panels
    }

    #[inline(always)]
    fn copy_columns(&mut self, matrix: &Matrix) {
        let mut pieces = vec![T::new_zeroed(); self.count];
        for index in 0..self.depth {
            matrix.column(index + LOOKAHEAD).prefetch();
            matrix.column(index).read(floats(&mut pieces));
            let places = self.columns.iter_mut().skip(index).step_by(self.depth);
            places.zip(&pieces).for_each(|(to, from)| *to = *from);
        }
    }

    #[inline(always)]
    fn copy_rows(&mut self, matrix: &Matrix) {
        let (transposed, mut row) = (matrix.transposed(), vec![0.0; self.depth]);
        let panels = self.columns.chunks_exact_mut(self.depth);
        for (top, panel) in (0..).step_by(Self::HEIGHT).zip(panels) {
            for (lane, index) in (top..matrix.rows().count).take(Self::HEIGHT).enumerate() {
                transposed.column(index + LOOKAHEAD).prefetch();
                let source = transposed.column(index);
                let columns = floats(panel).chunks_exact_mut(Self::HEIGHT);
                for (column, value) in columns.zip(source.read(&mut row)) {
                    if let Some(place) = column.get_mut(lane) {
                        *place = *value;
                    }
                }
            }
        }
    }

    fn iter(&self) -> impl Iterator<Item = &[T]> {
        let ranges = (0..self.count).map(|panel| panel * self.depth..(panel + 1) * self.depth);
        ranges.filter_map(|range| self.columns.get(range))
    }
}

#[cfg(test)]
mod tests {
    use cnuasgpu_uapi::abi::cnuasgpu_matrix;
    use fastrand::Rng;

    use super::*;
    use crate::kernels::operand::Operands;
    use crate::kernels::tests::{Bench, ADDRESS};

    /// A matrix of small whole numbers, in either order, in the `place`th KiB of the mapping.
    fn matrix(bench: &Bench, random: &mut Rng, place: u64, rows: u8, columns: u8) -> Matrix {
        let strides = [(1, rows), (columns, 1), (2, 2 * rows)];
        let (row_stride, column_stride) = random.choice(strides).unwrap();
        let layout = cnuasgpu_matrix {
            address: ADDRESS + 1024 * place,
            row_stride: row_stride.into(),
            column_stride: column_stride.into(),
        };
        let matrix = Operands::new(bench.context()).matrix(layout, rows.into(), columns.into());
        let matrix = matrix.unwrap();
        for index in 0..columns.into() {
            let values: Vec<f32> = (0..rows).map(|_| random.i8(-9..9).into()).collect();
            matrix.column(index).write(&values);
        }
        matrix
    }

    fn element(matrix: &Matrix, row: usize, column: usize) -> f32 {
        let element = matrix.block(row..row + 1, column..column + 1);
        element.column(0).read(&mut [0.0])[0]
    }

    fn check(compute: impl Fn(Product)) {
        let (bench, mut random) = (Bench::new(), Rng::with_seed(1));
        for [m, n, k] in [[1, 1, 1], [41, 3, 3], [3, 41, 3], [9, 14, 0], [9, 14, 9]].repeat(40) {
            let a = matrix(&bench, &mut random, 0, m, k);
            let b = matrix(&bench, &mut random, 1, k, n);
            let c = matrix(&bench, &mut random, 2, m, n);
            let (alpha, beta) = (2.0, random.i8(-1..3).into());
            let places = (0..m.into()).flat_map(|i| (0..n.into()).map(move |j| (i, j)));
            let expected = places.clone().map(|(i, j)| {
                let products = (0..k.into()).map(|l| element(&a, i, l) * element(&b, l, j));
                alpha * products.sum::<f32>() + beta * element(&c, i, j)
            });
            let expected: Vec<f32> = expected.collect();

            compute(Product {
                alpha,
                a,
                b,
                beta,
                c: c.clone(),
            });
            let found: Vec<_> = places.map(|(i, j)| element(&c, i, j)).collect();
            assert_eq!(found, expected, "{m} by {n} by {k}");
        }
    }

    #[test]
    fn the_widest_vectors_give_the_product() {
        check(Product::compute);
    }

    #[test]
    #[allow(unsafe_code)]
    fn the_code_for_older_processors_gives_it_too() {
        check(|product| product.with_any_processor());
        assert!(is_x86_feature_detected!("fma"));
        // SAFETY: The processor has the feature.
        check(|product| unsafe { product.with_fma() });
    }
}
