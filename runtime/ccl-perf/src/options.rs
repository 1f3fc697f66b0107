// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command line. Its spellings are those of nccl-tests.

use std::ffi::c_int;

use clap::{value_parser, ArgAction, Parser, ValueEnum};
use cnuasccl::Reduction;

/// Measures a collective over a range of sizes. Start it with cnuasrun.
#[derive(Parser)]
#[command(name = "cnuasccl-perf", version)]
pub struct Options {
    /// What to measure
    #[arg(default_value = "all_reduce")]
    pub collective: Collective,
    /// The first size, like 8 or 1M
    #[arg(short = 'b', long, default_value = "8", value_parser = size)]
    pub minbytes: usize,
    /// The largest size
    #[arg(short = 'e', long, default_value = "16M", value_parser = size)]
    pub maxbytes: usize,
    /// Each size is this many times the last
    #[arg(short = 'f', long, default_value_t = 2, value_parser = value_parser!(u16).range(2..))]
    pub stepfactor: u16,
    /// The calls that are timed, for each size
    #[arg(short = 'n', long, default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    pub iters: u32,
    /// The calls before those
    #[arg(short = 'w', long = "warmup_iters", default_value_t = 5)]
    pub warmup_iters: u32,
    /// The type of the elements
    #[arg(short = 'd', long, default_value = "float")]
    pub datatype: DataType,
    /// The reduction
    #[arg(short = 'o', long, default_value = "sum")]
    pub op: Operator,
    /// The root of a broadcast or a reduce
    #[arg(short = 'r', long, default_value_t = 0)]
    pub root: usize,
    /// Whether to count the wrong elements of each size
    #[arg(short = 'c', long, default_value = "1", action = ArgAction::Set)]
    #[arg(value_name = "0|1", value_parser = clap::builder::BoolishValueParser::new())]
    pub check: bool,
    /// This process's rank
    #[arg(long, env = "CNUASCCL_RANK", default_value_t = 0)]
    pub rank: usize,
    /// The number of ranks
    #[arg(long, env = "CNUASCCL_RANKS", default_value_t = 1)]
    pub ranks: usize,
    /// This process's GPU
    #[arg(long, env = "CNUASCCL_LOCAL_RANK", default_value_t = 0)]
    pub device: c_int,
}

fn size(text: &str) -> anyhow::Result<usize> {
    Ok(parse_size::Config::new()
        .with_binary()
        .parse_size(text)?
        .try_into()?)
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Collective {
    AllReduce,
    AllGather,
    Broadcast,
    Reduce,
    ReduceScatter,
    Alltoall,
    Sendrecv,
}

/// In the order of `cnuascclDataType_t`.
#[derive(Clone, Copy, ValueEnum)]
pub enum DataType {
    Int8,
    Uint8,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Half,
    Float,
    Double,
    Bfloat16,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Operator {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
}

impl From<Operator> for Reduction {
    fn from(operator: Operator) -> Self {
        match operator {
            Operator::Sum => Self::Sum,
            Operator::Prod => Self::Product,
            Operator::Max => Self::Max,
            Operator::Min => Self::Min,
            Operator::Avg => Self::Average,
        }
    }
}

/// A value as the command line spells it.
pub fn spelling(value: &impl ValueEnum) -> String {
    (value.to_possible_value()).map_or_else(String::new, |it| it.get_name().into())
}
