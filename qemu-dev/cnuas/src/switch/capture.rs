// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `switch capture`: copies the switch's pcapng to a file or a pipe.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, ensure, Context, Result};
use clap::Args;
use rustix::event::{poll, PollFd, PollFlags, Timespec};

use super::{cli, Fabric};
use crate::names::PortName;
use crate::{interrupt, listing};

/// How long a reader has for the last frames, once the capture is told to end.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Options {
    #[arg(long, help = cli::PORT, default_value = "all")]
    port: PortName,
    /// End after this many frames
    #[arg(short, long, value_name = "N")]
    count: Option<NonZeroU64>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    write: PathBuf,
}

pub(super) fn run(fabric: &Fabric, options: &Options) -> Result<()> {
    let (switch, port) = fabric.find(Some(&options.port))?;
    // The switch is asked first, so that its refusal empties no file.
    let mut capture = switch.client.capture(port, options.count)?;
    let (id, stopper) = (capture.id(), capture.stopper()?);
    let output = open(&options.write)?;
    interrupt::catch()?;
    let ports = port.map_or("all ports".into(), |port| format!("port {port}"));
    listing::note(format_args!("Capturing on {ports}; Ctrl-C ends it."));

    let mut sink = output.try_clone()?;
    let copier = thread::spawn(move || io::copy(&mut capture, &mut sink));
    // A signal is how a capture usually ends, so it is no failure.
    let _ = interrupt::poll(|| Ok((copier.is_finished() || is_closed(&output)).then_some(())));
    interrupt::forget();
    stopper.stop();
    let drained = interrupt::wait_until(DRAIN_TIMEOUT, || Ok(copier.is_finished()));
    drained.context("the capture is cut short, because its reader or the switch is stuck")?;
    match copier.join().map_err(|_| anyhow!("the capture failed"))? {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            let path = options.write.display();
            return Err(error).with_context(|| format!("cannot copy the capture to {path}"));
        }
        _ => {}
    }

    let status = switch
        .client
        .status()
        .context("the capture has ended with its switch")?;
    let status = status.captures.into_iter().find(|it| it.id == id);
    let status = status.context("the switch has forgotten the capture's counts")?;
    let (frames, missed) = (status.frames, status.missed);
    listing::note(format_args!(
        "Captured {frames} frames, and missed {missed}."
    ));
    Ok(())
}

fn open(path: &Path) -> Result<File> {
    let file = if path == Path::new("-") {
        // The standard library's own handle would hold bytes back until a line feed came.
        io::stdout().as_fd().try_clone_to_owned()?.into()
    } else {
        fs_err::File::create(path)?.into_file()
    };
    ensure!(
        !file.is_terminal(),
        "a capture is binary; write it to a file or a pipe"
    );
    Ok(file)
}

/// Whether a pipe's reader has gone. On a silent fabric, no write would tell.
fn is_closed(output: &File) -> bool {
    let mut fds = [PollFd::new(output, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())) == Ok(1)
}
