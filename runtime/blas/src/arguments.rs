// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The checks of a routine's options and sizes.
//!
//! Routines make them in the order of their arguments, so that of several bad ones they refuse the
//! same one as the reference.

use std::ffi::{c_int, c_uint};

use crate::status::{Error, Name, Result};

/// A pointer to a vector or a matrix. Only the GPU follows it.
pub type Address = usize;

pub fn size(value: c_int, name: Name) -> Result<u32> {
    at_least(0, value, name)
}

pub fn at_least(minimum: u32, value: c_int, name: Name) -> Result<u32> {
    u32::try_from(value)
        .ok()
        .filter(|&value| value >= minimum)
        .ok_or(Error::Refused(name))
}

fn choice(value: c_uint, name: Name) -> Result<bool> {
    match value {
        0 | 1 => Ok(value == 1),
        _ => Err(Error::Refused(name)),
    }
}

/// A `cnuasblasOperation_t`.
#[repr(transparent)]
pub struct Operation(c_uint);

impl Operation {
    pub fn transposes(self, name: Name) -> Result<bool> {
        const CONJUGATE_TRANSPOSE: c_uint = 2;
        Ok(self.0 == CONJUGATE_TRANSPOSE || choice(self.0, name)?)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Triangle {
    Lower,
    Upper,
}

/// A `cnuasblasFillMode_t`.
#[repr(transparent)]
pub struct FillMode(c_uint);

impl FillMode {
    pub fn triangle(self) -> Result<Triangle> {
        Ok(if choice(self.0, c"uplo")? {
            Triangle::Upper
        } else {
            Triangle::Lower
        })
    }
}

/// A `cnuasblasDiagType_t`.
#[repr(transparent)]
pub struct DiagType(c_uint);

impl DiagType {
    pub fn is_unit(&self) -> Result<bool> {
        choice(self.0, c"diag")
    }
}

/// A `cnuasblasSideMode_t`.
#[repr(transparent)]
pub struct SideMode(c_uint);

impl SideMode {
    pub fn is_right(&self) -> Result<bool> {
        choice(self.0, c"side")
    }
}

/// How a square matrix of which one triangle counts is stored, as the caller gave it.
pub enum Storage {
    Full { a: Address, lda: c_int },
    Band { k: c_int, a: Address, lda: c_int },
    Packed { ap: Address },
}
