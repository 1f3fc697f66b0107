// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Captures in virtual time: one file for each switch.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::rc::Rc;

use anyhow::{Context, Result};
use cnuas_capture::{CaptureWriter, Direction, MANAGEMENT_PORT};
use cnuas_lab_file::plan::{Plan, PortSelection};
use cnuas_lab_file::ranges::Ranged;
use cnuas_results::ResultFolder;
use cnuas_switch::{FrameDirection, TappedFrame};
use cnuas_wire::Time;

use crate::fabric::VirtualFabric;

/// Once the captures hold this many bytes of frames, they leave further frames out.
const MAX_BYTES: usize = 1 << 30;

/// The numbers of the ports to capture, for each switch that has any.
pub type ChosenPorts = BTreeMap<usize, BTreeSet<u8>>;

#[derive(Default)]
struct Files {
    writers: BTreeMap<usize, CaptureWriter<Box<dyn Write>>>,
    bytes: usize,
    missed: u64,
    error: Option<io::Error>,
}

pub struct Captures(Rc<RefCell<Files>>);

impl Captures {
    pub fn choose_ports(plan: &Plan, names: &[String]) -> Result<ChosenPorts> {
        let mut chosen = ChosenPorts::new();
        for text in names {
            let Ranged(names) = text.parse().context("--capture")?;
            for name in names {
                let (switches, ports) = match plan.select(&name, None).context("--capture")? {
                    PortSelection::One(port) => (0..0, vec![port]),
                    PortSelection::Guest(ports) => (0..0, ports),
                    PortSelection::Switch(index) => (index..index + 1, Vec::new()),
                    PortSelection::All => (0..plan.switches.len(), Vec::new()),
                };
                chosen.extend(switches.map(|index| (index, (0..=u8::MAX).collect())));
                for port in ports {
                    plan.port(port).with_context(|| {
                        format!("--capture: there is no port {}", plan.spell(port))
                    })?;
                    chosen.entry(port.switch).or_default().insert(port.port);
                }
            }
        }
        Ok(chosen)
    }

    /// Timestamps count from the start of the workloads.
    pub fn start(
        fabric: &mut VirtualFabric,
        chosen: ChosenPorts,
        folder: &ResultFolder,
    ) -> Result<Self> {
        let (files, origin) = (Rc::new(RefCell::new(Files::default())), fabric.origin());
        for (index, ports) in chosen {
            let switch = fabric
                .switch_mut(index)
                .context("there is no such switch")?;
            let name = &switch.identity().name;
            let file: Box<dyn Write> = Box::new(folder.file(&format!("{name}.pcapng"))?);
            files
                .borrow_mut()
                .writers
                .insert(index, CaptureWriter::new(file, name)?);
            let files = files.clone();
            switch.set_tap(Some(Box::new(move |tapped| {
                let port = tapped.port.map_or(MANAGEMENT_PORT, |it| it.0);
                if ports.contains(&port) {
                    files.borrow_mut().add(index, port, &tapped, origin);
                }
            })));
        }
        Ok(Self(files))
    }

    /// Ends the captures. Returns a warning if they have left frames out.
    pub fn finish(self, fabric: &mut VirtualFabric) -> Result<Option<String>> {
        let Files {
            writers,
            missed,
            error,
            ..
        } = self.0.take();
        error
            .map_or(Ok(()), Err)
            .context("cannot write a capture")?;
        for (_, mut writer) in writers {
            writer.write_statistics(fabric.now() - fabric.origin())?;
            writer.into_inner().flush()?;
        }
        Ok((missed > 0).then(|| {
            format!(
                "the captures have reached {} GiB, and lack the last {missed} frames",
                MAX_BYTES >> 30
            )
        }))
    }
}

impl Files {
    fn add(&mut self, switch: usize, port: u8, tapped: &TappedFrame, origin: Time) {
        let Some(writer) = self
            .writers
            .get_mut(&switch)
            .filter(|_| self.error.is_none())
        else {
            return;
        };
        let direction = match tapped.way {
            FrameDirection::In => Direction::In,
            FrameDirection::Out => Direction::Out,
        };
        self.bytes += tapped.frame.len();
        self.missed += u64::from(self.bytes > MAX_BYTES);
        self.error = match self.bytes > MAX_BYTES {
            true => writer.miss(port, tapped.frame.kind().layer()).err(),
            false => writer
                .write(port, direction, tapped.frame, tapped.time - origin)
                .err(),
        };
    }
}
