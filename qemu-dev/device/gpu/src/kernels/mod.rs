// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The fixed kernels, which run as native code.
//!
//! A launch is checked once, on the GPU's own thread, and its operands then keep their buffers.
//! The guest may still change that memory at any time, which can garble only the results.

mod band;
mod band_product;
mod combine;
mod gemm;
mod operand;
mod sgemm;
#[cfg(test)]
mod tests;
mod vector;

use cnuasgpu_uapi::abi::{self, cnuasgpu_work};

use crate::context::Context;
use crate::failure::WorkError;
use crate::stream::arguments;
use band_product::BandProduct;
use operand::Operands;
use sgemm::Sgemm;
use vector::{VectorAdd, VectorDot, VectorReduce, VectorScale, VectorTransform};

/// A kernel that has been launched.
pub trait Kernel: Send {
    /// Does some milliseconds of the work at most. Returns the kernel's result once all is done.
    fn step(&mut self) -> Option<u64>;
}

/// Checks a launch. Returns its kernel, and the addresses of the mappings that the kernel uses.
pub fn prepare(
    work: &cnuasgpu_work,
    context: &Context,
) -> Result<(Box<dyn Kernel>, Vec<u64>), WorkError> {
    let mut all = Operands::new(context);
    let operands = &mut all;
    let kernel: Box<dyn Kernel> = match work.kernel {
        abi::CNUASGPU_KERNEL_SGEMM => Box::new(Sgemm::new(arguments(work)?, operands)?),
        abi::CNUASGPU_KERNEL_VECTOR_ADD => Box::new(VectorAdd::new(arguments(work)?, operands)?),
        abi::CNUASGPU_KERNEL_VECTOR_DOT => Box::new(VectorDot::new(arguments(work)?, operands)?),
        abi::CNUASGPU_KERNEL_VECTOR_SCALE => {
            Box::new(VectorScale::new(arguments(work)?, operands)?)
        }
        abi::CNUASGPU_KERNEL_VECTOR_TRANSFORM => {
            Box::new(VectorTransform::new(arguments(work)?, operands)?)
        }
        abi::CNUASGPU_KERNEL_VECTOR_REDUCE => {
            Box::new(VectorReduce::new(arguments(work)?, operands)?)
        }
        abi::CNUASGPU_KERNEL_BAND_MULTIPLY => {
            Box::new(BandProduct::multiply(arguments(work)?, operands)?)
        }
        abi::CNUASGPU_KERNEL_BAND_SOLVE => {
            Box::new(BandProduct::solve(arguments(work)?, operands)?)
        }
        abi::CNUASGPU_KERNEL_COMBINE => combine::prepare(arguments(work)?, operands)?,
        _ => return Err(WorkError::BadWork),
    };
    Ok((kernel, all.into_mappings()))
}
