// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPU: a program fills its streams as it likes, and its kernel sends any commands.
//!
//! Each command must get an answer. While only the program acts, another context's memory must stay
//! as it is. A reset must free all memory.

#[allow(dead_code, reason = "the GPU's own tests use the rest")]
#[path = "../../../../qemu-dev/device/gpu/tests/gpu/driver.rs"]
pub mod driver;

use std::time::Duration;

use cnuas_pci::bus::Bus;
use cnuas_pci::Function;
use cnuas_uapi::abi::{CNUAS_MAX_REQUEST, CNUAS_REG_RESET, CNUAS_STATUS_OK};
use cnuasgpu_uapi::abi::*;
use zerocopy::IntoBytes;

use self::driver::{copy, export, fill, work, Driver, DATA, PAGE, RINGS};
use crate::input::{steps, Script};
use crate::RequestCounts;

const DEVICE: u64 = 0x7000_0000;
const HOST: u64 = 1 << 63;
const SECRET: [u8; PAGE as usize] = [0x5a; PAGE as usize];
/// A kernel may be endless, so the GPU gets only this many turns for each step of the input.
const TURNS: usize = 4;

#[derive(Clone, Copy)]
enum Action {
    Post,
    /// Writes a word of the rings of stream 0.
    Poke,
    Command,
}
use Action::*;

pub fn run(input: &[u8]) -> RequestCounts {
    let mut driver = Driver::new();
    driver.allocate(0, DEVICE, PAGE);
    let (_, victim) = driver.allocate(1, DEVICE + PAGE, PAGE);
    driver.gpu.write_bar(cnuas_gpu::MEMORY_BAR, victim, &SECRET);
    driver.map_host(0, HOST, &[DATA], CNUASGPU_MAP_WRITE);

    let (mut counts, mut kernel_has_acted) = (RequestCounts::default(), false);
    for mut step in steps(input).1 {
        match step.choose(&[Post, Poke, Command]) {
            Post => driver.post(step.choose(&[0, 2]), &step.take()),
            Poke => {
                let offset = u64::from(step.take::<u16>()) % (2 * PAGE - 3);
                driver.machine.store(RINGS + offset, step.take()).unwrap();
            }
            Command => {
                let opcode = step.take();
                driver.submit(
                    opcode,
                    &step.0[..step.0.len().min(CNUAS_MAX_REQUEST as usize)],
                );
                // A command can put a ring or a mapping over the command queue itself.
                assert!(kernel_has_acted || driver.status().is_some());
                counts.count(driver.status() == Some(CNUAS_STATUS_OK));
                kernel_has_acted = true;
            }
        }
        driver.run_for(TURNS);
        for completion in [0, 2].into_iter().filter_map(|stream| driver.poll(stream)) {
            counts.count(completion.status == CNUASGPU_DONE);
        }
        assert!(kernel_has_acted || driver.device_bytes(victim, PAGE) == SECRET);
    }
    driver.write_register(CNUAS_REG_RESET, 0);
    assert_eq!(driver.read_register(CNUAS_REG_RESET), 1);
    assert_eq!(driver.gpu.status().usage(Duration::ZERO).memory_used, 0);
    counts
}

/// A valid launch of each kernel.
fn launches() -> [cnuasgpu_work; 9] {
    let matrix = |offset| cnuasgpu_matrix {
        address: DEVICE + offset,
        row_stride: 1,
        column_stride: 8,
    };
    let (a, b, c) = (matrix(0), matrix(256), matrix(PAGE - 256));
    let (m, n, k, alpha) = (8, 8, 8, 1f32.to_bits());
    let sgemm = cnuasgpu_sgemm {
        a,
        b,
        c,
        m,
        n,
        k,
        alpha,
        ..Default::default()
    };
    let x = cnuasgpu_vector {
        address: DEVICE + PAGE - 4,
        stride: -1,
        reserved: 0,
    };
    let (y, sum, count, reserved) = (x, x, PAGE / 4, 0);
    let add = cnuasgpu_vector_add {
        x,
        y,
        sum,
        count,
        alpha,
        reserved,
    };
    let scale = cnuasgpu_vector_scale {
        x,
        count,
        alpha,
        reserved,
    };
    let dot = cnuasgpu_vector_dot { x, y, count };
    let transform = cnuasgpu_vector_transform {
        x,
        y,
        count,
        h: [alpha; 4],
        operation: CNUASGPU_TRANSFORM_ROTATE,
        reserved,
    };
    let reduce = cnuasgpu_vector_reduce {
        x,
        count,
        operation: CNUASGPU_REDUCE_LARGEST,
        reserved,
    };
    let lower_band = |elements, flags| cnuasgpu_band {
        elements,
        subdiagonals: 3,
        flags,
        ..Default::default()
    };
    let multiply = cnuasgpu_band_multiply {
        a: lower_band(a, CNUASGPU_BAND_SYMMETRIC),
        b,
        c: lower_band(c, 0),
        m,
        n,
        k,
        alpha,
        ..Default::default()
    };
    let solve = cnuasgpu_band_solve {
        a: lower_band(a, CNUASGPU_BAND_UNIT_DIAGONAL),
        b,
        m,
        n,
        alpha,
        reserved,
    };
    let launch = CNUASGPU_OP_LAUNCH;
    [
        work(launch, CNUASGPU_KERNEL_SGEMM, sgemm),
        work(launch, CNUASGPU_KERNEL_VECTOR_ADD, add),
        work(launch, CNUASGPU_KERNEL_VECTOR_SCALE, scale),
        work(launch, CNUASGPU_KERNEL_VECTOR_DOT, dot),
        work(launch, CNUASGPU_KERNEL_VECTOR_TRANSFORM, transform),
        work(launch, CNUASGPU_KERNEL_VECTOR_REDUCE, reduce),
        work(launch, CNUASGPU_KERNEL_BAND_MULTIPLY, multiply),
        work(launch, CNUASGPU_KERNEL_BAND_SOLVE, solve),
        work(
            launch,
            CNUASGPU_KERNEL_COMBINE,
            [DEVICE, DEVICE, DEVICE, PAGE, 0, 1],
        ),
    ]
}

pub fn seeds() -> Vec<Vec<u8>> {
    let copies = [fill(HOST, PAGE, 1f32.to_bits()), copy(DEVICE, HOST, PAGE)];
    let ordering = [
        work(CNUASGPU_OP_WAIT, 0, [2u32, 0]),
        work(CNUASGPU_OP_MARK, 0, ()),
        fill(DEVICE, 4, 5),
        work(CNUASGPU_OP_WAIT_VALUE, 0, [DEVICE, 5]),
        export(DEVICE, PAGE, 9, CNUASGPU_LINK_WRITABLE),
        work(CNUASGPU_OP_LINK_REVOKE, 0, 9u64),
    ];
    let mut program = Script(Vec::new());
    for entry in copies.into_iter().chain(launches()).chain(ordering) {
        // A step's missing bytes read as zeroes, and mutations find more in a short seed.
        let bytes = entry.as_bytes();
        let length = bytes.iter().rposition(|&it| it != 0).unwrap() + 1;
        program.add(&[&[Post as u8, 0], &bytes[..length]]);
    }

    let mapping = cnuasgpu_create_mapping {
        mapping: 9,
        kind: CNUASGPU_MAPPING_BUFFER,
        memory: 9,
        address: 2 * DEVICE,
        length: PAGE,
        flags: CNUASGPU_MAP_WRITE,
        ..Default::default()
    };
    let mut kernel = Script(program.0.clone());
    for (opcode, request) in [
        (CNUASGPU_CMD_CREATE_CONTEXT, [9u32].as_bytes()),
        (CNUASGPU_CMD_CREATE_BUFFER, [9, PAGE].as_bytes()),
        (CNUASGPU_CMD_CREATE_MAPPING, mapping.as_bytes()),
        (CNUASGPU_CMD_QUERY_PROCESS, &[]),
        (CNUASGPU_CMD_DESTROY_STREAM, &[2]),
        (CNUASGPU_CMD_DESTROY_MAPPING, &[9]),
        (CNUASGPU_CMD_DESTROY_BUFFER, &[9]),
        (CNUASGPU_CMD_DESTROY_CONTEXT, &[9]),
    ] {
        kernel.add(&[&[Command as u8], opcode.as_bytes(), request]);
    }
    vec![program.0, kernel.0]
}
