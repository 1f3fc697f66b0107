// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernels on vectors. Each copies a short run of elements out of device memory at a time.

use cnuas_pci::status::reserved;
use cnuasgpu_uapi::abi::{cnuasgpu_vector_add, cnuasgpu_vector_dot, cnuasgpu_vector_scale};

use super::operand::{Matrix, Operands};
use super::Kernel;
use crate::stream::WorkError;

/// The elements in a run. The runs of three vectors fit the first-level cache.
const RUN: usize = 2048;
const RUNS_IN_A_STEP: usize = 256;

/// `N` vectors of one length, and how far a kernel has come along them.
struct Sweep<const N: usize> {
    vectors: [Matrix; N],
    done: usize,
}

impl<const N: usize> Sweep<N> {
    fn new(vectors: [Matrix; N]) -> Self {
        Self { vectors, done: 0 }
    }

    /// Calls `visit` with the vectors' next runs, for one step. Returns whether they are at an end.
    fn step(&mut self, mut visit: impl FnMut([Matrix; N])) -> bool {
        for _ in 0..RUNS_IN_A_STEP {
            let rows = self.done..self.done.saturating_add(RUN);
            self.done = rows.end;
            let runs = (self.vectors.each_ref()).map(|vector| vector.block(rows.clone(), 0..1));
            if runs.iter().any(Matrix::is_empty) {
                return true;
            }
            visit(runs);
        }
        false
    }
}

pub struct VectorAdd {
    alpha: f32,
    sweep: Sweep<3>,
}

impl VectorAdd {
    pub fn new(launch: cnuasgpu_vector_add, operands: &mut Operands) -> Result<Self, WorkError> {
        reserved(&launch.reserved)?;
        let mut vector = |vector| operands.vector(vector, launch.count);
        Ok(Self {
            alpha: f32::from_bits(launch.alpha),
            sweep: Sweep::new([vector(launch.x)?, vector(launch.y)?, vector(launch.sum)?]),
        })
    }
}

impl Kernel for VectorAdd {
    fn step(&mut self) -> Option<u64> {
        let (mut xs, mut ys) = ([0.0; RUN], [0.0; RUN]);
        let is_done = self.sweep.step(|[x, y, sum]| {
            let (xs, ys) = (x.read_column(&mut xs), y.read_column(&mut ys));
            (ys.iter_mut().zip(xs)).for_each(|(y, x)| *y += self.alpha * *x);
            sum.write_column(ys);
        });
        is_done.then_some(0)
    }
}

pub struct VectorDot {
    sum: f64,
    sweep: Sweep<2>,
}

impl VectorDot {
    pub fn new(launch: cnuasgpu_vector_dot, operands: &mut Operands) -> Result<Self, WorkError> {
        let mut vector = |vector| operands.vector(vector, launch.count);
        let sweep = Sweep::new([vector(launch.x)?, vector(launch.y)?]);
        Ok(Self { sum: 0.0, sweep })
    }
}

impl Kernel for VectorDot {
    fn step(&mut self) -> Option<u64> {
        let (mut xs, mut ys) = ([0.0; RUN], [0.0; RUN]);
        let is_done = self.sweep.step(|[x, y]| {
            let pairs = x.read_column(&mut xs).iter().zip(y.read_column(&mut ys));
            self.sum += pairs
                .map(|(x, y)| f64::from(*x) * f64::from(*y))
                .sum::<f64>();
        });
        is_done.then_some(self.sum.to_bits())
    }
}

pub struct VectorScale {
    alpha: f32,
    sweep: Sweep<1>,
}

impl VectorScale {
    pub fn new(launch: cnuasgpu_vector_scale, operands: &mut Operands) -> Result<Self, WorkError> {
        reserved(&launch.reserved)?;
        Ok(Self {
            alpha: f32::from_bits(launch.alpha),
            sweep: Sweep::new([operands.vector(launch.x, launch.count)?]),
        })
    }
}

impl Kernel for VectorScale {
    fn step(&mut self) -> Option<u64> {
        let mut xs = [0.0; RUN];
        let is_done = self.sweep.step(|[x]| {
            let xs = x.read_column(&mut xs);
            xs.iter_mut().for_each(|x| *x *= self.alpha);
            x.write_column(xs);
        });
        is_done.then_some(0)
    }
}
