// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions that an object may import. None of them can reach memory or the host.

use wasmparser::FuncType;
use wasmparser::ValType::{F32, F64, I32};

/// The module from which an object imports everything.
pub const IMPORT_MODULE: &str = "cnuas";
/// `__syncthreads`. Its parameter is a number for the place of the call, such as its line.
pub const BARRIER: &str = "barrier";

/// The functions of C's library with one parameter, and with two. Each takes doubles, and has a
/// twin for floats whose name ends in `f`.
const UNARY: [&str; 19] = [
    "acos", "asin", "atan", "cbrt", "cos", "cosh", "erf", "exp", "exp2", "expm1", "log", "log10",
    "log1p", "log2", "round", "sin", "sinh", "tan", "tanh",
];
const BINARY: [&str; 4] = ["atan2", "fmod", "hypot", "pow"];

/// The type of the function `name`, if there is one.
pub fn signature(name: &str) -> Option<FuncType> {
    let math = |name, number| match name {
        _ if UNARY.contains(&name) => Some(FuncType::new([number], [number])),
        _ if BINARY.contains(&name) => Some(FuncType::new([number; 2], [number])),
        _ => None,
    };
    match name {
        BARRIER => Some(FuncType::new([I32], [])),
        _ => math(name, F64).or_else(|| math(name.strip_suffix('f')?, F32)),
    }
}
