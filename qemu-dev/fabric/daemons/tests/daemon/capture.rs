// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Captures, with readers that are quick, slow and gone.

use std::io::Read;
use std::num::NonZeroU64;
use std::time::SystemTime;

use cnuas_management_protocol::{CaptureStatus, MAX_CAPTURES};
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_statistics::InterfaceStatisticsOption;
use pcap_file::pcapng::{Block, PcapNgReader};
use rustix::process::Signal;

use crate::{frame, wait_until, Daemon};

/// Reads a capture to its end. Returns its packets, and how many its statistics say that it missed.
fn read(capture: impl Read) -> (Vec<EnhancedPacketBlock<'static>>, Option<u64>) {
    let mut reader = PcapNgReader::new(capture).unwrap();
    let (mut packets, mut missed) = (Vec::new(), None);
    while let Some(block) = reader.next_block() {
        match block.unwrap().0 {
            Block::EnhancedPacket(packet) => packets.push(packet.into_owned()),
            Block::InterfaceStatistics(statistics) => {
                for option in statistics.options {
                    if let InterfaceStatisticsOption::IsbIfDrop(count) = option {
                        *missed.get_or_insert(0) += count;
                    }
                }
            }
            _ => {}
        }
    }
    (packets, missed)
}

fn statuses(daemon: &Daemon) -> Vec<CaptureStatus> {
    daemon.client.status().unwrap().captures
}

#[test]
fn a_capture_ends_at_its_count_on_request_or_with_the_daemon() {
    let daemon = Daemon::start();
    let (a, b) = (daemon.plug(0), daemon.plug(1));
    let before = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let [counted, of_one_port, whole] = [(None, 3), (Some(1), 0), (None, 0)]
        .map(|(port, count)| daemon.client.capture(port, NonZeroU64::new(count)).unwrap());
    let frames = [b"one", b"two"].map(|payload| frame(0, 1, payload));
    for frame in &frames {
        a.send(frame);
        b.expect(frame);
    }

    let (packets, missed) = read(counted);
    assert_eq!(missed, Some(0));
    let seen = packets
        .iter()
        .map(|it| (it.interface_id, &it.options[0], &*it.data));
    let [inbound, outbound] = [1, 2].map(EnhancedPacketOption::Flags);
    let [one, two] = frames.each_ref().map(Vec::as_slice);
    assert!(seen.eq([(0, &inbound, one), (1, &outbound, one), (0, &inbound, two)]));
    assert!(packets[0].timestamp < packets[2].timestamp);
    assert!(packets[0].timestamp.abs_diff(before) < crate::PATIENCE);

    of_one_port.stopper().unwrap().stop();
    assert_eq!(read(of_one_port).0.len(), 2);
    daemon.signal(Signal::TERM);
    let (packets, missed) = read(whole);
    assert_eq!((packets.len(), missed), (4, Some(0)));
}

#[test]
fn a_reader_that_sleeps_holds_up_no_frame_and_learns_what_it_missed() {
    const FRAMES: u64 = 1200;
    let daemon = Daemon::start();
    let (a, b) = (daemon.plug(0), daemon.plug(1));
    let capture = daemon.client.capture(None, None).unwrap();
    let jumbo = frame(0, 1, &[7; 9000]);
    for _ in 0..FRAMES {
        a.send(&jumbo);
        b.expect(&jumbo);
    }
    capture.stopper().unwrap().stop();
    daemon.wait_for_state('S');

    let (packets, missed) = read(capture);
    let status = statuses(&daemon).remove(0);
    assert_eq!(
        (status.frames, Some(status.missed)),
        (packets.len() as u64, missed)
    );
    assert!(status.missed > 0 && !status.running);
    assert_eq!(status.frames + status.missed, 2 * FRAMES);
}

#[test]
fn a_reader_that_leaves_frees_its_place() {
    let daemon = Daemon::start();
    let start = || daemon.client.capture(None, None);
    let mut captures: Vec<_> = (0..MAX_CAPTURES).map(|_| start().unwrap()).collect();
    assert!(start().unwrap_err().to_string().contains("running already"));
    captures.pop();
    wait_until(|| start().is_ok());
    drop(captures);
    wait_until(|| statuses(&daemon).iter().all(|status| !status.running));
    daemon.wait_for_state('S');
}
