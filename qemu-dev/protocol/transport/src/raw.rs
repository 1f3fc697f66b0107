// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The raw packet service: each message is one Ethernet frame, which the program has built itself.
//!
//! Its queues work like those of UD, whose sender and receiver it borrows.

use cnuas_wire::dcb::priority_of;
use cnuas_wire::{EthernetHeader, Frame, Psn, Qpn, Time};

use crate::attributes::QpState;
use crate::backlog::Offer;
use crate::completion::{Completion, Status};
use crate::context::{FailedPart, QpContext};
use crate::diagnosis;
use crate::host::Host;
use crate::keys::Access;
use crate::memory::TransferError;
use crate::protocol::ServiceState;
use crate::scheduler::Lane;
use crate::transport::Transport;
use crate::ud::Receiver;
use crate::work::{SendOpcode, SendRequest};

/// A frame's priority is in this many bytes: a tagged Ethernet header, and the start of an IP
/// header.
const CLASSIFIED_LEN: usize = EthernetHeader::TAGGED_LEN + 2;

/// Fills `buffer` with the start of a request's frame. `psn` only tells requests apart.
fn gather(
    cx: &mut QpContext<impl Host>,
    request: &SendRequest,
    psn: Psn,
    buffer: &mut [u8],
) -> Result<(), TransferError> {
    cx.memory.packet.psn = psn;
    cx.memory.gather(cx.host, &request.data, 0, buffer)
}

fn length_of(cx: &QpContext<impl Host>, request: &SendRequest) -> Result<u32, Status> {
    match request.opcode {
        SendOpcode::Send(None) => cx.memory.check_source(&request.data),
        _ => Err(Status::LocalQpOperation),
    }
}

/// The lane that the headers of a request's frame ask for.
pub(crate) fn lane_of(
    cx: &mut QpContext<impl Host>,
    request: &SendRequest,
    psn: Psn,
) -> Result<Lane, TransferError> {
    let mut start = [0; CLASSIFIED_LEN];
    let length = CLASSIFIED_LEN.min(length_of(cx, request)? as usize);
    let start = start.get_mut(..length).unwrap_or_default();
    gather(cx, request, psn, start)?;
    Ok(Lane::Data(priority_of(start)))
}

/// Sends a request's frame, and returns its length.
pub(crate) fn send(
    cx: &mut QpContext<impl Host>,
    request: &SendRequest,
    psn: Psn,
) -> Result<u32, TransferError> {
    let length = length_of(cx, request)?;
    let mut frame = Frame::unfilled(length as usize).ok_or(Status::LocalLength)?;
    gather(cx, request, psn, &mut frame)?;
    let fits =
        EthernetHeader::parse(&frame).is_some_and(|(_, it)| it.len() <= cx.port.ethernet_mtu);
    if !fits {
        return Err(Status::LocalLength.into());
    }
    cx.counters.raw_frames_sent += 1;
    cx.host.announce_raw_frame(cx.qpn);
    cx.outgoing = Some(frame);
    Ok(length)
}

/// Stores a frame or drops it. A frame that is too long for its buffer fails only that receive.
fn receive(
    receiver: &mut Receiver,
    cx: &mut QpContext<impl Host>,
    frame: &[u8],
) -> Result<(), FailedPart> {
    if let QpState::Reset | QpState::Init | QpState::Error = cx.attributes.state {
        cx.counters.drops.wrong_state += 1;
        return Ok(());
    }
    let Some(receive) = receiver
        .held
        .take()
        .or_else(|| cx.next_receive(cx.config.srq))
    else {
        cx.counters.drops.no_receive += 1;
        return Ok(());
    };
    let length = u32::try_from(frame.len()).unwrap_or(u32::MAX);
    let memory = cx.memory.in_pd(receive.pd);
    let stored = receive
        .sges()
        .map_err(TransferError::from)
        .and_then(|sges| {
            if memory.check(sges, Access::LOCAL_WRITE)? < length.into() {
                return Err(Status::LocalLength.into());
            }
            memory.scatter(cx.host, sges, 0, frame)
        });
    match stored {
        Ok(()) => {
            cx.counters.raw_frames_received += 1;
            cx.complete_or_fail(Completion {
                length,
                ..receive.ended(cx.qpn, Status::Success)
            })
        }
        Err(TransferError::NotPresent) => {
            receiver.held = Some(receive);
            cx.block();
            Ok(())
        }
        Err(TransferError::Failed(status)) => {
            diagnosis::note_unstored_frame(cx, &receive, status);
            cx.reject_message(&receive, status)
        }
    }
}

impl<H: Host> Transport<H> {
    /// Gives an Ethernet frame to a raw packet queue pair or a work queue.
    pub fn receive_raw(&mut self, host: &mut H, qpn: Qpn, frame: &[u8], now: Time) {
        if self.backlog.has_frames_for(qpn)
            || self.offer_raw(host, qpn, frame, now) == Offer::Blocked
        {
            self.postpone(host, qpn, frame);
        }
    }

    pub(crate) fn offer_raw(&mut self, host: &mut H, qpn: Qpn, frame: &[u8], now: Time) -> Offer {
        self.offer_to(host, qpn, now, |protocol, cx| match protocol {
            ServiceState::Ud(_, receiver) if cx.config.kind.is_raw() => {
                receive(receiver, cx, frame)
            }
            _ => Ok(()),
        })
    }
}
