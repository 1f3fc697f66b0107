// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How two threads trade batches. Each way has one tray, which is filled only when it is empty.

use std::collections::VecDeque;
use std::io;
use std::mem;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::net::{recv, send, RecvFlags, SendFlags};

/// How much an outbox should hold. Each way then has at most three times this under way.
pub const BATCH: usize = 32;

struct Tray<T> {
    items: VecDeque<T>,
    /// The giver has found it full, and is to be woken when it is emptied.
    is_awaited: bool,
}

fn tray<T>() -> Arc<Mutex<Tray<T>>> {
    Arc::new(Mutex::new(Tray {
        items: VecDeque::new(),
        is_awaited: false,
    }))
}

fn lock<T>(tray: &Mutex<Tray<T>>) -> MutexGuard<'_, Tray<T>> {
    tray.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One thread's end. It is readable when the other wants attention, or has gone.
pub struct End<Out, In> {
    pub outbox: VecDeque<Out>,
    pub inbox: VecDeque<In>,
    giving: Arc<Mutex<Tray<Out>>>,
    taking: Arc<Mutex<Tray<In>>>,
    bell: UnixStream,
}

impl<Out, In> End<Out, In> {
    pub fn pair() -> io::Result<(Self, End<In, Out>)> {
        let ((ours, theirs), there, back) = (UnixStream::pair()?, tray(), tray());
        let other = End::new(back.clone(), there.clone(), theirs);
        Ok((Self::new(there, back, ours), other))
    }

    fn new(giving: Arc<Mutex<Tray<Out>>>, taking: Arc<Mutex<Tray<In>>>, bell: UnixStream) -> Self {
        Self {
            outbox: VecDeque::new(),
            inbox: VecDeque::new(),
            giving,
            taking,
            bell,
        }
    }

    pub fn has_room(&self) -> bool {
        self.outbox.len() < BATCH
    }

    /// Hands the outbox over and refills an empty inbox, as far as the trays allow. No wake-up is
    /// lost if a thread does this after its last use of either box, and before it sleeps.
    pub fn trade(&mut self) {
        let mut wakes = false;
        if !self.outbox.is_empty() {
            let mut tray = lock(&self.giving);
            tray.is_awaited = !tray.items.is_empty();
            if !tray.is_awaited {
                mem::swap(&mut tray.items, &mut self.outbox);
                wakes = true;
            }
        }
        if self.inbox.is_empty() {
            let mut tray = lock(&self.taking);
            mem::swap(&mut tray.items, &mut self.inbox);
            wakes |= mem::take(&mut tray.is_awaited);
        }
        if wakes {
            self.ring();
        }
    }

    /// Wakes the other thread. That fails only if it is already woken, or gone.
    pub fn ring(&self) {
        let _ = send(&self.bell, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// Silences the bell. Returns whether the other end is still there.
    pub fn hear(&self) -> bool {
        let heard = recv(&self.bell, &mut [0; 64], RecvFlags::DONTWAIT);
        heard.map_or_else(|errno| errno == rustix::io::Errno::AGAIN, |it| it.0 != 0)
    }

    /// Tells the other end that this one has gone.
    pub fn hang_up(&self) {
        let _ = self.bell.shutdown(Shutdown::Both);
    }
}

impl<Out, In> AsFd for End<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use rustix::event::{poll, PollFd, PollFlags, Timespec};

    use super::*;

    const COUNT: u32 = 20_000;

    /// Sends and receives all numbers, and sleeps whenever it has nothing to do.
    fn count(mut end: End<u32, u32>) -> End<u32, u32> {
        let (mut sent, mut received) = (0, 0);
        while sent < COUNT || received < COUNT || !end.outbox.is_empty() {
            for number in end.inbox.drain(..) {
                assert_eq!(number, received);
                received += 1;
            }
            while end.has_room() && sent < COUNT {
                end.outbox.push_back(sent);
                sent += 1;
            }
            end.trade();
            let is_waiting = received < COUNT || !end.outbox.is_empty();
            if is_waiting && end.inbox.is_empty() && !(end.has_room() && sent < COUNT) {
                let patience = Timespec {
                    tv_sec: 60,
                    tv_nsec: 0,
                };
                let mut bell = [PollFd::new(&end, PollFlags::IN)];
                assert_eq!(poll(&mut bell, Some(&patience)), Ok(1));
                assert!(end.hear());
            }
        }
        end
    }

    #[test]
    fn all_arrives_in_order_and_nobody_oversleeps() {
        let (one, other) = End::pair().unwrap();
        let other = thread::spawn(|| count(other));
        let one = count(one);
        drop(other.join().unwrap());
        while one.hear() {}
    }
}
