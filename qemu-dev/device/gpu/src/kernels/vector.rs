// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernels on vectors. Each copies a short run of elements out of device memory at a time.

use cnuas_pci::status::{require, reserved};
use cnuasgpu_uapi::abi::{
    self, cnuasgpu_vector_add, cnuasgpu_vector_dot, cnuasgpu_vector_reduce, cnuasgpu_vector_scale,
    cnuasgpu_vector_transform,
};

use super::operand::{Matrix, Operands};
use super::Kernel;
use crate::failure::WorkError;

/// The elements in a run. The runs of three vectors fit the first-level cache.
const RUN: usize = 2048;
const RUNS_IN_A_STEP: usize = 256;

/// `N` vectors of one length, and how far a kernel has come along them.
struct Sweep<const N: usize> {
    vectors: [Matrix; N],
    run: usize,
    done: usize,
}

impl<const N: usize> Sweep<N> {
    fn new(vectors: [Matrix; N]) -> Self {
        Self {
            vectors,
            run: RUN,
            done: 0,
        }
    }

    /// Goes an element at a time if a vector with this stride is written, and repeats one element.
    /// Each update of that element must see the one before.
    fn writing(self, stride: i32) -> Self {
        let run = if stride == 0 { 1 } else { self.run };
        Self { run, ..self }
    }

    /// Calls `visit` with the vectors' next runs, for one step. Returns whether they are at an end.
    fn step(&mut self, mut visit: impl FnMut([Matrix; N])) -> bool {
        for _ in 0..RUNS_IN_A_STEP {
            let rows = self.done..self.done.saturating_add(self.run);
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
            sweep: Sweep::new([vector(launch.x)?, vector(launch.y)?, vector(launch.sum)?])
                .writing(launch.sum.stride),
        })
    }
}

impl Kernel for VectorAdd {
    fn step(&mut self) -> Option<u64> {
        let (mut xs, mut ys) = ([0.0; RUN], [0.0; RUN]);
        let is_done = self.sweep.step(|[x, y, sum]| {
            let (xs, ys) = (x.column(0).read(&mut xs), y.column(0).read(&mut ys));
            (ys.iter_mut().zip(xs)).for_each(|(y, x)| *y += self.alpha * *x);
            sum.column(0).write(ys);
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
            let pairs = x
                .column(0)
                .read(&mut xs)
                .iter()
                .zip(y.column(0).read(&mut ys));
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
            sweep: Sweep::new([operands.vector(launch.x, launch.count)?]).writing(launch.x.stride),
        })
    }
}

impl Kernel for VectorScale {
    fn step(&mut self) -> Option<u64> {
        let mut xs = [0.0; RUN];
        let is_done = self.sweep.step(|[x]| {
            let xs = x.column(0).read(&mut xs);
            xs.iter_mut().for_each(|x| *x *= self.alpha);
            x.column(0).write(xs);
        });
        is_done.then_some(0)
    }
}

enum Transform {
    Copy,
    Swap,
    /// By h11, h21, h12 and h22.
    Rotate([f32; 4]),
}

pub struct VectorTransform {
    transform: Transform,
    sweep: Sweep<2>,
}

impl VectorTransform {
    pub fn new(
        launch: cnuasgpu_vector_transform,
        operands: &mut Operands,
    ) -> Result<Self, WorkError> {
        reserved(&launch.reserved)?;
        let mut vector = |vector| operands.vector(vector, launch.count);
        let sweep = Sweep::new([vector(launch.x)?, vector(launch.y)?]).writing(launch.y.stride);
        let (transform, sweep) = match (launch.operation, launch.h) {
            (abi::CNUASGPU_TRANSFORM_COPY, [0, 0, 0, 0]) => (Transform::Copy, sweep),
            (abi::CNUASGPU_TRANSFORM_SWAP, [0, 0, 0, 0]) => {
                (Transform::Swap, sweep.writing(launch.x.stride))
            }
            (abi::CNUASGPU_TRANSFORM_ROTATE, h) => (
                Transform::Rotate(h.map(f32::from_bits)),
                sweep.writing(launch.x.stride),
            ),
            _ => return Err(WorkError::BadWork),
        };
        Ok(Self { transform, sweep })
    }
}

impl Kernel for VectorTransform {
    fn step(&mut self) -> Option<u64> {
        let (mut xs, mut ys) = ([0.0; RUN], [0.0; RUN]);
        let is_done = self.sweep.step(|[x, y]| {
            let xs = x.column(0).read(&mut xs);
            match self.transform {
                Transform::Copy => y.column(0).write(xs),
                Transform::Swap => {
                    x.column(0).write(y.column(0).read(&mut ys));
                    y.column(0).write(xs);
                }
                Transform::Rotate([h11, h21, h12, h22]) => {
                    let ys = y.column(0).read(&mut ys);
                    for (x, y) in xs.iter_mut().zip(ys.iter_mut()) {
                        (*x, *y) = (h11 * *x + h12 * *y, h21 * *x + h22 * *y);
                    }
                    x.column(0).write(xs);
                    y.column(0).write(ys);
                }
            }
        });
        is_done.then_some(0)
    }
}

/// Finds the sum of the magnitudes and the largest of them, and returns one of the two.
pub struct VectorReduce {
    returns_sum: bool,
    sum: f64,
    /// The largest magnitude so far, and its index.
    largest: (f32, u64),
    index: u64,
    sweep: Sweep<1>,
}

impl VectorReduce {
    pub fn new(launch: cnuasgpu_vector_reduce, operands: &mut Operands) -> Result<Self, WorkError> {
        reserved(&launch.reserved)?;
        let returns_sum = launch.operation == abi::CNUASGPU_REDUCE_SUM;
        require(returns_sum || launch.operation == abi::CNUASGPU_REDUCE_LARGEST)?;
        let sweep = Sweep::new([operands.vector(launch.x, launch.count)?]);
        Ok(Self {
            returns_sum,
            sum: 0.0,
            largest: (0.0, 0),
            index: 0,
            sweep,
        })
    }
}

impl Kernel for VectorReduce {
    fn step(&mut self) -> Option<u64> {
        let mut xs = [0.0; RUN];
        let is_done = self.sweep.step(|[x]| {
            for magnitude in x.column(0).read(&mut xs).iter().map(|x| x.abs()) {
                self.sum += f64::from(magnitude);
                if self.index == 0 || magnitude > self.largest.0 {
                    self.largest = (magnitude, self.index);
                }
                self.index += 1;
            }
        });
        is_done.then_some(if self.returns_sum {
            self.sum.to_bits()
        } else {
            self.largest.1
        })
    }
}
