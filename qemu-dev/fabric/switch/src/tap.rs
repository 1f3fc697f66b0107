// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The point at which captures see frames.

use cnuas_wire::{Frame, Time};

use crate::PortId;

/// Which way a frame crosses a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameDirection {
    /// Into the switch.
    In,
    /// Out of it.
    Out,
}

/// A frame at the switch's end of a link: after the faults on its way in, before those on its way out.
#[derive(Clone, Copy, Debug)]
pub struct TappedFrame<'a> {
    /// When it was there. On a shaped link that may be a little before the switch is told the time.
    pub time: Time,
    /// `None` is InfiniBand's port 0, inside the switch, with its agents and the subnet manager.
    pub port: Option<PortId>,
    /// Which way it went.
    pub way: FrameDirection,
    /// The frame.
    pub frame: &'a Frame,
}

/// Is shown every frame.
pub type Tap = Box<dyn FnMut(TappedFrame<'_>)>;
