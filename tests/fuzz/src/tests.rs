// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Each target on its seeds, on seeded mutations of them, and on random bytes.

use std::panic;

use fastrand::Rng;

use crate::TARGETS;

/// Bytes that lie at the edges of numbers, or that mean something in text.
const EDGES: &[u8] = b"\0\x01\x02\x7f\x80\xfe\xff09-.\"\n";

fn mutate(seed: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut input = seed.to_vec();
    for _ in 0..1 << random.u8(..4) {
        let place = random.usize(..input.len());
        let end = input.len().min(place + random.usize(1..32));
        match random.u8(..8) {
            0..3 => input[place] ^= 1 << random.u8(..8),
            3..5 => input[place] = *random.choice(EDGES).unwrap(),
            5 => random.fill(&mut input[place..end]),
            6 => drop(input.drain(place + 1..end)),
            _ => input.extend_from_within(place..),
        }
    }
    input
}

/// Checks that the seeds are valid, and then tries `count` other inputs.
fn try_target(name: &str, count: u64) {
    let target = TARGETS.iter().find(|it| it.name == name).unwrap();
    let seeds = (target.seeds)();
    for (index, seed) in seeds.iter().enumerate() {
        let counts = (target.run)(seed);
        assert!(
            counts.accepted > 0 && counts.refused == 0,
            "seed {index}: {counts:?}"
        );
    }
    for round in 0..count {
        let random = &mut Rng::with_seed(round);
        let seed = random.choice(&seeds).unwrap();
        let mut input = mutate(seed, random);
        if round % 8 == 7 {
            random.fill(&mut input);
        }
        let outcome = panic::catch_unwind(|| (target.run)(&input));
        assert!(outcome.is_ok(), "the input was {}", input.escape_ascii());
    }
}

macro_rules! try_targets {
    ($($name:ident: $count:literal,)*) => {$(
        #[test]
        fn $name() {
            try_target(stringify!($name), $count);
        }
    )*};
}

try_targets! {
    packets: 16,
    datagrams: 16,
    work_requests: 16,
    debugger: 16,
    commands: 16,
    gpu: 256,
    cnuasir: 1024,
    cnuaslink: 256,
    vfio_user: 64,
    management: 64,
    api_requests: 512,
    routing: 128,
    lab_file: 128,
    simulation_inputs: 256,
    image_layers: 1024,
    root_settings: 1024,
    agent: 4096,
    diagnosis: 1024,
    copy: 1024,
    module_index: 1024,
    ssh_options: 4096,
    rdma_devices: 4096,
}
