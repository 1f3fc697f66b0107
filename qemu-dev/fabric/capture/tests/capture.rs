// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Wireshark's programs read what we write.

#![cfg(test)]

use std::process::Command;
use std::time::Duration;

use cnuas_capture::{CaptureWriter, Direction};
use cnuas_wire::infiniband::FlowControl;
use cnuas_wire::{Frame, Kind, Layer, Priority};
use pcap_file::pcapng::blocks::interface_statistics::InterfaceStatisticsOption::{
    IsbIfDrop, IsbIfRecv,
};
use pcap_file::pcapng::PcapNgReader;
use tempfile::NamedTempFile;

#[test]
fn tshark_finds_each_frames_port_layer_direction_and_time_and_the_gaps() {
    let ethernet = [&[0xff; 6][..], &[2; 6], &[0x88, 0xb5], &[7; 47]].concat();
    let ethernet = Frame::from_slice(&ethernet).unwrap();
    let lrh = [0, 2, 0, 1, 0, 7, 0, 2];
    let acknowledge = [0x11, 0, 0xff, 0xff, 0, 0, 0, 18, 0, 0, 0, 5, 31, 0, 0, 1];
    let packet = Frame::from_slice(&[&lrh[..], &acknowledge, &[0; 6]].concat()).unwrap();
    let credits = FlowControl {
        init: true,
        vl: Priority::default().into(),
        total_sent: 0,
        credit_limit: 2048,
    };
    let frames = [
        (3, Direction::In, ethernet.clone()),
        (3, Direction::Out, packet.with_kind(Kind::InfiniBand)),
        (0, Direction::In, credits.frame().unwrap()),
        (3, Direction::Out, ethernet),
    ];

    let mut writer = CaptureWriter::new(NamedTempFile::new().unwrap(), "leaf").unwrap();
    for (nanos, (port, direction, frame)) in (999_999_996..).zip(&frames) {
        let time = Duration::new(1_800_000_000, nanos);
        writer.write(*port, *direction, frame, time).unwrap();
        writer.miss(3, Layer::Ethernet).unwrap();
    }
    writer.write_statistics(Duration::ZERO).unwrap();
    let file = writer.into_inner();

    let mut tshark = Command::new("tshark");
    tshark
        .args(["-Y", "!_ws.malformed", "-T", "fields", "-r"])
        .arg(file.path());
    for field in
        "interface_description packet_flags_direction time_epoch protocols drop_count".split(' ')
    {
        tshark.args(["-e", &format!("frame.{field}")]);
    }
    assert_eq!(
        String::from_utf8(tshark.output().unwrap().stdout).unwrap(),
        "leaf port 3, Ethernet\t0x00000001\t1800000000.999999996\teth:ethertype:data\t\n\
         leaf port 3, InfiniBand\t0x00000002\t1800000000.999999997\terf:infiniband\t\n\
         leaf port 0, InfiniBand\t0x00000001\t1800000000.999999998\terf:infiniband_link\t\n\
         leaf port 3, Ethernet\t0x00000002\t1800000000.999999999\teth:ethertype:data\t3\n"
    );

    let mut reader = PcapNgReader::new(file.reopen().unwrap()).unwrap();
    let first_statistics = loop {
        let (block, _) = reader.next_block().unwrap().unwrap();
        if let Some(statistics) = block.into_owned().into_interface_statistics() {
            break statistics;
        }
    };
    assert_eq!(first_statistics.options, [IsbIfRecv(6), IsbIfDrop(4)]);
}

#[test]
fn tshark_reads_flow_control_whatever_its_count() {
    let mut writer = CaptureWriter::new(NamedTempFile::new().unwrap(), "leaf").unwrap();
    for total_sent in 0..4 {
        let credits = FlowControl {
            init: false,
            vl: Priority::default().into(),
            total_sent,
            credit_limit: 2048,
        };
        let frame = credits.frame().unwrap();
        writer
            .write(0, Direction::In, &frame, Duration::ZERO)
            .unwrap();
    }
    let file = writer.into_inner();
    let mut tshark = Command::new("tshark");
    tshark.args("-T fields -e infiniband_link.fctbs -e _ws.malformed -r".split(' '));
    let output = tshark.arg(file.path()).output().unwrap().stdout;
    assert_eq!(String::from_utf8(output).unwrap(), "0\t\n1\t\n2\t\n3\t\n");
}
