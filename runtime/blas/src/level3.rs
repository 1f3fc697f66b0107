// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Level 3: operations on matrices.
//!
//! A routine with A on the right works on the transposes, since (B A)' = A' B'.

use std::ffi::c_int;

use crate::arguments::{size, Address, DiagType, FillMode, Operation, SideMode};
use crate::blocks::{multiply, multiply_both_ways, solve};
use crate::gpu::In;
use crate::handle::{run, Handle};
use crate::matrix::{Matrix, Names, A, B, C};
use crate::status::{Result, Status};

/// The shape of a routine that has a square A on one side of an m by n matrix.
struct Sided {
    right: bool,
    m: u32,
    n: u32,
}

impl Sided {
    fn new(right: bool, m: c_int, n: c_int) -> Result<Self> {
        Ok(Self {
            right,
            m: size(m, c"m")?,
            n: size(n, c"n")?,
        })
    }

    fn square(&self, a: Address, lda: c_int) -> Result<Matrix> {
        let order = if self.right { self.n } else { self.m };
        Matrix::general(A, a, lda, order, order)
    }

    /// B or C, transposed if A is on the right.
    fn general(&self, names: Names, address: Address, ld: c_int) -> Result<Matrix> {
        Ok(Matrix::general(names, address, ld, self.m, self.n)?.transposed_if(self.right))
    }
}

/// The arguments that describe a triangular A.
struct Triangular {
    side: SideMode,
    uplo: FillMode,
    trans: Operation,
    diag: DiagType,
    a: Address,
    lda: c_int,
}

impl Triangular {
    /// Returns the shape, and op(A), transposed if it is on the right.
    fn operand(self, m: c_int, n: c_int) -> Result<(Sided, Matrix)> {
        let (right, triangle) = (self.side.is_right()?, self.uplo.triangle()?);
        let (transposed, unit) = (self.trans.transposes(c"trans")?, self.diag.is_unit()?);
        let shape = Sided::new(right, m, n)?;
        let a = shape
            .square(self.a, self.lda)?
            .only(triangle)
            .with_unit_diagonal_if(unit);
        Ok((shape, a.transposed_if(transposed != right)))
    }
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSgemm(
    handle: Handle,
    transa: Operation,
    transb: Operation,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    b: Address,
    ldb: c_int,
    beta: In<f32>,
    c: Address,
    ldc: c_int,
) -> Status {
    run(handle, |stream| {
        let (transa, transb) = (transa.transposes(c"transa")?, transb.transposes(c"transb")?);
        let (m, n, k) = (size(m, c"m")?, size(n, c"n")?, size(k, c"k")?);
        let a = Matrix::operated(transa, A, a, lda, (m, k))?;
        let b = Matrix::operated(transb, B, b, ldb, (k, n))?;
        let c = Matrix::general(C, c, ldc, m, n)?;
        multiply(
            stream,
            stream.read(alpha, c"alpha")?,
            a,
            b,
            stream.read(beta, c"beta")?,
            c,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSgemmtr(
    handle: Handle,
    uplo: FillMode,
    transa: Operation,
    transb: Operation,
    n: c_int,
    k: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    b: Address,
    ldb: c_int,
    beta: In<f32>,
    c: Address,
    ldc: c_int,
) -> Status {
    run(handle, |stream| {
        let triangle = uplo.triangle()?;
        let (transa, transb) = (transa.transposes(c"transa")?, transb.transposes(c"transb")?);
        let (n, k) = (size(n, c"n")?, size(k, c"k")?);
        let a = Matrix::operated(transa, A, a, lda, (n, k))?;
        let b = Matrix::operated(transb, B, b, ldb, (k, n))?;
        let c = Matrix::general(C, c, ldc, n, n)?.only(triangle);
        multiply(
            stream,
            stream.read(alpha, c"alpha")?,
            a,
            b,
            stream.read(beta, c"beta")?,
            c,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSsymm(
    handle: Handle,
    side: SideMode,
    uplo: FillMode,
    m: c_int,
    n: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    b: Address,
    ldb: c_int,
    beta: In<f32>,
    c: Address,
    ldc: c_int,
) -> Status {
    run(handle, |stream| {
        let (right, triangle) = (side.is_right()?, uplo.triangle()?);
        let shape = Sided::new(right, m, n)?;
        let a = shape.square(a, lda)?.only(triangle).symmetric();
        let (b, c) = (shape.general(B, b, ldb)?, shape.general(C, c, ldc)?);
        multiply(
            stream,
            stream.read(alpha, c"alpha")?,
            a,
            b,
            stream.read(beta, c"beta")?,
            c,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSsyrk(
    handle: Handle,
    uplo: FillMode,
    trans: Operation,
    n: c_int,
    k: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    beta: In<f32>,
    c: Address,
    ldc: c_int,
) -> Status {
    run(handle, |stream| {
        let (triangle, transposed) = (uplo.triangle()?, trans.transposes(c"trans")?);
        let a = Matrix::operated(transposed, A, a, lda, (size(n, c"n")?, size(k, c"k")?))?;
        let c = Matrix::general(C, c, ldc, a.rows, a.rows)?.only(triangle);
        let (alpha, beta) = (stream.read(alpha, c"alpha")?, stream.read(beta, c"beta")?);
        multiply(stream, alpha, a, a.transposed(), beta, c)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSsyr2k(
    handle: Handle,
    uplo: FillMode,
    trans: Operation,
    n: c_int,
    k: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    b: Address,
    ldb: c_int,
    beta: In<f32>,
    c: Address,
    ldc: c_int,
) -> Status {
    run(handle, |stream| {
        let (triangle, transposed) = (uplo.triangle()?, trans.transposes(c"trans")?);
        let (n, k) = (size(n, c"n")?, size(k, c"k")?);
        let a = Matrix::operated(transposed, A, a, lda, (n, k))?;
        let b = Matrix::operated(transposed, B, b, ldb, (n, k))?;
        let c = Matrix::general(C, c, ldc, n, n)?.only(triangle);
        let (alpha, beta) = (stream.read(alpha, c"alpha")?, stream.read(beta, c"beta")?);
        multiply_both_ways(stream, alpha, a, b, beta, c)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasStrmm(
    handle: Handle,
    side: SideMode,
    uplo: FillMode,
    trans: Operation,
    diag: DiagType,
    m: c_int,
    n: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    b: Address,
    ldb: c_int,
    c: Address,
    ldc: c_int,
) -> Status {
    run(handle, |stream| {
        let (shape, a) = Triangular {
            side,
            uplo,
            trans,
            diag,
            a,
            lda,
        }
        .operand(m, n)?;
        let (b, c) = (shape.general(B, b, ldb)?, shape.general(C, c, ldc)?);
        multiply(stream, stream.read(alpha, c"alpha")?, a, b, 0.0, c)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasStrsm(
    handle: Handle,
    side: SideMode,
    uplo: FillMode,
    trans: Operation,
    diag: DiagType,
    m: c_int,
    n: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    b: Address,
    ldb: c_int,
) -> Status {
    run(handle, |stream| {
        let (shape, a) = Triangular {
            side,
            uplo,
            trans,
            diag,
            a,
            lda,
        }
        .operand(m, n)?;
        let b = shape.general(B, b, ldb)?;
        solve(stream, stream.read(alpha, c"alpha")?, a, b)
    })
}
