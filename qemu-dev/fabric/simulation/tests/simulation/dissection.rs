// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Our packets, checked by tshark and scapy.
//!
//! tshark 4.4 reads only the BTH of three kinds of packet: XRC, UC's send with invalidate, and
//! RoCE's CNP, 0x81 (its "CNP" is InfiniBand's, 0x80). So packets of the first two kinds are also
//! shown to tshark rewritten as RC packets, without any XRCETH. scapy checks the CNP.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use cnuas_capture::{CaptureWriter, Direction};
use cnuas_simulation::addressing::{Addressing, VLAN};
use cnuas_simulation::connection::XRC_SRQN;
use cnuas_wire::infiniband::{self, FlowControl};
use cnuas_wire::packet::Packet;
use cnuas_wire::{dcb::Pause, roce, Extra, Frame, Kind, Layer, Opcode, Operation, Position};
use cnuas_wire::{Service, Time};
use tempfile::NamedTempFile;

use crate::traffic;

/// The values that tshark should find in one frame, by their names in its filters.
type Fields = BTreeMap<&'static str, u64>;

fn write_capture<'a>(frames: impl IntoIterator<Item = &'a (Time, Frame)>) -> NamedTempFile {
    let mut writer = CaptureWriter::new(NamedTempFile::new().unwrap(), "switch").unwrap();
    for (time, frame) in frames {
        writer
            .write(0, Direction::Out, frame, *time - Time::ZERO)
            .unwrap();
    }
    writer.into_inner()
}

fn lines_of(command: &mut Command) -> Vec<String> {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect()
}

fn packet_of(frame: &Frame) -> Option<Packet<'_>> {
    match frame.kind() {
        Kind::Ethernet => Some(roce::Envelope::parse(frame)?.open().unwrap()),
        Kind::InfiniBand => Some(infiniband::Envelope::parse(frame)?.open().unwrap()),
        Kind::FlowControl => None,
    }
}

/// The values that our own parser reads from a frame.
fn fields_of(frame: &Frame) -> Fields {
    let mut fields = link_fields(frame);
    if let Some(packet) = packet_of(frame) {
        let bth = packet.headers.bth;
        fields.extend([
            ("infiniband.bth.opcode", bth.opcode.0.into()),
            ("infiniband.bth.destqp", bth.destination.get().into()),
            ("infiniband.bth.psn", bth.psn.get().into()),
            ("infiniband.bth.p_key", bth.pkey.0.into()),
            ("infiniband.bth.m", (bth.opcode != Opcode::CNP).into()),
            (
                "infiniband.bth.padcnt",
                packet.payload.len().wrapping_neg() as u64 % 4,
            ),
        ]);
        if !lacks_layout(bth.opcode) {
            fields.extend(extension_fields(&packet));
        }
    }
    fields
}

/// Whether tshark reads only the BTH of such a packet, although more headers follow.
fn lacks_layout(opcode: Opcode) -> bool {
    let service = opcode.service();
    service == Service::Xrc || (service, opcode.extra()) == (Service::Uc, Extra::Invalidate)
}

fn link_fields(frame: &Frame) -> Fields {
    let mut fields = Fields::new();
    if frame.kind() == Kind::FlowControl {
        let credits = FlowControl::parse(frame).unwrap();
        fields.insert("infiniband_link.vl", credits.vl.0.into());
        fields.insert("infiniband_link.fctbs", credits.total_sent.into());
        fields.insert("infiniband_link.fccl", credits.credit_limit.into());
    } else if frame.kind() == Kind::InfiniBand {
        let route = infiniband::Envelope::parse(frame).unwrap().route;
        fields.insert("infiniband.lrh.vl", route.vl.0.into());
        fields.insert("infiniband.lrh.slid", route.source.0.into());
        fields.insert("infiniband.lrh.dlid", route.destination.0.into());
        fields.insert("infiniband.lrh.pktlen", frame.len() as u64 / 4);
        fields.extend(
            route
                .global
                .map(|_| ("infiniband.grh.paylen", frame.len() as u64 - 50)),
        );
    } else if let Some(pause) = Pause::parse(frame) {
        fields.insert("macc.cbfc.enbv", pause.priorities.0.into());
        fields.insert("macc.cbfc.pause_time.c0", pause.quanta.0[0].into());
    } else {
        let route = roce::Envelope::parse(frame).unwrap().route;
        fields.extend(route.vlan.map(|_| ("vlan.id", VLAN.into())));
    }
    fields
}

fn extension_fields(Packet { headers, payload }: &Packet) -> Fields {
    use Operation::*;
    let (opcode, mut fields) = (headers.bth.opcode, Fields::new());
    if opcode.service() == Service::Ud {
        fields.insert("infiniband.deth.q_key", headers.deth.qkey.0.into());
        fields.insert("infiniband.deth.srcqp", headers.deth.source.get().into());
    }
    if opcode.service() == Service::Ud && headers.bth.destination.get() < 2 {
        let attribute = u16::from_be_bytes([payload[16], payload[17]]);
        fields.insert("infiniband.mad.mgmtclass", payload[1].into());
        fields.insert("infiniband.mad.attributeid", attribute.into());
    }
    if matches!(opcode.operation(), Write | Read | Flush | AtomicWrite)
        && opcode.position().starts()
    {
        fields.insert("infiniband.reth.va", headers.reth.address);
        fields.insert("infiniband.reth.r_key", headers.reth.key.0.into());
        fields.insert("infiniband.reth.dmalen", headers.reth.length.into());
    }
    if opcode.is_response() && opcode.position() != Position::Middle {
        fields.insert("infiniband.aeth.msn", headers.aeth.msn.get().into());
    }
    fields.extend(match (opcode.operation(), opcode.extra()) {
        (CompareSwap, _) => Some(("infiniband.atomiceth.cmpdt", headers.atomic_eth.compare)),
        (FetchAdd, _) => Some((
            "infiniband.atomiceth.swapdt",
            headers.atomic_eth.swap_or_add,
        )),
        (AtomicAcknowledge, _) => {
            Some(("infiniband.atomicacketh.origremdt", headers.original_value))
        }
        (Flush, _) => Some(("infiniband.feth.plt", headers.feth.placement.into())),
        (_, Extra::Immediate) => Some((
            "infiniband.immdt",
            u32::from_be_bytes(headers.immediate).into(),
        )),
        (_, Extra::Invalidate) => Some(("infiniband.ieth", headers.invalidate.0.into())),
        _ => None,
    });
    fields
}

/// Rewrites a packet that [`lacks_layout`] and has no GRH as an RC packet. Also returns what tshark
/// should find in the result.
fn as_rc(frame: &Frame) -> Option<(Frame, Fields)> {
    const AFTER_BTH: usize = infiniband::LRH_LEN + 12;
    let packet = packet_of(frame).filter(|it| lacks_layout(it.headers.bth.opcode))?;
    let opcode = packet.headers.bth.opcode;
    let mut bytes = frame.to_vec();
    bytes[infiniband::LRH_LEN] &= 0x1f;
    if opcode.service() == Service::Xrc && !opcode.is_response() {
        assert!(bytes
            .drain(AFTER_BTH..AFTER_BTH + 4)
            .eq(XRC_SRQN.to_be_bytes()));
        // The LRH's length, in words.
        bytes[5] -= 1;
    }
    let frame = Frame::from_slice(&bytes)?.with_kind(Kind::InfiniBand);
    Some((frame, extension_fields(&packet)))
}

fn number(name: &str, text: &str) -> Option<u64> {
    let is_bytes = ["infiniband.immdt", "infiniband.ieth"].contains(&name);
    match text.strip_prefix("0x").or(is_bytes.then_some(text)) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None if text == "True" || text == "False" => Some((text == "True").into()),
        None => text.parse().ok(),
    }
}

fn judge_by_tshark(frames: &[(Time, Frame)], expected: &[Fields]) {
    let names = BTreeSet::from_iter(expected.iter().flat_map(Fields::keys).copied());
    let (capture, mut tshark) = (write_capture(frames), Command::new("tshark"));
    tshark.args([
        "-n",
        "-o",
        "ip.check_checksum:TRUE",
        "-T",
        "fields",
        "-E",
        "occurrence=f",
    ]);
    // RoCEv2 asks for a UDP checksum of zero, over IPv6 too: the ICRC guards the packet.
    tshark.args(["-o", "udp.ignore_ipv6_zero_checksum:TRUE"]);
    for name in ["_ws.malformed", "_ws.expert.message"].iter().chain(&names) {
        tshark.args(["-e", name]);
    }
    let lines = lines_of(tshark.arg("-r").arg(capture.path()));
    assert_eq!(lines.len(), frames.len());
    for ((line, expected), (_, frame)) in lines.iter().zip(expected).zip(frames) {
        let Some(values) = line.strip_prefix("\t\t") else {
            panic!("tshark complains of {expected:?}: {line}");
        };
        let found = names
            .iter()
            .zip(values.split('\t'))
            .filter(|(name, _)| expected.contains_key(*name));
        let found = found.filter_map(|(&name, text)| Some((name, number(name, text)?)));
        assert_eq!(
            &Fields::from_iter(found),
            expected,
            "{:?}",
            Opcode::of(frame)
        );
    }
}

fn judge_by_scapy(frames: &[(Time, Frame)]) {
    const SCRIPT: &str = "import sys; from scapy.contrib.roce import BTH; from scapy.utils import rdpcap; \
        [print(p[BTH].compute_icrc(b'').hex(), p.sprintf('%BTH.opcode%')) for p in rdpcap(sys.argv[1])]";
    let is_roce_v2 = |frame: &Frame| {
        let version = roce::Envelope::parse(frame).map(|it| it.route.version);
        frame.kind() == Kind::Ethernet && version == Some(roce::RoceVersion::V2)
    };
    let packets = frames.iter().filter(|(_, it)| is_roce_v2(it));
    let capture = write_capture(packets.clone());
    let lines = lines_of(
        Command::new("python3")
            .args(["-c", SCRIPT])
            .arg(capture.path()),
    );
    assert_eq!(lines.len(), packets.clone().count());
    for (line, (_, frame)) in lines.iter().zip(packets) {
        let (icrc, name) = line.split_once(' ').unwrap();
        assert_eq!(
            icrc,
            format!("{:08x}", u32::from_be_bytes(*frame.last_chunk().unwrap()))
        );
        // tshark shows a number for the opcodes that it has no name for: XRC, invalidation, flush
        // and atomic write.
        let opcode = Opcode::of(frame).unwrap();
        assert_eq!(name.parse(), Ok(opcode));
        assert!(opcode != Opcode::CNP || name == "CNP");
    }
    println!("scapy agrees on {} ICRCs", lines.len());
}

#[test]
fn tshark_reads_every_opcode_as_we_mean_it_and_scapy_computes_our_icrc() {
    let (mut frames, mut expected) = (Vec::new(), Vec::new());
    for layer in crate::LAYERS {
        for &addressing in Addressing::on(layer) {
            let recorded = traffic::record(layer, addressing);
            let opcodes = recorded.iter().filter_map(|(_, frame)| Opcode::of(frame));
            let has_ecn = layer == Layer::Ethernet && addressing != Addressing::RoceV1;
            let known = Opcode::known().filter(|&it| it != Opcode::CNP || has_ecn);
            assert_eq!(
                BTreeSet::from_iter(opcodes.map(|it| it.0)),
                known.map(|it| it.0).collect()
            );
            for (time, frame) in recorded {
                let as_rc = (addressing == Addressing::Lid)
                    .then(|| as_rc(&frame))
                    .flatten();
                let fields = fields_of(&frame);
                for (frame, fields) in [(frame, fields)].into_iter().chain(as_rc) {
                    frames.push((time, frame));
                    expected.push(fields);
                }
            }
        }
    }
    for name in [
        "macc.cbfc.enbv",
        "vlan.id",
        "infiniband_link.vl",
        "infiniband.grh.paylen",
        "infiniband.mad.mgmtclass",
    ] {
        assert!(
            expected.iter().any(|fields| fields.contains_key(name)),
            "no frame has {name}"
        );
    }
    judge_by_tshark(&frames, &expected);
    println!("tshark agrees on {} frames", frames.len());
    judge_by_scapy(&frames);
}
