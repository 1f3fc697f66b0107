// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A GPU's own thread. It serves QEMU's connection, runs the copy engine and the CnuasLink port,
//! and hands kernels to the GPU's workers. So no work of a GPU ever runs on the fabric's thread, or
//! makes that one wait.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use anyhow::Result;
use cnuas_gpu::{Gpu, GpuSpec, GpuStatus, Job, Workers, MEMORY_BAR, RUNNER_NAME};
use cnuas_management_protocol::own_prefix;
use cnuas_pci::Function;
use cnuas_switch::PortId;
use cnuas_vfio_user::Disconnect;
use cnuas_wire::Time;
use rustix::event::epoll::EventFlags;
use rustix::event::{eventfd, EventfdFlags};

use super::gpu_port::GpuPort;
use super::thread_link::ThreadLinkEnd;
use crate::event_loop::{EventLoop, LoopSettings};
use crate::listener::Listener;
use crate::poller::Source;
use crate::vm::{new_bus, GuestBus, Vm};

const LISTENER: Source = Source::PortListener(PortId(0));
const CONNECTION: Source = Source::Peer(PortId(0));
const LINK: Source = Source::Gpu(PortId(0));

/// What the GPU's thread shares with the daemon and the workers.
struct Shared {
    spec: GpuSpec,
    /// An eventfd that wakes the thread. It is edge-triggered, and so is never read.
    bell: OwnedFd,
    must_stop: AtomicBool,
    /// `None` while no virtual machine is connected.
    status: Mutex<Option<GpuStatus>>,
}

impl Shared {
    fn ring(&self) {
        // This fails only after 2^64 rings.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn status(&self) -> MutexGuard<'_, Option<GpuStatus>> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The daemon's handle on a GPU. Dropping it ends the thread, and waits for that.
pub struct GpuThread {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl GpuThread {
    /// Starts the thread of a GPU that listens at `path`, and that the log calls `name`. `link` leads
    /// to its CnuasLink switch, and `clock` is the daemon's.
    pub fn start(
        spec: GpuSpec,
        path: &Path,
        name: &str,
        link: Option<ThreadLinkEnd>,
        clock: LoopSettings,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            spec,
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            must_stop: AtomicBool::new(false),
            status: Mutex::default(),
        });
        let event_loop = EventLoop::new(clock.without_polling())?;
        let poller = event_loop.poller();
        poller.watch(
            &shared.bell,
            Source::Switch,
            EventFlags::IN | EventFlags::ET,
        )?;
        (link.iter()).try_for_each(|link| poller.watch(link, LINK, EventFlags::IN))?;
        let mut server = GpuServer {
            name: name.into(),
            shared: shared.clone(),
            listener: Listener::for_vm(poller, LISTENER, path)?,
            event_loop,
            session: None,
            port: link.map(GpuPort::new),
        };
        let thread = thread::Builder::new().name(format!("gpu-{}", spec.gpu_id));
        let thread = thread.spawn(move || {
            if let Err(error) = server.run() {
                log::error!("{}: its thread has ended: {error:#}", server.name);
            }
            server.disconnect("the GPU was removed");
        })?;
        let thread = Some(thread);
        Ok(Self { shared, thread })
    }

    pub fn spec(&self) -> GpuSpec {
        self.shared.spec
    }

    /// The GPU's figures, unless no virtual machine is connected.
    pub fn status(&self) -> Option<GpuStatus> {
        self.shared.status().clone()
    }
}

impl Drop for GpuThread {
    fn drop(&mut self) {
        self.shared.must_stop.store(true, Ordering::Release);
        self.shared.ring();
        self.thread.take().map(JoinHandle::join);
    }
}

/// The GPU of one virtual machine. The next machine gets new memory and new workers.
struct Session {
    vm: Vm<Gpu<GuestBus>>,
    workers: Workers,
    finished_jobs: Receiver<Job>,
}

/// The state of the thread.
struct GpuServer {
    name: String,
    shared: Arc<Shared>,
    listener: Listener,
    event_loop: EventLoop,
    session: Option<Session>,
    port: Option<GpuPort>,
}

impl GpuServer {
    fn run(&mut self) -> Result<()> {
        while !self.shared.must_stop.load(Ordering::Acquire) {
            let gpu = self.session.as_mut().map(|it| &*it.vm.function_mut());
            let deadline = gpu.and_then(Gpu::deadline).map(|it| Time::ZERO + it);
            match gpu.is_some_and(Gpu::has_work)
                || self.port.as_ref().is_some_and(|it| it.has_work(gpu))
            {
                true => self.event_loop.peek()?,
                false => self.event_loop.sleep(deadline)?,
            }
            if let Err(reason) = self.turn() {
                self.disconnect(reason);
                self.accept();
            } else if self.is_ready(LISTENER) {
                self.accept();
            }
        }
        Ok(())
    }

    fn is_ready(&self, source: Source) -> bool {
        self.event_loop
            .events()
            .iter()
            .any(|it| it.source == source)
    }

    fn turn(&mut self) -> Result<(), Disconnect> {
        let (has_messages, now) = (
            self.is_ready(CONNECTION),
            self.event_loop.now() - Time::ZERO,
        );
        if self.is_ready(LINK) {
            // The switch goes only when the GPU or the daemon is about to.
            self.port.take_if(|port| !port.answer_bell());
        }
        let (Some(session), poller) = (&mut self.session, self.event_loop.poller()) else {
            if let Some(port) = &mut self.port {
                port.receive(None, now);
                port.send(None, now);
            }
            return Ok(());
        };
        if has_messages {
            session.vm.serve(poller)?;
        }
        let gpu = session.vm.function_mut();
        for job in session.finished_jobs.try_iter() {
            gpu.finish_job(job, now);
        }
        (self.port.iter_mut()).for_each(|port| port.receive(Some(gpu), now));
        gpu.service(now);
        (self.port.iter_mut()).for_each(|port| port.send(Some(gpu), now));
        session.workers.dispatch(gpu);
        *self.shared.status() = Some(gpu.status());
        session.vm.send_writes(poller)
    }

    /// Takes a waiting virtual machine, and turns away any others.
    fn accept(&mut self) {
        while let Some(socket) =
            (self.listener).accept_vm(self.session.as_ref().map(|it| &it.vm), &self.name)
        {
            match self.start_session(socket) {
                Ok(session) => {
                    self.session = Some(session);
                    self.port.iter_mut().for_each(|port| port.restart(true));
                }
                Err(error) => log::error!("{}: cannot take a connection: {error}", self.name),
            }
        }
    }

    fn start_session(&self, socket: OwnedFd) -> Result<Session> {
        let bus = new_bus(self.listener.mailbox(), &self.name);
        let mut gpu = Gpu::new(bus, self.shared.spec)?;
        gpu.set_runner(own_prefix()?.join("lib/cnuas").join(RUNNER_NAME));
        let memory = gpu.memory().clone();
        gpu.bus_mut().memory.offer_bar(MEMORY_BAR, memory);

        let ((sender, finished_jobs), shared) = (mpsc::channel(), self.shared.clone());
        let workers = Workers::start(move |job| {
            if sender.send(job).is_ok() {
                shared.ring();
            }
        })?;
        Ok(Session {
            vm: Vm::new(self.event_loop.poller(), CONNECTION, socket, gpu)?,
            workers,
            finished_jobs,
        })
    }

    fn disconnect(&mut self, reason: impl std::fmt::Display) {
        if let Some(session) = self.session.take() {
            session
                .vm
                .close(self.event_loop.poller(), &self.name, reason);
            self.port.iter_mut().for_each(|port| port.restart(false));
        }
        *self.shared.status() = None;
    }
}
