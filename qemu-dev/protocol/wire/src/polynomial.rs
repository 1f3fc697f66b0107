// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Arithmetic on polynomials over GF(2), which gives the constants of the `wide_crc` module when it
//! is compiled.

/// A polynomial. Bit N is the coefficient of xᴺ.
#[derive(Clone, Copy)]
pub(crate) struct Polynomial(pub u128);

impl Polynomial {
    pub const fn degree(self) -> u32 {
        self.0.ilog2()
    }

    /// The two degrees must add up to less than 128.
    pub const fn times(self, Self(mut other): Self) -> Self {
        let mut product = 0;
        while other != 0 {
            product ^= self.0 << other.trailing_zeros();
            other &= other - 1;
        }
        Self(product)
    }

    /// Returns the quotient and the remainder.
    pub const fn divided_by(mut self, divisor: Self) -> (Self, Self) {
        let mut quotient = 0;
        while self.0 != 0 && self.degree() >= divisor.degree() {
            let shift = self.degree() - divisor.degree();
            quotient |= 1 << shift;
            self.0 ^= divisor.0 << shift;
        }
        (Self(quotient), self)
    }

    pub const fn modulo(self, modulus: Self) -> Self {
        self.divided_by(modulus).1
    }

    pub const fn power(mut self, mut exponent: u32, modulus: Self) -> Self {
        let mut power = Self(1);
        while exponent != 0 {
            if exponent % 2 == 1 {
                power = power.times(self).modulo(modulus);
            }
            (self, exponent) = (self.times(self).modulo(modulus), exponent / 2);
        }
        power
    }

    /// A power of x. Since x times `modulus` / x is 1 in a CRC's arithmetic, it may be negative.
    pub const fn power_of_x(exponent: i32, modulus: Self) -> Self {
        let base = if exponent < 0 { modulus.0 >> 1 } else { 0b10 };
        Self(base).power(exponent.unsigned_abs(), modulus)
    }

    /// The low 64 coefficients in a CRC's order, which has x⁶³ in the lowest bit.
    pub const fn reflected(self) -> u64 {
        (self.0.reverse_bits() >> 64) as u64
    }
}
