// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The inputs, and the results that they must give. All values are so small that any type holds
//! them and their sums exactly.

use half::{bf16, f16};

use crate::options::{Collective, DataType, Operator, Options};

/// The inputs repeat after this many elements. It is prime, so that no chunk is a multiple of it.
const PERIOD: usize = 251;

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the values are small"
)]
fn encode(value: f64, datatype: DataType) -> Vec<u8> {
    match datatype {
        DataType::Int8 | DataType::Uint8 => vec![value as u8],
        DataType::Int32 | DataType::Uint32 => (value as u32).to_le_bytes().into(),
        DataType::Int64 | DataType::Uint64 => (value as u64).to_le_bytes().into(),
        DataType::Half => f16::from_f64(value).to_le_bytes().into(),
        DataType::Float => (value as f32).to_le_bytes().into(),
        DataType::Double => value.to_le_bytes().into(),
        DataType::Bfloat16 => bf16::from_f64(value).to_le_bytes().into(),
    }
}

fn value(options: &Options, rank: usize, index: usize) -> f64 {
    let place = (index + 7 * rank) % PERIOD;
    match options.op {
        Operator::Prod => 1.0 + f64::from(place == 0),
        _ => (place % 3) as f64,
    }
}

fn reduced(options: &Options, index: usize) -> f64 {
    let values = (0..options.ranks).map(|rank| value(options, rank, index));
    match options.op {
        Operator::Sum => values.sum(),
        Operator::Prod => values.product(),
        Operator::Max => values.fold(f64::MIN, f64::max),
        Operator::Min => values.fold(f64::MAX, f64::min),
        Operator::Avg => values.sum::<f64>() / options.ranks as f64,
    }
}

/// `count` elements, of which `value` gives the first period.
fn repeated(options: &Options, count: usize, value: impl Fn(usize) -> f64) -> Vec<u8> {
    let period = Vec::from_iter((0..PERIOD).flat_map(|it| encode(value(it), options.datatype)));
    let mut bytes = period.repeat(count.div_ceil(PERIOD));
    bytes.truncate(count * period.len() / PERIOD);
    bytes
}

/// This rank's input of `count` elements.
pub fn input(options: &Options, count: usize) -> Vec<u8> {
    repeated(options, count, |index| value(options, options.rank, index))
}

/// This rank's output, for a call with that `count`.
pub fn output(options: &Options, count: usize) -> Vec<u8> {
    let &Options {
        rank, ranks, root, ..
    } = options;
    let of_rank =
        |rank, start| repeated(options, count, |index| value(options, rank, start + index));
    match options.collective {
        Collective::AllReduce | Collective::Reduce => {
            repeated(options, count, |it| reduced(options, it))
        }
        Collective::ReduceScatter => {
            repeated(options, count, |it| reduced(options, rank * count + it))
        }
        Collective::Broadcast => of_rank(root, 0),
        Collective::Sendrecv => of_rank((rank + ranks - 1) % ranks, 0),
        Collective::AllGather => Vec::from_iter((0..ranks).map(|it| of_rank(it, 0))).concat(),
        Collective::Alltoall => {
            Vec::from_iter((0..ranks).map(|it| of_rank(it, rank * count))).concat()
        }
    }
}
