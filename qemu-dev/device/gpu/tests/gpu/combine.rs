// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel for reductions.

use cnuas_pci::Function;
use cnuasgpu_uapi::abi::*;
use half::{bf16, f16};
use zerocopy::IntoBytes;

use crate::driver::{work, Driver, PAGE};

const X: u64 = 0x10_0000;
const SIZE: u64 = 4 * PAGE;

fn combine(element: u32, operation: u32, divisor: u32, count: u64) -> cnuasgpu_work {
    // The result replaces x, and y is not aligned.
    let (x, y, result, reserved) = (X, X + 2 * PAGE + 1, X, 0);
    let arguments = cnuasgpu_combine {
        x,
        y,
        result,
        count,
        element,
        operation,
        divisor,
        reserved,
    };
    work(CNUASGPU_OP_LAUNCH, CNUASGPU_KERNEL_COMBINE, arguments)
}

#[test]
fn each_type_has_its_own_arithmetic() {
    let (sum, product) = (CNUASGPU_COMBINE_SUM, CNUASGPU_COMBINE_PRODUCT);
    let (max, min) = (CNUASGPU_COMBINE_MAX, CNUASGPU_COMBINE_MIN);
    let mut driver = Driver::new();
    let (_, offset) = driver.allocate(0, X, SIZE);
    let mut check = |element, operation, divisor, values: &[u8]| {
        // More elements than one run has.
        let (size, count) = (
            values.len() / 3,
            (2 * PAGE as usize - 8) / (values.len() / 3),
        );
        let [x, y, expected] = [0, 1, 2].map(|it| values[it * size..][..size].repeat(count));
        driver.gpu.write_bar(cnuas_gpu::MEMORY_BAR, offset, &x);
        driver
            .gpu
            .write_bar(cnuas_gpu::MEMORY_BAR, offset + 2 * PAGE + 1, &y);
        assert_eq!(
            driver
                .run(0, &combine(element, operation, divisor, count as u64))
                .0,
            CNUASGPU_DONE
        );
        assert!(
            driver.device_bytes(offset, 2 * PAGE) == [expected, vec![0; 8]].concat(),
            "{values:?}"
        );
    };
    check(CNUASGPU_TYPE_I8, sum, 1, [100i8, 100, -56].as_bytes());
    check(CNUASGPU_TYPE_I8, max, 1, [-1i8, 1, 1].as_bytes());
    check(CNUASGPU_TYPE_U8, max, 1, &[255, 1, 255]);
    check(CNUASGPU_TYPE_I32, sum, 4, [-3, -4, -1].as_bytes());
    check(CNUASGPU_TYPE_U32, min, 1, [u32::MAX, 2, 2].as_bytes());
    check(
        CNUASGPU_TYPE_I64,
        product,
        1,
        [i64::MIN, -1, i64::MIN].as_bytes(),
    );
    check(CNUASGPU_TYPE_U64, sum, 2, [u64::MAX, 7, 3].as_bytes());
    check(
        CNUASGPU_TYPE_F16,
        sum,
        1,
        [2048.0, 1.0, 2048.0].map(f16::from_f32).as_bytes(),
    );
    check(
        CNUASGPU_TYPE_BF16,
        product,
        2,
        [1.5, -3.0, -2.25].map(bf16::from_f32).as_bytes(),
    );
    check(CNUASGPU_TYPE_F32, min, 1, [f32::NAN, 2.0, 2.0].as_bytes());
    check(
        CNUASGPU_TYPE_F64,
        sum,
        3,
        [0.1, 0.2, (0.1 + 0.2) / 3.0].as_bytes(),
    );
}

#[test]
fn bad_arguments_are_refused() {
    let mut driver = Driver::new();
    driver.allocate(0, X, SIZE);
    for (element, operation, divisor, count) in [
        (10, 0, 1, 1),
        (0, 4, 1, 1),
        (0, 0, 0, 1),
        (0, 0, 255, 1),
        (4, 0, 1, 1 << 61),
    ] {
        assert_eq!(
            driver
                .run(0, &combine(element, operation, divisor, count))
                .0,
            CNUASGPU_BAD_WORK
        );
    }
    assert_eq!(
        driver.run(0, &combine(0, 0, 1, 2 * PAGE)),
        (CNUASGPU_BAD_ADDRESS, X + SIZE)
    );
}
