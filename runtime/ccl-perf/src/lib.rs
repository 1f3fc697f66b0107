// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuasccl-perf`: measures a collective, and prints the table that nccl-tests does.
//!
//! It is a library with a C `main`, because only the C compiler can link it to `libcnuasdev.so`.

#![cfg(not(test))]

mod data;
mod options;

use std::ffi::c_int;
use std::io::{self, Write};
use std::iter::successors;
use std::ptr::without_provenance_mut as pointer;
use std::time::Instant;

use anyhow::{anyhow, ensure, Result};
use clap::Parser;
use cnuasccl::{Call, Communicator, Element, Operation, Reduction, UniqueId};
use cnuasdev_client::{Failure, Gpu, Stream};

use options::{spelling, Collective, DataType, Options};

fn gpu_error(failure: Failure) -> anyhow::Error {
    anyhow!("{failure}")
}

/// One half of a row: out of place, or in place.
struct Figures {
    seconds: f64,
    wrong: Option<f64>,
}

struct Bench<'a> {
    options: &'a Options,
    communicator: Communicator,
    stream: Stream,
    element: Element,
    /// Two buffers of the largest size, and room for a double.
    buffers: [usize; 3],
}

impl<'a> Bench<'a> {
    fn new(options: &'a Options) -> Result<Self> {
        let gpu = Gpu::new(options.device).map_err(gpu_error)?;
        let allocate = |size: usize| match gpu.allocate(size.max(1)) {
            Ok(pointer) => Ok(pointer.addr()),
            Err(failure) => Err(anyhow!("cannot allocate {size} bytes: {failure}")),
        };
        Ok(Self {
            options,
            communicator: Communicator::new(UniqueId::new()?, options.rank, options.ranks, gpu)?,
            stream: gpu.default_stream().map_err(gpu_error)?,
            element: Element::new(options.datatype as u32)?,
            buffers: [
                allocate(options.maxbytes)?,
                allocate(options.maxbytes)?,
                allocate(8)?,
            ],
        })
    }

    fn calls(&self, count: usize, is_in_place: bool) -> Vec<(Call, Stream)> {
        let &Options {
            rank,
            ranks,
            root,
            op,
            collective,
            ..
        } = self.options;
        let ([first, second, _], element, reduction) = (self.buffers, self.element, op.into());
        let own_part = first + rank * count * element.size();
        let (send, receive) = match (is_in_place, collective) {
            (false, _) | (_, Collective::Alltoall | Collective::Sendrecv) => (first, second),
            (true, Collective::AllGather) => (own_part, first),
            (true, Collective::ReduceScatter) => (first, own_part),
            (true, _) => (first, first),
        };
        let operations = match collective {
            Collective::AllReduce => vec![Operation::AllReduce(reduction)],
            Collective::AllGather => vec![Operation::AllGather],
            Collective::Broadcast => vec![Operation::Broadcast { root }],
            Collective::Reduce => vec![Operation::Reduce { root, reduction }],
            Collective::ReduceScatter => vec![Operation::ReduceScatter(reduction)],
            Collective::Alltoall => vec![Operation::AllToAll],
            Collective::Sendrecv => vec![
                Operation::Send {
                    peer: (rank + 1) % ranks,
                },
                Operation::Receive {
                    peer: (rank + ranks - 1) % ranks,
                },
            ],
        };
        let call = |operation| {
            (
                Call {
                    operation,
                    send,
                    receive,
                    count,
                    element,
                },
                self.stream,
            )
        };
        operations.into_iter().map(call).collect()
    }

    fn run(&self, calls: &[(Call, Stream)], times: u32) -> Result<()> {
        (0..times).try_for_each(|_| self.communicator.start(calls))?;
        let outcome = self.stream.synchronize().map_err(gpu_error);
        outcome.map_err(|it| self.communicator.check().map_or_else(Into::into, |()| it))
    }

    fn upload(&self, to: usize, bytes: &[u8]) -> Result<()> {
        #[allow(unsafe_code)]
        // SAFETY: The host's side has that size, and the other is device memory.
        let outcome = unsafe {
            self.communicator
                .gpu
                .copy(pointer(to), bytes.as_ptr().cast(), bytes.len())
        };
        outcome.map_err(gpu_error)
    }

    fn download(&self, bytes: &mut [u8], from: usize) -> Result<()> {
        #[allow(unsafe_code)]
        // SAFETY: As above.
        let outcome = unsafe {
            self.communicator
                .gpu
                .copy(bytes.as_mut_ptr().cast(), pointer(from), bytes.len())
        };
        outcome.map_err(gpu_error)
    }

    /// Combines a number of each rank. That also makes the ranks wait for each other.
    fn across_ranks(&self, number: f64, reduction: Reduction) -> Result<f64> {
        let ([.., word], mut bytes) = (self.buffers, number.to_le_bytes());
        let call = Call {
            operation: Operation::AllReduce(reduction),
            send: word,
            receive: word,
            count: 1,
            element: Element::new(DataType::Double as u32)?,
        };
        self.upload(word, &bytes)?;
        self.run(&[(call, self.stream)], 1)?;
        self.download(&mut bytes, word)
            .map(|()| f64::from_le_bytes(bytes))
    }

    fn count_wrong(&self, calls: &[(Call, Stream)]) -> Result<f64> {
        let (&Options { rank, ranks, .. }, size) = (self.options, self.element.size());
        let mut outputs = Vec::new();
        for (call, _) in calls {
            let [input, output] = call.buffers(rank, ranks);
            // What an earlier call has left there must not pass for this one's result.
            self.upload(output.start, &vec![0xff; output.len()])?;
            self.upload(input.start, &data::input(self.options, input.len() / size))?;
            outputs.extend((!output.is_empty()).then_some((output, call.count)));
        }
        self.run(calls, 1)?;
        let mut wrong = 0;
        for (output, count) in outputs {
            let (mut actual, expected) = (vec![0; output.len()], data::output(self.options, count));
            self.download(&mut actual, output.start)?;
            if actual != expected {
                wrong += (actual.chunks(size).zip(expected.chunks(size)))
                    .filter(|it| it.0 != it.1)
                    .count();
            }
        }
        self.across_ranks(wrong as f64, Reduction::Sum)
    }

    fn measure(&self, count: usize, is_in_place: bool) -> Result<Figures> {
        let calls = self.calls(count, is_in_place);
        let wrong = self
            .options
            .check
            .then(|| self.count_wrong(&calls))
            .transpose()?;
        self.run(&calls, self.options.warmup_iters)?;
        self.across_ranks(0.0, Reduction::Sum)?;
        let start = Instant::now();
        self.run(&calls, self.options.iters)?;
        let seconds = start.elapsed().as_secs_f64() / f64::from(self.options.iters);
        let seconds = self.across_ranks(seconds, Reduction::Average)?;
        Ok(Figures { seconds, wrong })
    }
}

/// How many times its count a collective's size is, and what turns the algorithm's bandwidth into
/// the bus's: the share of the size that each rank's link carries at the least.
fn factors(collective: Collective, ranks: usize) -> (usize, f64) {
    let share = (ranks - 1) as f64 / ranks as f64;
    match collective {
        Collective::AllReduce => (1, 2.0 * share),
        Collective::AllGather | Collective::ReduceScatter | Collective::Alltoall => (ranks, share),
        Collective::Broadcast | Collective::Reduce | Collective::Sendrecv => (1, 1.0),
    }
}

fn run(options: &Options, out: &mut dyn Write) -> Result<()> {
    let &Options {
        collective,
        ranks,
        minbytes,
        maxbytes,
        ..
    } = options;
    ensure!(minbytes <= maxbytes, "--minbytes is larger than --maxbytes");
    let bench = Bench::new(options)?;
    let (parts, bus_factor) = factors(collective, ranks);
    let reduces = matches!(
        collective,
        Collective::AllReduce | Collective::Reduce | Collective::ReduceScatter
    );
    let operator = if reduces {
        spelling(&options.op)
    } else {
        "none".into()
    };
    let has_root = matches!(collective, Collective::Broadcast | Collective::Reduce);
    let root = if has_root {
        options.root.to_string()
    } else {
        "-1".into()
    };

    writeln!(
        out,
        "# {} among {ranks} ranks, {} calls of each size\n#",
        spelling(&collective),
        options.iters
    )?;
    writeln!(out, "#{:>74}{:>33}", "out-of-place", "in-place")?;
    let (names, units) = (
        "     time   algbw   busbw  #wrong",
        "     (us)  (GB/s)  (GB/s)        ",
    );
    writeln!(
        out,
        "#       size         count      type   redop    root{names}{names}"
    )?;
    writeln!(
        out,
        "#        (B)    (elements){:26}{units}{}",
        "",
        units.trim_end()
    )?;
    let (mut all_wrong, mut bus_bandwidths) = (0.0, Vec::new());
    let next = |size: &usize| {
        size.checked_mul(options.stepfactor.into())
            .map(|it| it.max(1))
    };
    for size in successors(Some(minbytes), next).take_while(|&it| it <= maxbytes) {
        let count = size / parts / bench.element.size();
        let (size, datatype) = (
            count * parts * bench.element.size(),
            spelling(&options.datatype),
        );
        let mut row = format!("{size:12}{count:14}{datatype:>10}{operator:>8}{root:>8}");
        for is_in_place in [false, true] {
            let Figures { seconds, wrong } = bench.measure(count, is_in_place)?;
            let (time, algorithm) = (seconds * 1e6, size as f64 / seconds / 1e9);
            let bus = *bus_bandwidths.push_mut(algorithm * bus_factor);
            all_wrong += wrong.unwrap_or(0.0);
            let wrong = wrong.map_or("N/A".into(), |it| it.to_string());
            row += &format!(" {time:8.1} {algorithm:7.3} {bus:7.3} {wrong:>7}");
        }
        writeln!(out, "{row}")?;
    }
    let verdict = if all_wrong == 0.0 { "OK" } else { "FAILED" };
    if options.check {
        writeln!(out, "# Out of bounds values : {all_wrong} {verdict}")?;
    }
    let average = bus_bandwidths.iter().sum::<f64>() / bus_bandwidths.len() as f64;
    writeln!(out, "# Avg bus bandwidth    : {average:.4}")?;
    ensure!(all_wrong == 0.0, "{all_wrong} elements were wrong");
    Ok(())
}

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let options = Options::parse();
    let outcome = match options.rank {
        0 => run(&options, &mut io::stdout()),
        _ => run(&options, &mut io::sink()),
    };
    if let Err(error) = &outcome {
        let _ = writeln!(
            io::stderr(),
            "cnuasccl-perf: rank {}: {error:#}",
            options.rank
        );
    }
    outcome.is_err().into()
}
