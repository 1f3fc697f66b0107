// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Seeded garbage in commands, registers and rings.

use crate::verbs::{sge, wqe, Verbs, CONTEXT, LENGTH, START};
use cnuas_uapi::{abi::*, ring::Memory};
use fastrand::Rng;
use zerocopy::IntoBytes;

/// Mostly small numbers and powers of two, which get past the first checks.
fn word(rng: &mut Rng) -> u32 {
    match rng.u8(..8) {
        0..3 => 0,
        3..5 => rng.u32(..16),
        5 => 1 << rng.u32(..32),
        6 => u32::MAX,
        _ => rng.u32(..),
    }
}

#[test]
fn every_command_gets_an_answer() {
    for seed in 0..40 {
        let (rng, mut verbs) = (&mut Rng::with_seed(seed), Verbs::open(1));
        verbs.rc(2, 0, verbs.address());
        for _ in 0..500 {
            let list = verbs.driver.load_pages(0, &[u64::MAX << 12]).unwrap();
            let field = |rng: &mut Rng| if rng.u8(..8) == 0 { list } else { word(rng) };
            let request: Vec<u32> = (0..rng.usize(..24)).map(|_| field(rng)).collect();
            let opcode = (rng.u32(..8) << 4) | rng.u32(..6);
            let answer = verbs
                .driver
                .submit(opcode, request.as_bytes(), rng.usize(..128));
            assert!(answer.is_some(), "seed {seed}");
            verbs.doorbell(word(rng) % 1024, word(rng) % 4096, word(rng));
            verbs
                .driver
                .write_register(CNUAS_REG_EQ_DOORBELL, word(rng));
            verbs.driver.drain();
        }
    }
}

#[test]
fn garbage_in_a_users_rings_changes_no_memory_outside_its_region() {
    for seed in 0..300 {
        let (rng, mut verbs) = (&mut Rng::with_seed(seed), Verbs::open(1));
        let mut qp = verbs.rc(2, 0, verbs.address());
        verbs.region.write_bytes(START, &[0xaa; LENGTH]);
        for wr_id in 0..4 {
            let [ours, theirs] = [(); 2].map(|()| sge(rng.u64(..9000), rng.u32(..9000)));
            verbs.receive(&mut qp, wr_id, &[theirs]);
            verbs.send(&mut qp, wr_id, wqe(rng.u32(..16)), &[ours]);
        }
        let rings = [
            qp.send.ring().memory(),
            qp.receive.ring().memory(),
            verbs.cq.memory(),
        ];
        for _ in 0..8 {
            rings[rng.usize(..3)]
                .clone()
                .store(4 * rng.usize(..144), word(rng));
        }
        verbs.doorbell(CONTEXT, CNUAS_DOORBELL_SEND, 2);
        verbs.driver.drain();
        assert_eq!(verbs.region.bytes(0..START), [0; START], "seed {seed}");
        assert_eq!(
            verbs.region.bytes(START + LENGTH..START + LENGTH + 1000),
            [0; 1000],
            "seed {seed}"
        );
    }
}
