// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Prints and parses the names of opcodes, and finds the opcode in a frame. The switch needs both
//! to drop a packet that a user has chosen by its opcode.

use std::fmt;
use std::str::FromStr;

use crate::packet::Bth;
use crate::{infiniband, roce, Extra, Frame, Kind, Opcode, Operation, Position, Service};

impl Opcode {
    /// Every opcode that this crate knows.
    pub fn known() -> impl Iterator<Item = Self> {
        let all = (0..=u8::MAX).map(Self);
        all.filter(|&opcode| opcode == Self::CNP || opcode.operation() != Operation::Unknown)
    }

    /// Returns the opcode of the RDMA packet in `frame`, if there is one. The CRCs are not checked.
    pub fn of(frame: &Frame) -> Option<Self> {
        Some(Bth::of(frame)?.opcode)
    }
}

impl Bth {
    /// Returns the BTH of the RDMA packet in `frame`, if there is one. The CRCs are not checked.
    pub fn of(frame: &Frame) -> Option<Self> {
        let packet = match frame.kind() {
            Kind::Ethernet => roce::Envelope::parse(frame)?.peek(),
            Kind::InfiniBand => infiniband::Envelope::parse(frame)?.peek(),
            Kind::FlowControl => None,
        };
        Some(packet?.headers.bth)
    }
}

/// Prints a name such as `RC_RDMA_WRITE_LAST_WITH_IMMEDIATE`, or the number of an unknown opcode.
impl fmt::Display for Opcode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (operation, has_positions) = match self.operation() {
            Operation::Send => ("SEND", true),
            Operation::Write => ("RDMA_WRITE", true),
            Operation::Read => ("RDMA_READ_REQUEST", false),
            Operation::ReadResponse => ("RDMA_READ_RESPONSE", true),
            Operation::Acknowledge => ("ACKNOWLEDGE", false),
            Operation::AtomicAcknowledge => ("ATOMIC_ACKNOWLEDGE", false),
            Operation::CompareSwap => ("COMPARE_SWAP", false),
            Operation::FetchAdd => ("FETCH_ADD", false),
            Operation::Flush => ("FLUSH", false),
            Operation::AtomicWrite => ("ATOMIC_WRITE", false),
            Operation::Unknown if *self == Self::CNP => return out.write_str("CNP"),
            Operation::Unknown => return write!(out, "{:#04x}", self.0),
        };
        let service = match self.service() {
            Service::Rc | Service::Other => "RC",
            Service::Uc => "UC",
            Service::Ud => "UD",
            Service::Xrc => "XRC",
        };
        let position = match self.position() {
            _ if !has_positions => "",
            Position::First => "_FIRST",
            Position::Middle => "_MIDDLE",
            Position::Last => "_LAST",
            Position::Only => "_ONLY",
        };
        let extra = match self.extra() {
            Extra::None => "",
            Extra::Immediate => "_WITH_IMMEDIATE",
            Extra::Invalidate => "_WITH_INVALIDATE",
        };
        write!(out, "{service}_{operation}{position}{extra}")
    }
}

/// The text was not an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseOpcodeError;

impl fmt::Display for ParseOpcodeError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(
            "an opcode is a number up to 255, or a name like RC_RDMA_WRITE_MIDDLE, \
             RC_ACKNOWLEDGE or UD_SEND_ONLY",
        )
    }
}

impl std::error::Error for ParseOpcodeError {}

impl FromStr for Opcode {
    type Err = ParseOpcodeError;

    fn from_str(text: &str) -> Result<Self, ParseOpcodeError> {
        let text = text.trim().to_uppercase().replace([' ', '-'], "_");
        let number = match text.strip_prefix("0X") {
            Some(digits) => u8::from_str_radix(digits, 16),
            None => text.parse(),
        };
        let named = || Self::known().find(|opcode| opcode.to_string() == text);
        number.ok().map(Self).or_else(named).ok_or(ParseOpcodeError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_opcode_reads_back_from_its_name() {
        for opcode in (0..=u8::MAX).map(Opcode) {
            assert_eq!(opcode.to_string().parse(), Ok(opcode));
        }
        assert_eq!(" rc rdma-write Middle".parse(), Ok(Opcode(7)));
        assert_eq!("17".parse(), Ok(Opcode(0x11)));
        assert_eq!("UD_FETCH_ADD".parse::<Opcode>(), Err(ParseOpcodeError));
    }
}
