// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Measures an upper bound on the throughput of a software adapter on this host, and prints it in
//! MiB/s.
//!
//! For each 4 KiB of a message, one thread does only the work that no such adapter can avoid: it
//! copies the data into a frame, computes the CRC once as the sender and once as the receiver, and
//! copies the data to its destination.

use std::hint::black_box;
use std::time::{Duration, Instant};

use crc_fast::CrcAlgorithm;

const PIECE: usize = 4096;
const MESSAGE: usize = 65536;

#[repr(align(4096))]
struct Pages<const N: usize>([u8; N]);

fn rate(crc: impl Fn(&[u8]) -> u64) -> f64 {
    let (source, mut sink) = (Pages([7; MESSAGE]), Pages([0; MESSAGE]));
    let mut frame = Pages([0; PIECE]);
    let (start, mut messages) = (Instant::now(), 0.0);
    while start.elapsed() < Duration::from_millis(500) {
        let pieces = black_box(&source.0).chunks(PIECE);
        for (from, to) in pieces.zip(black_box(&mut sink.0).chunks_mut(PIECE)) {
            frame.0.copy_from_slice(from);
            black_box(crc(black_box(&frame.0)));
            black_box(crc(black_box(&frame.0)));
            to.copy_from_slice(&frame.0);
        }
        messages += 1.0;
    }
    messages * MESSAGE as f64 / f64::from(1 << 20) / start.elapsed().as_secs_f64()
}

fn main() {
    let one = rate(|bytes| crc32fast::hash(bytes).into());
    let other = rate(|bytes| crc_fast::checksum(CrcAlgorithm::Crc32IsoHdlc, bytes));
    println!("{:.0}", one.max(other));
}
