// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The point at which captures see frames.

use cnuas_wire::{Frame, Time};

use crate::PortId;

/// Which way a frame crosses a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameDirection {
    /// Into the switch.
    In,
    /// Out of the switch.
    Out,
}

/// A frame at the switch's end of a link. An incoming frame is seen after the cable's faults, and
/// an outgoing one before them.
#[derive(Clone, Copy, Debug)]
pub struct TappedFrame<'a> {
    /// When the frame passed. On a shaped link that may be a little before the time that the caller
    /// gave.
    pub time: Time,
    /// `None` is InfiniBand's port 0, inside the switch, with its agents and the subnet manager.
    pub port: Option<PortId>,
    /// Which way the frame went.
    pub way: FrameDirection,
    /// The frame.
    pub frame: &'a Frame,
}

/// A function that is called for every frame that crosses a port.
pub type Tap = Box<dyn FnMut(TappedFrame<'_>)>;
