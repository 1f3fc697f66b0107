// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Level 2: operations on a matrix and vectors.

use std::ffi::c_int;

use crate::arguments::Storage::{self, Band, Full, Packed};
use crate::arguments::{size, Address, DiagType, FillMode, Operation};
use crate::blocks::{multiply, multiply_both_ways, solve};
use crate::gpu::{In, Stream};
use crate::handle::{run, Handle};
use crate::matrix::{Matrix, A, X, Y};
use crate::status::{Result, Status};

/// The arguments with which every routine for y = alpha A x + beta y ends.
struct Product {
    alpha: In<f32>,
    x: Address,
    incx: c_int,
    beta: In<f32>,
    y: Address,
    incy: c_int,
}

impl Product {
    fn with(self, stream: Stream, a: Matrix) -> Result {
        let x = Matrix::vector(X, self.x, self.incx, a.columns)?;
        let y = Matrix::vector(Y, self.y, self.incy, a.rows)?;
        let (alpha, beta) = (
            stream.read(self.alpha, c"alpha")?,
            stream.read(self.beta, c"beta")?,
        );
        // Unlike level 3, level 2 does not even scale y if A has no columns.
        if a.is_empty() {
            return Ok(());
        }
        multiply(stream, alpha, a, x, beta, y)
    }

    fn with_symmetric(self, handle: Handle, uplo: FillMode, n: c_int, storage: Storage) -> Status {
        run(handle, |stream| {
            let a = Matrix::stored(storage, uplo.triangle()?, size(n, c"n")?)?;
            self.with(stream, a.symmetric())
        })
    }
}

/// The arguments that all routines for a triangular matrix have.
struct Triangular {
    uplo: FillMode,
    trans: Operation,
    diag: DiagType,
    n: c_int,
    x: Address,
    incx: c_int,
}

impl Triangular {
    /// Returns op(A) and x.
    fn operands(self, storage: Storage) -> Result<(Matrix, Matrix)> {
        let (triangle, transposed) = (self.uplo.triangle()?, self.trans.transposes(c"trans")?);
        let (unit, n) = (self.diag.is_unit()?, size(self.n, c"n")?);
        let a = Matrix::stored(storage, triangle, n)?.with_unit_diagonal_if(unit);
        Ok((
            a.transposed_if(transposed),
            Matrix::vector(X, self.x, self.incx, n)?,
        ))
    }

    fn multiply(self, handle: Handle, storage: Storage) -> Status {
        run(handle, |stream| {
            let (a, x) = self.operands(storage)?;
            multiply(stream, 1.0, a, x, 0.0, x)
        })
    }

    fn solve(self, handle: Handle, storage: Storage) -> Status {
        run(handle, |stream| {
            let (a, x) = self.operands(storage)?;
            solve(stream, 1.0, a, x)
        })
    }
}

/// A = alpha x x' + A, or with a `y`, A = alpha x y' + alpha y x' + A.
fn update_symmetric(
    handle: Handle,
    uplo: FillMode,
    n: c_int,
    alpha: In<f32>,
    (x, incx): (Address, c_int),
    y: Option<(Address, c_int)>,
    storage: Storage,
) -> Status {
    run(handle, |stream| {
        let (triangle, n) = (uplo.triangle()?, size(n, c"n")?);
        let x = Matrix::vector(X, x, incx, n)?;
        let y = y
            .map(|(y, incy)| Matrix::vector(Y, y, incy, n))
            .transpose()?;
        let a = Matrix::stored(storage, triangle, n)?;
        let alpha = stream.read(alpha, c"alpha")?;
        match y {
            Some(y) => multiply_both_ways(stream, alpha, x, y, 1.0, a),
            None => multiply(stream, alpha, x, x.transposed(), 1.0, a),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSgemv(
    handle: Handle,
    trans: Operation,
    m: c_int,
    n: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    x: Address,
    incx: c_int,
    beta: In<f32>,
    y: Address,
    incy: c_int,
) -> Status {
    run(handle, |stream| {
        let transposed = trans.transposes(c"trans")?;
        let a = Matrix::general(A, a, lda, size(m, c"m")?, size(n, c"n")?)?;
        Product {
            alpha,
            x,
            incx,
            beta,
            y,
            incy,
        }
        .with(stream, a.transposed_if(transposed))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSgbmv(
    handle: Handle,
    trans: Operation,
    m: c_int,
    n: c_int,
    kl: c_int,
    ku: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    x: Address,
    incx: c_int,
    beta: In<f32>,
    y: Address,
    incy: c_int,
) -> Status {
    run(handle, |stream| {
        let transposed = trans.transposes(c"trans")?;
        let (m, n) = (size(m, c"m")?, size(n, c"n")?);
        let a = Matrix::banded(a, lda, m, n, size(kl, c"kl")?, size(ku, c"ku")?)?;
        Product {
            alpha,
            x,
            incx,
            beta,
            y,
            incy,
        }
        .with(stream, a.transposed_if(transposed))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSsymv(
    handle: Handle,
    uplo: FillMode,
    n: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    x: Address,
    incx: c_int,
    beta: In<f32>,
    y: Address,
    incy: c_int,
) -> Status {
    Product {
        alpha,
        x,
        incx,
        beta,
        y,
        incy,
    }
    .with_symmetric(handle, uplo, n, Full { a, lda })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSsbmv(
    handle: Handle,
    uplo: FillMode,
    n: c_int,
    k: c_int,
    alpha: In<f32>,
    a: Address,
    lda: c_int,
    x: Address,
    incx: c_int,
    beta: In<f32>,
    y: Address,
    incy: c_int,
) -> Status {
    Product {
        alpha,
        x,
        incx,
        beta,
        y,
        incy,
    }
    .with_symmetric(handle, uplo, n, Band { k, a, lda })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSspmv(
    handle: Handle,
    uplo: FillMode,
    n: c_int,
    alpha: In<f32>,
    ap: Address,
    x: Address,
    incx: c_int,
    beta: In<f32>,
    y: Address,
    incy: c_int,
) -> Status {
    Product {
        alpha,
        x,
        incx,
        beta,
        y,
        incy,
    }
    .with_symmetric(handle, uplo, n, Packed { ap })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasStrmv(
    handle: Handle,
    uplo: FillMode,
    trans: Operation,
    diag: DiagType,
    n: c_int,
    a: Address,
    lda: c_int,
    x: Address,
    incx: c_int,
) -> Status {
    Triangular {
        uplo,
        trans,
        diag,
        n,
        x,
        incx,
    }
    .multiply(handle, Full { a, lda })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasStbmv(
    handle: Handle,
    uplo: FillMode,
    trans: Operation,
    diag: DiagType,
    n: c_int,
    k: c_int,
    a: Address,
    lda: c_int,
    x: Address,
    incx: c_int,
) -> Status {
    Triangular {
        uplo,
        trans,
        diag,
        n,
        x,
        incx,
    }
    .multiply(handle, Band { k, a, lda })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasStpmv(
    handle: Handle,
    uplo: FillMode,
    trans: Operation,
    diag: DiagType,
    n: c_int,
    ap: Address,
    x: Address,
    incx: c_int,
) -> Status {
    Triangular {
        uplo,
        trans,
        diag,
        n,
        x,
        incx,
    }
    .multiply(handle, Packed { ap })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasStrsv(
    handle: Handle,
    uplo: FillMode,
    trans: Operation,
    diag: DiagType,
    n: c_int,
    a: Address,
    lda: c_int,
    x: Address,
    incx: c_int,
) -> Status {
    Triangular {
        uplo,
        trans,
        diag,
        n,
        x,
        incx,
    }
    .solve(handle, Full { a, lda })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasStbsv(
    handle: Handle,
    uplo: FillMode,
    trans: Operation,
    diag: DiagType,
    n: c_int,
    k: c_int,
    a: Address,
    lda: c_int,
    x: Address,
    incx: c_int,
) -> Status {
    Triangular {
        uplo,
        trans,
        diag,
        n,
        x,
        incx,
    }
    .solve(handle, Band { k, a, lda })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasStpsv(
    handle: Handle,
    uplo: FillMode,
    trans: Operation,
    diag: DiagType,
    n: c_int,
    ap: Address,
    x: Address,
    incx: c_int,
) -> Status {
    Triangular {
        uplo,
        trans,
        diag,
        n,
        x,
        incx,
    }
    .solve(handle, Packed { ap })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSger(
    handle: Handle,
    m: c_int,
    n: c_int,
    alpha: In<f32>,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
    a: Address,
    lda: c_int,
) -> Status {
    run(handle, |stream| {
        let (m, n) = (size(m, c"m")?, size(n, c"n")?);
        let (x, y) = (
            Matrix::vector(X, x, incx, m)?,
            Matrix::vector(Y, y, incy, n)?,
        );
        let a = Matrix::general(A, a, lda, m, n)?;
        multiply(
            stream,
            stream.read(alpha, c"alpha")?,
            x,
            y.transposed(),
            1.0,
            a,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSsyr(
    handle: Handle,
    uplo: FillMode,
    n: c_int,
    alpha: In<f32>,
    x: Address,
    incx: c_int,
    a: Address,
    lda: c_int,
) -> Status {
    update_symmetric(handle, uplo, n, alpha, (x, incx), None, Full { a, lda })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSspr(
    handle: Handle,
    uplo: FillMode,
    n: c_int,
    alpha: In<f32>,
    x: Address,
    incx: c_int,
    ap: Address,
) -> Status {
    update_symmetric(handle, uplo, n, alpha, (x, incx), None, Packed { ap })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSsyr2(
    handle: Handle,
    uplo: FillMode,
    n: c_int,
    alpha: In<f32>,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
    a: Address,
    lda: c_int,
) -> Status {
    update_symmetric(
        handle,
        uplo,
        n,
        alpha,
        (x, incx),
        Some((y, incy)),
        Full { a, lda },
    )
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasSspr2(
    handle: Handle,
    uplo: FillMode,
    n: c_int,
    alpha: In<f32>,
    x: Address,
    incx: c_int,
    y: Address,
    incy: c_int,
    ap: Address,
) -> Status {
    update_symmetric(
        handle,
        uplo,
        n,
        alpha,
        (x, incx),
        Some((y, incy)),
        Packed { ap },
    )
}
