// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The thread that runs an in-process GPU. It lasts as long as the process.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use cnuas_gpu::{Gpu, GpuSpec, Job, Workers};
use cnuas_pci::bar_memory::BarMemory;
use cnuas_pci::command_queue::Command;
use cnuas_pci::{status, Function};
use cnuas_uapi::Plain;

use super::process_bus::{Interrupts, ProcessBus};
use super::runner_path::runner_path;
use crate::error::{Error, Result};

/// The offset of PCI's command register, and its bit that allows DMA.
const PCI_COMMAND: u64 = 4;
const BUS_MASTER: u8 = 1 << 2;

enum Message {
    Command(Command, Sender<status::Result<Vec<u8>>>),
    Doorbell(u32),
    Finished(Job),
}

/// The way to an in-process GPU.
pub struct GpuService {
    messages: Sender<Message>,
    last_number: AtomicU32,
    pub(super) interrupts: Arc<Interrupts>,
    pub(super) memory: BarMemory,
}

impl GpuService {
    pub fn start(spec: GpuSpec) -> Result<Arc<Self>> {
        let interrupts = Arc::<Interrupts>::default();
        let mut gpu = Gpu::new(ProcessBus(interrupts.clone()), spec)?;
        gpu.set_runner(runner_path().unwrap_or_default());
        gpu.write_config(PCI_COMMAND, &[BUS_MASTER]);
        let (memory, (messages, inbox)) = (gpu.memory().clone(), mpsc::channel());
        let finished = messages.clone();
        let workers = Workers::start(move |job| drop(finished.send(Message::Finished(job))))?;
        let thread = thread::Builder::new().name(format!("gpu-{}", spec.gpu_id));
        thread.spawn(move || run(gpu, &workers, &inbox))?;
        Ok(Arc::new(Self {
            messages,
            last_number: AtomicU32::new(0),
            interrupts,
            memory,
        }))
    }

    /// A number for a new object of any kind.
    pub(super) fn new_number(&self) -> u32 {
        self.last_number.fetch_add(1, Ordering::Relaxed)
    }

    /// Runs a command, and returns its reply or the GPU's refusal.
    pub(super) fn execute<R: Plain>(
        &self,
        opcode: u32,
        request: &[u8],
    ) -> Result<status::Result<R>> {
        let ((sender, answer), request) = (mpsc::channel(), request.to_vec());
        self.send(Message::Command(Command { opcode, request }, sender))?;
        Ok(match answer.recv().map_err(|_| Error::DeviceLost)? {
            Ok(reply) => Ok(R::read_from_bytes(&reply).map_err(|_| Error::System)?),
            Err(refusal) => Err(refusal),
        })
    }

    pub(super) fn ring_doorbell(&self, stream: u32) -> Result {
        self.send(Message::Doorbell(stream))
    }

    fn send(&self, message: Message) -> Result {
        self.messages.send(message).map_err(|_| Error::DeviceLost)
    }
}

fn run(mut gpu: Gpu<ProcessBus>, workers: &Workers, inbox: &Receiver<Message>) {
    let (start, mut replies) = (Instant::now(), Vec::new());
    loop {
        let message = match gpu.has_work() {
            true => inbox.try_recv().ok(),
            false => inbox.recv().ok(),
        };
        // A turn first, so that a query sees the present time.
        gpu.service(start.elapsed());
        match message {
            Some(Message::Command(command, sender)) => {
                replies.push((sender, gpu.execute(&command)))
            }
            Some(Message::Doorbell(stream)) => gpu.ring_stream(stream),
            Some(Message::Finished(job)) => gpu.finish_job(job, start.elapsed()),
            None => {}
        }
        workers.dispatch(&mut gpu);
        if gpu.is_settled() {
            replies
                .drain(..)
                .for_each(|(to, reply)| drop(to.send(reply)));
        }
    }
}
