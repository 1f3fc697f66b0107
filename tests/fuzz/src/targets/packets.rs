// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Packets. The input takes the place of a connection's far end, and sends arbitrary frames into
//! port 0.
//!
//! Lengths and checksums are repaired, unless a step asks to keep them. The adapter of host 1 must
//! write only its user's rings and region, send none of the bystander's data, and complete each
//! request once. A packet that parses must parse the same after it is written again.

use cnuas_switch::FrameDirection;
use cnuas_uapi::abi::*;
use cnuas_wire::dcb::Pause;
use cnuas_wire::infiniband::{self, FlowControl, Vl, GRH_LEN, LRH_LEN};
use cnuas_wire::packet::{Headers, Packet};
use cnuas_wire::roce::{self, IpVersion, RoceVersion};
use cnuas_wire::{
    Draft, EtherType, EthernetHeader, Frame, Kind, Layer, MacAddr, PerPriority, Priorities,
    MAX_FRAME,
};

use crate::input::{steps, Script, Step};
use crate::lab::{valid_receive, Bystander, FrameRecorder, Lab, PORT, SCENES};
use crate::RequestCounts;

#[derive(Clone, Copy)]
enum Action {
    /// A frame enters the switch.
    Forward,
    /// A frame reaches the adapter of host 1 without the switch's checks.
    Deliver,
    /// The user there posts a valid request, so that responses have something to answer.
    Send,
    Receive,
    Wait,
    /// A pause, or a flow control packet, reaches both ends of the link at port 0.
    Control,
}
use Action::*;

pub fn run(input: &[u8]) -> RequestCounts {
    let (scene, steps) = steps(input);
    let mut lab = Lab::new(scene, 0, input);
    let (far_end, requests) = (lab.users[0].qp.qpn, lab.valid_requests(1));
    let driver = &mut lab.fabric.host_mut(0).driver;
    driver.run_on(CNUAS_CMD_DESTROY_QP, far_end).unwrap();
    let guard = lab.users[1].guard(&lab.fabric);
    let answers = FrameRecorder::start(&mut lab.fabric, FrameDirection::Out);

    for mut step in steps {
        let (user, fabric) = (&mut lab.users[1], &mut lab.fabric);
        let (layer, now) = (fabric.layer, fabric.now());
        match step.choose(&[Forward, Deliver, Send, Receive, Wait, Control]) {
            action @ (Forward | Deliver) => match (action, frame(layer, step)) {
                (_, None) => {}
                (Forward, Some(frame)) => fabric.switch_mut(0).receive(PORT, frame, now),
                (_, Some(frame)) => fabric.host_mut(1).driver.nic.receive(&frame, now),
            },
            Send => {
                if let Some(request) = requests.get(usize::from(step.take::<u8>())) {
                    user.send(fabric, Step(request));
                }
            }
            Receive => user.receive(fabric, Step(&valid_receive())),
            Wait => fabric.stall(step.duration()),
            Control => {
                let frame = control(layer, step);
                fabric.host_mut(0).driver.nic.receive(&frame, now);
                fabric.switch_mut(0).receive(PORT, frame, now);
            }
        }
        lab.settle();
        for frame in answers.take() {
            lab.bystander.check_secret(&frame);
        }
    }
    lab.check_user(1, &guard);
    lab.bystander.check(&mut lab.fabric);
    lab.users[1].counts
}

/// The frame that `step` holds, unless it is one that the fabric has no way to defend against.
fn frame(layer: Layer, mut step: Step) -> Option<Frame> {
    let is_raw = step.choose(&[false, true]);
    let mut frame = Frame::from_slice(&step.0[..step.0.len().min(MAX_FRAME)])?;
    if layer == Layer::InfiniBand {
        frame = frame.with_kind(Kind::InfiniBand);
    }
    if !is_raw {
        frame = match layer {
            Layer::Ethernet => repair_roce(&mut frame),
            Layer::InfiniBand => repair_infiniband(&mut frame),
        }
        .unwrap_or(frame);
    }
    // No packet proves who sent it. So a forged one can rightly harm the connection that it names,
    // or manage the subnet. Leave out those for the bystander, and those for QP0, which the target
    // `datagrams` covers.
    let packet = match layer {
        Layer::Ethernet => roce::Envelope::parse(&frame).and_then(|it| it.peek()),
        Layer::InfiniBand => infiniband::Envelope::parse(&frame).and_then(|it| it.peek()),
    };
    let qpn = packet.map(|packet| packet.headers.bth.destination.get());
    (!matches!(qpn, Some(0 | Bystander::QPN))).then_some(frame)
}

fn repair_roce(frame: &mut [u8]) -> Option<Frame> {
    let (ethernet, _) = EthernetHeader::parse(frame)?;
    let start = ethernet.wire_len();
    if ethernet.ether_type == EtherType::IPV4 {
        repair_ipv4(frame[start..].first_chunk_mut()?);
    }
    let roce::Envelope { route, network, .. } = roce::Envelope::parse(frame)?;
    let before_bth = match (route.version, network) {
        (RoceVersion::V1, _) => 40,
        (RoceVersion::V2, IpVersion::Ipv4) => 28,
        (RoceVersion::V2, IpVersion::Ipv6) => 48,
    };
    let packet = parse(frame.get(start + before_bth..)?)?;
    let frame = seal(&packet, |headers, len| Draft::new(&route, headers, len))?;
    let envelope = roce::Envelope::parse(&frame).unwrap();
    assert_eq!((envelope.route, envelope.open()), (route, Ok(packet)));
    Some(frame)
}

fn repair_ipv4(header: &mut [u8; 20]) {
    header[10..12].fill(0);
    let words = header
        .chunks(2)
        .map(|it| u16::from_be_bytes([it[0], it[1]]));
    let sum = words.fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    });
    header[10..12].copy_from_slice(&(!sum).to_be_bytes());
}

fn repair_infiniband(frame: &mut [u8]) -> Option<Frame> {
    // The route headers give the length in whole words, which the VCRC follows.
    let len = frame.len().checked_sub(2)? & !3;
    let frame = frame.get_mut(..len.max(LRH_LEN) + 2)?;
    frame[4..6].copy_from_slice(&(len as u16 / 4).to_be_bytes());
    let mut start = LRH_LEN;
    if frame[1] & 3 == 3 {
        start += GRH_LEN;
        let following = len.checked_sub(start)? as u16;
        frame[LRH_LEN + 4..][..2].copy_from_slice(&following.to_be_bytes());
    }
    let route = infiniband::Envelope::parse(frame)?.route;
    let packet = parse(&frame[start..len])?;
    let frame = seal(&packet, |headers, len| route.draft(headers, len))?;
    let envelope = infiniband::Envelope::parse(&frame).unwrap();
    assert_eq!((envelope.route, envelope.open()), (route, Ok(packet)));
    assert!(infiniband::has_valid_vcrc(&frame));
    Some(frame)
}

/// Parses the whole words from the BTH on, whatever the ICRC at their end.
fn parse(bytes: &[u8]) -> Option<Packet<'_>> {
    Packet::parse(&bytes[..bytes.len().checked_sub(4)? & !3])
}

fn seal(packet: &Packet, draft: impl Fn(&Headers, u16) -> Option<Draft>) -> Option<Frame> {
    let mut draft = draft(&packet.headers, packet.payload.len() as u16)?;
    draft.payload().copy_from_slice(packet.payload);
    Some(draft.seal())
}

fn control(layer: Layer, mut step: Step) -> Frame {
    if layer == Layer::Ethernet {
        let pause = Pause {
            priorities: Priorities(step.take()),
            quanta: PerPriority(step.take()),
        };
        return pause.frame(MacAddr([2, 0, 0, 0, 0, 1])).unwrap();
    }
    let credits = FlowControl {
        init: step.choose(&[false, true]),
        vl: Vl(step.take::<u8>() % 16),
        total_sent: step.take::<u16>() % 4096,
        credit_limit: step.take::<u16>() % 4096,
    };
    let frame = credits.frame().unwrap();
    assert_eq!(FlowControl::parse(&frame), Some(credits));
    frame
}

/// What a real far end sends while both users post all that they can.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |scene: [u8; 3]| {
        let (mut lab, mut script) = (Lab::new(Step(&scene), 0, &[]), Script(scene.into()));
        let frames = FrameRecorder::start(&mut lab.fabric, FrameDirection::In);
        let requests = [0, 1].map(|host| lab.valid_requests(host));
        for _ in 0..4 {
            script.add(&[&[Receive as u8]]);
            for user in &mut lab.users {
                user.receive(&mut lab.fabric, Step(&valid_receive()));
            }
        }
        for index in 0..requests[0].len().max(requests[1].len()) {
            script.add(&[&[Send as u8, index as u8]]);
            for (user, requests) in lab.users.iter_mut().zip(&requests) {
                if let Some(request) = requests.get(index) {
                    user.send(&mut lab.fabric, Step(request));
                }
            }
            lab.settle();
            for frame in frames.take() {
                if frame.kind() != Kind::FlowControl {
                    script.add(&[&[Forward as u8, 0], &frame]);
                }
            }
        }
        script.add(&[&[Control as u8, 1, 0, 1, 0, 1, 0]]);
        script.add(&[&[Wait as u8, 17]]);
        script.0
    };
    SCENES.map(seed).into()
}
