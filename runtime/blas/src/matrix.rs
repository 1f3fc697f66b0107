// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One description for every operand: a band of a matrix with two strides.
//!
//! A vector is a matrix of one column, and a triangle is a band with no diagonals on one side.
//! Transposing a matrix or taking a block of it only changes the description.

use std::ffi::c_int;
use std::ops::Range;

use cnuasgpu_uapi::abi::{
    cnuasgpu_band, cnuasgpu_matrix, cnuasgpu_vector, CNUASGPU_BAND_PACKED_COLUMNS,
    CNUASGPU_BAND_PACKED_ROWS, CNUASGPU_BAND_SYMMETRIC, CNUASGPU_BAND_UNIT_DIAGONAL,
};

use crate::arguments::{at_least, size, Address, Storage, Triangle};
use crate::gpu::require_device_memory;
use crate::status::{Error, Name, Result};

/// More diagonals than any matrix has.
const ALL: u32 = u32::MAX;
const PACKED: u32 = CNUASGPU_BAND_PACKED_COLUMNS | CNUASGPU_BAND_PACKED_ROWS;

/// The names of an operand's pointer, and of its leading dimension or increment.
pub type Names = (Name, Name);

pub const A: Names = (c"a", c"lda");
pub const B: Names = (c"b", c"ldb");
pub const C: Names = (c"c", c"ldc");
pub const X: Names = (c"x", c"incx");
pub const Y: Names = (c"y", c"incy");

/// The caller's array that holds an operand.
#[derive(Clone, Copy)]
struct Array {
    name: Name,
    address: Address,
    floats: usize,
}

#[derive(Clone, Copy)]
pub struct Matrix {
    pub rows: u32,
    pub columns: u32,
    pub band: cnuasgpu_band,
    array: Array,
}

/// The address of the float that is `offset` floats from `address`. It wraps only for an operand
/// that [`Matrix::check`] refuses.
fn advance(address: u64, offset: i64) -> u64 {
    address.wrapping_add_signed(offset.wrapping_mul(4))
}

impl Matrix {
    fn new(array: Array, rows: u32, columns: u32, row_stride: i32, column_stride: i32) -> Self {
        let elements = cnuasgpu_matrix {
            address: array.address as u64,
            row_stride,
            column_stride,
        };
        let band = cnuasgpu_band {
            elements,
            subdiagonals: ALL,
            superdiagonals: ALL,
            ..Default::default()
        };
        Self {
            rows,
            columns,
            band,
            array,
        }
    }

    /// A column-major matrix with the leading dimension `ld`.
    pub fn general(
        names: Names,
        address: Address,
        ld: c_int,
        rows: u32,
        columns: u32,
    ) -> Result<Self> {
        let pitch = at_least(rows.max(1), ld, names.1)? as usize;
        let floats = columns.saturating_sub(1) as usize * pitch + rows as usize;
        Ok(Self::new(
            Array {
                name: names.0,
                address,
                floats,
            },
            rows,
            columns,
            1,
            ld,
        ))
    }

    /// The operand op(M) of `rows` and `columns`, where M is column-major.
    pub fn operated(
        transposed: bool,
        names: Names,
        address: Address,
        ld: c_int,
        (rows, columns): (u32, u32),
    ) -> Result<Self> {
        let (rows, columns) = if transposed {
            (columns, rows)
        } else {
            (rows, columns)
        };
        Ok(Self::general(names, address, ld, rows, columns)?.transposed_if(transposed))
    }

    /// A matrix in BLAS's band storage, where each diagonal is a row of the array `a`.
    pub fn banded(
        a: Address,
        lda: c_int,
        rows: u32,
        columns: u32,
        kl: u32,
        ku: u32,
    ) -> Result<Self> {
        let array = Self::general(A, a, lda, kl + ku + 1, columns)?.array;
        // Element (i, j) is at ku + i - j + j * lda.
        let mut matrix = Self::new(array, rows, columns, 1, lda - 1);
        matrix.band.elements.address = advance(a as u64, ku.into());
        (matrix.band.subdiagonals, matrix.band.superdiagonals) = (kl, ku);
        Ok(matrix)
    }

    /// One triangle of an `n` by `n` matrix.
    pub fn stored(storage: Storage, triangle: Triangle, n: u32) -> Result<Self> {
        let matrix = match storage {
            Storage::Full { a, lda } => Self::general(A, a, lda, n, n)?,
            Storage::Band { k, a, lda } => match triangle {
                Triangle::Lower => Self::banded(a, lda, n, n, size(k, c"k")?, 0)?,
                Triangle::Upper => Self::banded(a, lda, n, n, 0, size(k, c"k")?)?,
            },
            Storage::Packed { ap } => {
                let floats = n as usize * (n as usize + 1) / 2;
                Self::new(
                    Array {
                        name: c"ap",
                        address: ap,
                        floats,
                    },
                    n,
                    n,
                    0,
                    0,
                )
                .with_flags(CNUASGPU_BAND_PACKED_COLUMNS)
            }
        };
        Ok(matrix.only(triangle))
    }

    /// A vector of level 1, whose increment may be zero.
    pub fn strided(name: Name, address: Address, increment: c_int, n: u32) -> Self {
        let span = i64::from(n.saturating_sub(1)) * i64::from(increment);
        let floats = n.saturating_sub(1) as usize * increment.unsigned_abs() as usize + 1;
        let mut vector = Self::new(
            Array {
                name,
                address,
                floats,
            },
            n,
            1,
            increment,
            0,
        );
        // With a negative increment, the first element is at the array's end.
        vector.band.elements.address = advance(address as u64, -span.min(0));
        vector
    }

    /// A vector of level 2.
    pub fn vector(names: Names, address: Address, increment: c_int, n: u32) -> Result<Self> {
        if increment == 0 {
            return Err(Error::Refused(names.1));
        }
        Ok(Self::strided(names.0, address, increment, n))
    }

    pub fn only(mut self, triangle: Triangle) -> Self {
        match triangle {
            Triangle::Lower => self.band.superdiagonals = 0,
            Triangle::Upper => self.band.subdiagonals = 0,
        }
        self
    }

    fn with_flags(mut self, flags: u32) -> Self {
        self.band.flags |= flags;
        self
    }

    pub fn symmetric(self) -> Self {
        self.with_flags(CNUASGPU_BAND_SYMMETRIC)
    }

    pub fn with_unit_diagonal_if(self, unit: bool) -> Self {
        self.with_flags(if unit { CNUASGPU_BAND_UNIT_DIAGONAL } else { 0 })
    }

    pub fn transposed(mut self) -> Self {
        use std::mem::swap;
        let band = &mut self.band;
        swap(&mut self.rows, &mut self.columns);
        swap(
            &mut band.elements.row_stride,
            &mut band.elements.column_stride,
        );
        swap(&mut band.subdiagonals, &mut band.superdiagonals);
        if band.flags & PACKED != 0 {
            band.flags ^= PACKED;
        }
        self
    }

    pub fn transposed_if(self, transposed: bool) -> Self {
        if transposed {
            return self.transposed();
        }
        self
    }

    /// Refuses an operand that is misaligned, or not within one allocation of device memory.
    pub fn check(&self) -> Result {
        let Array {
            name,
            address,
            floats,
        } = self.array;
        if !address.is_multiple_of(align_of::<f32>()) {
            return Err(Error::Refused(name));
        }
        require_device_memory(name, address, floats.saturating_mul(size_of::<f32>()))
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    pub fn is_general(&self) -> bool {
        (self.band.subdiagonals, self.band.superdiagonals) == (ALL, ALL)
    }

    /// Which triangle the matrix is, if it is a whole one in full storage.
    pub fn full_triangle(&self) -> Option<Triangle> {
        match (
            self.band.subdiagonals,
            self.band.superdiagonals,
            self.band.flags & PACKED,
        ) {
            (ALL, 0, 0) => Some(Triangle::Lower),
            (0, ALL, 0) => Some(Triangle::Upper),
            _ => None,
        }
    }

    /// A block of a general matrix, or one on the diagonal of a full triangle.
    pub fn block(mut self, rows: &Range<u32>, columns: &Range<u32>) -> Self {
        let elements = &mut self.band.elements;
        let offset = i64::from(rows.start) * i64::from(elements.row_stride)
            + i64::from(columns.start) * i64::from(elements.column_stride);
        elements.address = advance(elements.address, offset);
        (self.rows, self.columns) = (rows.end - rows.start, columns.end - columns.start);
        self
    }

    pub fn row_block(self, rows: &Range<u32>) -> Self {
        self.block(rows, &(0..self.columns))
    }

    pub fn column_block(self, columns: &Range<u32>) -> Self {
        self.block(&(0..self.rows), columns)
    }

    /// A block of a full triangle that is all on one side of the diagonal, unless it is all zeros.
    pub fn off_diagonal_block(self, rows: &Range<u32>, columns: &Range<u32>) -> Option<Self> {
        let side = if rows.start > columns.start {
            Triangle::Lower
        } else {
            Triangle::Upper
        };
        let is_stored = self.full_triangle() == Some(side);
        let is_symmetric = self.band.flags & CNUASGPU_BAND_SYMMETRIC != 0;
        let band = cnuasgpu_band {
            subdiagonals: ALL,
            superdiagonals: ALL,
            flags: 0,
            ..self.band
        };
        let general = Self { band, ..self }.transposed_if(!is_stored);
        (is_stored || is_symmetric).then(|| general.block(rows, columns))
    }

    /// The first column, for a vector kernel, after [`Self::check`].
    pub fn checked_vector(&self) -> Result<cnuasgpu_vector> {
        self.check()?;
        let cnuasgpu_matrix {
            address,
            row_stride,
            ..
        } = self.band.elements;
        Ok(cnuasgpu_vector {
            address,
            stride: row_stride,
            reserved: 0,
        })
    }
}
