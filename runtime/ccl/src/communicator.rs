// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One rank of a communicator, as the program's threads use it.
//!
//! A call does not wait. It makes the program's stream wait for the word `done`, which the proxy
//! raises when the call has finished, or marks as failed.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use cnuasdev_client::sys::CNUASDEV_VALUE_FAILED;
use cnuasdev_client::{revoke, Gpu, Stream};

use crate::bootstrap::{Mesh, UniqueId};
use crate::call::Call;
use crate::error::{Error, Result};
use crate::gpu::{self, wrapped, Mark, Memory, OwnStream};
use crate::health::Health;
use crate::layout::{self, Layout};
use crate::proxy::{Batch, Network, Proxy};
use crate::settings::Settings;
use crate::sys::CNUASCCL_MAX_RANKS;
use crate::{lock, setup};

struct Queue {
    batches: Sender<Batch>,
    last_number: u32,
    /// It gives the proxy back, whose queue pairs must last until the peers need them no more.
    thread: JoinHandle<Proxy>,
}

/// One rank. Dropping it waits as `cnuascclCommDestroy` does.
pub struct Communicator {
    /// This rank.
    pub rank: usize,
    /// How many there are.
    pub ranks: usize,
    /// This rank's GPU.
    pub gpu: Gpu,
    health: Arc<Health>,
    queue: Mutex<Option<Queue>>,
    unfinished_batches: Arc<AtomicUsize>,
    memory: Memory,
}

impl Communicator {
    /// Joins the communicator `id`, and waits for all its ranks.
    pub fn new(id: UniqueId, rank: usize, ranks: usize, gpu: Gpu) -> Result<Self> {
        if rank >= ranks || ranks > CNUASCCL_MAX_RANKS as usize {
            let cause =
                format_args!("there are from 1 to {CNUASCCL_MAX_RANKS} ranks, numbered from 0");
            return Err(Error::argument(cause));
        }
        let settings = Settings::from_environment()?;
        // It joins first, so that the others learn at once if it then fails.
        let mut mesh = Mesh::join(id, rank, ranks, settings.timeout)?;
        let memory = Memory::new(gpu, Layout { ranks }.size())?;
        let (control, rescuer) = (OwnStream::new(gpu, 0)?, OwnStream::new(gpu, 0)?);
        let (place, pipes) = setup::connect(&mut mesh, gpu, &memory, &settings)?;
        let (words, remote) = (
            memory.address..memory.address + layout::WORDS_SIZE,
            memory.remote,
        );
        let rescue = move || {
            // The export goes first, so that no peer can write a word again.
            let _ = revoke(&remote);
            let _ = rescuer.fill(words, CNUASDEV_VALUE_FAILED);
        };
        let health = Health::start(mesh, settings.timeout, Box::new(rescue))?;
        let mut proxy = Proxy {
            gpu,
            network: Network {
                place,
                pipes,
                health: health.clone(),
            },
            done: memory.address + layout::DONE,
            control,
            streams: Vec::new(),
        };
        let ((batches, inbox), unfinished_batches) =
            (mpsc::channel(), Arc::<AtomicUsize>::default());
        let unfinished = unfinished_batches.clone();
        let thread = thread::Builder::new()
            .name("cnuasccl-proxy".into())
            .spawn(move || {
                for batch in inbox {
                    proxy.run(batch, &unfinished);
                }
                proxy
            });
        let thread = thread.inspect_err(|_| health.close())?;
        Ok(Self {
            rank,
            ranks,
            gpu,
            health,
            queue: Mutex::new(Some(Queue {
                batches,
                last_number: 0,
                thread,
            })),
            unfinished_batches,
            memory,
        })
    }

    /// The communicator's failure, if it has one.
    pub fn check(&self) -> Result {
        self.health.check()
    }

    /// Fails if `call` cannot be made.
    pub fn check_call(&self, call: &Call) -> Result {
        self.check()?;
        call.check(self.rank, self.ranks)?;
        let [input, output] = call.buffers(self.rank, self.ranks);
        gpu::check_buffer(self.gpu, &input, "send")?;
        gpu::check_buffer(self.gpu, &output, "receive")
    }

    /// Starts calls together, each after the earlier work of its stream.
    pub fn start(&self, calls: &[(Call, Stream)]) -> Result {
        let mut streams = Vec::new();
        for (call, stream) in calls {
            self.check_call(call)?;
            let stream = gpu::resolve(*stream, self.gpu)?;
            streams.extend((!streams.contains(&stream)).then_some(stream));
        }
        let mut queue = lock(&self.queue);
        let queue = queue
            .as_mut()
            .ok_or_else(|| Error::usage("the communicator has been destroyed"))?;
        let after = streams
            .iter()
            .map(|&it| Mark::new(it))
            .collect::<Result<_>>()?;
        queue.last_number = queue.last_number.wrapping_add(1);
        let (number, calls) = (
            queue.last_number,
            Vec::from_iter(calls.iter().map(|it| it.0)),
        );
        calls
            .iter()
            .for_each(|call| self.health.count_made(call.peer()));
        self.unfinished_batches.fetch_add(1, Ordering::Relaxed);
        queue
            .batches
            .send(Batch {
                calls,
                after,
                number,
            })
            .map_err(Error::system)?;
        let done = self.memory.address + layout::DONE;
        Ok(streams
            .iter()
            .try_for_each(|it| it.wait_for_value(done, wrapped(number)))?)
    }

    /// Makes the communicator fail on all ranks.
    pub fn abort(&self) {
        self.health.abort();
    }

    /// Leaves in good order if no call is under way. The process is about to exit.
    pub(crate) fn leave_if_idle(&self) {
        if self.unfinished_batches.load(Ordering::Acquire) == 0 {
            self.health.leave();
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        let proxy = lock(&self.queue).take().map(
            |Queue {
                 batches, thread, ..
             }| {
                drop(batches);
                thread.join()
            },
        );
        self.health.leave();
        self.health.close();
        drop(proxy);
    }
}
