// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The fixed kernels, and how they share the workers.

use cnuas_gpu::MEMORY_BAR;
use cnuas_pci::Function;
use cnuas_uapi::abi::*;
use cnuasgpu_uapi::abi::*;
use zerocopy::IntoBytes;

use crate::driver::{work, Driver, DATA};

const DEVICE: u64 = 0x7000_0000;
/// The floats in the test's allocation.
const COUNT: usize = 3 * 8192;

/// A driver whose context 0 has small whole numbers at `DEVICE`, so that all sums are exact.
fn with_numbers(random: &mut fastrand::Rng) -> (Driver, Vec<f32>) {
    let mut driver = Driver::new();
    let values: Vec<f32> = (0..COUNT).map(|_| random.i8(-4..=4).into()).collect();
    let (_, offset) = driver.allocate(0, DEVICE, size_of_val(&*values) as u64);
    driver.gpu.write_bar(MEMORY_BAR, offset, values.as_bytes());
    (driver, values)
}

#[track_caller]
fn assert_holds(driver: &mut Driver, expected: &[f32]) {
    let mut values = vec![0f32; COUNT];
    (driver.gpu).read_bar(MEMORY_BAR, 0, values.as_mut_bytes());
    assert!(values == expected);
}

/// A matrix within the third of the allocation that starts at `base`, in a random layout.
fn place(random: &mut fastrand::Rng, base: usize, rows: u32, columns: u32) -> cnuasgpu_matrix {
    let (rows, columns) = (rows.cast_signed(), columns.cast_signed());
    let (mut strides, mut first) = match random.bool() {
        true => ([1, rows + 1], i32::try_from(base).unwrap()),
        false => ([columns + 1, 1], i32::try_from(base).unwrap()),
    };
    for (stride, count) in strides.iter_mut().zip([rows, columns]) {
        if random.bool() && count != 0 {
            (first, *stride) = (first + (count - 1) * *stride, -*stride);
        }
    }
    cnuasgpu_matrix {
        address: DEVICE + 4 * u64::from(first.cast_unsigned()),
        row_stride: strides[0],
        column_stride: strides[1],
    }
}

fn index(matrix: cnuasgpu_matrix, row: u32, column: u32) -> usize {
    let along = row.cast_signed() * matrix.row_stride + column.cast_signed() * matrix.column_stride;
    ((matrix.address - DEVICE) as usize / 4).wrapping_add_signed(along as isize)
}

fn vector(first: usize, stride: i32) -> cnuasgpu_vector {
    cnuasgpu_vector {
        address: DEVICE + 4 * first as u64,
        stride,
        reserved: 0,
    }
}

fn launch(kernel: u32, arguments: impl cnuas_uapi::Plain) -> cnuasgpu_work {
    work(CNUASGPU_OP_LAUNCH, kernel, arguments)
}

/// A kernel that runs for ever.
fn endless() -> cnuasgpu_work {
    let (x, count) = (vector(0, 0), u64::MAX);
    launch(
        CNUASGPU_KERNEL_VECTOR_DOT,
        cnuasgpu_vector_dot { x, y: x, count },
    )
}

#[test]
fn sgemm_is_right_for_every_layout_and_across_tiles() {
    let mut random = fastrand::Rng::with_seed(2);
    let (mut driver, mut values) = with_numbers(&mut random);
    let shapes = [
        [1, 1, 1],
        [0, 3, 3],
        [3, 3, 0],
        [17, 33, 9],
        [1030, 2, 3],
        [2, 1030, 3],
        [3, 2, 1030],
    ];
    for [m, n, k] in shapes.repeat(4) {
        let alpha = random.choice([0f32, 1.0, -2.0]).unwrap();
        let beta = random.choice([0f32, 1.0, -1.0]).unwrap();
        let (a, b) = (place(&mut random, 0, m, k), place(&mut random, 8192, k, n));
        let c = place(&mut random, 2 * 8192, m, n);
        for (row, column) in (0..m).flat_map(|row| (0..n).map(move |column| (row, column))) {
            let terms = (0..k).map(|at| values[index(a, row, at)] * values[index(b, at, column)]);
            let (product, at) = (terms.sum::<f32>(), index(c, row, column));
            values[at] = alpha * product + beta * values[at];
        }
        let [alpha, beta] = [alpha, beta].map(f32::to_bits);
        let sgemm = cnuasgpu_sgemm {
            a,
            b,
            c,
            m,
            n,
            k,
            alpha,
            beta,
            reserved: 0,
        };
        assert_eq!(
            driver.run(0, &launch(CNUASGPU_KERNEL_SGEMM, sgemm)).0,
            CNUASGPU_DONE
        );
        assert_holds(&mut driver, &values);
    }
}

#[test]
fn the_vector_kernels_follow_their_strides() {
    let (mut driver, mut values) = with_numbers(&mut fastrand::Rng::with_seed(3));
    let (x, y, count) = (vector(1, 2), vector(COUNT - 1, -1), 5000);
    let (alpha, reserved) = (3f32.to_bits(), 0);

    let add = cnuasgpu_vector_add {
        x,
        y,
        sum: y,
        count,
        alpha,
        reserved,
    };
    driver.run(0, &launch(CNUASGPU_KERNEL_VECTOR_ADD, add));
    let scale = cnuasgpu_vector_scale {
        x,
        count,
        alpha,
        reserved,
    };
    driver.run(0, &launch(CNUASGPU_KERNEL_VECTOR_SCALE, scale));
    let dot = launch(
        CNUASGPU_KERNEL_VECTOR_DOT,
        cnuasgpu_vector_dot { x, y, count },
    );
    let dot = f64::from_bits(driver.run(0, &dot).1);

    let mut expected = 0.0;
    for (x, y) in (0..count as usize).map(|at| (1 + 2 * at, COUNT - 1 - at)) {
        values[x] *= 3.0;
        values[y] += values[x];
        expected += f64::from(values[x] * values[y]);
    }
    assert_holds(&mut driver, &values);
    assert_eq!(dot, expected);
}

#[test]
fn an_operand_must_lie_in_one_allocation_of_device_memory() {
    let (mut driver, values) = with_numbers(&mut fastrand::Rng::with_seed(4));
    driver.allocate(0, DEVICE + 4 * COUNT as u64, 4096);
    driver.map_host(0, 1 << 63, &[DATA], CNUASGPU_MAP_WRITE);
    let at = |address| cnuasgpu_vector {
        address,
        ..vector(0, 1)
    };
    for (x, count, status) in [
        (vector(0, 1), COUNT as u64 + 1, CNUASGPU_BAD_ADDRESS),
        (vector(0, -1), 2, CNUASGPU_BAD_ADDRESS),
        (vector(0, i32::MIN), u64::MAX, CNUASGPU_BAD_ADDRESS),
        (vector(0, i32::MAX), u64::MAX, CNUASGPU_BAD_ADDRESS),
        (at(1 << 63), 1, CNUASGPU_BAD_ADDRESS),
        (at(DEVICE + 1), 1, CNUASGPU_BAD_WORK),
        (at(0), 0, CNUASGPU_DONE),
    ] {
        let scale = cnuasgpu_vector_scale {
            x,
            count,
            ..Default::default()
        };
        assert_eq!(
            driver
                .run(0, &launch(CNUASGPU_KERNEL_VECTOR_SCALE, scale))
                .0,
            status
        );
    }
    let c = cnuasgpu_matrix {
        address: DEVICE,
        row_stride: 1,
        column_stride: 1,
    };
    let overlapping = cnuasgpu_sgemm {
        c,
        m: 2,
        n: 2,
        ..Default::default()
    };
    assert_eq!(
        driver.run(0, &launch(CNUASGPU_KERNEL_SGEMM, overlapping)).0,
        CNUASGPU_BAD_WORK
    );
    assert_holds(&mut driver, &values);
}

#[test]
fn an_endless_kernel_holds_up_no_other() {
    let (mut driver, _) = with_numbers(&mut fastrand::Rng::with_seed(5));
    driver.post(0, &endless());
    driver.post(2, &launch(CNUASGPU_KERNEL_SGEMM, ()));
    driver.run_for(3);
    assert!(driver.poll(0).is_none() && driver.poll(2).is_some());
}

#[test]
fn teardown_completes_only_when_the_kernels_step_has() {
    for (opcode, number) in [
        (CNUASGPU_CMD_DESTROY_MAPPING, 1u32),
        (CNUASGPU_CMD_DESTROY_STREAM, 0),
    ] {
        let (mut driver, _) = with_numbers(&mut fastrand::Rng::with_seed(6));
        driver.post(0, &endless());
        driver.turn();
        let job = driver.gpu.take_job().unwrap();
        driver.submit(opcode, number.as_bytes());
        assert_eq!(driver.status(), None);
        driver.finish(job);
        driver.turn();
        assert_eq!(driver.status(), Some(CNUAS_STATUS_OK));
        assert!(driver.gpu.take_job().is_none());
        let failure = (opcode == CNUASGPU_CMD_DESTROY_MAPPING).then_some(CNUASGPU_BAD_ADDRESS);
        assert_eq!(driver.poll(0).map(|it| it.status), failure);
    }
}

#[test]
fn a_reset_completes_only_when_the_kernels_step_has() {
    let (mut driver, _) = with_numbers(&mut fastrand::Rng::with_seed(7));
    driver.post(0, &endless());
    driver.turn();
    let job = driver.gpu.take_job().unwrap();
    driver.write_register(CNUAS_REG_RESET, 0);
    assert_eq!(driver.read_register(CNUAS_REG_RESET), 0);
    driver.finish(job);
    driver.turn();
    assert_eq!(driver.read_register(CNUAS_REG_RESET), 1);
    assert_eq!(driver.gpu.status().usage(Default::default()).memory_used, 0);
}
