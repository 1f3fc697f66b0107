// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Launches that a hostile guest might make. `tests/blas` checks what the kernels compute.

use std::sync::Arc;

use cnuas_pci::bar_memory::BarMemory;
use cnuasgpu_uapi::abi::*;
use fastrand::Rng;
use vm_memory::Bytes;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::prepare;
use crate::context::{Context, Contexts, Memory};
use crate::failure::WorkError::{self, BadAddress, BadWork};
use crate::heap::{Buffer, Heap};

/// The context's one mapping. It is the middle third of a buffer.
pub const ADDRESS: u64 = 0x10_0000;
const SIZE: u64 = 4096;
const FILLER: u8 = 0x3f;

pub struct Bench {
    contexts: Contexts,
    buffer: Arc<Buffer>,
}

impl Bench {
    pub fn new() -> Self {
        let heap = Arc::new(Heap::new(BarMemory::new(4 * SIZE).unwrap(), 4 * SIZE));
        let buffer = Arc::new(heap.allocate(3 * SIZE).unwrap());
        let filler = vec![FILLER; buffer.size().try_into().unwrap()];
        buffer
            .slice(0, buffer.size())
            .unwrap()
            .write_slice(&filler, 0)
            .unwrap();

        let mut contexts = Contexts::default();
        contexts
            .create(&cnuasgpu_create_context {
                context: 1,
                ..Default::default()
            })
            .unwrap();
        let mapping = cnuasgpu_create_mapping {
            context: 1,
            mapping: 1,
            address: ADDRESS,
            offset: SIZE,
            length: SIZE,
            flags: CNUASGPU_MAP_WRITE,
            ..Default::default()
        };
        contexts
            .map(&mapping, Memory::Device(buffer.clone()))
            .unwrap();
        Self { contexts, buffer }
    }

    pub fn context(&self) -> &Context {
        self.contexts.get(1).unwrap()
    }

    /// Runs the first step of a kernel.
    fn step(
        &self,
        kernel: u32,
        arguments: &(impl IntoBytes + Immutable),
    ) -> Result<Option<u64>, WorkError> {
        let mut work = cnuasgpu_work {
            kernel,
            ..FromZeros::new_zeroed()
        };
        arguments.write_to_prefix(&mut work.arguments).unwrap();
        Ok(prepare(&work, self.context())?.0.step())
    }

    fn is_untouched(&self, third: u64) -> bool {
        let mut bytes = vec![0; SIZE.try_into().unwrap()];
        self.buffer
            .slice(third * SIZE, SIZE)
            .unwrap()
            .read_slice(&mut bytes, 0)
            .unwrap();
        bytes.iter().all(|&byte| byte == FILLER)
    }
}

/// Draws values that are mostly plausible, and now and then extreme.
struct Hostile(Rng);

impl Hostile {
    fn or_extreme(&mut self, plausible: u32) -> u32 {
        let extremes = [1 << 30, (1 << 31) - 1, 1 << 31, u32::MAX, self.0.u32(..)];
        match self.0.u8(..16) {
            0 => self.0.choice(extremes).unwrap(),
            _ => plausible,
        }
    }

    fn below(&mut self, limit: u32) -> u32 {
        let plausible = self.0.u32(..limit);
        self.or_extreme(plausible)
    }

    fn stride(&mut self) -> i32 {
        let plausible = self.0.i32(-20..20);
        self.or_extreme(plausible.cast_unsigned()).cast_signed()
    }

    fn address(&mut self) -> u64 {
        let wild = [0, u64::MAX - 3, ADDRESS + 1, self.0.u64(..)];
        match self.0.u8(..32) {
            0 => self.0.choice(wild).unwrap(),
            _ => ADDRESS + 4 * self.0.u64(..=SIZE / 4),
        }
    }

    fn vector(&mut self) -> cnuasgpu_vector {
        cnuasgpu_vector {
            address: self.address(),
            stride: self.stride(),
            reserved: 0,
        }
    }

    fn length(&mut self) -> u64 {
        u64::from(self.below(100)) << self.0.choice([0, 0, 0, 32]).unwrap()
    }

    fn matrix(&mut self) -> cnuasgpu_matrix {
        cnuasgpu_matrix {
            address: self.address(),
            row_stride: self.stride(),
            column_stride: self.stride(),
        }
    }

    fn band(&mut self) -> cnuasgpu_band {
        let (mut elements, flags) = (self.matrix(), self.below(16) * self.0.u32(..2));
        if flags >= CNUASGPU_BAND_PACKED_COLUMNS && self.0.u8(..8) != 0 {
            (elements.row_stride, elements.column_stride) = (0, 0);
        }
        cnuasgpu_band {
            elements,
            subdiagonals: self.below(30) * self.0.u32(..2),
            superdiagonals: self.below(30) * self.0.u32(..2),
            flags,
            reserved: 0,
        }
    }
}

/// Makes many launches. None may panic or write outside the mapping, and a fair share must run.
fn survives<T: IntoBytes + Immutable>(kernel: u32, mut draw: impl FnMut(&mut Hostile) -> T) {
    let (bench, mut hostile) = (Bench::new(), Hostile(Rng::with_seed(kernel.into())));
    let ran = (0..2000)
        .filter(|_| bench.step(kernel, &draw(&mut hostile)).is_ok())
        .count();
    assert!((100..1900).contains(&ran), "{ran} launches ran");
    assert!(bench.is_untouched(0) && bench.is_untouched(2));
    assert_eq!(
        bench.is_untouched(1),
        kernel == CNUASGPU_KERNEL_VECTOR_REDUCE
    );
}

#[test]
fn a_transform_survives_hostile_arguments() {
    survives(CNUASGPU_KERNEL_VECTOR_TRANSFORM, |it| {
        cnuasgpu_vector_transform {
            x: it.vector(),
            y: it.vector(),
            count: it.length(),
            operation: it.below(5),
            ..Default::default()
        }
    });
}

#[test]
fn a_reduction_survives_hostile_arguments() {
    survives(CNUASGPU_KERNEL_VECTOR_REDUCE, |it| cnuasgpu_vector_reduce {
        x: it.vector(),
        count: it.length(),
        operation: it.below(4),
        reserved: 0,
    });
}

#[test]
fn a_band_product_survives_hostile_arguments() {
    survives(CNUASGPU_KERNEL_BAND_MULTIPLY, |it| {
        let order = it.below(20);
        let [m, n, k] = [(); 3].map(|()| if it.0.bool() { order } else { it.below(20) });
        let (a, b, c) = (it.band(), it.matrix(), it.band());
        cnuasgpu_band_multiply {
            a,
            b,
            c,
            m,
            n,
            k,
            alpha: it.below(2),
            beta: it.0.u32(..),
            reserved: 0,
        }
    });
}

#[test]
fn a_solve_survives_hostile_arguments() {
    survives(CNUASGPU_KERNEL_BAND_SOLVE, |it| cnuasgpu_band_solve {
        a: it.band(),
        b: it.matrix(),
        m: it.below(20),
        n: it.below(20),
        alpha: it.0.u32(..),
        reserved: 0,
    });
}

/// A solve with a lower triangle in which all elements share one address.
fn solve(m: u32, n: u32) -> cnuasgpu_band_solve {
    let b = cnuasgpu_matrix {
        address: ADDRESS,
        ..Default::default()
    };
    let a = cnuasgpu_band {
        elements: b,
        subdiagonals: u32::MAX,
        ..Default::default()
    };
    cnuasgpu_band_solve {
        a,
        b,
        m,
        n,
        ..Default::default()
    }
}

#[test]
fn endless_work_comes_in_steps() {
    let (bench, most) = (Bench::new(), (1 << 31) - 1);
    assert_eq!(
        bench.step(CNUASGPU_KERNEL_BAND_SOLVE, &solve(most, most)),
        Ok(None)
    );
    assert_eq!(
        bench.step(CNUASGPU_KERNEL_BAND_SOLVE, &solve(0, most)),
        Ok(Some(0))
    );
    assert_eq!(
        bench.step(CNUASGPU_KERNEL_BAND_SOLVE, &solve(1, most + 1)),
        Err(BadWork)
    );
}

#[test]
fn a_solve_needs_a_triangle_whose_flags_agree() {
    let step = |change: fn(&mut cnuasgpu_band)| {
        let mut launch = solve(3, 1);
        change(&mut launch.a);
        Bench::new().step(CNUASGPU_KERNEL_BAND_SOLVE, &launch)
    };
    const PACKED: u32 = CNUASGPU_BAND_PACKED_ROWS;
    assert_eq!(step(|a| a.flags = PACKED), Ok(Some(0)));
    assert_eq!(step(|a| a.superdiagonals = 1), Err(BadWork));
    assert_eq!(step(|a| a.reserved = 1), Err(BadWork));
    assert_eq!(step(|a| a.flags = 1 << 4), Err(BadWork));
    assert_eq!(step(|a| a.flags = CNUASGPU_BAND_SYMMETRIC), Err(BadWork));
    assert_eq!(
        step(|a| a.flags = PACKED | CNUASGPU_BAND_PACKED_COLUMNS),
        Err(BadWork)
    );
    assert_eq!(
        step(|a| (a.flags, a.subdiagonals) = (PACKED, 1)),
        Err(BadWork)
    );
    assert_eq!(
        step(|a| (a.flags, a.elements.row_stride) = (PACKED, 1)),
        Err(BadWork)
    );
}

#[test]
fn a_packed_triangle_may_end_with_its_mapping_but_not_after_it() {
    let step = |floats_left: u64| {
        let mut launch = solve(3, 1);
        launch.a.flags = CNUASGPU_BAND_PACKED_COLUMNS;
        launch.a.elements.address = ADDRESS + SIZE - 4 * floats_left;
        Bench::new().step(CNUASGPU_KERNEL_BAND_SOLVE, &launch)
    };
    assert_eq!(step(6), Ok(Some(0)));
    assert_eq!(step(5), Err(BadAddress(ADDRESS + SIZE)));
}
