// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rules that CnuasIR adds to WebAssembly's own.

use std::collections::{BTreeMap, BTreeSet};

use wasmparser::types::Types;
use wasmparser::ValType::{I32, I64};
use wasmparser::{
    BinaryReader, Data, DataKind, Export, ExternalKind, FuncType, FunctionBody, Import, Operator,
    Parser, Payload, TypeRef, Validator, WasmFeatures,
};

use crate::imports::{signature, BARRIER, IMPORT_MODULE};
use crate::{require, Error, Result};
use crate::{KERNEL_SECTION, STACK_POINTER, VARIABLE_ADDRESSES};

/// The features of WebAssembly that an object may use. Bulk memory is not one of them: Wasmtime
/// carries that out in its own code, which a hole between two allocations would crash.
pub const FEATURES: WasmFeatures = WasmFeatures::FLOATS
    .union(WasmFeatures::MUTABLE_GLOBAL)
    .union(WasmFeatures::SIGN_EXTENSION)
    .union(WasmFeatures::SATURATING_FLOAT_TO_INT)
    .union(WasmFeatures::CALL_INDIRECT_OVERLONG)
    .union(WasmFeatures::SIMD)
    .union(WasmFeatures::THREADS)
    .union(WasmFeatures::MEMORY64);

/// Each thread of a block has its own globals and its own table, so both must be small.
const MAX_GLOBALS: u32 = 256;
const MAX_TABLE_ENTRIES: u64 = 1024;
const PAGE_BITS: u32 = 16;

/// Stands for the callee of an indirect call.
const ANY_FUNCTION: u32 = u32::MAX;

/// A module that has passed all checks but those of its kernels.
pub struct Module<'a> {
    types: Types,
    exports: BTreeMap<&'a str, Export<'a>>,
    /// The functions that can reach a barrier.
    synchronizing: BTreeSet<u32>,
    pub memory_size: u64,
    pub kernel_table: BinaryReader<'a>,
}

impl<'a> Module<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let types = Validator::new_with_features(FEATURES).validate_all(bytes)?;
        let memory_size = check_sizes(&types)?;
        let (mut exports, mut kernel_tables) = (BTreeMap::new(), Vec::new());
        // Imports get the first numbers, and the functions with code the others.
        let (mut function, mut barriers, mut calls) = (0, Vec::new(), BTreeSet::new());
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        let import = import?;
                        check_import(&import, &types)?;
                        barriers.extend((import.name == BARRIER).then_some(function));
                        function += 1;
                    }
                }
                Payload::ExportSection(section) => {
                    for export in section {
                        let export = export?;
                        exports.insert(export.name, export);
                    }
                }
                Payload::StartSection { .. } => require(false, "it has a start function")?,
                Payload::DataSection(segments) => {
                    for segment in segments {
                        check_data(&segment?, memory_size)?;
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    calls.extend(callees(&body)?.into_iter().map(|callee| (callee, function)));
                    function += 1;
                }
                Payload::CustomSection(section) if section.name() == KERNEL_SECTION => {
                    kernel_tables.push(BinaryReader::new(section.data(), section.data_offset()));
                }
                _ => {}
            }
        }
        let Ok([kernel_table]) = <[_; 1]>::try_from(kernel_tables) else {
            let rule = format!("it needs one section {KERNEL_SECTION}; make it with cnuascc");
            return Err(Error::Rule(rule));
        };
        let module = Self {
            types,
            exports,
            synchronizing: callers(barriers, &calls),
            memory_size,
            kernel_table,
        };
        module.check_stack_pointer()?;
        Ok(module)
    }

    /// Checks the function of the kernel `name`, and returns whether it can reach a barrier.
    pub fn check_kernel(&self, name: &str) -> Result<bool> {
        let wanted = FuncType::new([I64, I32, I32, I32, I32], []);
        let type_of = |index| self.types[self.types.as_ref().core_function_at(index)].unwrap_func();
        match self
            .export(name, ExternalKind::Func)
            .filter(|&it| *type_of(it) == wanted)
        {
            Some(function) => Ok(self.synchronizing.contains(&function)),
            None => Err(Error::Rule(format!("it must export {name} as {wanted}"))),
        }
    }

    fn export(&self, name: &str, kind: ExternalKind) -> Option<u32> {
        let export = self.exports.get(name).filter(|it| it.kind == kind);
        export.map(|it| it.index)
    }

    fn check_stack_pointer(&self) -> Result {
        let global = self.export(STACK_POINTER, ExternalKind::Global);
        let global = global.map(|index| self.types.as_ref().global_at(index));
        let rule = format_args!("it must export {STACK_POINTER} as a mutable i64");
        require(
            global.is_some_and(|it| it.mutable && it.content_type == I64),
            rule,
        )
    }
}

/// Returns the size of the memory.
fn check_sizes(types: &Types) -> Result<u64> {
    let types = types.as_ref();
    let rule = format_args!("an object has at most {MAX_GLOBALS} globals");
    require(types.global_count() <= MAX_GLOBALS, rule)?;
    let mut tables = (0..types.table_count()).map(|index| types.table_at(index));
    let rule = format_args!("a table has at most {MAX_TABLE_ENTRIES} entries");
    require(tables.all(|it| it.initial <= MAX_TABLE_ENTRIES), rule)?;
    require(types.memory_count() == 1, "it must have one memory")?;
    let memory = types.memory_at(0);
    let is_plain = memory.memory64 && !memory.shared && memory.maximum.is_none();
    require(
        is_plain,
        "its memory must have 64-bit addresses and no maximum",
    )?;
    let most = VARIABLE_ADDRESSES.end;
    let rule = format_args!("its variables take more than {} MiB", most >> 20);
    require(memory.initial <= most >> PAGE_BITS, rule)?;
    Ok((memory.initial << PAGE_BITS).max(VARIABLE_ADDRESSES.start))
}

fn check_import(import: &Import, types: &Types) -> Result {
    let TypeRef::Func(index) = import.ty else {
        return require(false, "it may import only functions");
    };
    let actual = types[types.as_ref().core_type_at_in_module(index)].unwrap_func();
    let is_known =
        import.module == IMPORT_MODULE && signature(import.name).as_ref() == Some(actual);
    let (module, name) = (import.module, import.name);
    require(
        is_known,
        format_args!("the GPU has no function {name:?} of {module:?} as {actual}"),
    )
}

fn check_data(segment: &Data, memory_size: u64) -> Result {
    let start = match &segment.kind {
        DataKind::Active { offset_expr, .. } => match offset_expr.get_operators_reader().read()? {
            Operator::I64Const { value } => value.cast_unsigned(),
            _ => 0,
        },
        DataKind::Passive => 0,
    };
    let end = start.saturating_add(segment.data.len() as u64);
    let lowest = VARIABLE_ADDRESSES.start;
    let rule = format_args!("its data must lie at fixed addresses in its memory, from {lowest} on");
    require(start >= lowest && end <= memory_size, rule)
}

/// Checks a function's instructions, and returns the functions that it calls.
fn callees(body: &FunctionBody) -> Result<Vec<u32>> {
    let mut callees = Vec::new();
    for operator in body.get_operators_reader()? {
        match operator? {
            Operator::Call { function_index } => callees.push(function_index),
            Operator::CallIndirect { .. } => callees.push(ANY_FUNCTION),
            Operator::MemoryGrow { .. } | Operator::MemorySize { .. } => {
                require(false, "a kernel cannot grow or measure its memory")?;
            }
            Operator::MemoryAtomicWait32 { .. }
            | Operator::MemoryAtomicWait64 { .. }
            | Operator::MemoryAtomicNotify { .. } => {
                require(false, "a kernel cannot wait on memory, or notify")?;
            }
            _ => {}
        }
    }
    Ok(callees)
}

/// The functions that can reach one of `targets`. `calls` has pairs of a callee and its caller.
fn callers(mut targets: Vec<u32>, calls: &BTreeSet<(u32, u32)>) -> BTreeSet<u32> {
    let mut found = BTreeSet::new();
    targets.extend((!targets.is_empty()).then_some(ANY_FUNCTION));
    while let Some(callee) = targets.pop() {
        if found.insert(callee) {
            targets.extend(calls.range((callee, 0)..=(callee, u32::MAX)).map(|it| it.1));
        }
    }
    found
}
