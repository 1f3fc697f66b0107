// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The custom section that lists an object's kernels.
//!
//! It starts with the version of CnuasIR. Each kernel follows: its name, the number of its
//! parameters, and the offset and the size of each. Numbers and names have WebAssembly's encoding.

use cnuasgpu_uapi::abi::CNUASGPU_MAX_PARAMETER_SIZE;
use wasmparser::BinaryReader;

use crate::{require, Result};

/// The name of the section.
pub const KERNEL_SECTION: &str = "cnuas.kernels";
/// The version of CnuasIR.
pub const VERSION: u32 = 1;
const MAX_KERNELS: usize = 256;

/// The place of one parameter among a launch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// In bytes.
    pub offset: u32,
    /// In bytes.
    pub size: u32,
}

pub fn parse(mut table: BinaryReader<'_>) -> Result<Vec<(&str, Vec<Parameter>)>> {
    let (version, mut kernels) = (table.read_var_u32()?, Vec::new());
    let rule = format_args!("it is CnuasIR {version}, and this release has version {VERSION}");
    require(version == VERSION, rule)?;
    while !table.eof() {
        let rule = format_args!("an object has at most {MAX_KERNELS} kernels");
        require(kernels.len() < MAX_KERNELS, rule)?;
        let (name, mut parameters, mut end) = (table.read_string()?, Vec::new(), 0);
        let is_word = |it: char| it.is_alphanumeric() || "_:$".contains(it);
        let rule = format_args!("{name:?} cannot be a kernel's name");
        require(
            (1..256).contains(&name.len()) && name.chars().all(is_word),
            rule,
        )?;
        let is_new = kernels.iter().all(|(other, _)| *other != name);
        require(is_new, format_args!("two kernels have the name {name}"))?;
        for _ in 0..table.read_var_u32()? {
            let (offset, size) = (table.read_var_u32()?, table.read_var_u32()?);
            let rule = format_args!("a parameter of {name} is empty, or overlaps the one before");
            require(offset >= end && size != 0, rule)?;
            end = offset.saturating_add(size);
            let most = CNUASGPU_MAX_PARAMETER_SIZE;
            let rule = format_args!("the parameters of {name} take more than {most} bytes");
            require(end <= most, rule)?;
            parameters.push(Parameter { offset, size });
        }
        kernels.push((name, parameters));
    }
    require(!kernels.is_empty(), "it has no kernel")?;
    Ok(kernels)
}
