// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! CnuasIR: the profile of WebAssembly in which the GPU's loadable kernels come.
//!
//! `docs/gpu-kernels.md` specifies it. [`Object::parse`] checks an object against all of its rules.
//! `cnuascc` and libcnuasdev do that to explain a refusal, and the runner does it again, since it
//! trusts neither.

mod imports;
mod kernel_table;
mod module;
#[cfg(test)]
mod tests;

pub use imports::{BARRIER, IMPORT_MODULE};
pub use kernel_table::{Parameter, KERNEL_SECTION, VERSION};
pub use module::FEATURES;

use std::ops::Range;

use cnuasgpu_uapi::abi::CNUASGPU_MAX_OBJECT_SIZE;

/// The addresses that an object may use for its own variables. Those below fault, as NULL must.
pub const VARIABLE_ADDRESSES: Range<u64> = 1 << 16..16 << 20;
/// The exported global that points to the top of a thread's stack.
pub const STACK_POINTER: &str = "__stack_pointer";

/// Why an object is not CnuasIR.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is too large.
    #[error("an object has at most {CNUASGPU_MAX_OBJECT_SIZE} bytes")]
    TooLarge,
    /// It is something else altogether, such as source code.
    #[error("it is not WebAssembly; make an object with cnuascc")]
    NotWebAssembly,
    /// It is damaged, or uses a feature of WebAssembly that the profile lacks.
    #[error(transparent)]
    Invalid(#[from] wasmparser::BinaryReaderError),
    /// It breaks a rule of the profile.
    #[error("{0}")]
    Rule(String),
}

type Result<T = ()> = std::result::Result<T, Error>;

fn require(is_kept: bool, rule: impl std::fmt::Display) -> Result {
    match is_kept {
        true => Ok(()),
        false => Err(Error::Rule(rule.to_string())),
    }
}

/// A function that can be launched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// The name under which it is exported.
    pub name: String,
    /// Where each of its parameters goes in a launch.
    pub parameters: Vec<Parameter>,
    /// Whether it can reach a barrier. Each thread of a block then needs a stack of its own.
    pub has_barrier: bool,
}

/// What an object holds.
#[derive(Clone, Debug)]
pub struct Object {
    /// There is at least one.
    pub kernels: Vec<Kernel>,
    /// Where its variables end, within [`VARIABLE_ADDRESSES`].
    pub variables_end: u64,
}

impl Object {
    /// Checks an object.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > CNUASGPU_MAX_OBJECT_SIZE as usize {
            return Err(Error::TooLarge);
        }
        if !wasmparser::Parser::is_core_wasm(bytes) {
            return Err(Error::NotWebAssembly);
        }
        let module = module::Module::parse(bytes)?;
        let kernel = |(name, parameters): (&str, _)| {
            Ok(Kernel {
                has_barrier: module.check_kernel(name)?,
                name: name.into(),
                parameters,
            })
        };
        let kernels = kernel_table::parse(module.kernel_table.clone())?.into_iter();
        Ok(Self {
            kernels: kernels.map(kernel).collect::<Result<_>>()?,
            variables_end: module.memory_size,
        })
    }
}
