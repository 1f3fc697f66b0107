// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Nothing that an earlier frame has left in a recycled buffer reaches the wire.

use cnuas_simulation::addressing::Addressing;
use cnuas_wire::Frame;

use crate::traffic;

/// A debug build fills each new frame with a byte that counts up. This takes frames until that byte
/// is `soil`.
fn soil_frames_from(soil: u8) {
    let mut soils = std::iter::repeat_with(|| Frame::unfilled(1).unwrap()[0]).take(256);
    assert!(soils.any(|it| it == soil), "this needs debug assertions");
}

/// The traffic has every opcode with and without a pad, pauses, CNPs, credits and a manager's sweep.
#[test]
fn no_frame_depends_on_what_its_buffer_held() {
    for layer in crate::LAYERS {
        for &addressing in Addressing::on(layer) {
            let [first, second] = [0x00, 0x80].map(|soil| {
                soil_frames_from(soil);
                traffic::record(layer, addressing)
            });
            assert_eq!(first.len(), second.len());
            for (first, second) in first.iter().zip(&second) {
                assert_eq!(first, second);
            }
            println!("{layer:?}: {} frames agree", first.len());
        }
    }
}
