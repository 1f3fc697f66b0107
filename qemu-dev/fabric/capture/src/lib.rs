// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writes a switch's frames as pcapng, for Wireshark. It reads no clock.
//!
//! Each port and link layer is an interface, which is described before its first frame. Times are
//! nanoseconds since 1970, or since the start of a simulation.

mod erf;

use std::borrow::Cow;
use std::io::{self, Write};
use std::mem;
use std::time::Duration;

use cnuas_wire::{Frame, Layer};
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::interface_statistics::{
    InterfaceStatisticsBlock, InterfaceStatisticsOption,
};
use pcap_file::pcapng::{PcapNgBlock, PcapNgWriter};
use pcap_file::DataLink;

/// The port number for the port inside the switch, which InfiniBand calls port 0. No external port
/// has this number.
pub const MANAGEMENT_PORT: u8 = u8::MAX;

/// Which way a frame went, as the switch sees it. The values are those of pcapng's packet flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Into the switch.
    In = 1,
    /// Out of the switch.
    Out = 2,
}

struct Interface {
    port: u8,
    layer: Layer,
    written: u64,
    missed: u64,
    /// The frames that were missed since the last written one.
    missed_lately: u64,
}

/// A capture under way.
pub struct CaptureWriter<W: Write> {
    file: PcapNgWriter<W>,
    switch: String,
    /// In the order in which they were described, which is how pcapng numbers interfaces.
    interfaces: Vec<Interface>,
}

impl<W: Write> CaptureWriter<W> {
    /// Starts a capture of the switch with the name `switch`.
    pub fn new(out: W, switch: &str) -> io::Result<Self> {
        Ok(Self {
            file: PcapNgWriter::new(out).map_err(io::Error::other)?,
            switch: switch.to_owned(),
            interfaces: Vec::new(),
        })
    }

    /// Writes a frame that passed `port` at `time`.
    pub fn write(
        &mut self,
        port: u8,
        direction: Direction,
        frame: &Frame,
        time: Duration,
    ) -> io::Result<()> {
        let (interface_id, interface) = self.interface(port, frame.kind().layer())?;
        interface.written += 1;
        let mut options = vec![EnhancedPacketOption::Flags(direction as u32)];
        match mem::take(&mut interface.missed_lately) {
            0 => {}
            missed => options.push(EnhancedPacketOption::DropCount(missed)),
        }
        let data = erf::record(frame, time).map_or(Cow::Borrowed(&**frame), Cow::Owned);
        self.block(EnhancedPacketBlock {
            interface_id,
            timestamp: time,
            original_len: data.len().try_into().unwrap_or(u32::MAX),
            data,
            options,
        })
    }

    /// Counts a frame that is left out of the capture. The count appears as the drop count of the
    /// port's next frame, and in the closing statistics.
    pub fn miss(&mut self, port: u8, layer: Layer) -> io::Result<()> {
        let (_, interface) = self.interface(port, layer)?;
        interface.missed += 1;
        interface.missed_lately += 1;
        Ok(())
    }

    /// Writes, for each interface, how many frames it has seen and missed by `time`.
    pub fn write_statistics(&mut self, time: Duration) -> io::Result<()> {
        let numbered = (0..).zip(&self.interfaces);
        let blocks = numbered.map(|(interface_id, interface)| InterfaceStatisticsBlock {
            interface_id,
            timestamp: time,
            options: vec![
                InterfaceStatisticsOption::IsbIfRecv(interface.written + interface.missed),
                InterfaceStatisticsOption::IsbIfDrop(interface.missed),
            ],
        });
        let blocks: Vec<_> = blocks.collect();
        blocks.into_iter().try_for_each(|block| self.block(block))
    }

    /// The underlying writer.
    pub fn get_ref(&self) -> &W {
        self.file.get_ref()
    }

    /// The underlying writer, for example to drain a buffer.
    pub fn get_mut(&mut self) -> &mut W {
        self.file.get_mut()
    }

    /// Ends the capture, and returns the underlying writer.
    pub fn into_inner(self) -> W {
        self.file.into_inner()
    }

    fn interface(&mut self, port: u8, layer: Layer) -> io::Result<(u32, &mut Interface)> {
        let is_it = |interface: &Interface| (interface.port, interface.layer) == (port, layer);
        if !self.interfaces.iter().any(is_it) {
            self.describe(port, layer)?;
        }
        let mut numbered = (0..).zip(&mut self.interfaces);
        let found = numbered.find(|(_, interface)| is_it(interface));
        found.ok_or(io::ErrorKind::NotFound.into())
    }

    fn describe(&mut self, port: u8, layer: Layer) -> io::Result<()> {
        let (linktype, layer_name) = match layer {
            Layer::Ethernet => (DataLink::ETHERNET, "Ethernet"),
            Layer::InfiniBand => (DataLink::ERF, "InfiniBand"),
        };
        let name = match port {
            MANAGEMENT_PORT => "management".into(),
            _ => format!("port {port}"),
        };
        let description = format!("{} {name}, {layer_name}", self.switch);
        self.block(InterfaceDescriptionBlock {
            linktype,
            snaplen: 0,
            options: vec![
                InterfaceDescriptionOption::IfName(name.replace(' ', "").into()),
                InterfaceDescriptionOption::IfDescription(description.into()),
                InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
            ],
        })?;
        self.interfaces.push(Interface {
            port,
            layer,
            written: 0,
            missed: 0,
            missed_lately: 0,
        });
        Ok(())
    }

    fn block<'a>(&mut self, block: impl PcapNgBlock<'a>) -> io::Result<()> {
        let written = self.file.write_pcapng_block(block);
        written.map(drop).map_err(io::Error::other)
    }
}
