// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel that combines two arrays element by element, for reductions among GPUs.

use std::marker::PhantomData;
use std::sync::Arc;

use cnuas_pci::status::require;
use cnuasgpu_uapi::abi::{self, cnuasgpu_combine};
use half::{bf16, f16};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::operand::Operands;
use super::Kernel;
use crate::failure::WorkError;
use crate::heap::Buffer;

/// The elements in a run. The runs of both inputs fit the first-level cache.
const RUN: usize = 1024;
const RUNS_IN_A_STEP: usize = 1024;

trait Element: Copy + Send + FromBytes + IntoBytes + Immutable + 'static {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn larger(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;
    /// `divisor` is positive.
    fn quotient(self, divisor: i8) -> Self;
}

macro_rules! elements {
    ($($type:ty),*: $sum:path, $product:path, $convert:expr) => {$(
        impl Element for $type {
            fn sum(self, other: Self) -> Self {
                $sum(self, other)
            }
            fn product(self, other: Self) -> Self {
                $product(self, other)
            }
            fn larger(self, other: Self) -> Self {
                self.max(other)
            }
            fn smaller(self, other: Self) -> Self {
                self.min(other)
            }
            fn quotient(self, divisor: i8) -> Self {
                self / $convert(divisor)
            }
        }
    )*};
}

elements!(i8, i32, i64: Self::wrapping_add, Self::wrapping_mul, Self::from);
elements!(u8: Self::wrapping_add, Self::wrapping_mul, i8::unsigned_abs);
elements!(u32, u64: Self::wrapping_add, Self::wrapping_mul, |it: i8| Self::from(it.unsigned_abs()));
elements!(f16, bf16, f32, f64: std::ops::Add::add, std::ops::Mul::mul, Self::from);

pub fn prepare(
    arguments: cnuasgpu_combine,
    operands: &mut Operands,
) -> Result<Box<dyn Kernel>, WorkError> {
    let prepare = match arguments.element {
        abi::CNUASGPU_TYPE_I8 => Combine::<i8>::prepare,
        abi::CNUASGPU_TYPE_U8 => Combine::<u8>::prepare,
        abi::CNUASGPU_TYPE_I32 => Combine::<i32>::prepare,
        abi::CNUASGPU_TYPE_U32 => Combine::<u32>::prepare,
        abi::CNUASGPU_TYPE_I64 => Combine::<i64>::prepare,
        abi::CNUASGPU_TYPE_U64 => Combine::<u64>::prepare,
        abi::CNUASGPU_TYPE_F16 => Combine::<f16>::prepare,
        abi::CNUASGPU_TYPE_F32 => Combine::<f32>::prepare,
        abi::CNUASGPU_TYPE_F64 => Combine::<f64>::prepare,
        abi::CNUASGPU_TYPE_BF16 => Combine::<bf16>::prepare,
        _ => return Err(WorkError::BadWork),
    };
    prepare(arguments, operands)
}

struct Combine<T> {
    /// The buffers of x, y and the result, each with the offset of the first element.
    arrays: [(Arc<Buffer>, u64); 3],
    /// In bytes, like `done`.
    length: u64,
    done: u64,
    operation: u32,
    divisor: i8,
    _element: PhantomData<T>,
}

impl<T: Element> Combine<T> {
    fn prepare(
        arguments: cnuasgpu_combine,
        operands: &mut Operands,
    ) -> Result<Box<dyn Kernel>, WorkError> {
        let divisor = i8::try_from(arguments.divisor).unwrap_or(0);
        let is_known = arguments.operation <= abi::CNUASGPU_COMBINE_MIN;
        require(is_known && divisor > 0 && arguments.reserved == 0)?;
        let length = arguments.count.checked_mul(size_of::<T>() as u64);
        let length = length.ok_or(WorkError::BadWork)?;
        let [x, y, result] =
            [arguments.x, arguments.y, arguments.result].map(|it| operands.bytes(it, length));
        Ok(Box::new(Self {
            arrays: [x?, y?, result?],
            length,
            done: 0,
            operation: arguments.operation,
            divisor,
            _element: PhantomData,
        }))
    }

    fn combine(&self, xs: &mut [T], ys: &[T]) {
        let pairs = xs.iter_mut().zip(ys);
        match self.operation {
            abi::CNUASGPU_COMBINE_SUM => pairs.for_each(|(x, &y)| *x = x.sum(y)),
            abi::CNUASGPU_COMBINE_PRODUCT => pairs.for_each(|(x, &y)| *x = x.product(y)),
            abi::CNUASGPU_COMBINE_MAX => pairs.for_each(|(x, &y)| *x = x.larger(y)),
            _ => pairs.for_each(|(x, &y)| *x = x.smaller(y)),
        }
        if self.divisor != 1 {
            xs.iter_mut().for_each(|x| *x = x.quotient(self.divisor));
        }
    }
}

impl<T: Element> Kernel for Combine<T> {
    fn step(&mut self) -> Option<u64> {
        let (mut xs, mut ys) = ([T::new_zeroed(); RUN], [T::new_zeroed(); RUN]);
        for _ in 0..RUNS_IN_A_STEP {
            let length = (self.length - self.done).min(size_of_val(&xs) as u64);
            let runs = (self.arrays.each_ref()).map(|it| it.0.slice(it.1 + self.done, length));
            // The launch has checked the ranges, so each slice exists.
            let ([Some(x), Some(y), Some(result)], 1..) = (runs, length) else {
                return Some(0);
            };
            x.copy_to(xs.as_mut_bytes());
            y.copy_to(ys.as_mut_bytes());
            self.combine(&mut xs, &ys);
            result.copy_from(xs.as_bytes());
            self.done += length;
        }
        None
    }
}
