// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A built-in adapter on a thread of its own, which copies and checks its guest's packets.
//!
//! ```text
//! the switch's engine                      the thread's engine
//! switch ── ThreadLinkEnd ══ two rings ══ ThreadLinkEnd ── AdapterNode
//! ```

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{anyhow, Result};
use cnuas_engine::{Engine, Handle, NodePort};
use cnuas_switch::PortId;
use cnuas_wire::Time;
use rustix::event::epoll::EventFlags;

use super::thread_link::ThreadLinkEnd;
use crate::adapter_node::{AdapterIdentity, AdapterNode};
use crate::event_loop::{EventLoop, LoopSettings};
use crate::poller::{Poller, PortName, Source};

/// A thread hands its frames over at the end of a turn. Short turns let the switch forward one part
/// of a stream while the thread builds the next.
const ROUNDS: usize = 8;

/// Something that a management request wants to know of, or to do to, the thread's virtual machine.
type Question = Box<dyn FnOnce(&mut AdapterNode) + Send>;

/// The switch's side of an adapter's thread.
pub struct AdapterThread {
    name: PortName,
    link: Handle<ThreadLinkEnd>,
    questions: Sender<Question>,
    /// `None` once the thread has ended. The thread runs until the node at `link` is dropped, so that
    /// node must be dropped before this field.
    thread: Option<JoinedOnDrop>,
}

/// Waits for the thread when it is dropped, so that the thread's sockets are gone by then.
struct JoinedOnDrop(Option<JoinHandle<Result<()>>>);

impl JoinedOnDrop {
    fn join(&mut self) -> Result<()> {
        let outcome = self.0.take().map_or(Ok(Ok(())), JoinHandle::join);
        outcome.map_err(|_| anyhow!("it has panicked"))?
    }
}

impl Drop for JoinedOnDrop {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

impl AdapterThread {
    /// Starts the thread of an adapter that listens at `path`, and adds its link to `engine`.
    pub fn start(
        engine: &mut Engine,
        poller: &Poller,
        settings: LoopSettings,
        port: PortId,
        path: &Path,
        identity: AdapterIdentity,
    ) -> Result<Self> {
        let ([near, far], (questions, asked)) = (ThreadLinkEnd::pair()?, mpsc::channel());
        let event_loop = EventLoop::new(settings)?;
        let its_poller = event_loop.poller().for_switch(0, poller.log_prefix());
        let listener = AdapterNode::listen(&its_poller, port, path)?;
        poller.watch(&near, Source::Peer(port), EventFlags::IN)?;
        its_poller.watch(&far, Source::Switch, EventFlags::IN)?;
        let thread = thread::Builder::new().name(format!("adapter-{}", port.0));
        let thread = thread.spawn(move || {
            let adapter = AdapterNode::new(&its_poller, port, listener, identity, None);
            run(event_loop, adapter, far, &asked)
        })?;
        Ok(Self {
            name: poller.name(port),
            link: engine.add(near),
            questions,
            thread: Some(JoinedOnDrop(Some(thread))),
        })
    }

    /// The port to link to the switch.
    pub fn port(&self) -> NodePort {
        self.link.sole_port()
    }

    /// Whether the thread has ended on an error.
    pub fn has_failed(&self) -> bool {
        self.thread.is_none()
    }

    /// Answers the thread's bell.
    pub fn serve(&mut self, engine: &mut Engine, poller: &Poller) {
        let link = &mut engine[&self.link];
        if !link.answer_bell()
            && let Some(mut thread) = self.thread.take()
        {
            let _ = poller.unwatch(&*link);
            if let Err(error) = thread.join() {
                log::error!("{}: the adapter's thread has ended: {error:#}", self.name);
            }
        }
    }

    /// Has the thread `look` at its virtual machine. Returns `None` if the thread has ended.
    pub fn inspect<T: Send + 'static>(
        &self,
        engine: &Engine,
        look: impl FnOnce(&mut AdapterNode) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = mpsc::channel();
        let question = move |node: &mut AdapterNode| drop(sender.send(look(node)));
        self.questions.send(Box::new(question)).ok()?;
        engine[&self.link].ring();
        answer.recv().ok()
    }

    /// Ends the thread. When this returns, the adapter has let go of its guest and its socket.
    pub fn stop(self, engine: &mut Engine, now: Time) {
        engine.remove(self.link, now);
    }
}

/// The thread. It ends when the switch drops its end of the link.
fn run(
    mut event_loop: EventLoop,
    adapter: AdapterNode,
    link: ThreadLinkEnd,
    questions: &Receiver<Question>,
) -> Result<()> {
    let mut engine = Engine::default();
    engine.rounds = ROUNDS;
    let (adapter, link) = (engine.add(adapter), engine.add(link));
    let mut now = event_loop.now();
    engine.connect(adapter.sole_port(), link.sole_port(), now);
    loop {
        engine.turn(now);
        questions
            .try_iter()
            .for_each(|ask| ask(&mut engine[&adapter]));
        event_loop.wait(&engine, None)?;
        now = event_loop.now();
        for event in event_loop.events() {
            match event.source {
                Source::Peer(_) => engine[&adapter].serve(now),
                Source::PortListener(_) => engine[&adapter].accept(now),
                Source::Switch if !engine[&link].answer_bell() => {
                    engine[&adapter].disconnect("the adapter was removed");
                    return Ok(());
                }
                _ => {}
            }
        }
    }
}
