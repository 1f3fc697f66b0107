// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `switch capture` and `link capture`: copies the switch's pcapng to a file or a pipe.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, ensure, Context, Result};
use clap::Args;
use cnuas_lab::{Fabric, PortName};
use rustix::event::{poll, PollFd, PollFlags, Timespec};

use crate::{interrupt, listing};

/// How long a reader has for the last frames, once the capture is told to end.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// The name that stands for standard output.
const STDOUT: &str = "-";

#[derive(Args)]
pub struct CaptureOptions {
    /// One port, or all ports of one switch, like 3, vm-a or rack2:all [default: all of the switch]
    #[arg(long)]
    port: Option<PortName>,
    /// End after this many frames
    #[arg(short, long, value_name = "N")]
    count: Option<NonZeroU64>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    write: PathBuf,
}

pub fn run(fabric: &Fabric, options: &CaptureOptions) -> Result<()> {
    // Ask the switch before opening the file, so that a refusal does not empty the file.
    let mut capture = fabric.capture(options.port.as_ref(), options.count)?;
    let stopper = capture.stopper()?;
    let output = open(&options.write)?;
    let first_signal = interrupt::catch()?;
    let ports = capture
        .port()
        .map_or("all ports".into(), |port| format!("port {port}"));
    listing::note(format_args!("Capturing on {ports}; Ctrl-C ends it."));

    let mut sink = output.try_clone()?;
    let copier = thread::spawn(move || (io::copy(&mut capture, &mut sink), capture));
    // A signal is the usual way to end a capture, so it is no failure. A second signal is one.
    let _ = first_signal.wait_until(Duration::MAX, || {
        Ok(copier.is_finished() || is_closed(&output))
    });
    let second_signal = interrupt::catch()?;
    interrupt::forget();
    stopper.stop();
    let drained = second_signal.wait_until(DRAIN_TIMEOUT, || Ok(copier.is_finished()));
    drained.context("the capture is cut short, because its reader or the switch is stuck")?;
    let (copied, capture) = copier.join().map_err(|_| anyhow!("the capture failed"))?;
    match copied {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            // Only our own file can be truncated. Standard output may hold other data too.
            if options.write != Path::new(STDOUT) && output.metadata()?.is_file() {
                let _ = drop_torn_block(&options.write);
            }
            let path = options.write.display();
            return Err(error).with_context(|| format!("cannot copy the capture to {path}"));
        }
        _ => {}
    }

    let status = capture.status()?;
    let (frames, missed) = (status.frames, status.missed);
    listing::note(format_args!(
        "Captured {frames} frames, and missed {missed}."
    ));
    Ok(())
}

fn open(path: &Path) -> Result<File> {
    let file = if path == Path::new(STDOUT) {
        // `io::stdout` itself is line-buffered, and would hold frames back.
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

/// Truncates a pcapng file after its last whole block, because readers fail at a partial block.
fn drop_torn_block(path: &Path) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    let size = file.metadata()?.len();
    let (mut end, mut length) = (0, [0; 4]);
    // Each block begins with its type and its length.
    while file.read_exact_at(&mut length, end + 4).is_ok() {
        let next = end + u64::from(u32::from_le_bytes(length));
        if next == end || next > size {
            break;
        }
        end = next;
    }
    file.set_len(end)
}

/// Whether a pipe's reader has gone. On a silent fabric there is no write that would fail.
fn is_closed(output: &File) -> bool {
    let mut fds = [PollFd::new(output, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())) == Ok(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_ends_anywhere_keeps_just_its_whole_blocks() {
        let block = |length: u8| [vec![6, 0, 0, 0, length], vec![0; usize::from(length) - 5]];
        let bytes = [block(28), block(12), block(40)].concat().concat();
        let file = tempfile::NamedTempFile::new().unwrap();
        for size in 0..=bytes.len() {
            fs_err::write(&file, bytes.split_at(size).0).unwrap();
            drop_torn_block(file.path()).unwrap();
            let whole = [80, 40, 28, 0].into_iter().find(|&end| end <= size);
            assert_eq!(Some(fs_err::read(&file).unwrap().len()), whole);
        }
    }
}
