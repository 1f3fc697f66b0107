// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The loader of the GPU's objects. What it accepts must keep the limits that the runner relies on.

use cnuas_ir::{Object, VARIABLE_ADDRESSES};
use cnuasgpu_uapi::abi::CNUASGPU_MAX_PARAMETER_SIZE;

use crate::RequestCounts;

pub fn run(input: &[u8]) -> RequestCounts {
    let (object, mut counts) = (Object::parse(input), RequestCounts::default());
    counts.count(object.is_ok());
    if let Ok(Object {
        kernels,
        variables_end,
    }) = object
    {
        assert!((VARIABLE_ADDRESSES.start..=VARIABLE_ADDRESSES.end).contains(&variables_end));
        assert!(!kernels.is_empty());
        for kernel in kernels {
            assert!(!kernel.name.contains(char::is_control));
            let mut ends = kernel.parameters.iter().map(|it| it.offset + it.size);
            assert!(ends.all(|end| end <= CNUASGPU_MAX_PARAMETER_SIZE));
        }
    }
    counts
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![wat::parse_str(include_str!(
        "../../../../qemu-dev/device/ir/src/sample.wat"
    ))
    .unwrap()]
}
