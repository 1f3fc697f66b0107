// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory, in seeded trials against a copy that the test keeps.

use crate::verbs::*;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::Memory;
use fastrand::Rng;

const DM: u32 = 9;
const DM_KEY: u32 = 0x5600;
const SIZE: u32 = 3000;
/// The region leaves this many bytes of the block out, at either end.
const MARGIN: u32 = 64;

fn range(dm: u32, offset: u32, length: u32) -> cnuas_dm_range {
    cnuas_dm_range {
        dm,
        offset,
        length,
        reserved: 0,
    }
}

fn contents(verbs: &mut Verbs) -> Vec<u8> {
    let pieces = (0..SIZE)
        .step_by(CNUAS_DM_PIECE as usize)
        .flat_map(|offset| {
            let length = CNUAS_DM_PIECE.min(SIZE - offset);
            let data: cnuas_dm_data = verbs
                .driver
                .query(CNUAS_CMD_READ_DM, range(DM, offset, length))
                .unwrap();
            data.bytes.into_iter().take(length as usize)
        });
    pieces.collect()
}

fn with_region() -> (Verbs, Qp) {
    let (mut verbs, qp) = looped(0);
    let region = cnuas_create_mr {
        key: DM_KEY,
        pd: PD,
        access: 0xf,
        offset: MARGIN.into(),
        length: (SIZE - 2 * MARGIN).into(),
        kind: CNUAS_MR_DEVICE_MEMORY,
        dm: DM,
        ..Default::default()
    };
    verbs
        .driver
        .run(CNUAS_CMD_CREATE_DM, range(DM, 0, SIZE))
        .unwrap();
    verbs.driver.run(CNUAS_CMD_CREATE_MR, region).unwrap();
    (verbs, qp)
}

#[test]
fn copies_and_requests_agree_on_every_byte() {
    for seed in 0..20 {
        let (rng, (mut verbs, mut qp)) = (&mut Rng::with_seed(seed), with_region());
        let mut expected = vec![0; SIZE as usize];
        for id in 0..50 {
            let length = rng.u32(1..=CNUAS_DM_PIECE);
            let offset = rng.u32(..=SIZE - 2 * MARGIN - length);
            let inside = &mut expected[(MARGIN + offset) as usize..][..length as usize];
            let mut bytes = [0; CNUAS_DM_PIECE as usize];
            rng.fill(&mut bytes);
            verbs.region.write_bytes(START, &bytes);
            let mut post = |opcode| {
                let request = cnuas_send_wqe {
                    rkey: DM_KEY,
                    remote_address: offset.into(),
                    ..wqe(opcode)
                };
                verbs.send(&mut qp, id, request, &[sge(0, length)]);
                verbs.driver.drain();
                assert_eq!(verbs.poll(&mut qp), [(id, OK)]);
            };
            match rng.u8(..3) {
                0 => post(CNUAS_WR_RDMA_READ),
                1 => post(CNUAS_WR_RDMA_WRITE),
                _ => {
                    let (range, data) =
                        (range(DM, MARGIN + offset, length), cnuas_dm_data { bytes });
                    verbs
                        .driver
                        .run(CNUAS_CMD_WRITE_DM, cnuas_write_dm { range, data })
                        .unwrap();
                }
            }
            // A read has changed the host's bytes, and anything else the device's.
            let on_host = verbs.region.bytes(START..START + length as usize);
            if on_host == bytes[..length as usize] {
                inside.copy_from_slice(&on_host);
            }
            assert!(
                on_host == inside && contents(&mut verbs) == expected,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_block_has_bounds_and_outlives_its_regions() {
    let (mut verbs, _) = with_region();
    let driver = &mut verbs.driver;
    for (offset, length) in [(SIZE, 1), (u32::MAX, 2), (0, CNUAS_DM_PIECE + 1)] {
        let reply = driver.query::<cnuas_dm_data>(CNUAS_CMD_READ_DM, range(DM, offset, length));
        assert_eq!(reply, Err(CNUAS_STATUS_INVALID));
    }
    let whole_pool = range(DM + 1, 0, 1 << 20);
    assert_eq!(
        driver.run(CNUAS_CMD_CREATE_DM, whole_pool),
        Err(CNUAS_STATUS_NO_RESOURCES)
    );
    assert_eq!(
        driver.run_on(CNUAS_CMD_DESTROY_DM, DM),
        Err(CNUAS_STATUS_IN_USE)
    );
    driver.run_on(CNUAS_CMD_DESTROY_MR, DM_KEY).unwrap();
    driver.run_on(CNUAS_CMD_DESTROY_DM, DM).unwrap();
    driver.run(CNUAS_CMD_CREATE_DM, whole_pool).unwrap();
}
