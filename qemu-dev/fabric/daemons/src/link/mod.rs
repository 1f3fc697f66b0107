// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Links to other processes, over a `SOCK_SEQPACKET` socket or a TAP device. Each message is a frame.

mod dialer;
mod message;
mod node;
mod socket;

use cnuas_management_protocol::Problem;

pub use self::dialer::{unreachable_port, Dialer};
pub use self::message::VERSION;
pub use self::node::{PeerOrigin, SocketNode};
pub use self::socket::Framing;

/// The problem to report when the link of `port` stays down although both ends are there.
pub fn mismatch(port: u8) -> Problem {
    Problem {
        port,
        message: "one end of the link insists on Ethernet, and the other on InfiniBand".into(),
        remedy: "give both ends the same mode, or one of them AUTO".into(),
    }
}
