// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Vectors and matrices of floats in device memory, whose bounds have been checked.

use std::arch::x86_64::{_mm_prefetch, _MM_HINT_T1};
use std::ops::Range;
use std::sync::Arc;

use cnuas_pci::status::{require, reserved};
use cnuasgpu_uapi::abi::{cnuasgpu_matrix, cnuasgpu_vector};
use vm_memory::{Bytes, VolatileMemory, VolatileRef, VolatileSlice};
use zerocopy::IntoBytes;

use crate::context::Context;
use crate::failure::WorkError;
use crate::heap::Buffer;

const FLOAT: usize = size_of::<f32>();
const CACHE_LINE: usize = 64;

/// One dimension of an operand.
#[derive(Clone, Copy)]
pub struct Axis {
    pub count: usize,
    /// In elements.
    pub stride: isize,
}

impl Axis {
    fn new(count: impl TryInto<usize>, stride: i32) -> Result<Self, WorkError> {
        Ok(Self {
            count: count.try_into().map_err(|_| WorkError::BadWork)?,
            stride: stride as isize,
        })
    }

    /// How many bytes the last element lies after the first. The axis is not empty.
    fn reach(self) -> i128 {
        (self.count as i128 - 1) * self.stride as i128 * FLOAT as i128
    }
}

/// Checks the operands of one launch, and notes the mappings that they are in.
pub struct Operands<'a> {
    context: &'a Context,
    mappings: Vec<u64>,
}

impl<'a> Operands<'a> {
    pub fn new(context: &'a Context) -> Self {
        let mappings = Vec::new();
        Self { context, mappings }
    }

    pub fn into_mappings(self) -> Vec<u64> {
        self.mappings
    }

    pub fn matrix(
        &mut self,
        matrix: cnuasgpu_matrix,
        rows: u32,
        columns: u32,
    ) -> Result<Matrix, WorkError> {
        let rows = Axis::new(rows, matrix.row_stride)?;
        let columns = Axis::new(columns, matrix.column_stride)?;
        self.locate(matrix.address, rows, columns)
    }

    /// A vector is a matrix with one column.
    pub fn vector(&mut self, vector: cnuasgpu_vector, count: u64) -> Result<Matrix, WorkError> {
        reserved(&vector.reserved)?;
        let rows = Axis::new(count, vector.stride)?;
        self.locate(vector.address, rows, Axis::new(1, 0)?)
    }

    /// The floats at these offsets from `address`, for an operand that is not a plain matrix.
    pub fn span(&mut self, address: u64, offsets: Range<isize>) -> Result<Span, WorkError> {
        let start = address as i128 + offsets.start as i128 * FLOAT as i128;
        let start = u64::try_from(start).map_err(|_| WorkError::BadAddress(address))?;
        let floats = self.locate(start, Axis::new(offsets.len(), 1)?, Axis::new(1, 0)?)?;
        Ok(Span {
            floats,
            first: offsets.start,
        })
    }

    /// The buffer that holds `length` bytes at `address`, and their offset in it.
    pub fn bytes(&mut self, address: u64, length: u64) -> Result<(Arc<Buffer>, u64), WorkError> {
        let (buffer, location) = self.context.translate_on_device(address, length)?;
        self.mappings.push(location.mapping);
        Ok((buffer.clone(), location.offset))
    }

    fn locate(&mut self, address: u64, rows: Axis, columns: Axis) -> Result<Matrix, WorkError> {
        let mut matrix = Matrix {
            buffer: None,
            origin: 0,
            rows,
            columns,
        };
        if matrix.is_empty() {
            return Ok(matrix);
        }
        let bad_address = WorkError::BadAddress(address);
        let reaches = [rows.reach(), columns.reach()];
        let below = -reaches.iter().filter(|&&it| it < 0).sum::<i128>();
        let length = reaches.iter().map(|it| it.abs()).sum::<i128>() + FLOAT as i128;
        let start = u64::try_from(i128::from(address) - below).map_err(|_| bad_address)?;
        let length = u64::try_from(length).map_err(|_| bad_address)?;

        let (buffer, location) = self.context.translate_on_device(start, length)?;
        let origin = usize::try_from(location.offset + (address - start));
        matrix.origin = origin.map_err(|_| bad_address)?;
        require(matrix.origin.is_multiple_of(FLOAT))?;
        matrix.buffer = Some(buffer.clone());
        self.mappings.push(location.mapping);
        Ok(matrix)
    }
}

/// A matrix of floats.
///
/// # Invariants
///
/// Unless the matrix is empty, each of its elements is aligned and lies within `buffer`.
#[derive(Clone)]
pub struct Matrix {
    buffer: Option<Arc<Buffer>>,
    /// The offset of the first element in the buffer, in bytes.
    origin: usize,
    rows: Axis,
    columns: Axis,
}

impl Matrix {
    pub fn rows(&self) -> Axis {
        self.rows
    }

    pub fn columns(&self) -> Axis {
        self.columns
    }

    pub fn is_empty(&self) -> bool {
        self.rows.count == 0 || self.columns.count == 0
    }

    /// Whether the matrix is laid out row after row or column after column, so that each element
    /// has an address of its own.
    pub fn has_distinct_elements(&self) -> bool {
        let advances = |axis: Axis| axis.count <= 1 || axis.stride != 0;
        let clears = |outer: Axis, inner: Axis| {
            outer.count <= 1
                || outer.stride.unsigned_abs() as i128 * FLOAT as i128 > inner.reach().abs()
        };
        self.is_empty()
            || (advances(self.rows) && clears(self.columns, self.rows))
            || (advances(self.columns) && clears(self.rows, self.columns))
    }

    /// The elements in these rows and columns. What lies outside the matrix is left out.
    pub fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let part = |axis: Axis, range: &Range<usize>| Axis {
            count: range.end.min(axis.count).saturating_sub(range.start),
            stride: axis.stride,
        };
        Self {
            buffer: self.buffer.clone(),
            origin: self.offset(rows.start, columns.start),
            rows: part(self.rows, &rows),
            columns: part(self.columns, &columns),
        }
    }

    /// A column outside the matrix has no memory, so nothing is read or written there.
    pub fn column(&self, index: usize) -> Column<'_> {
        Column {
            memory: self.memory().filter(|_| index < self.columns.count),
            matrix: self,
            index,
        }
    }

    pub fn transposed(&self) -> Self {
        Self {
            rows: self.columns,
            columns: self.rows,
            ..self.clone()
        }
    }

    /// The offset of an element in the buffer. It is meaningless for one outside the matrix.
    fn offset(&self, row: usize, column: usize) -> usize {
        let along = |axis: Axis, index: usize| axis.stride.cast_unsigned().wrapping_mul(index);
        let elements = along(self.rows, row).wrapping_add(along(self.columns, column));
        self.origin.wrapping_add(elements.wrapping_mul(FLOAT))
    }

    fn memory(&self) -> Option<VolatileSlice<'_>> {
        let buffer = self.buffer.as_ref()?;
        buffer.slice(0, buffer.size())
    }
}

/// One column of a matrix.
pub struct Column<'a> {
    memory: Option<VolatileSlice<'a>>,
    matrix: &'a Matrix,
    index: usize,
}

impl Column<'_> {
    /// Copies the column into `values`, and returns the part of `values` that it has filled.
    pub fn read<'a>(&self, values: &'a mut [f32]) -> &'a mut [f32] {
        let (values, _) = values.split_at_mut(values.len().min(self.matrix.rows.count));
        if let Some(memory) = &self.memory {
            for (row, run) in values.chunks_mut(self.run_length()).enumerate() {
                // By the matrix's invariant this cannot fail.
                let _ = memory.read_slice(run.as_mut_bytes(), self.offset(row));
            }
        }
        values
    }

    /// Copies `values` into the column, as far as both reach.
    pub fn write(&self, values: &[f32]) {
        let (values, _) = values.split_at(values.len().min(self.matrix.rows.count));
        if let Some(memory) = &self.memory {
            for (row, run) in values.chunks(self.run_length()).enumerate() {
                // By the matrix's invariant this cannot fail.
                let _ = memory.write_slice(run.as_bytes(), self.offset(row));
            }
        }
    }

    /// Has the processor fetch the column into its cache, if the column's elements adjoin.
    pub fn prefetch(&self) {
        let (Some(memory), Axis { count, stride: 1 }) = (&self.memory, self.matrix.rows) else {
            return;
        };
        let first = memory.ptr_guard().as_ptr().wrapping_add(self.offset(0));
        for offset in (0..count * FLOAT).step_by(CACHE_LINE) {
            #[allow(unsafe_code)]
            // SAFETY: A prefetch is only a hint, so any address will do.
            unsafe {
                _mm_prefetch::<_MM_HINT_T1>(first.wrapping_add(offset).cast());
            }
        }
    }

    /// How many elements one copy can move: all, or one.
    fn run_length(&self) -> usize {
        match self.matrix.rows.stride {
            1 => usize::MAX,
            _ => 1,
        }
    }

    fn offset(&self, row: usize) -> usize {
        self.matrix.offset(row, self.index)
    }
}

/// Consecutive floats, which are numbered from `first` on.
#[derive(Clone)]
pub struct Span {
    floats: Matrix,
    first: isize,
}

impl Span {
    pub fn floats(&self) -> Floats<'_> {
        let (start, length) = (self.floats.origin, self.floats.rows.count * FLOAT);
        let memory = (self.floats.memory()).and_then(|memory| memory.subslice(start, length).ok());
        Floats {
            memory,
            first: self.first,
        }
    }
}

/// Access to single floats of a span. Those outside it read as zero, and are not written.
pub struct Floats<'a> {
    memory: Option<VolatileSlice<'a>>,
    first: isize,
}

impl Floats<'_> {
    #[inline]
    pub fn get(&self, number: isize) -> f32 {
        self.float(number)
            .map_or(0.0, |float| f32::from_bits(float.load()))
    }

    #[inline]
    pub fn set(&self, number: isize, value: f32) {
        if let Some(float) = self.float(number) {
            float.store(value.to_bits());
        }
    }

    #[inline]
    fn float(&self, number: isize) -> Option<VolatileRef<'_, u32>> {
        let index = number.wrapping_sub(self.first).cast_unsigned();
        let float = self
            .memory
            .as_ref()?
            .get_ref(index.wrapping_mul(FLOAT))
            .ok();
        debug_assert!(float.is_some(), "float {number} is outside its span");
        float
    }
}
