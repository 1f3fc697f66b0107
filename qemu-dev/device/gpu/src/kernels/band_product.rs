// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Products and triangular solves with band matrices, a tile at a time.
//!
//! Both kernels sum up one tile of A B before they write that tile of their output, so the output
//! may be B. They only have to take the tiles of a column in the right order.

use std::ops::Range;

use cnuas_pci::status::{require, reserved};
use cnuasgpu_uapi::abi::{cnuasgpu_band_multiply, cnuasgpu_band_solve};

use super::band::Band;
use super::operand::Operands;
use super::Kernel;
use crate::failure::WorkError;

const TILE: usize = 64;
/// A move multiplies two tiles at most.
const MOVES_IN_A_STEP: usize = 64;

/// What becomes of a tile of A B.
enum Goal {
    Multiply {
        beta: f32,
    },
    /// The sums leave out the tile on A's diagonal, with which the kernel then substitutes.
    Solve,
}

pub struct BandProduct {
    goal: Goal,
    alpha: f32,
    a: Band,
    b: Band,
    output: Band,
    /// Whether a column's tiles go from the bottom up.
    goes_up: bool,
    /// The present tile of the output, and its sums, row after row.
    rows: Range<usize>,
    columns: Range<usize>,
    sums: Box<[[f32; TILE]; TILE]>,
    /// The columns of A that the present tile still needs.
    depths_left: Range<usize>,
    /// The rows that are left in the present columns, and the columns after those.
    rows_left: Range<usize>,
    columns_left: Range<usize>,
}

impl BandProduct {
    pub fn multiply(
        launch: cnuasgpu_band_multiply,
        operands: &mut Operands,
    ) -> Result<Self, WorkError> {
        reserved(&launch.reserved)?;
        let (alpha, beta) = (f32::from_bits(launch.alpha), f32::from_bits(launch.beta));
        let has_product = alpha != 0.0 && launch.m != 0 && launch.n != 0 && launch.k != 0;
        let (alpha, k) = if has_product {
            (alpha, launch.k)
        } else {
            (0.0, 0)
        };
        let a = Band::new(launch.a, launch.m, k, operands)?;
        let b = Band::general(launch.b, k, launch.n, operands)?;
        let c = Band::new(launch.c, launch.m, launch.n, operands)?;
        require(c.shape.stores_whole_band())?;
        Ok(Self::new(
            Goal::Multiply { beta },
            alpha,
            [a, b, c],
            launch.n,
        ))
    }

    pub fn solve(launch: cnuasgpu_band_solve, operands: &mut Operands) -> Result<Self, WorkError> {
        reserved(&launch.reserved)?;
        let a = Band::new(launch.a, launch.m, launch.m, operands)?;
        let b = Band::general(launch.b, launch.m, launch.n, operands)?;
        require(a.shape.is_triangular())?;
        Ok(Self::new(
            Goal::Solve,
            f32::from_bits(launch.alpha),
            [a, b.clone(), b],
            launch.n,
        ))
    }

    fn new(goal: Goal, alpha: f32, [a, b, output]: [Band; 3], columns: u32) -> Self {
        Self {
            // A row of a lower triangle uses the rows of B above it. A product needs those as they
            // were, and a solve needs them solved.
            goes_up: a.shape.is_lower() == matches!(goal, Goal::Multiply { .. }),
            rows: 0..0,
            columns: 0..0,
            sums: Box::new([[0.0; TILE]; TILE]),
            depths_left: 0..0,
            rows_left: 0..0,
            columns_left: 0..if output.shape.is_empty() {
                0
            } else {
                columns as usize
            },
            goal,
            alpha,
            a,
            b,
            output,
        }
    }

    fn begin_tile(&mut self) {
        self.rows = take_tile(&mut self.rows_left, self.goes_up);
        self.sums.fill([0.0; TILE]);
        let depths = self.a.shape.columns_in(&self.rows);
        self.depths_left = match self.goal {
            Goal::Multiply { .. } => depths,
            Goal::Solve if self.goes_up => self.rows.end..depths.end,
            Goal::Solve => depths.start..self.rows.start,
        };
    }

    fn accumulate(&mut self) {
        let (a, b) = (self.a.elements(), self.b.elements());
        let mut row_of_b = [0.0; TILE];
        let (row_of_b, _) = row_of_b.split_at_mut(self.columns.len().min(TILE));
        for depth in take_tile(&mut self.depths_left, false) {
            for (value, column) in row_of_b.iter_mut().zip(self.columns.clone()) {
                *value = b.get(depth, column);
            }
            let rows = a.rows_among(&self.rows, depth);
            for (sums, row) in self
                .sums
                .iter_mut()
                .skip(rows.start - self.rows.start)
                .zip(rows)
            {
                add_multiple(sums, a.get(row, depth), row_of_b);
            }
        }
    }

    fn store_product(&self, beta: f32) {
        let c = self.output.elements();
        for (index, column) in self.columns.clone().enumerate() {
            let rows = c.rows_among(&self.rows, column);
            let sums = self.sums.iter().skip(rows.start - self.rows.start);
            for (sum, row) in sums.filter_map(|sums| sums.get(index)).zip(rows) {
                let kept = if beta == 0.0 {
                    0.0
                } else {
                    beta * c.get(row, column)
                };
                c.set(row, column, self.alpha * sum + kept);
            }
        }
    }

    fn substitute(&mut self) {
        let (a, b) = (self.a.elements(), self.output.elements());
        let mut solved = [0.0; TILE];
        let (solved, _) = solved.split_at_mut(self.columns.len().min(TILE));
        for done in 0..self.rows.len() {
            let index = if self.goes_up {
                self.rows.len() - 1 - done
            } else {
                done
            };
            let pivot = self.rows.start + index;
            let diagonal = a.get(pivot, pivot);
            let sums = self.sums.get(index).into_iter().flatten();
            for ((x, sum), column) in solved.iter_mut().zip(sums).zip(self.columns.clone()) {
                *x = (self.alpha * b.get(pivot, column) - sum) / diagonal;
                b.set(pivot, column, *x);
            }
            // This also adds to the pivot's own sums, which are no longer needed.
            let rows = a.rows_among(&self.rows, pivot);
            for (sums, row) in self
                .sums
                .iter_mut()
                .skip(rows.start - self.rows.start)
                .zip(rows)
            {
                add_multiple(sums, a.get(row, pivot), solved);
            }
        }
    }
}

impl Kernel for BandProduct {
    fn step(&mut self) -> Option<u64> {
        for _ in 0..MOVES_IN_A_STEP {
            if !self.depths_left.is_empty() {
                self.accumulate();
            } else if !self.rows.is_empty() {
                match self.goal {
                    Goal::Multiply { beta } => self.store_product(beta),
                    Goal::Solve => self.substitute(),
                }
                self.rows = 0..0;
            } else if !self.rows_left.is_empty() {
                self.begin_tile();
            } else if !self.columns_left.is_empty() {
                self.columns = take_tile(&mut self.columns_left, false);
                self.rows_left = self.output.shape.rows_in(&self.columns);
            } else {
                return Some(0);
            }
        }
        None
    }
}

/// Removes up to a tile's rows or columns from one end of `range`, and returns them.
fn take_tile(range: &mut Range<usize>, from_end: bool) -> Range<usize> {
    let length = range.len().min(TILE);
    if from_end {
        range.end -= length;
        range.end..range.end + length
    } else {
        range.start += length;
        range.start - length..range.start
    }
}

fn add_multiple(sums: &mut [f32], factor: f32, values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += factor * value;
    }
}
