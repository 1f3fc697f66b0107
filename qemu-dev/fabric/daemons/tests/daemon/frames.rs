// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Frames through the ports' sockets.

use std::net::Shutdown;
use std::thread;

use cnuas_management_protocol::LinkState;
use cnuas_wire::MAX_FRAME;
use rustix::io::ioctl_fionread;
use rustix::process::Signal;

use crate::{frame, wait_until, Cable, Daemon, BROADCAST};

/// Plugs in stations 0 to 2, each at the port of its number, and lets the switch learn them.
fn three_stations() -> (Daemon, [Cable; 3]) {
    let daemon = Daemon::start();
    let cables = [0, 1, 2].map(|port| daemon.plug(port));
    for (station, cable) in (0..).zip(&cables) {
        let hello = frame(station, BROADCAST, b"hello");
        cable.send(&hello);
        for (_, other) in (0..).zip(&cables).filter(|(other, _)| *other != station) {
            assert_eq!(other.receive().unwrap(), hello);
        }
    }
    (daemon, cables)
}

#[test]
fn stations_are_learned_counted_and_forgotten() {
    let (daemon, [a, b, c]) = three_stations();
    let jumbo = frame(0, 1, &[7; MAX_FRAME - 14]);
    a.send(&jumbo);
    assert_eq!(b.receive().unwrap(), jumbo);
    a.send(&frame(0, 2, b"first"));
    assert_eq!(c.receive().unwrap(), frame(0, 2, b"first"));
    let counters = daemon.port(1).counters;
    assert_eq!((counters.rx_frames, counters.rx_bytes), (1, 19));
    assert_eq!((counters.tx_frames, counters.tx_bytes), (3, 2 * 19 + 9216));

    drop(b);
    wait_until(|| daemon.port(1).link == LinkState::Down);
    let fdb = daemon.client.fdb().unwrap();
    let fdb: Vec<_> = fdb.iter().map(|entry| (&*entry.mac, entry.port)).collect();
    assert_eq!(fdb, [("02:00:00:00:00:00", 0), ("02:00:00:00:00:02", 2)]);
}

#[test]
fn bad_messages_are_counted_and_the_link_stays_up() {
    let (daemon, [a, b, _c]) = three_stations();
    let good = frame(0, 1, b"good");
    for header in [[2, 1, 0, 0], [1, 9, 0, 0], [1, 1, 0, 1]] {
        a.send_message(&[&header, good.as_slice()].concat());
    }
    a.send_message(&[1, 1]);
    a.send_message(&[]);
    a.send(&frame(0, 1, &[0; MAX_FRAME - 13]));
    a.send(&good[..13]);
    a.send(&good);
    assert_eq!(b.receive().unwrap(), good);
    let drops = ["bad_link_header", "too_long", "too_short"].map(|reason| daemon.drops(0, reason));
    assert_eq!(drops, [5, 1, 1]);
}

#[test]
fn a_peer_that_stalls_stops_nobody_and_loses_only_what_is_counted() {
    const FRAMES: u32 = 3000;
    let (daemon, [a, b, c]) = three_stations();
    let numbered = |serial: u32| frame(0, 1, &serial.to_be_bytes().repeat(250));
    (0..FRAMES).for_each(|serial| a.send(&numbered(serial)));
    a.send(&frame(0, 2, b"still here"));
    assert_eq!(c.receive().unwrap(), frame(0, 2, b"still here"));
    daemon.wait_for_state('S');

    let lost = u32::try_from(daemon.drops(1, "stalled")).unwrap();
    assert!(lost > 0);
    for serial in 0..FRAMES - lost {
        assert!(b.receive().unwrap() == numbered(serial));
    }
    a.send(&frame(0, 1, b"welcome back"));
    assert_eq!(b.receive().unwrap(), frame(0, 1, b"welcome back"));
}

#[test]
fn two_streams_into_one_port_arrive_in_order() {
    const FRAMES: u32 = 5000;
    let (daemon, [a, b, c]) = three_stations();
    let mut received = Vec::new();
    thread::scope(|scope| {
        for (station, cable) in [(0, &a), (1, &b)] {
            let numbered = move |serial: u32| frame(station, 2, &serial.to_be_bytes());
            scope.spawn(move || (0..FRAMES).for_each(|serial| cable.send(&numbered(serial))));
        }
        // Frames are lost only if this machine keeps this thread from running for a long time.
        wait_until(|| {
            while ioctl_fionread(&c.0) != Ok(0) {
                received.extend(c.receive());
            }
            received.len() as u64 + daemon.drops(2, "stalled") == 2 * u64::from(FRAMES)
        });
    });
    for station in [0, 1] {
        let stream = received.iter().filter(|frame| frame[11] == station);
        assert!(stream.is_sorted_by(|earlier, later| earlier < later));
    }
}

#[test]
fn a_port_takes_one_peer_at_a_time_and_hears_it_out() {
    let (daemon, [a, b, _c]) = three_stations();
    assert_eq!(daemon.plug(0).receive(), None);

    // While the daemon is stopped, the peer sends a frame and leaves with another frame unread. Its
    // successor then connects and sends one too. The daemon finds all of this at once.
    b.send(&frame(1, 0, b"unread"));
    wait_until(|| daemon.port(0).counters.tx_frames == 3);
    daemon.signal(Signal::STOP);
    daemon.wait_for_state('T');
    a.send(&frame(0, 1, b"goodbye"));
    a.0.shutdown(Shutdown::Both).unwrap();
    drop(a);
    let successor = daemon.dial(0);
    successor.send(&frame(0, 1, b"hello"));
    daemon.signal(Signal::CONT);
    assert_eq!(b.receive().unwrap(), frame(0, 1, b"goodbye"));
    assert_eq!(b.receive().unwrap(), frame(0, 1, b"hello"));
}
