// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The opcode table, which says what a packet means and which headers it has.

/// The transport service, from an opcode's top three bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Service {
    /// Reliable connection.
    Rc = RC,
    /// Unreliable connection.
    Uc = UC,
    /// Unreliable datagram.
    Ud = UD,
    /// Extended reliable connection: each request names a shared receive queue.
    Xrc = XRC,
    /// Any other service. This crate does not interpret its packets.
    Other = 0xe0,
}

/// What a packet asks for or answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Part of a message for the responder's receive queue.
    Send,
    /// Part of an RDMA write.
    Write,
    /// The request of an RDMA read.
    Read,
    /// Part of the data that an RDMA read asked for.
    ReadResponse,
    /// An ACK or a NAK.
    Acknowledge,
    /// The result of an atomic operation.
    AtomicAcknowledge,
    /// An atomic compare-and-swap.
    CompareSwap,
    /// An atomic fetch-and-add.
    FetchAdd,
    /// A request to make earlier writes globally visible or persistent.
    Flush,
    /// A write of 8 bytes that takes effect all at once.
    AtomicWrite,
    /// An opcode that is not in the table.
    Unknown,
}

impl Operation {
    const fn is_response(self) -> bool {
        matches!(
            self,
            Self::ReadResponse | Self::Acknowledge | Self::AtomicAcknowledge
        )
    }
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The first packet of a message that has several.
    First,
    /// Neither the first nor the last.
    Middle,
    /// The last packet of a message that has several.
    Last,
    /// The only packet of its message.
    Only,
}

impl Position {
    /// Returns the position of a packet, given whether it `starts` its message and whether it
    /// `ends` it.
    pub const fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    /// Whether this packet starts its message.
    pub const fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// Whether this packet ends its message.
    pub const fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// What the last packet of a message may carry besides its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// Nothing.
    None,
    /// Four bytes of immediate data, which appear in the receiver's completion.
    Immediate,
    /// An R_Key for the receiver to invalidate.
    Invalidate,
}

/// The first byte of the base transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opcode(pub u8);

type Meaning = (Operation, Position, Extra);

/// The meaning of each reliable connection (RC) opcode, indexed by opcode. The other services use
/// the same low five bits for the same meaning.
const TABLE: [Meaning; 30] = {
    use {Extra::*, Operation::*, Position::*};
    [
        (Send, First, None),
        (Send, Middle, None),
        (Send, Last, None),
        (Send, Last, Immediate),
        (Send, Only, None),
        (Send, Only, Immediate),
        (Write, First, None),
        (Write, Middle, None),
        (Write, Last, None),
        (Write, Last, Immediate),
        (Write, Only, None),
        (Write, Only, Immediate),
        (Read, Only, None),
        (ReadResponse, First, None),
        (ReadResponse, Middle, None),
        (ReadResponse, Last, None),
        (ReadResponse, Only, None),
        (Acknowledge, Only, None),
        (AtomicAcknowledge, Only, None),
        (CompareSwap, Only, None),
        (FetchAdd, Only, None),
        UNKNOWN,
        (Send, Last, Invalidate),
        (Send, Only, Invalidate),
        UNKNOWN,
        UNKNOWN,
        UNKNOWN,
        UNKNOWN,
        (Flush, Only, None),
        (AtomicWrite, Only, None),
    ]
};

const UNKNOWN: Meaning = (Operation::Unknown, Position::Only, Extra::None);
const RESERVED: u8 = 0x1f;
const RC: u8 = 0x00;
const UC: u8 = 0x20;
const UD: u8 = 0x60;
const XRC: u8 = 0xa0;

/// The meaning and the extension headers of all 256 opcodes, derived from [`TABLE`] at compile
/// time.
#[expect(clippy::indexing_slicing, reason = "a bad index here fails the build")]
static DECODED: [(Meaning, ExtensionHeaders); 256] = {
    use {Extra::Immediate, Operation::Send, Operation::Write, Position::Only};
    let mut decoded = [(UNKNOWN, ExtensionHeaders::of(Service::Other, UNKNOWN)); 256];
    let mut code = 0;
    while code < TABLE.len() {
        let meaning = TABLE[code];
        decoded[RC as usize | code] = (meaning, ExtensionHeaders::of(Service::Rc, meaning));
        if !matches!(meaning.0, Operation::Unknown) {
            decoded[XRC as usize | code] = (meaning, ExtensionHeaders::of(Service::Xrc, meaning));
        }
        // UC has the sends and the writes. That includes the two opcodes of send with invalidate,
        // because the verbs API allows that operation on UC.
        if matches!(meaning.0, Send | Write) {
            decoded[UC as usize | code] = (meaning, ExtensionHeaders::of(Service::Uc, meaning));
        }
        if matches!(meaning, (Send, Only, Extra::None | Immediate)) {
            decoded[UD as usize | code] = (meaning, ExtensionHeaders::of(Service::Ud, meaning));
        }
        code += 1;
    }
    decoded
};

impl Opcode {
    /// RoCEv2's congestion notification packet. It belongs to no service.
    pub const CNP: Self = Self(0x81);

    /// Returns the opcode with this meaning, or a reserved one if there is none.
    #[inline]
    pub fn new(service: Service, operation: Operation, position: Position, extra: Extra) -> Self {
        let mut rows = (0..).zip(&TABLE);
        let row = rows.find(|(_, row)| **row == (operation, position, extra));
        Self(service as u8 | row.map_or(RESERVED, |(opcode, _)| opcode))
    }

    /// The transport service.
    #[inline]
    pub fn service(self) -> Service {
        match self.0 & 0xe0 {
            RC => Service::Rc,
            UC => Service::Uc,
            UD => Service::Ud,
            XRC => Service::Xrc,
            _ => Service::Other,
        }
    }

    /// What the packet asks for or answers.
    #[inline]
    pub fn operation(self) -> Operation {
        self.meaning().0
    }

    /// The packet's place in its message.
    #[inline]
    pub fn position(self) -> Position {
        self.meaning().1
    }

    /// What the packet carries besides its data.
    #[inline]
    pub fn extra(self) -> Extra {
        self.meaning().2
    }

    /// Whether the packet goes from responder to requester.
    #[inline]
    pub fn is_response(self) -> bool {
        self.operation().is_response()
    }

    #[inline]
    fn meaning(self) -> Meaning {
        self.decoded().0
    }

    /// Which extension headers follow the BTH.
    #[inline]
    pub(crate) fn layout(self) -> &'static ExtensionHeaders {
        &self.decoded().1
    }

    #[inline]
    #[expect(clippy::indexing_slicing, reason = "every byte has an entry")]
    fn decoded(self) -> &'static (Meaning, ExtensionHeaders) {
        &DECODED[usize::from(self.0)]
    }
}

/// Which extension headers a packet has. The fields are in their order on the wire.
#[derive(Clone, Copy)]
pub(crate) struct ExtensionHeaders {
    pub deth: bool,
    pub xrceth: bool,
    pub feth: bool,
    pub reth: bool,
    pub atomic_eth: bool,
    pub aeth: bool,
    pub atomic_ack_eth: bool,
    pub immediate: bool,
    pub ieth: bool,
}

impl ExtensionHeaders {
    const fn of(service: Service, (operation, position, extra): Meaning) -> Self {
        use Operation::*;
        Self {
            deth: matches!(service, Service::Ud),
            xrceth: matches!(service, Service::Xrc) && !operation.is_response(),
            feth: matches!(operation, Flush),
            reth: matches!(operation, Write | Read | Flush | AtomicWrite) && position.starts(),
            atomic_eth: matches!(operation, CompareSwap | FetchAdd),
            aeth: operation.is_response() && !matches!(position, Position::Middle),
            atomic_ack_eth: matches!(operation, AtomicAcknowledge),
            immediate: matches!(extra, Extra::Immediate),
            ieth: matches!(extra, Extra::Invalidate),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        8 * usize::from(self.deth)
            + 4 * usize::from(self.xrceth)
            + 4 * usize::from(self.feth)
            + 16 * usize::from(self.reth)
            + 28 * usize::from(self.atomic_eth)
            + 4 * usize::from(self.aeth)
            + 8 * usize::from(self.atomic_ack_eth)
            + 4 * usize::from(self.immediate)
            + 4 * usize::from(self.ieth)
    }
}
