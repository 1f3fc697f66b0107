// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The product of two matrices, a tile at a time.

use cnuas_pci::status::{require, reserved};
use cnuasgpu_uapi::abi::cnuasgpu_sgemm;

use super::gemm::Product;
use super::operand::{Matrix, Operands};
use super::Kernel;
use crate::failure::WorkError;

/// A step updates a square of C with this side...
const TILE: usize = 1152;
/// ...from this many columns of A and rows of B. That is about a billion operations.
const DEPTH: usize = 384;

pub struct Sgemm {
    alpha: f32,
    a: Matrix,
    b: Matrix,
    beta: f32,
    c: Matrix,
    /// The corner of the next tile of C.
    row: usize,
    column: usize,
    /// How many columns of A that tile has had.
    depth: usize,
}

impl Sgemm {
    pub fn new(launch: cnuasgpu_sgemm, operands: &mut Operands) -> Result<Self, WorkError> {
        reserved(&launch.reserved)?;
        let alpha = f32::from_bits(launch.alpha);
        let has_product = alpha != 0.0 && launch.m != 0 && launch.n != 0;
        let k = if has_product { launch.k } else { 0 };
        let kernel = Self {
            alpha,
            a: operands.matrix(launch.a, launch.m, k)?,
            b: operands.matrix(launch.b, k, launch.n)?,
            beta: f32::from_bits(launch.beta),
            c: operands.matrix(launch.c, launch.m, launch.n)?,
            row: 0,
            column: 0,
            depth: 0,
        };
        require(kernel.c.has_distinct_elements())?;
        Ok(kernel)
    }
}

impl Kernel for Sgemm {
    fn step(&mut self) -> Option<u64> {
        let (rows, columns) = (self.row..self.row + TILE, self.column..self.column + TILE);
        let depths = self.depth..self.depth + DEPTH;
        let tile = Product {
            alpha: self.alpha,
            a: self.a.block(rows.clone(), depths.clone()),
            b: self.b.block(depths, columns.clone()),
            beta: if self.depth == 0 { self.beta } else { 1.0 },
            c: self.c.block(rows, columns),
        };
        tile.compute();

        self.depth += DEPTH;
        if self.depth >= self.a.columns().count {
            (self.depth, self.row) = (0, self.row + TILE);
        }
        if self.row >= self.c.rows().count {
            (self.row, self.column) = (0, self.column + TILE);
        }
        (self.c.is_empty() || self.column >= self.c.columns().count).then_some(0)
    }
}
