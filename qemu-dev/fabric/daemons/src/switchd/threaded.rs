// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A built-in adapter on a thread of its own, which copies and checks its guest's packets.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{anyhow, Result};
use cnuas_code_map::Mailbox;
use cnuas_switch::{Link, PortId, Switch};
use cnuas_wire::{Frame, MacAddr, Time};
use rustix::event::epoll::EventFlags;

use super::exchange::{End, BATCH};
use crate::poller::{Poller, Source};
use crate::vm::Vm;

/// What the switch sends. A change of the link keeps its place among the frames.
enum Message {
    Frame(Frame),
    Link(Link),
}

type Question = Box<dyn FnOnce(&Vm) + Send>;

/// The switch's side. When it has been dropped, the adapter has let go of its guest.
pub struct Threaded {
    id: PortId,
    end: End<Message, Frame>,
    questions: Sender<Question>,
    /// A copy of the virtual machine's socket, to see it hang up.
    socket: OwnedFd,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Threaded {
    pub fn start(
        poller: &Poller,
        id: PortId,
        socket: OwnedFd,
        mac: MacAddr,
        mailbox: Option<&Mailbox>,
    ) -> Result<Self> {
        let ((end, far_end), (questions, asked)) = (End::pair()?, mpsc::channel());
        poller.watch(&end, Source::Peer(id), EventFlags::IN)?;
        let (poller, copy) = (poller.sibling()?, socket.try_clone()?);
        let vm = Vm::new(&poller, id, socket, mac, mailbox)?;
        let thread = thread::Builder::new().name(format!("adapter-{}", id.0));
        Ok(Self {
            id,
            end,
            questions,
            socket: copy,
            thread: Some(thread.spawn(move || run(vm, poller, far_end, &asked))?),
        })
    }

    /// Attends to the thread's call. An error says why it has ended.
    pub fn serve(&mut self) -> Result<()> {
        if !self.end.hear() {
            return self.join();
        }
        self.end.trade();
        Ok(())
    }

    /// Has the thread look at its adapter. Returns `None` if it has ended.
    pub fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Vm) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = mpsc::channel();
        let question = move |vm: &Vm| drop(sender.send(look(vm)));
        self.questions.send(Box::new(question)).ok()?;
        self.end.ring();
        answer.recv().ok()
    }

    pub fn tell(&mut self, link: Link) {
        self.end.outbox.push_back(Message::Link(link));
        self.end.trade();
    }

    pub fn has_frames(&self) -> bool {
        !self.end.inbox.is_empty()
    }

    pub fn next_frame(&mut self) -> Option<Frame> {
        self.end.inbox.pop_front()
    }

    pub fn has_room(&self) -> bool {
        self.end.has_room()
    }

    /// Takes the port's frames while there is room, for [`Self::end_turn`] to hand over.
    pub fn deliver(&mut self, switch: &mut Switch, now: Time) {
        while self.has_room() {
            let Some(frame) = switch.transmit(self.id, now) else {
                break;
            };
            self.end.outbox.push_back(Message::Frame(frame));
        }
    }

    pub fn end_turn(&mut self) {
        self.end.trade();
    }

    fn join(&mut self) -> Result<()> {
        self.end.hang_up();
        let outcome = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        outcome.map_err(|_| anyhow!("its thread has panicked"))?
    }
}

impl Drop for Threaded {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

impl AsFd for Threaded {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The thread. It ends when the virtual machine or the switch hangs up.
fn run(
    mut vm: Vm,
    mut poller: Poller,
    mut end: End<Frame, Message>,
    questions: &Receiver<Question>,
) -> Result<()> {
    let can_send = |vm: &Vm, end: &End<Frame, Message>| end.has_room() && vm.nic().has_frames();
    poller.watch(&end, Source::Switch, EventFlags::IN)?;
    let mut ready = Vec::new();
    loop {
        if can_send(&vm, &end) || (vm.nic().can_receive() && !end.inbox.is_empty()) {
            poller.peek(&mut ready)?;
        } else {
            poller.sleep(vm.nic().deadline(), &mut ready)?;
        }
        if ready.contains(&Source::Switch) && !end.hear() {
            return Ok(());
        }
        let now = poller.now();
        end.trade();
        while vm.nic().can_receive() {
            match end.inbox.pop_front() {
                Some(Message::Frame(frame)) => vm.nic_mut().receive(&frame, now),
                Some(Message::Link(link)) => vm.set_link(link.up, link.layer, link.rate, now),
                None => break,
            }
        }
        if ready.iter().any(|it| matches!(it, Source::Peer(_))) {
            vm.serve(&poller, now).map_err(|it| anyhow!("{it}"))?;
        }
        for _ in 0..BATCH {
            if !can_send(&vm, &end) {
                break;
            }
            end.outbox.extend(vm.nic_mut().transmit(now));
        }
        vm.end_turn(&poller, now).map_err(|it| anyhow!("{it}"))?;
        questions.try_iter().for_each(|question| question(&vm));
        end.trade();
    }
}
