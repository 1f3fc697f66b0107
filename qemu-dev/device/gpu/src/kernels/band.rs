// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Band matrices, which also describe general, triangular, symmetric and packed ones.

use std::ops::Range;

use cnuas_pci::status::{require, reserved};
use cnuasgpu_uapi::abi::{self, cnuasgpu_band, cnuasgpu_matrix};

use super::operand::{Floats, Operands, Span};
use crate::failure::WorkError;

const SYMMETRIC: u32 = abi::CNUASGPU_BAND_SYMMETRIC;
const UNIT_DIAGONAL: u32 = abi::CNUASGPU_BAND_UNIT_DIAGONAL;
const PACKED_COLUMNS: u32 = abi::CNUASGPU_BAND_PACKED_COLUMNS;
const PACKED_ROWS: u32 = abi::CNUASGPU_BAND_PACKED_ROWS;
const PACKED: u32 = PACKED_COLUMNS | PACKED_ROWS;

/// Which elements a matrix has, and where they are stored.
///
/// Counts and strides have 31 bits, so no offset overflows.
#[derive(Clone, Copy)]
pub struct Shape {
    rows: usize,
    columns: usize,
    /// How many diagonals are stored on each side of the main one. Never more than the matrix has.
    below: usize,
    above: usize,
    row_stride: isize,
    column_stride: isize,
    flags: u32,
}

impl Shape {
    fn new(band: &cnuasgpu_band, rows: u32, columns: u32) -> Result<Self, WorkError> {
        reserved(&[
            band.reserved,
            band.flags & !(SYMMETRIC | UNIT_DIAGONAL | PACKED),
        ])?;
        require(i32::try_from(rows.max(columns)).is_ok())?;
        let shape = Self {
            rows: rows as usize,
            columns: columns as usize,
            below: band.subdiagonals.min(rows.saturating_sub(1)) as usize,
            above: band.superdiagonals.min(columns.saturating_sub(1)) as usize,
            row_stride: band.elements.row_stride as isize,
            column_stride: band.elements.column_stride as isize,
            flags: band.flags,
        };
        let has_both = |flags| band.flags & flags == flags;
        require(!has_both(SYMMETRIC | UNIT_DIAGONAL) && !has_both(PACKED))?;
        if band.flags != 0 && !shape.is_empty() {
            let is_whole = shape.below + shape.above + 1 == shape.rows;
            let has_strides = shape.row_stride != 0 || shape.column_stride != 0;
            require(shape.stores_triangle() && (!shape.has(PACKED) || (is_whole && !has_strides)))?;
        }
        Ok(shape)
    }

    fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    fn stores_triangle(&self) -> bool {
        self.rows == self.columns && (self.below == 0 || self.above == 0)
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    pub fn is_triangular(&self) -> bool {
        self.stores_triangle() && !self.has(SYMMETRIC)
    }

    /// Whether no element is above the main diagonal.
    pub fn is_lower(&self) -> bool {
        self.above == 0
    }

    /// Whether each element in the band has a place in memory of its own.
    pub fn stores_whole_band(&self) -> bool {
        !self.has(SYMMETRIC | UNIT_DIAGONAL)
    }

    /// The counts of diagonals below and above the main one, with the mirrored ones.
    fn widths(&self) -> (usize, usize) {
        if self.has(SYMMETRIC) {
            return (self.below + self.above, self.below + self.above);
        }
        (self.below, self.above)
    }

    /// The rows in which the band meets these columns.
    pub fn rows_in(&self, columns: &Range<usize>) -> Range<usize> {
        let (below, above) = self.widths();
        columns.start.saturating_sub(above)..self.rows.min(columns.end + below)
    }

    /// The columns in which the band meets these rows.
    pub fn columns_in(&self, rows: &Range<usize>) -> Range<usize> {
        let (below, above) = self.widths();
        rows.start.saturating_sub(below)..self.columns.min(rows.end + above)
    }

    /// How many floats a stored element lies after the first one.
    fn offset(&self, row: usize, column: usize) -> isize {
        if !self.has(PACKED) {
            return row.cast_signed() * self.row_stride + column.cast_signed() * self.column_stride;
        }
        // A line is a packed row or column. Each is one longer than the last, or one shorter.
        let (line, position, lines_grow) = match self.has(PACKED_COLUMNS) {
            true => (column, row, self.below == 0),
            false => (row, column, self.above == 0),
        };
        let factor = if lines_grow {
            line + 1
        } else {
            2 * self.rows - line - 1
        };
        (line * factor / 2 + position).cast_signed()
    }

    /// The offsets from the lowest stored element to the highest.
    fn extent(&self) -> Range<isize> {
        if self.is_empty() {
            return 0..0;
        }
        // The band is a convex polygon, so both are among its corners.
        let last_row = (self.rows - 1).min(self.columns - 1 + self.below);
        let last_column = (self.columns - 1).min(self.rows - 1 + self.above);
        let corners = [
            (0, self.above),
            (self.below, 0),
            (last_row, last_row.saturating_sub(self.below)),
            (last_column.saturating_sub(self.above), last_column),
            (last_row, last_column),
        ];
        let offsets = corners.map(|(row, column)| self.offset(row, column));
        offsets.into_iter().fold(0, isize::min)..offsets.into_iter().fold(0, isize::max) + 1
    }
}

/// A band matrix in device memory.
#[derive(Clone)]
pub struct Band {
    pub shape: Shape,
    span: Span,
}

impl Band {
    pub fn new(
        band: cnuasgpu_band,
        rows: u32,
        columns: u32,
        operands: &mut Operands,
    ) -> Result<Self, WorkError> {
        let shape = Shape::new(&band, rows, columns)?;
        let span = operands.span(band.elements.address, shape.extent())?;
        Ok(Self { shape, span })
    }

    /// A matrix whose band is all of it.
    pub fn general(
        elements: cnuasgpu_matrix,
        rows: u32,
        columns: u32,
        operands: &mut Operands,
    ) -> Result<Self, WorkError> {
        let band = cnuasgpu_band {
            elements,
            subdiagonals: rows,
            superdiagonals: columns,
            ..Default::default()
        };
        Self::new(band, rows, columns, operands)
    }

    pub fn elements(&self) -> Elements<'_> {
        Elements {
            shape: self.shape,
            floats: self.span.floats(),
        }
    }
}

/// Access to the elements in a matrix's band.
pub struct Elements<'a> {
    shape: Shape,
    floats: Floats<'a>,
}

impl Elements<'_> {
    /// Those of `rows` in which the band meets `column`.
    pub fn rows_among(&self, rows: &Range<usize>, column: usize) -> Range<usize> {
        let band = self.shape.rows_in(&(column..column + 1));
        band.start.max(rows.start)..band.end.min(rows.end)
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> f32 {
        let shape = &self.shape;
        if shape.has(UNIT_DIAGONAL) && row == column {
            1.0
        } else if shape.has(SYMMETRIC) && (row < column) == shape.is_lower() {
            self.floats.get(shape.offset(column, row))
        } else {
            self.floats.get(shape.offset(row, column))
        }
    }

    #[inline]
    pub fn set(&self, row: usize, column: usize, value: f32) {
        self.floats.set(self.shape.offset(row, column), value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extent_reaches_from_the_lowest_stored_element_to_the_highest() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut packed_shapes = 0;
        for _ in 0..20_000 {
            let flags = random.choice([0, 0, PACKED_COLUMNS, PACKED_ROWS]).unwrap();
            let mut stride = || if flags == 0 { random.i32(-9..=9) } else { 0 };
            let elements = cnuasgpu_matrix {
                address: 0,
                row_stride: stride(),
                column_stride: stride(),
            };
            let (subdiagonals, superdiagonals) = (random.u32(..8), random.u32(..8));
            let band = cnuasgpu_band {
                elements,
                subdiagonals,
                superdiagonals,
                flags,
                reserved: 0,
            };
            let Ok(shape) = Shape::new(&band, random.u32(1..7), random.u32(1..7)) else {
                continue;
            };

            let column = |j| shape.rows_in(&(j..j + 1)).map(move |i| shape.offset(i, j));
            let mut offsets: Vec<_> = (0..shape.columns).flat_map(column).collect();
            offsets.sort();
            assert_eq!(
                shape.extent(),
                offsets[0]..offsets.last().unwrap() + 1,
                "{band:?}"
            );
            if flags != 0 {
                assert!(shape.extent().eq(offsets), "{band:?} has a gap");
                packed_shapes += 1;
            }
        }
        assert!(packed_shapes > 100);
    }
}
