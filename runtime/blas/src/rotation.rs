// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Plane rotations that zero the second of two numbers.

/// A Givens rotation, which takes (a, b) to (r, 0).
pub struct Givens {
    pub r: f32,
    /// One number from which `c` and `s` can be recovered.
    pub z: f32,
    pub c: f32,
    pub s: f32,
}

/// Rounds to single precision.
#[allow(clippy::cast_possible_truncation)]
pub fn round(value: f64) -> f32 {
    value as f32
}

impl Givens {
    pub fn new(a: f32, b: f32) -> Self {
        if b == 0.0 {
            return Self {
                r: a,
                z: 0.0,
                c: 1.0,
                s: 0.0,
            };
        }
        // The square of a float neither overflows nor underflows as a double.
        let (a, b) = (f64::from(a), f64::from(b));
        let a_is_larger = a.abs() > b.abs();
        let r = (a * a + b * b)
            .sqrt()
            .copysign(if a_is_larger { a } else { b });
        let (c, s) = (if a == 0.0 { 0.0 } else { round(a / r) }, round(b / r));
        let z = match a_is_larger {
            true => s,
            false if c == 0.0 => 1.0,
            false => 1.0 / c,
        };
        Self {
            r: round(r),
            z,
            c,
            s,
        }
    }
}

// The flags of a modified rotation, the first float of `param`.
pub const IDENTITY: f32 = -2.0;
const FULL: f32 = -1.0;
const UNIT_DIAGONAL: f32 = 0.0;
const UNIT_OFF_DIAGONAL: f32 = 1.0;

/// The elements h11, h21, h12 and h22 that a flag implies. `param` holds only the others.
pub fn implied_elements(flag: f32) -> [Option<f32>; 4] {
    match flag {
        IDENTITY => [Some(1.0), Some(0.0), Some(0.0), Some(1.0)],
        UNIT_DIAGONAL => [Some(1.0), None, None, Some(1.0)],
        ..0.0 => [None; 4],
        _ => [None, Some(-1.0), Some(1.0), None],
    }
}

/// A modified Givens rotation H, which takes (x1, y1) to (x1, 0) where the two rows have the
/// weights d1 and d2. The fields hold the new weights and the new x1.
#[derive(Default)]
pub struct ModifiedGivens {
    pub flag: f32,
    /// h11, h21, h12 and h22.
    pub h: [f32; 4],
    pub d1: f32,
    pub d2: f32,
    pub x1: f32,
}

impl ModifiedGivens {
    pub fn new(d1: f32, d2: f32, x1: f32, y1: f32) -> Self {
        let impossible = Self {
            flag: FULL,
            ..Self::default()
        };
        let (p1, p2) = (d1 * x1, d2 * y1);
        let (q1, q2) = (p1 * x1, p2 * y1);
        if d1 < 0.0 {
            impossible
        } else if p2 == 0.0 {
            Self {
                flag: IDENTITY,
                h: [1.0, 0.0, 0.0, 1.0],
                d1,
                d2,
                x1,
            }
        } else if q1.abs() > q2.abs() {
            let (h21, h12) = (-y1 / x1, p2 / p1);
            let (h, u) = ([1.0, h21, h12, 1.0], 1.0 - h12 * h21);
            if u <= 0.0 {
                return impossible;
            }
            Self {
                flag: UNIT_DIAGONAL,
                h,
                d1: d1 / u,
                d2: d2 / u,
                x1: x1 * u,
            }
            .rescaled()
        } else if q2 < 0.0 {
            impossible
        } else {
            let (h11, h22) = (p1 / p2, x1 / y1);
            let (h, u) = ([h11, -1.0, 1.0, h22], 1.0 + h11 * h22);
            Self {
                flag: UNIT_OFF_DIAGONAL,
                h,
                d1: d2 / u,
                d2: d1 / u,
                x1: y1 * u,
            }
            .rescaled()
        }
    }

    /// Moves powers of two from the weights into H, so that many rotations do not underflow them.
    fn rescaled(self) -> Self {
        let ((d1, first), (d2, second)) = (rescale(self.d1), rescale(self.d2));
        let [h11, h21, h12, h22] = self.h;
        let h = [h11 * first, h21 * second, h12 * first, h22 * second];
        let flag = if (first, second) == (1.0, 1.0) {
            self.flag
        } else {
            FULL
        };
        Self {
            flag,
            h,
            d1,
            d2,
            x1: self.x1 * first,
        }
    }
}

/// Brings a weight between 2^-24 and 2^24. Also returns the factor that makes up for that in its row.
fn rescale(mut weight: f32) -> (f32, f32) {
    const GAMMA: f32 = 4096.0;
    let mut factor = 1.0;
    while weight != 0.0 && weight.abs() <= 1.0 / (GAMMA * GAMMA) {
        (weight, factor) = (weight * (GAMMA * GAMMA), factor / GAMMA);
    }
    while weight.is_finite() && weight.abs() >= GAMMA * GAMMA {
        (weight, factor) = (weight / (GAMMA * GAMMA), factor * GAMMA);
    }
    (weight, factor)
}
