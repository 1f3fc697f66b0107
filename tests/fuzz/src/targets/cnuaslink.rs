// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! CnuasLink's frames, as a GPU takes them while it has copies of its own under way.
//!
//! No frame may change memory outside the export and the buffer of a read, or draw out memory that
//! is neither exported nor being written. All that the GPU sends must parse.

use cnuas_pci::Function;
use cnuas_wire::cnuaslink::{Header, Opcode, Segment};
use cnuas_wire::Frame;
use cnuasgpu_uapi::abi::*;
use zerocopy::IntoBytes;

use super::gpu::driver::{export, link_copy, Driver, PAGE};
use crate::input::{steps, Script, Step};
use crate::RequestCounts;

const DEVICE: u64 = 0x7000_0000;
/// The size of the memory that is open, between two secret pages.
const OPEN: u64 = 5 * PAGE;
const SECRET: u8 = 0x5a;
const KEY: u64 = 9;
const OWN_ID: u32 = 7;

#[derive(Clone, Copy)]
enum Action {
    /// Any bytes.
    Raw,
    /// Any header, with the right CRC.
    Packet,
    /// Answers the GPU's last request, with any opcode and position.
    Respond,
    /// The GPU starts a write or a read.
    Start,
    Wait,
}

use Action::*;

const OPCODES: [Opcode; 8] = [
    Opcode::Write,
    Opcode::Read,
    Opcode::Ack,
    Opcode::Nak,
    Opcode::ReadResponse,
    Opcode::Refusal,
    Opcode::Discover,
    Opcode::Hello,
];

fn packet(step: &mut Step, segment: impl FnOnce(&mut Step) -> Segment) -> Option<Frame> {
    let header = Header {
        opcode: step.choose(&OPCODES),
        source: step.take::<u8>().into(),
        destination: Some(OWN_ID),
        segment: segment(step),
    };
    header.build(|payload| payload.fill(1))
}

pub fn run(input: &[u8]) -> RequestCounts {
    let (mut driver, secret) = (Driver::with_id(OWN_ID), [SECRET; PAGE as usize]);
    let (_, offset) = driver.allocate(0, DEVICE, OPEN + 2 * PAGE);
    let guards = [offset, offset + PAGE + OPEN];
    guards
        .iter()
        .for_each(|&it| driver.gpu.write_bar(cnuas_gpu::MEMORY_BAR, it, &secret));
    driver.run(
        0,
        &export(
            DEVICE + PAGE,
            OPEN,
            KEY,
            CNUASGPU_LINK_READABLE | CNUASGPU_LINK_WRITABLE,
        ),
    );
    driver.gpu.set_link(true, None, driver.now);
    let (mut counts, mut last_request) = (RequestCounts::default(), Segment::default());
    for mut step in steps(input).1 {
        let frame = match step.choose(&[Raw, Packet, Respond, Start, Wait]) {
            Raw => Frame::from_slice(step.0),
            Packet => packet(&mut step, |step| {
                let [copy, key, offset, length, position] = step.take();
                Segment {
                    copy,
                    key,
                    offset,
                    length,
                    position,
                }
            }),
            Respond => packet(&mut step, |step| Segment {
                position: step.take(),
                ..last_request
            }),
            Start => {
                let operation = step.choose(&[CNUASGPU_OP_LINK_WRITE, CNUASGPU_OP_LINK_READ]);
                let length = u64::from(step.take::<u16>()) % OPEN + 1;
                driver.post(0, &link_copy(operation, DEVICE + PAGE, length, KEY, 0));
                None
            }
            Wait => {
                driver.now += step.duration();
                None
            }
        };
        if let Some(frame) = frame {
            counts.count(Header::parse(&frame).is_ok());
            driver.gpu.receive(&frame, driver.now);
        }
        driver.run_for(4);
        while let Some(frame) = driver.gpu.transmit(driver.now) {
            let (header, payload) = Header::parse(&frame).unwrap();
            assert!(!payload.contains(&SECRET));
            if matches!(header.opcode, Opcode::Write | Opcode::Read) {
                last_request = header.segment;
            }
        }
        if let Some(completion) = driver.poll(0) {
            counts.count(completion.status == CNUASGPU_DONE);
        }
        assert!(guards
            .iter()
            .all(|&it| driver.device_bytes(it, PAGE) == secret));
    }
    counts
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut script = Script(Vec::new());
    let hello = packet(&mut Step(&[6]), |_| Segment::default()).unwrap();
    script.add(&[&[Raw as u8], &hello]);
    for (opcode, position) in [(0, 0), (0, 16_384), (0, 8192), (1, 16_384)] {
        script.add(&[
            &[Packet as u8, opcode, 0],
            [1, KEY, 0, OPEN, position].as_bytes(),
        ]);
    }
    for (operation, responses) in [(0, [(3, 8192u64), (2, 10_001)]), (1, [(4, 0), (4, 8192)])] {
        script.add(&[&[Start as u8, operation], 10_000u16.as_bytes()]);
        script.add(&[&[Wait as u8, 16]]);
        for (opcode, position) in responses {
            script.add(&[&[Respond as u8, opcode, 0], position.as_bytes()]);
        }
    }
    vec![script.0]
}
