// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receive-side scaling: spreads frames over work queues by a Toeplitz hash of their addresses.

use cnuas_pci::status::{reserved, Result};
use cnuas_uapi::abi::{self, cnuas_flow_fields, cnuas_toeplitz_hash};
use cnuas_wire::Qpn;

pub struct RssTable {
    hash: cnuas_toeplitz_hash,
    /// Not empty.
    pub queues: Box<[Qpn]>,
}

impl RssTable {
    pub fn new(hash: cnuas_toeplitz_hash, queues: Box<[Qpn]>) -> Result<Self> {
        reserved(&hash.reserved)?;
        reserved(&(hash.fields & !u64::from(abi::CNUAS_HASH_ALL)))?;
        Ok(Self { hash, queues })
    }

    /// The work queue for a frame. One that has none of the chosen fields goes to the first.
    pub fn choose(&self, frame: &cnuas_flow_fields) -> Option<Qpn> {
        use abi::{CNUAS_HEADER_IPV4 as IPV4, CNUAS_HEADER_IPV6 as IPV6};
        use abi::{CNUAS_HEADER_TCP as TCP, CNUAS_HEADER_UDP as UDP};
        // The hash takes the fields in this order.
        let inputs: [(u32, u32, &[u8]); 8] = [
            (abi::CNUAS_HASH_SOURCE_IPV4, IPV4, &frame.source_ip[..4]),
            (
                abi::CNUAS_HASH_DESTINATION_IPV4,
                IPV4,
                &frame.destination_ip[..4],
            ),
            (abi::CNUAS_HASH_SOURCE_IPV6, IPV6, &frame.source_ip),
            (
                abi::CNUAS_HASH_DESTINATION_IPV6,
                IPV6,
                &frame.destination_ip,
            ),
            (abi::CNUAS_HASH_SOURCE_TCP, TCP, &frame.source_port),
            (
                abi::CNUAS_HASH_DESTINATION_TCP,
                TCP,
                &frame.destination_port,
            ),
            (abi::CNUAS_HASH_SOURCE_UDP, UDP, &frame.source_port),
            (
                abi::CNUAS_HASH_DESTINATION_UDP,
                UDP,
                &frame.destination_port,
            ),
        ];
        let chosen = inputs.into_iter().filter(|&(field, header, _)| {
            self.hash.fields & u64::from(field) != 0 && u32::from(frame.headers) & header != 0
        });
        let hash = toeplitz(&self.hash.key, chosen.flat_map(|(.., bytes)| bytes));
        self.queues
            .get((hash as usize).checked_rem(self.queues.len())?)
            .copied()
    }
}

/// Adds up, without carries, the 32 bits of the key that start at each set bit of the input.
fn toeplitz<'a>(key: &[u8], input: impl Iterator<Item = &'a u8>) -> u32 {
    let mut hash = 0;
    for (&byte, window) in input.zip(key.windows(5)) {
        let window = window
            .iter()
            .fold(0, |bits, &byte| (bits << 8) | u64::from(byte));
        for bit in (0..8).filter(|bit| byte << bit >= 0x80) {
            hash ^= window >> (8 - bit);
        }
    }
    (hash & 0xffff_ffff) as u32
}
